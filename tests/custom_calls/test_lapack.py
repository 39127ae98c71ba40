from pathlib import Path

import numpy as np
import pytest

import hlokit
from hlokit.ir.value import leaves
from support.custom_calls import call
from support.lapack_program import linear_algebra, matrices

RECORDED = Path(__file__).parents[1] / "data" / "lapack"
EIGENVECTORS, SCHUR = (20, 21), (22, 23)  # among the results of linear_algebra


def assert_results(module, argument, expected):
    results = zip(leaves(hlokit.run(module, argument)), expected, strict=True)
    for at, (got, wanted) in enumerate(results):
        if at in EIGENVECTORS:  # the sign of each depends on the processor
            got = got * np.sign((got.conj() * wanted).real.sum(-2, keepdims=True))
        if at in SCHUR:  # and so does the sign or the phase of each of these
            got, wanted = abs(got), abs(wanted)
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3, strict=True)


@pytest.mark.parametrize(
    ("dtype", "dimensions"),
    [("float32", (2, 4, 4)), ("float64", (1, 1)), ("complex64", (3, 3)), ("complex128", (9, 9))],
)
def test_the_targets_of_the_installed_jaxlib(dtype, dimensions):
    jax = pytest.importorskip("jax")
    argument = matrices(dtype, dimensions)
    with jax.enable_x64(True):
        lowered = jax.jit(linear_algebra).lower(argument)
        expected = lowered.compile()(argument)
    text = lowered.compiler_ir("hlo").as_hlo_text(print_large_constants=True)
    assert text.count('"lapack_') >= 14
    assert_results(hlokit.parse(text), argument, expected)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_targets_of_jaxlib_0_4(dtype):
    """These modules also call its FFT."""
    with np.load(RECORDED / f"{dtype}.npz") as arrays:
        argument, *expected = arrays.values()
    assert_results(hlokit.load(RECORDED / f"{dtype}.hlo.gz"), argument, expected)


def potrf(matrix, config="{uplo = 76 : ui8}", layout="{0,1}"):
    shape, attributes = f"(f32[2,2]{layout}, s32[])", f"backend_config={config}"
    return call("lapack_spotrf_ffi", shape, matrix, attributes=attributes, layouts=[layout])


def test_potrf_leaves_the_other_triangle_and_reports_failure_in_info():
    matrix = np.array([[4, 7], [2, 10]], np.float32)
    factor, info = potrf(matrix)
    assert (factor.tolist(), info) == ([[2, 7], [1, 3]], 0)
    assert potrf(matrix * np.float32([1, -1]))[1] == 2


def test_geev_refuses_what_is_not_finite_in_info():
    shape = "(f32[2], f32[2], c64[2,2]{0,1}, c64[2,2]{0,1}, s32[])"
    config = "backend_config={compute_left = 78 : ui8, compute_right = 86 : ui8}"
    matrix = np.full((2, 2), np.nan, np.float32)
    assert call("lapack_sgeev_ffi", shape, matrix, attributes=config, layouts=["{0,1}"])[-1] == -4


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("f4", {"config": "{}"}, "has no 'uplo'"),
        ("f4", {"config": "{uplo = 88 : ui8}"}, "not the code of one of L, U"),
        ("f4", {"layout": "{1,0}"}, "must be column-major"),
        ("f8", {}, "works on f32 matrices"),
    ],
)
def test_a_malformed_call(dtype, options, message):
    with pytest.raises(hlokit.RunError, match=f"'lapack_spotrf_ffi' is malformed: .*{message}"):
        potrf(np.eye(2, dtype=dtype), **options)
