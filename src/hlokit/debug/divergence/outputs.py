"""The verdict: which outputs of two programs stand for each other, and whether they agree."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hlokit.debug.divergence.arranging import Block, Order, blocks, nearest_order, plain_order
from hlokit.debug.divergence.sides import Side
from hlokit.ir.module import Module
from hlokit.ir.value import Array, shape_of
from hlokit.replay.comparison import Comparison, arrays_of
from hlokit.replay.rounding import Rounding

Samples = list[list[Array]]


class End(NamedTuple):
    """An output, or a block of one."""

    output: int
    block: Block = Block()

    def of(self, outputs: Sequence[Array]) -> Array:
        return self.block.of(outputs[self.output])

    def text(self, side: Side) -> str:
        return side.output_name(self.output) + self.block.text(side.outputs[self.output].shape)


class Pair(NamedTuple):
    a: End
    b: End
    order: Order  # which lays B's beside A's


def pair_outputs(a: Side, b: Side) -> list[Pair]:
    """By path or position. Those that are left go to the nearest of their size, or to the nearest
    slice of a larger one, as a layer's gradient does to a stack of them."""
    ours, theirs = a.outputs, b.outputs
    named = {path: at for at, path in enumerate(b.output_paths) if path}
    fixed = [(at, named[path]) for at, path in enumerate(a.output_paths) if path in named]
    is_unnamed = not (named and any(a.output_paths))
    if is_unnamed and [x.size for x in ours] == [x.size for x in theirs]:
        fixed = [(at, at) for at in range(len(ours))]
    ends = [(End(x), End(y)) for x, y in fixed if ours[x].size == theirs[y].size]
    left_a = sorted(set(range(len(ours))) - {x.output for x, _ in ends})
    left_b = sorted(set(range(len(theirs))) - {y.output for _, y in ends})
    offers = [
        (nearest_order(y.of(theirs), x.of(ours))[0], x, y)
        for at, other in itertools.product(left_a, left_b)
        for x, y in _fitting(at, ours[at], other, theirs[other])
    ]
    taken_a: set[End] = set()
    taken_b: set[End] = set()
    for _, x, y in sorted(offers):
        if not ({x, End(x.output)} & taken_a or {y, End(y.output)} & taken_b):
            ends.append((x, y))
            taken_a.add(x)
            taken_b.add(y)
    left_a = sorted(set(left_a) - {each.output for each in taken_a})
    left_b = sorted(set(left_b) - {each.output for each in taken_b})
    for at, other in fixed:  # as a cache with room to spare has the keys of a shorter one
        x_array, y_array = ours[at], theirs[other]
        if at in left_a and other in left_b and x_array.ndim == y_array.ndim:
            sizes = tuple(map(min, x_array.shape, y_array.shape))
            parts = [
                Block() if e.shape == sizes else Block(leading=sizes) for e in (x_array, y_array)
            ]
            ends.append((End(at, parts[0]), End(other, parts[1])))
    return [Pair(x, y, _order(y.of(theirs), x.of(ours))) for x, y in sorted(ends)]


def _fitting(at: int, ours: Array, other: int, theirs: Array) -> list[tuple[End, End]]:
    if _is_whole_number(ours) != _is_whole_number(theirs):
        return []
    if ours.size == theirs.size:
        return [(End(at), End(other))]
    return [(End(at, each), End(other)) for each in _slices(ours, theirs)] + [
        (End(at), End(other, each)) for each in _slices(theirs, ours)
    ]


def _is_whole_number(array: Array) -> bool:
    return not shape_of(array).element_type.is_inexact


def _slices(whole: Array, part: Array) -> Iterator[Block]:
    for axis, size in enumerate(whole.shape):
        rest = tuple(x for at, x in enumerate(whole.shape) if at != axis and x != 1)
        if size > 1 and rest == part.squeeze().shape:
            yield from blocks(tuple(size if at == axis else 1 for at in range(whole.ndim)))


def _order(array: Array, other: Array) -> Order:
    """Outputs of one shape must have their elements in one order."""
    is_alike = array.squeeze().shape == other.squeeze().shape
    return plain_order(array, other) if is_alike else nearest_order(array, other)[1]


def judge(
    a: Side, b: Side, pairs: Sequence[Pair], samples: tuple[Samples, Samples] | None = None
) -> Comparison:
    """Of B against A, with one output for each pair. Given each side's `samples`, it makes no more
    runs, and may then take a rare jump for a fault."""
    types = [max((x.a.of(a.outputs), x.b.of(b.outputs)), key=_coarseness).dtype for x in pairs]

    def of_a(outputs: list[Array]) -> list[Array]:
        return [x.a.of(outputs).astype(to, copy=False) for x, to in zip(pairs, types)]

    def of_b(outputs: list[Array]) -> list[Array]:
        return [x.order(x.b.of(outputs)).astype(to, copy=False) for x, to in zip(pairs, types)]

    first, second = _Paired(a, of_a), _Paired(b, of_b)
    if samples:
        first.given, second.given = samples
    if b.narrowed and not a.narrowed:
        first, second = second, first
    if bool(a.narrowed) == bool(b.narrowed):  # or else the finer side's rounding is as nothing
        first.partner = second
    comparison = first.compare(tuple(of_b(b.outputs)), tuple(of_a(a.outputs)))
    outputs = (e._replace(path=x.a.text(a)) for e, x in zip(comparison.outputs, pairs))
    return dataclasses.replace(comparison, outputs=tuple(outputs))


def _coarseness(array: Array) -> tuple[float, int]:
    return shape_of(array).element_type.step, array.itemsize


class _Paired(Rounding):
    """Sees only the paired outputs, and takes every other run from its partner's module."""

    partner: _Paired | None = None
    given: Samples | None = None

    def __init__(self, side: Side, paired: Callable[[list[Array]], list[Array]]) -> None:
        self._side, self._paired, self._center = side, paired, paired(side.outputs)
        plain = side.run._replace(results=[tuple(self._center)])
        super().__init__(
            side.module, side.inputs, side.options, plain=plain, narrowed=side.narrowed
        )

    def _rerun(self, module: Module, later_seed: int) -> list[Array]:
        return self._paired(self._side.joined(arrays_of(super()._rerun(module, later_seed))))

    def _samples(self, only_sums: bool) -> Iterator[tuple[list[Array], float]]:
        own = super()._samples(only_sums)
        if self.given is not None:
            own = ((self._paired(each), 1.0) for each in self.given if not only_sums)
        if not (partner := self.partner):
            return own
        lent = (
            (list(map(_moved_alike, self._center, partner._center, sample)), louder)
            for sample, louder in partner._samples(only_sums)
        )
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(own, lent)))


def _moved_alike(center: Array, before: Array, after: Array) -> Array:
    if after.shape != center.shape:
        return center
    moved = after if _is_whole_number(center) else center + (after - before)
    return np.where(after == before, center, moved)
