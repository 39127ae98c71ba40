"""Whole-array numerics: FFT, factorisation, solving and batch normalisation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlokit.custom_calls import scipy_routines
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array
from hlokit.kernels.blas import threads_for_scipy
from hlokit.kernels.conversion import convert
from hlokit.kernels.numbers import working_type
from hlokit.kernels.registry import Function, kernel

_LEAST_TO_RESCALE = 1 << 12


def _forward(
    transform: Callable[..., Array], x: Array, lengths: Sequence[int], axes: Sequence[int]
) -> Array:
    """NumPy widens f32 for a transform that it need not scale, which is many times slower."""
    if x.dtype.char not in "fF" or x.size < _LEAST_TO_RESCALE:
        return transform(x, lengths, axes)
    result = transform(x, lengths, axes, norm="forward")
    result.real *= math.prod(lengths)
    result.imag *= math.prod(lengths)
    return result


_TRANSFORMS: dict[str, Callable[..., Array]] = {
    "FFT": functools.partial(_forward, np.fft.fftn),
    "IFFT": np.fft.ifftn,
    "RFFT": functools.partial(_forward, np.fft.rfftn),
    "IRFFT": np.fft.irfftn,
}


def _widened(array: Array) -> Array:
    """In a type that BLAS has, and that sums can accumulate in."""
    if array.dtype.char in "fdFD":
        return np.asarray(array)
    return np.asarray(array, np.float32)


@kernel("fft")
def _fft(instruction: Instruction) -> Function:
    shape, lengths = instruction.shape, instruction["fft_length"]
    transform = _TRANSFORMS[instruction["fft_type"]]
    axes = range(-len(lengths), 0)
    dtype = shape.element_type.dtype

    def fft(operand: Array) -> Array:
        if not (operand.size and shape.size and all(lengths)):
            return np.zeros(shape.dimensions, dtype)
        result = transform(operand, lengths, axes).astype(dtype, copy=False)
        if result.shape == shape.dimensions:
            return result
        # A complex transform of another length keeps the operand's shape, cut or filled with zeros.
        result = result[tuple(map(slice, shape.dimensions))]
        return np.pad(result, [(0, n - size) for n, size in zip(shape.dimensions, result.shape)])

    return fft


@kernel("cholesky")
def _cholesky(instruction: Instruction) -> Function:
    upper, declared = not instruction["lower"], instruction.shape.element_type

    def cholesky(operand: Array) -> Array:
        matrices = _widened(operand)
        try:
            factors = np.linalg.cholesky(matrices, upper=upper)
        except np.linalg.LinAlgError:
            # NumPy fails the whole batch. HLO gives NaN for each matrix that has no factor.
            factors = np.empty_like(matrices)
            for index in np.ndindex(matrices.shape[:-2]):
                try:
                    factors[index] = np.linalg.cholesky(matrices[index], upper=upper)
                except np.linalg.LinAlgError:
                    factors[index] = np.nan
        return convert(factors, declared)

    return cholesky


@kernel("triangular-solve")
def _triangular_solve(instruction: Instruction) -> Function:
    work = working_type(*(each.shape.element_type for each in instruction.operands))
    declared = instruction.shape.element_type
    return lambda a, b: convert(_solve(instruction, convert(a, work), convert(b, work)), declared)


def _solve(instruction: Instruction, a: Array, b: Array) -> Array:
    """Solves `op(a) x = b`, or `x op(a) = b`. Only one triangle of `a` is read."""
    left_side, lower = instruction["left_side"], instruction["lower"]
    unit_diagonal, transpose = instruction["unit_diagonal"], instruction["transpose_a"]
    if not b.size:
        return b
    if transpose in ("TRANSPOSE", "ADJOINT"):
        a, lower = (a.conj() if transpose == "ADJOINT" else a).mT, not lower
    if not left_side:
        a, b, lower = a.mT, b.mT, not lower
    size, batch = a.shape[-1], a.shape[:-2]
    x = np.empty(b.shape, b.dtype)
    # Python loops over whichever are fewer: the rows, or the matrices. Small systems go by rows
    # too, which spares them loading SciPy.
    if size <= max(math.prod(batch), 8):
        for row in range(size) if lower else reversed(range(size)):
            here, known = slice(row, row + 1), slice(row) if lower else slice(row + 1, size)
            rest = b[..., here, :] - a[..., here, known] @ x[..., known, :]
            x[..., here, :] = rest if unit_diagonal else rest / a[..., here, here]
    else:
        trsm = scipy_routines.routine("blas", "trsm", b.dtype)
        with threads_for_scipy(math.prod(b.shape[-2:])):
            for index in np.ndindex(batch):
                x[index] = trsm(1, a[index], b[index], lower=lower, diag=unit_diagonal)
    return x if left_side else x.mT


class _Features:
    """Moves between a batch norm's operand and its vectors of one number for each feature."""

    def __init__(self, instruction: Instruction) -> None:
        shape, feature = instruction.operands[0].shape, instruction["feature_index"]
        self._others = tuple(axis for axis in range(shape.rank) if axis != feature)
        self._epsilon = instruction["epsilon"]
        self._dtypes = [leaf.element_type.dtype for _, leaf in instruction.shape.leaves()]
        self.count = math.prod(shape.dimensions[axis] for axis in self._others)

    def spread(self, vector: Array) -> Array:
        return np.expand_dims(_widened(vector), self._others)

    def sum(self, array: Array) -> Array:
        # NumPy adds along a major axis one row at a time, which loses too much in f32.
        total: Array = array.sum(self._others, np.result_type(array, np.float64))
        return total.astype(array.dtype)

    def inverse_deviation(self, variance: Array) -> Array:
        inverse: Array = 1 / np.sqrt(self.spread(variance) + self._epsilon)
        return inverse

    def rounded(self, *results: Array) -> tuple[Array, ...]:
        return tuple(each.astype(dtype, copy=False) for each, dtype in zip(results, self._dtypes))


@kernel("batch-norm-inference")
def _batch_norm_inference(instruction: Instruction) -> Function:
    features = _Features(instruction)

    def infer(operand: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> Any:
        centered = _widened(operand) - features.spread(mean)
        gain = features.spread(scale) * features.inverse_deviation(variance)
        return features.rounded(centered * gain + features.spread(offset))[0]

    return infer


@kernel("batch-norm-training")
def _batch_norm_training(instruction: Instruction) -> Function:
    features = _Features(instruction)

    def train(operand: Array, scale: Array, offset: Array) -> tuple[Array, ...]:
        operand = _widened(operand)
        mean = features.sum(operand) / features.count
        centered = operand - features.spread(mean)
        variance = features.sum(centered * centered) / features.count
        gain = features.spread(scale) * features.inverse_deviation(variance)
        return features.rounded(centered * gain + features.spread(offset), mean, variance)

    return train


@kernel("batch-norm-grad")
def _batch_norm_grad(instruction: Instruction) -> Function:
    features = _Features(instruction)

    def grad(
        operand: Array, scale: Array, mean: Array, variance: Array, cotangent: Array
    ) -> tuple[Array, ...]:
        cotangent = _widened(cotangent)
        inverse = features.inverse_deviation(variance)
        normal = (_widened(operand) - features.spread(mean)) * inverse
        of_scale, of_offset = features.sum(cotangent * normal), features.sum(cotangent)
        explained = features.spread(of_offset) + normal * features.spread(of_scale)
        of_operand = (cotangent - explained / features.count) * (features.spread(scale) * inverse)
        return features.rounded(of_operand, of_scale, of_offset)

    return grad
