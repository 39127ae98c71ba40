"""Laying one array beside another that has its elements in another shape, or only some of them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hlokit.ir.value import Array
from hlokit.replay.oracle import norm

_PROBES = 128
_MOST_ORDERS = 720
_ALIKE = 1e-4  # so near that no other order need be tried
HUGE = 1e8  # from here on, a number is a mask, and each program has its own


def numbers(array: Array) -> Array:
    """In a type that NumPy computes in quickly, and that tells all its values apart."""
    if array.dtype.char in "fdFD":
        return array
    return array.astype(np.float64 if array.itemsize >= 4 else np.float32)


class Block(NamedTuple):
    """One of the equal parts of an array that is cut `counts` times along each axis.

    With `leading`, it is instead the part of those sizes at the array's start.
    """

    counts: tuple[int, ...] = ()
    number: int = 0
    leading: tuple[int, ...] = ()

    def slices(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        if self.leading:
            return tuple(slice(0, size) for size in self.leading)
        starts = map(int, np.unravel_index(self.number, self.counts)) if self.counts else ()
        sizes = (size // count for size, count in zip(shape, self.counts))
        return tuple(slice(at * size, (at + 1) * size) for at, size in zip(starts, sizes))

    def of(self, array: Array) -> Array:
        return array[self.slices(array.shape)] if self.counts or self.leading else array

    def text(self, shape: tuple[int, ...]) -> str:
        """As Python indexes it, or "" for the whole."""
        parts = [
            range_text(each.start, each.stop, size) for each, size in zip(self.slices(shape), shape)
        ]
        return f"[{', '.join(parts)}]" if parts else ""


def range_text(start: int, stop: int, size: int) -> str:
    if stop - start == size:
        return ":"
    return str(start) if stop - start == 1 else f"{start}:{stop}"


def blocks(counts: tuple[int, ...]) -> Iterator[Block]:
    return (Block(counts, at) for at in range(math.prod(counts)))


def by_block(array: Array, counts: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """A view, and the axes along which a reduction leaves one number for each block."""
    if not counts:
        return array.reshape(1, -1), (1,)
    shape = [x for size, count in zip(array.shape, counts) for x in (count, size // count)]
    return array.reshape(shape), tuple(range(1, len(shape), 2))


class Order(NamedTuple):
    """Two arrays list their elements alike once their axes are in these orders."""

    own: tuple[int, ...]
    other: tuple[int, ...]
    shape: tuple[int, ...]  # the other's

    def __call__(self, array: Array) -> Array:
        """The array in the other's shape."""
        sizes = [size for size in self.shape if size != 1]
        listed = array.squeeze().transpose(self.own).reshape([sizes[at] for at in self.other])
        return listed.transpose(np.argsort(self.other)).reshape(self.shape)

    @property
    def is_plain(self) -> bool:
        return all(list(each) == sorted(each) for each in (self.own, self.other))


def plain_order(array: Array, other: Array) -> Order:
    own, others = (tuple(range(each.squeeze().ndim)) for each in (array, other))
    return Order(own, others, other.shape)


def nearest_order(array: Array, other: Array) -> tuple[float, Order]:
    """The order in which two arrays of one size are most alike, and their distance, up to 1."""
    plain, x, y, places = (
        plain_order(array, other),
        array.squeeze(),
        other.squeeze(),
        _places(array.size),
    )

    def probed(each: Array, axes: tuple[int, ...]) -> Array:
        return numbers(each.transpose(axes).flat[places])

    ours, theirs = probed(x, plain.own), probed(y, plain.other)
    best = _distance(ours, theirs), plain
    if best[0] > _ALIKE:
        for axes in itertools.islice(itertools.permutations(plain.own), 1, _MOST_ORDERS):
            best = min(best, (_distance(probed(x, axes), theirs), plain._replace(own=axes)))
        for axes in itertools.islice(itertools.permutations(plain.other), 1, _MOST_ORDERS):
            best = min(best, (_distance(ours, probed(y, axes)), plain._replace(other=axes)))
    return best


@functools.lru_cache(maxsize=256)
def _places(size: int) -> Array:
    if size <= _PROBES:
        return np.arange(size)
    return np.random.default_rng(0).integers(size, size=_PROBES)


def _distance(x: Array, y: Array) -> float:
    shares = np.abs(x - y) / (np.abs(x) + np.abs(y))
    return float(np.where(x == y, 0, np.fmin(shares, 1)).sum()) / max(x.size, 1)


def relative_gap(x: Array, y: Array) -> float:
    """The norm of the difference over the larger norm, apart from masks that both have."""
    x, y = (numbers(each).ravel() for each in (x, y))
    kept = (np.abs(x) < HUGE) | (np.abs(y) < HUGE)
    if not kept.all():
        kept = kept if kept.any() else np.isfinite(x) & np.isfinite(y)
        x, y = x[kept], y[kept]
    peak = float(np.max([np.abs(each).max(initial=0) for each in (x, y)]))
    if not math.isfinite(peak):
        return math.inf
    return norm((x - y) / peak) / max(norm(x / peak), norm(y / peak)) if peak else 0.0
