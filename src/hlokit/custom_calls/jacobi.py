"""Eigenvalues by Jacobi's method, with the pairs in Brent and Luk's round-robin order.

A TPU uses this method. The mathematics leaves the order and the signs of eigenvectors open, and
LAPACK would choose others.
"""

from __future__ import annotations

import math
import sys

from hlokit.custom_calls.expansion import Expander
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape

_ROWS, _COLUMNS = 1, 2  # after the one dimension of the batch


def eigh(
    b: Expander, given: Instruction, *, lower: bool, sort: bool, sweeps: int
) -> list[Instruction]:
    """The eigenvectors, as columns, and the eigenvalues of Hermitian matrices, of which one
    triangle is read. They have 64-bit parts. A matrix that is not finite gives NaNs."""
    *batch, _, size = given.shape.dimensions
    count, is_complex = math.prod(batch), given.shape.element_type.is_complex
    kind = ElementType.C128 if is_complex else ElementType.F64
    a = b.reshape(b.cast(given, kind), shape=(count, size, size))
    a = b.select(b.triangle(a, "GT" if lower else "LT"), a, _mirrored(b, a))
    scale = b.fold(b.abs(a), (_ROWS, _COLUMNS), "maximum", sys.float_info.min)
    is_finite = b.is_finite(scale)
    a = b.select(b.spread(is_finite, a, [0]), b.divide(a, b.spread(b.cast(scale, kind), a, [0])), 0)
    if size % 2:  # a row and a column of zeros, which no rotation mixes with the others
        a = b.pad(a, b.constant(0, element_type=kind), padding=((0, 0, 0), (0, 1, 0), (0, 1, 0)))

    identity = b.cast(b.triangle(a, "EQ"), kind)
    a, u = b.loop(sweeps, _sweep, a, identity, only_while=_is_not_diagonal)
    vectors = _adjoint(b, b.slice(u, [(0, count), (0, size), (0, size)]))
    values = b.real(_diagonal(b, a, 0, 0, size))
    values = b.multiply(values, b.spread(scale, values, [0]))
    if sort:
        vectors, values = _sorted(b, vectors, values)
    return [
        b.reshape(
            b.select(b.spread(is_finite, each, [0]), each, math.nan),
            shape=(*batch, *each.shape.dimensions[1:]),
        )
        for each in (vectors, values)
    ]


def _is_not_diagonal(b: Expander, a: Instruction, u: Instruction) -> Instruction:
    others = b.select(b.triangle(a, "NE"), b.abs(a), 0)
    return b.compare(b.fold(others, range(3), "maximum"), sys.float_info.epsilon, "GT")


def _sweep(b: Expander, _: Instruction, a: Instruction, u: Instruction) -> list[Instruction]:
    """Each row meets each other once, and ends where it began."""
    return b.loop(a.shape.dimensions[-1] - 1, _round, a, u)


def _round(b: Expander, _: Instruction, a: Instruction, u: Instruction) -> list[Instruction]:
    """Clears each `a[i, i + half]`, by the smaller of the two angles that do."""
    half, kind = a.shape.dimensions[-1] // 2, a.shape.element_type
    corner = b.multiply(_diagonal(b, a, 0, half, half), 2)
    gap = b.real(b.subtract(_diagonal(b, a, half, half, half), _diagonal(b, a, 0, 0, half)))
    root = b.sqrt(b.add(b.multiply(gap, gap), _square(b, corner)))
    divisor = b.select(b.compare(gap, 0, "LT"), b.subtract(gap, root), b.add(gap, root))
    divisor = b.select(b.compare(divisor, 0, "EQ"), 1, divisor)
    tangent = b.divide(corner, b.cast(divisor, kind))
    cosine = b.cast(b.rsqrt(b.add(_square(b, tangent), 1)), kind)
    sine = b.multiply(tangent, cosine)

    a = _rotated(b, _rotated(b, a, cosine, sine, _ROWS), cosine, b.conjugate(sine), _COLUMNS)
    tables = b.iota(shape=Shape.array(ElementType.S32, (half,)), iota_dimension=0)
    seated = _reseated(b, tables, tables, 0)
    have_met = b.compare(b.spread(seated, a, [_ROWS]), b.spread(seated, a, [_COLUMNS]), "EQ")
    is_cleared = b.and_(have_met, b.triangle(a, "NE"))
    return [b.select(is_cleared, 0, a), _rotated(b, u, cosine, sine, _ROWS)]


def _rotated(
    b: Expander, x: Instruction, cosine: Instruction, sine: Instruction, axis: int
) -> Instruction:
    half = cosine.shape.dimensions[-1]
    first, second = _part(b, x, axis, 0, half), _part(b, x, axis, half, 2 * half)
    cosine, sine = (b.spread(each, first, [0, axis]) for each in (cosine, sine))
    return _reseated(
        b,
        b.subtract(b.multiply(cosine, first), b.multiply(sine, second)),
        b.add(b.multiply(b.conjugate(sine), first), b.multiply(cosine, second)),
        axis,
    )


def _reseated(b: Expander, first: Instruction, second: Instruction, axis: int) -> Instruction:
    """The two sides of a table, after all but the first have moved on by one seat."""
    half = first.shape.dimensions[axis]
    runs = [(first, 0, 1), (second, 0, 1), (first, 1, half - 1), (second, 1, half)]
    if half > 1:
        runs.append((first, half - 1, half))
    parts = (_part(b, side, axis, start, stop) for side, start, stop in runs if start < stop)
    return b.concatenate(*parts, dimensions=axis)


def _sorted(b: Expander, vectors: Instruction, values: Instruction) -> list[Instruction]:
    keys, less = b.spread(values, vectors, [0, _COLUMNS]), Expander("less")
    kinds = (each.shape.element_type for each in (keys, keys, vectors, vectors))
    x, y, *_ = (less.parameter(Shape.array(kind, ())) for kind in kinds)
    comparator = less.build(less.compare(x, y, "LT"))
    both = b.sort(keys, vectors, dimensions=(_COLUMNS,), is_stable=True, to_apply=comparator)
    first = _part(b, b.get_tuple_element(both, 0), _ROWS, 0, 1)
    return [b.get_tuple_element(both, 1), b.reshape(first, shape=values.shape.dimensions)]


def _part(b: Expander, x: Instruction, axis: int, start: int, stop: int) -> Instruction:
    sizes = enumerate(x.shape.dimensions)
    return b.slice(x, [(start, stop) if at == axis else (0, size) for at, size in sizes])


def _diagonal(b: Expander, a: Instruction, row: int, column: int, length: int) -> Instruction:
    count, _, size = a.shape.dimensions
    start, step = row * size + column, size + 1
    flat = b.reshape(a, shape=(count, size * size))
    return b.slice(flat, [(0, count), (start, start + (length - 1) * step + 1, step)])


def _mirrored(b: Expander, a: Instruction) -> Instruction:
    """The adjoint, with a real diagonal."""
    return b.select(b.triangle(a, "EQ"), b.cast(b.real(a), a.shape.element_type), _adjoint(b, a))


def _adjoint(b: Expander, a: Instruction) -> Instruction:
    return b.conjugate(b.transpose(a, dimensions=(0, _COLUMNS, _ROWS)))


def _square(b: Expander, x: Instruction) -> Instruction:
    return b.real(b.multiply(x, b.conjugate(x)))
