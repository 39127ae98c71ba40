"""A computation that combines an accumulator with an element, and what is known about it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hlokit.ir.element_type import ElementType
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value
from hlokit.kernels.conversion import convert
from hlokit.kernels.elementwise import Ufunc, ufunc_of
from hlokit.kernels.lifting import Lifted, lift_leaves, lift_trace
from hlokit.kernels.numbers import limits, working_type
from hlokit.kernels.registry import Called
from hlokit.kernels.scalar_graph import Term, Trace, terms_of, trace
from hlokit.ops.elementwise import is_total_order

_MONOIDS = ("add", "and", "maximum", "minimum", "multiply", "or", "xor")
_ORDER_ONLY = frozenset("and compare maximum minimum not or parameter select xor".split())


class Monoid(NamedTuple):
    """A reducer that is one of NumPy's own, which may take elements in any order and grouping."""

    ufunc: Ufunc
    element_type: ElementType  # that it accumulates in

    @property
    def opcode(self) -> str:
        return self.ufunc.__name__.removeprefix("bitwise_")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element_type.dtype

    @property
    def identity(self) -> Array:
        value = identity_of(self.opcode, self.element_type)
        is_complex_sum = self.opcode == "add" and self.element_type.is_complex
        return np.array(complex(value, value) if is_complex_sum else value).astype(self.dtype)

    def dtype_for(self, steps: int) -> np.dtype[Any]:
        """To take so many elements one after another. A long sum in f32 stalls as it grows."""
        if steps > 4096 and self.ufunc is np.add and self.dtype.kind in "fc":
            return np.promote_types(self.dtype, np.float64)
        return self.dtype

    def accumulate(self, lines: Array, dtype: np.dtype[Any]) -> Array:
        """Running totals along the first axis."""
        if lines[0].size < 512 or lines.strides[0] <= lines.itemsize:
            return self.ufunc.accumulate(lines, 0, dtype)
        totals = lines.astype(dtype)  # NumPy would walk each line in turn, across memory
        for before, row in itertools.pairwise(totals):
            self.ufunc(before, row, out=row)
        return totals


def identity_of(opcode: str, element_type: ElementType) -> float:
    """The value that changes nothing. For a sum that is -0, since +0 would make +0 of -0."""
    least, greatest = -np.inf, np.inf
    if not element_type.is_float:
        least, greatest = limits(element_type) if element_type.is_integer else (0, 1)
    return {"multiply": 1, "maximum": least, "minimum": greatest, "and": -1}.get(opcode, -0.0)


class Reducer:
    """Its parameters are `count` accumulators and then as many elements."""

    def __init__(self, called: Called) -> None:
        self._called = called
        self.trace = trace(called)
        parameters = called.computation.parameters
        self.count = len(parameters) // 2
        self.types = [each.shape.element_type for each in parameters[: self.count]]

    @functools.cached_property
    def combine(self) -> Lifted:
        return lift_leaves(self._called) if self.trace is None else lift_trace(self.trace)

    def accumulators(self, values: Sequence[Array]) -> list[Array]:
        return list(map(convert, values, self.types))

    @functools.cached_property
    def monoids(self) -> list[Monoid] | None:
        """One for each accumulator, if each depends only on itself and its own element."""
        if self.trace is None:
            return None
        parameters = self.trace.parameters
        found = list(map(monoid_of, self.trace.results, parameters, parameters[self.count :]))
        return None if None in found else [each for each in found if each]

    def separate(self) -> tuple[list[Monoid], Lifted] | None:
        """Where each accumulator only takes in, by a monoid, something that follows from the
        elements alone, as in `total - x * x`: the monoids, and that function of the elements."""
        if self.monoids:
            return self.monoids, lambda *elements: list(elements)
        if self.trace is None:
            return None
        totals, elements = self.trace.parameters[: self.count], self.trace.parameters[self.count :]
        monoids, terms, negated = [], [], []
        for total, root in zip(totals, self.trace.results):
            subtracts = root.opcode == "subtract" and root.element_type is not ElementType.PRED
            if total not in root.operands[: 1 if subtracts else 2]:
                return None
            term = root.operands[root.operands[0] is total and len(root.operands) > 1]
            monoid = _monoid("add" if subtracts else root.opcode, root.element_type)
            if monoid is None or not set(totals).isdisjoint(terms_of([term])):
                return None
            monoids.append(monoid)
            terms.append(term)
            negated.append(subtracts)
        compute = lift_trace(Trace(elements, tuple(terms)))
        return monoids, lambda *values: [
            -convert(x, monoid.element_type) if minus else x
            for x, monoid, minus in zip(compute(*values), monoids, negated)
        ]

    @property
    def replaces(self) -> bool:
        """Whether the result is simply the element."""
        return self.trace is not None and self.trace.parameters[self.count :] == tuple(
            map(_uncast, self.trace.results)
        )

    @functools.cached_property
    def search(self) -> Any:
        """`np.argmax` or `np.argmin`, if on (value, index) pairs with rising indices it keeps the
        pair which that finds: the first NaN, or else the first of the best.

        Code that only compares and selects cannot tell values apart except by their order, so
        trying every order of four values proves it, however the code is spelled.
        """
        if self.trace is None or self.count != 2 or not _only_orders(self.trace):
            return None
        value_type, index_type = self.types
        if (
            not index_type.is_integer
            or value_type.is_complex
            or min(index_type.bits, value_type.bits) < 8
        ):
            return None
        samples = [0, 1, 2, 3, np.nan] if value_type.is_float else [0, 1, 2, 3]
        grid = itertools.product(samples, samples, itertools.combinations(range(4), 2))
        a, b, i, j = np.array([(a, b, i, j) for a, b, (i, j) in grid], np.float32).T
        a, b = (convert(convert(each, value_type), ElementType.F32) for each in (a, b))
        value, index = (convert(each, ElementType.F32) for each in self.combine(a, i, b, j))
        for search in (np.argmax, np.argmin):
            later = search([a, b], axis=0) == 1
            kept = np.where(later, [b, j], [a, i])
            if np.array_equal([value, index], kept, equal_nan=True):
                return search
        return None


def monoid_of(result: Term, first: Term, second: Term) -> Monoid | None:
    root = _uncast(result)
    if set(map(_uncast, root.operands)) != {first, second} or len(root.operands) != 2:
        return None
    return _monoid(root.opcode, root.element_type)


def _monoid(opcode: str, element_type: ElementType) -> Monoid | None:
    ufunc = ufunc_of(opcode, element_type) if opcode in _MONOIDS else None
    if ufunc is None or (element_type.is_complex and opcode != "add"):
        return None
    return Monoid(ufunc, working_type(element_type))


def _uncast(term: Term) -> Term:
    """Looks through the conversions with which a compiler does bf16 arithmetic in f32."""
    while term.opcode == "convert":
        types = (term.element_type, term.operands[0].element_type)
        if not (types[0].is_float and working_type(types[0]) is working_type(types[1])):
            break
        term = term.operands[0]
    return term


def _only_orders(traced: Trace) -> bool:
    for term in terms_of(traced.results):
        if term.opcode not in _ORDER_ONLY:
            return False
        if term.opcode == "compare" and is_total_order(term.instruction):
            return False
        if term.opcode in ("and", "not", "or", "xor") and term.element_type is not ElementType.PRED:
            return False
    return True


def packed(arrays: Sequence[Array], shape: Shape) -> Value:
    """The results of a variadic op, as its shape has them: a tuple, or the one array."""
    if shape.is_tuple:
        return tuple(convert(x, part.element_type) for x, part in zip(arrays, shape.tuple_shapes))
    return convert(arrays[0], shape.element_type)
