import itertools

import ml_dtypes
import numpy as np
import pytest

import hlokit
from hlokit.ir.value import shape_of

RANDOM = np.random.default_rng(0)


def run(line, *arguments):
    """`line` is a shape and an op, whose operands are `a`, `b` and so on."""
    parameters = (
        f"{'abcde'[n]} = {shape_of(each)} parameter({n})" for n, each in enumerate(arguments)
    )
    text = "ENTRY main {{\n{}\nROOT result = {}\n}}".format("\n".join(parameters), line)
    return hlokit.run(hlokit.parse(text), *arguments)


def normal(*dimensions, dtype=np.float64):
    real, imaginary = RANDOM.normal(size=(2, *dimensions))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def test_transforms_match_the_definition():
    x = normal(2, 3, 5, dtype=np.complex64)
    rows, columns = (np.exp(-2j * np.pi * np.outer(range(n), range(n)) / n) for n in (3, 5))
    spectrum = run("c64[2,3,5] fft(a), fft_type=FFT, fft_length={3,5}", x)
    np.testing.assert_allclose(spectrum, rows @ x @ columns, atol=1e-5)
    back = run("c64[2,3,5] fft(a), fft_type=IFFT, fft_length={3,5}", spectrum)
    np.testing.assert_allclose(back, x, atol=1e-5)
    half = run("c64[2,3,3] fft(a), fft_type=RFFT, fft_length={5}", x.real)
    np.testing.assert_allclose(half, (x.real @ columns)[..., :3], atol=1e-5)
    back = run("f32[2,3,5] fft(a), fft_type=IRFFT, fft_length={5}", half)
    np.testing.assert_allclose(back, x.real, atol=1e-5)


def test_a_large_transform_agrees_with_one_in_twice_the_precision():
    x = RANDOM.normal(size=(3, 60, 50, 2)).astype(np.float32).view(np.complex64)[..., 0]
    spectrum = run("c64[3,60,50] fft(a), fft_type=FFT, fft_length={60,50}", x)
    np.testing.assert_allclose(spectrum, np.fft.fft2(x.astype(np.complex128)), atol=1e-4)
    half = run("c64[3,60,26] fft(a), fft_type=RFFT, fft_length={60,50}", x.real)
    np.testing.assert_allclose(half, np.fft.rfft2(x.real.astype(np.float64)), atol=1e-4)


def test_a_transform_keeps_its_operands_shape_at_any_length():
    ones = np.ones(4, np.complex64)
    assert run("c64[4] fft(a), fft_type=FFT, fft_length={2}", ones).tolist() == [2, 0, 0, 0]
    assert run("c64[0] fft(a), fft_type=FFT, fft_length={0}", ones[:0]).shape == (0,)


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_reads_one_triangle_and_fails_a_matrix_at_a_time(lower):
    factor = np.array([[2, 0], [1 + 1j, 3]])
    factor = factor if lower else factor.conj().T
    matrix = factor @ factor.conj().T if lower else factor.conj().T @ factor
    matrix[(0, 1) if lower else (1, 0)] = 99
    line = f"c128[2,2,2] cholesky(a), lower={str(lower).lower()}"
    good, bad = run(line, np.stack([matrix, -matrix]))
    np.testing.assert_allclose(good, factor)
    assert np.isnan(bad).all()


@pytest.mark.parametrize(("batch", "size"), [(5, 3), (2, 12)], ids=["by rows", "by matrices"])
@pytest.mark.parametrize("transpose", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
def test_triangular_solve(batch, size, transpose):
    a = normal(batch, size, size, dtype=complex) / 4 + 2 * np.eye(size)
    for left, lower, unit in itertools.product([True, False], repeat=3):
        b = normal(batch, *((size, 2) if left else (2, size)), dtype=complex)
        flags = f"left_side={left}, lower={lower}, unit_diagonal={unit}".lower()
        x = run(f"{shape_of(b)} triangular-solve(a, b), {flags}, transpose_a={transpose}", a, b)
        used = np.where(np.eye(size, dtype=bool) & unit, 1, np.tril(a) if lower else np.triu(a))
        used = {"NO_TRANSPOSE": used, "TRANSPOSE": used.mT, "ADJOINT": used.mT.conj()}[transpose]
        np.testing.assert_allclose(used @ x if left else x @ used, b, atol=1e-10)


def test_narrow_floats_are_factored_in_f32():
    matrix = np.array([[4, 2], [2, 10]], ml_dtypes.bfloat16)
    assert run("bf16[2,2] cholesky(a), lower=true", matrix).tolist() == [[2, 0], [1, 3]]


NORM = "epsilon=0.25, feature_index=1"


def train(x, scale, offset):
    return run(
        f"(f64[4,2,3], f64[2], f64[2]) batch-norm-training(a, b, c), {NORM}", x, scale, offset
    )


def test_batch_norm_training_and_inference():
    x, scale, offset = normal(4, 2, 3), normal(2), normal(2)
    output, mean, variance = train(x, scale, offset)
    np.testing.assert_allclose([mean, variance], [x.mean((0, 2)), x.var((0, 2))])
    expected = (x - mean[:, None]) * (scale / np.sqrt(variance + 0.25))[:, None] + offset[:, None]
    np.testing.assert_allclose(output, expected)
    line = f"f64[4,2,3] batch-norm-inference(a, b, c, d, e), {NORM}"
    np.testing.assert_allclose(run(line, x, scale, offset, mean, variance), expected)


def test_batch_norm_grad_is_the_derivative_of_training():
    primals, cotangent = [normal(4, 2, 3), normal(2), normal(2)], normal(4, 2, 3)
    _, mean, variance = train(*primals)
    line = f"(f64[4,2,3], f64[2], f64[2]) batch-norm-grad(a, b, c, d, e), {NORM}"
    for at, gradient in enumerate(run(line, *primals[:2], mean, variance, cotangent)):
        step = 1e-6 * normal(*gradient.shape)
        moved = [each + step if n == at else each for n, each in enumerate(primals)]
        change = np.vdot(train(*moved)[0] - train(*primals)[0], cotangent)
        assert np.vdot(gradient, step) == pytest.approx(change, rel=1e-3)
