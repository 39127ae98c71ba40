"""Matrix products in every element type, through BLAS, and contractions on top of them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hlokit.ir.element_type import ElementType
from hlokit.ir.value import Array
from hlokit.kernels.blas import blas_threads
from hlokit.kernels.blocks import (
    BLOCK,
    Block,
    blocks,
    compact,
    contiguous,
    in_parallel,
    reshaped,
    thread_count,
)
from hlokit.kernels.conversion import Converter, convert, converter, identity
from hlokit.kernels.numbers import bits_of, working_type

Product = Callable[[Array, Array], Array]

_MOST_WIDENED = 1 << 18  # elements of an operand that are converted at a time
_MOST_TERMS = 1 << 13  # that BLAS adds up in f32, where a longer sum stalls as it grows
_LEAST_TO_MIRROR = 256  # rows and terms
_BAND = 256  # rows that skip the same terms
# Counts of multiplications.
_LEAST_THREADED = 1 << 18  # below which BLAS keeps to one thread anyway
_LEAST_CAPPED = 1 << 20  # below which a few such parts cost less than capping its threads
_LEAST_IN_A_PART = 1 << 23  # to be worth starting a thread for
_LEAST_TO_SKIP = 1 << 25  # to be worth a look for zeros
_LEAST_FOR_ITS_THREADS = 1 << 33  # where they share the work better than we can
_READING = 16  # that take as long as reading an element
_LEAST_FOR_BLAS = 1 << 15  # integer products below which NumPy's own loop is quicker


class Arithmetic(NamedTuple):
    """How operands become factors, those are multiplied and summed, and sums become the result."""

    lhs: Converter
    rhs: Converter
    matmul: Product
    sum_type: ElementType  # also that of the factors
    result_type: ElementType

    @property
    def result(self) -> Converter:
        return converter(self.sum_type, self.result_type)


def arithmetic_for(lhs: ElementType, rhs: ElementType, result: ElementType) -> Arithmetic:
    matmul: Product
    if result.is_inexact:
        work = working_type(result, *(each for each in (lhs, rhs) if each.is_float))
        matmul = _complex_matmul if work.is_complex else _matmul
    else:
        work, matmul = working_type(result), _integer_matmul
    return Arithmetic(converter(lhs, work), converter(rhs, work), matmul, work, result)


def _matmul(lhs: Array, rhs: Array) -> Array:
    if lhs.shape[-1] == 1:
        outer: Array = lhs * rhs
        outer += 0  # a sum starts from +0
        return outer
    if lhs.shape[-1] > _MOST_TERMS and lhs.dtype.char in "fF":
        return _in_stretches(lhs, rhs)
    if lhs.ndim == 2 and min(lhs.shape) >= _LEAST_TO_MIRROR and _is_transpose(lhs, rhs):
        return _symmetric(_for_blas(lhs))
    lhs, rhs, work = _for_blas(lhs), _for_blas(rhs), lhs.size * rhs.shape[-1]
    if work >= _LEAST_TO_SKIP and lhs.shape[:-2] == rhs.shape[:-2]:
        if _is_masked(lhs, rhs):
            return _without_zeros(lhs, rhs)
        if _is_masked(rhs.mT, lhs.mT):
            return _without_zeros(rhs.mT, lhs.mT).mT
    if not _LEAST_THREADED <= work < _LEAST_FOR_ITS_THREADS or (threads := thread_count()) == 1:
        product: Array = np.matmul(lhs, rhs)
        return product
    # BLAS's threads spin while they wait. That takes cores from ours, and on a busy machine it
    # makes a product ten times slower. So each of our threads calls it for a part.
    batch = np.broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
    product = np.empty((*batch, lhs.shape[-2], rhs.shape[-1]), lhs.dtype)
    left, right = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (lhs, rhs))
    whole = product
    if whole.shape[-1] > whole.shape[-2] and math.prod(batch) == 1:
        left, right, whole = right.mT, left.mT, whole.mT
    count = min(threads, max(work, _READING * (lhs.size + rhs.size)) // _LEAST_IN_A_PART)
    rows = math.prod(whole.shape[:-1])
    if work < _LEAST_CAPPED and work // rows < _LEAST_THREADED:
        for at in blocks(whole.shape[:-1], (_LEAST_THREADED - 1) // (work // rows)):
            np.matmul(left[at], right[at[:-1]], out=whole[at])
        return product
    parts = blocks(whole.shape[:-1], -(-rows // max(count, 1)))
    with blas_threads(1):
        in_parallel(lambda at: np.matmul(left[at], right[at[:-1]], out=whole[at]), parts, least=1)
    return product


def _is_masked(lhs: Array, rhs: Array) -> bool:
    """Whether a sample shows that most terms add nothing to a whole band of rows, as where a
    `ragged_dot`, a causal mask or a one-hot code made `lhs`."""
    if min(lhs.shape[-2], rhs.shape[-1]) < 64:  # looking would take as long as multiplying
        return False
    sample = lhs[..., ::16, ::31] != 0
    bands = np.logical_or.reduceat(sample, np.arange(0, sample.shape[-2], _BAND // 16), axis=-2)
    return bool(2 * np.count_nonzero(bands) < bands.size and np.isfinite(compact(rhs)).all())


def _without_zeros(lhs: Array, rhs: Array) -> Array:
    product = np.empty((*lhs.shape[:-1], rhs.shape[-1]), lhs.dtype)

    def work(band: Block) -> None:
        left, right = lhs[band], rhs[band[:-1]]
        terms = np.flatnonzero(left.any(axis=tuple(range(left.ndim - 1))))
        np.matmul(left[..., terms], right[..., terms, :], out=product[band])

    with blas_threads(1):
        in_parallel(work, blocks(lhs.shape[:-1], min(_BAND, lhs.shape[-2])), least=1)
    return product


def _is_transpose(x: Array, y: Array) -> bool:
    turned = y.T
    return (x.shape, x.strides, x.ctypes.data) == (turned.shape, turned.strides, turned.ctypes.data)


def _symmetric(x: Array) -> Array:
    """`x @ x.T`, from the blocks of one half. BLAS itself halves those on the diagonal."""
    product = np.empty((len(x), len(x)), x.dtype)
    spans = [each for (each,) in blocks([len(x)], 2 * _LEAST_TO_MIRROR)]

    def work(pair: tuple[slice, slice]) -> None:
        rows, columns = pair
        np.matmul(x[rows], x[columns].T, out=product[rows, columns])
        if rows != columns:
            product[columns, rows] = product[rows, columns].T

    with blas_threads(1):
        in_parallel(work, [*itertools.combinations(spans, 2), *zip(spans, spans)], least=1)
    return product


def _in_stretches(lhs: Array, rhs: Array) -> Array:
    """A product of many terms, whose partial sums are added in f64."""
    spans = (slice(at, at + _MOST_TERMS) for at in range(0, lhs.shape[-1], _MOST_TERMS))
    partial = (_matmul(lhs[..., span], rhs[..., span, :]) for span in spans)
    total = next(partial).astype(np.promote_types(lhs.dtype, np.float64))
    for each in partial:
        total += each
    return total.astype(lhs.dtype)


def _complex_matmul(lhs: Array, rhs: Array) -> Array:
    """BLAS ends by multiplying by 1+0i, which makes NaN of an infinity. Real products do not."""
    product = _matmul(lhs, rhs)
    if not np.isfinite(product).all():
        product.real = _matmul(lhs.real, rhs.real) - _matmul(lhs.imag, rhs.imag)
        product.imag = _matmul(lhs.real, rhs.imag) + _matmul(lhs.imag, rhs.real)
    return product


def _for_blas(matrices: Array) -> Array:
    """BLAS wants rows or columns that lie along memory, and NumPy is slow without it."""
    if matrices.size < 256 or matrices.flags.forc:
        return matrices
    least, most = sorted(matrices.strides[-2:])
    fits = least == matrices.itemsize and most >= least * min(matrices.shape[-2:])
    return matrices if fits else contiguous(matrices)


def _integer_matmul(lhs: Array, rhs: Array) -> Array:
    """Exact, and wrapping. BLAS has only floats, so it is given digits whose sums they hold."""
    dtype, depth = lhs.dtype, lhs.shape[-1]
    if lhs.size * rhs.shape[-1] < _LEAST_FOR_BLAS or not rhs.size:
        product: Array = np.matmul(lhs, rhs)
        return product
    bound = depth * math.prod(max(int(x.max()), -int(x.min())) for x in (lhs, rhs))
    if bound <= 2**53:
        floats = np.float32 if bound <= 2**24 else np.float64
        exact = _matmul(lhs.astype(floats), rhs.astype(floats))
        return exact.astype(np.int64).astype(dtype, copy=False)
    width = (53 - depth.bit_length()) // 2
    shifts, mask = range(0, 8 * dtype.itemsize, width), (1 << width) - 1
    left, right = (
        [((bits_of(x).astype(np.uint64) >> shift) & mask).astype(np.float64) for shift in shifts]
        for x in (lhs, rhs)
    )
    partial = (
        _matmul(left[i], right[j]).astype(np.uint64) << (i + j) * width
        for i in range(len(shifts))
        for j in range(len(shifts) - i)
    )
    return np.asarray(sum(partial)).astype(dtype)


class Side(NamedTuple):
    """An operand of a contraction: its dimensions, and the part that each axis plays."""

    dimensions: tuple[int, ...]
    batch: Sequence[int]
    contracting: Sequence[int]

    @property
    def free(self) -> list[int]:
        bound = (*self.batch, *self.contracting)
        return [axis for axis in range(len(self.dimensions)) if axis not in bound]

    def sizes(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple([self.dimensions[axis] for axis in axes])


def _as_matrices(array: Array, order: Sequence[int], shape: Sequence[int]) -> Array:
    """Where it must be copied, it is copied along memory, and BLAS is told to transpose it."""
    view = array.transpose(order)
    if array.size < BLOCK or abs(view.strides[-1]) <= array.itemsize or 1 in shape[-2:]:
        return reshaped(view, shape)
    first = len(shape) - 2
    counts = itertools.accumulate(view.shape[first:], operator.mul)
    middle = first + 1 + list(counts).index(shape[-2])
    turned = view.transpose(*range(first), *range(middle, view.ndim), *range(first, middle))
    return reshaped(turned, (*shape[:-2], shape[-1], shape[-2])).mT


def build_contraction(lhs: Side, rhs: Side, arithmetic: Arithmetic) -> Product:
    """The result has the batch dimensions, then the free ones of `lhs`, then those of `rhs`."""
    # Any order of the contracting axes gives the same sum. The larger operand's own saves a copy.
    rhs_is_larger = math.prod(rhs.dimensions) >= math.prod(lhs.dimensions)
    pairs = sorted(zip(lhs.contracting, rhs.contracting), key=lambda pair: pair[rhs_is_larger])
    lhs_axes, rhs_axes = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    lhs_order, rhs_order = (*lhs.batch, *lhs.free, *lhs_axes), (*rhs.batch, *rhs_axes, *rhs.free)
    batch, rows, columns = lhs.sizes(lhs.batch), lhs.sizes(lhs.free), rhs.sizes(rhs.free)
    height, depth, width = math.prod(rows), math.prod(lhs.sizes(lhs_axes)), math.prod(columns)
    dimensions = (*batch, *rows, *columns)
    widen_lhs, widen_rhs, matmul, sum_type, _ = arithmetic
    narrow = arithmetic.result
    if narrow is not identity and math.prod(dimensions) >= BLOCK:
        narrow = functools.partial(convert, element_type=arithmetic.result_type)

    def left(array: Array) -> Array:
        return _as_matrices(convert(array, sum_type), lhs_order, (*batch, height, depth))

    def right(array: Array) -> Array:
        return _as_matrices(convert(array, sum_type), rhs_order, (*batch, depth, width))

    larger, widen = (rhs, widen_rhs) if rhs_is_larger else (lhs, widen_lhs)
    # Widening at once is quicker where each element is used many times.
    most = (16 if min(height, width) >= 128 else 2) * _MOST_WIDENED
    if widen is identity or math.prod(larger.dimensions) <= most:
        is_plain = all(x == tuple(range(len(x))) and len(x) <= 2 for x in (lhs_order, rhs_order))
        is_plain = is_plain and not batch and len(pairs) == 1 and depth * height * width < 4096
        if is_plain and narrow is widen_lhs is widen_rhs is identity and not sum_type.is_complex:
            return np.matmul  # on so little, the steps around it would take longer than it does
        return lambda x, y: narrow(matmul(left(x), right(y)).reshape(dimensions))

    # Weights may fill most of the memory, so they are widened a block of free indices at a time.
    # BLAS goes over the other operand again for each block, so blocks are no thinner than that is.
    thickness = max(_MOST_WIDENED // (depth * math.prod(batch)), 128, min(height, width, 2048))
    parts = blocks(columns if rhs_is_larger else rows, thickness)
    every_batch = (slice(None),) * len(batch)

    def by_blocks(x: Array, y: Array) -> Array:
        result = np.empty(dimensions, sum_type.dtype)
        factor = left(x) if rhs_is_larger else right(y)
        for part in parts:
            if rhs_is_larger:
                trailing: Any = (..., *part)
                place, block = result[trailing], convert(y.transpose(rhs_order)[trailing], sum_type)
                sums = matmul(factor, block.reshape(*batch, depth, -1))
            else:
                leading = every_batch + part
                place, block = result[leading], convert(x.transpose(lhs_order)[leading], sum_type)
                sums = matmul(block.reshape(*batch, -1, depth), factor)
            place[...] = sums.reshape(place.shape)
        return narrow(result)

    return by_blocks
