import numpy as np
import pytest

from support.custom_calls import call


@pytest.mark.parametrize("target", ["cu_threefry2x32_ffi", "cuda_threefry2x32"])
def test_threefry_gives_the_published_answer_for_zeros(target):
    first, second = call(target, "(u32[1], u32[1])", *np.zeros((4, 1), np.uint32))
    assert (first[0], second[0]) == (0x6B200159, 0x99BA4EFE)


def test_gamma_functions():
    logs = call("cpu_lgamma_ffi", "f32[4]", np.float32([5, 0.5, -1, -np.inf]))
    np.testing.assert_allclose(logs, [np.log(24), np.log(np.pi) / 2, np.inf, np.inf], rtol=1e-6)
    slopes = call("cpu_digamma_ffi", "f64[2]", np.float64([1, -1]))
    np.testing.assert_allclose(slopes, [-np.euler_gamma, np.nan], rtol=1e-12)


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_perturbed_solve_of_regular_systems(size, dtype):
    below, diagonal, above, x = np.random.default_rng(0).normal(size=(4, 2, size)).astype(dtype)
    matrices = [
        np.diag(a[1:], -1) + np.diag(b) + np.diag(c[:-1], 1)
        for a, b, c in zip(below, diagonal, above)
    ]
    sides = matrices @ x[..., None]
    shape = f"{'f64' if dtype is np.float64 else 'c128'}[2,{size},1]"
    solved = call("tridiagonal_solve_perturbed_ffi", shape, below, diagonal, above, sides)
    np.testing.assert_allclose(solved[..., 0], x)


@pytest.mark.parametrize(
    "target", ["tridiagonal_solve_perturbed_ffi", "cu_tridiagonal_solve_perturbed"]
)
def test_the_perturbed_solve_of_a_singular_system_points_along_its_null_space(target):
    ones = np.ones(2, np.float32)
    solved = call(target, "f32[2,1]", ones, ones, ones, np.float32([[0], [1]]))
    np.testing.assert_array_equal(solved.ravel(), [-(2**23), 2**23])
