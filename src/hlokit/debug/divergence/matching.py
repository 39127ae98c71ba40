"""Finding each value of one run among those of the other, whole or in blocks.

An array is cut into blocks of the sizes that the other side has, as a batch is into the iterations
of a loop, or into the shards of devices. A summary that ignores the order of the elements picks a
few candidates for each, and the values decide.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hlokit.debug.divergence.arranging import HUGE, Block, Order, by_block, nearest_order, numbers
from hlokit.debug.divergence.closeness import USUAL, closeness
from hlokit.debug.divergence.recording import Node, Recording
from hlokit.ir.value import Array

_MOST_TRIED = 4
_MOST_SIMILAR = 12
_SWAMPED = 0.3
_TIGHTER = 0.8
_MOST_BLOCKS = 4096
_ANY = ""  # in place of the opcode of a value that may be a piece of any other


class Link(NamedTuple):
    """A block of one node equals a block of `other`. At least one of the two is the whole."""

    block: Block
    other: Node
    other_block: Block
    is_telling: bool
    gap: float
    level: float


class Beside(NamedTuple):
    """Two blocks in the second one's shape."""

    first: Array
    second: Array
    noise: Array | None
    step: float
    order: Order


class Matches:
    """`links` has what each node equals, or some block of it does."""

    def __init__(self, a: Recording, b: Recording, swamped_too: bool = False) -> None:
        self._swamped_too = swamped_too
        self.links: dict[Node, list[Link]] = collections.defaultdict(list)
        self._recording_of = {node: each for each in (a, b) for node in each.nodes}
        self.swamped: set[Node] = set()  # so noisy that they would equal anything
        self._limit = USUAL
        self._tried: set[object] = set()
        self._summaries: dict[tuple[Node, tuple[int, ...]], Array] = {}
        self._cutters = {a: _Cutter(a, b), b: _Cutter(b, a)}
        self._copies: dict[Node, list[Node]] = {}
        ours, theirs = self._distinct(a), self._distinct(b)
        both_ways = ((ours, theirs), (theirs, ours))
        for own, other in both_ways:
            self._look_up([x for x in own if x not in self.links], other, in_blocks=False)
        for own, other in both_ways:
            self._look_up([x for x in own if not self.is_covered(x)], other, in_blocks=True)
        for own, other in both_ways:  # a piece that has an equal may yet complete a larger array
            lacking = [x for x in other if not self.is_covered(x)]
            self._look_up([x for x in own if x in self.links], lacking, in_blocks=True)
        for first, copies in self._copies.items():
            self.links.update(
                dict.fromkeys(copies, self.links[first]) if first in self.links else {}
            )

    def equals(self, node: Node) -> list[Link]:
        """Its links, to each copy of what they lead to."""
        links = self.links.get(node, ())
        return [x._replace(other=each) for x in links for each in self._copies[x.other]]

    def tighten(self) -> bool:
        """Drops the loosest links, unless they are as loose as most. Says whether it went on."""
        levels = sorted(x.level for each in self.links.values() for x in each if x.level)
        self._limit *= _TIGHTER
        if not levels or self._limit < levels[len(levels) // 4] / _TIGHTER:
            return False
        for node, links in list(self.links.items()):
            self.links[node] = [each for each in links if each.level <= self._limit]
            if not self.links[node]:
                del self.links[node]
        return True

    def is_covered(self, node: Node) -> bool:
        """Whether all of it was found."""
        found = collections.Counter(x.counts for x in {x.block for x in self.links.get(node, ())})
        return any(count == math.prod(counts) for counts, count in found.items())

    def cuts(self, node: Node) -> list[tuple[int, ...]]:
        return self._cutters[self._recording_of[node]].of(node.shape, _kind(node))

    def similar(self, node: Node, other: Recording) -> list[Node]:
        """Some of the other's nodes whose summaries, or those of their blocks, are nearest."""
        size = math.prod(node.shape)
        distances: dict[Node, float] = {}
        for each in _kept(other):
            other_size = math.prod(each.shape)
            ways = [((), x) for x in ((), *self.cuts(each))] + [(x, ()) for x in self.cuts(node)]
            for own, theirs in ways:
                if size * math.prod(theirs) == other_size * math.prod(own):
                    gaps = np.abs(self._summary(node, own) - self._summary(each, theirs))
                    distances[each] = min(gaps[:, :4].sum(1).min(), distances.get(each, math.inf))
        return sorted(distances, key=distances.__getitem__)[:_MOST_SIMILAR]

    def value(self, node: Node) -> Array:
        return self._recording_of[node].value(node)

    def beside(self, x: Node, x_block: Block, y: Node, y_block: Block) -> Beside:
        first, second = x_block.of(self.value(x)), y_block.of(self.value(y))
        order = nearest_order(first, second)[1]
        ours, theirs = (self._recording_of[each].noise(each) for each in (x, y))
        noises = [] if ours is None else [order(x_block.of(ours))]
        noises += [] if theirs is None else [y_block.of(theirs)]
        noise = functools.reduce(np.add, noises) if noises else None
        if noise is not None and (louder := _louder(x, y) * _louder(y, x)) > 1:
            noise = noise * louder
        return Beside(order(first), second, noise, max(x.step, y.step), order)

    def _distinct(self, recording: Recording) -> list[Node]:
        """The first of each set of nodes that have the very same value, and is not swamped."""
        firsts: dict[object, list[Node]] = collections.defaultdict(list)
        for node in _kept(recording):
            _, size, _, _, slack = self._summary(node, ())[0]
            if node.step and slack > _SWAMPED * size and not self._swamped_too:
                self.swamped.add(node)
                continue
            alike = firsts[node.shape, node.step, _kind(node), self._summary(node, ()).tobytes()]
            same = (
                x for x in alike[-_MOST_TRIED:] if np.array_equal(self.value(x), self.value(node))
            )
            if (first := next(same, node)) is node:
                alike.append(node)
            self._copies.setdefault(first, []).append(node)
        return [each for each in recording.nodes if each in self._copies]

    def _look_up(self, own: list[Node], other: list[Node], in_blocks: bool) -> None:
        """Each of `own`, among the other's wholes or else their blocks."""
        # The executions of an instruction are taken together, as they read the same arrays.
        wanted: dict[int, dict[object, list[Node]]] = collections.defaultdict(dict)
        for node in own:
            site = node.place and (node.instruction, *(x.caller for x in node.place.path))
            wanted[math.prod(node.shape)].setdefault(site, []).append(node)
        offered = collections.defaultdict(list)
        for node in other:
            for counts in self.cuts(node) if in_blocks else [()]:
                if (size := math.prod(node.shape) // math.prod(counts)) in wanted:
                    offered[size].append((node, counts))
        for size, cuts in offered.items():
            tables = [self._summary(*each) for each in cuts]
            table, starts = np.concatenate(tables), np.cumsum([0, *map(len, tables)])
            by_size = np.argsort(table[:, 1])
            index = _Index(table[by_size], table[by_size, 1], float(table[:, 4].max()), size)
            for node in itertools.chain.from_iterable(wanted[size].values()):
                for row in by_size[index.nearest(self._summary(node, ())[0], node)]:
                    at = int(np.searchsorted(starts, row, "right")) - 1
                    whole, counts = cuts[at]
                    self._confirm(whole, Block(counts, int(row - starts[at])), node)

    def _confirm(self, x: Node, block: Block, y: Node) -> None:
        if (y, block, x) in self._tried or (x, block, y) in self._tried:
            return
        self._tried.add((x, block, y))
        found = closeness(*self.beside(x, block, y, Block())[:4])
        if found.is_equal:
            self.links[x].append(Link(block, y, Block(), *found[1:]))
            self.links[y].append(Link(Block(), x, block, *found[1:]))

    def _summary(self, node: Node, counts: tuple[int, ...]) -> Array:
        """For each block: the means of its values and of their sizes, the least, the most, and
        how far rounding may move the means."""
        if (node, counts) not in self._summaries:
            value, noise = numbers(self.value(node)), self._recording_of[node].noise(node)
            value = value.real + value.imag if value.dtype.kind == "c" else value
            sizes = np.abs(value)
            if not sizes.max() < HUGE and (is_small := sizes < HUGE).any():
                value, sizes = (np.where(is_small, each, 0) for each in (value, sizes))
                noise = None if noise is None else np.where(is_small, noise, 0)
            parts, axes = by_block(value, counts)

            def mean(array: Array) -> Array:
                means: Array = by_block(np.asarray(array), counts)[0].mean(axes, dtype=np.float64)
                return means

            slack = node.step * (size := mean(sizes)) + (0 if noise is None else mean(noise))
            columns = (mean(value), size, parts.min(axes), parts.max(axes), slack)
            self._summaries[node, counts] = np.nan_to_num(np.stack([x.ravel() for x in columns], 1))
        return self._summaries[node, counts]


class _Index(NamedTuple):
    table: Array  # of summaries, in the order of `sizes`
    sizes: Array
    most_slack: float
    elements: int

    def nearest(self, summary: Array, node: Node) -> Array:
        """The rows that may be equal, the likeliest first."""
        _, size, _, _, slack = summary
        # A file does not say how noisy its values are.
        slack += 4 * node.step * size if node.place is None else 0
        reach = 2 * (slack + min(self.most_slack, size))
        start = np.searchsorted(self.sizes, size - reach)
        rows = self.table[start : np.searchsorted(self.sizes, size + reach, "right")]
        gaps = np.abs(rows[:, :4] - summary[:4])
        (near,) = np.nonzero(gaps[:, :2].max(1, initial=0) <= 2 * (slack + rows[:, 4]))
        root = math.sqrt(self.elements)
        distances = gaps[near] @ (root, min(root, 10), 1, 1)
        return np.asarray(start + near[np.argsort(distances, kind="stable")[:_MOST_TRIED]])


class _Cutter:
    """Lists the ways to cut an array into blocks that `other` may have.

    A side that works piece by piece has more values of that size and opcode than one that does not.
    """

    def __init__(self, own: Recording, other: Recording) -> None:
        self._counts = other.cuts - {1}
        self._kinds: dict[int, set[str]] = collections.defaultdict(set)
        ours, theirs = (
            collections.Counter((math.prod(x.shape), x.opcode, _kind(x)) for x in _kept(each))
            for each in (own, other)
        )
        for size, _, kind in theirs - ours:
            self._kinds[size].add(kind)
        self.of = functools.cache(self._of)

    def _of(self, shape: tuple[int, ...], kind: str) -> list[tuple[int, ...]]:
        def options(size: int) -> list[int]:
            return sorted(x for x in {size, 2, 3, *self._counts} if x > 1 and size % x == 0)

        found: list[tuple[int, ...]] = []
        axes, elements = range(len(shape)), math.prod(shape)
        for cut in itertools.chain(*(itertools.combinations(axes, n) for n in (1, 2))):
            for chosen in itertools.product(*(options(shape[at]) for at in cut)):
                counts = tuple(chosen[cut.index(at)] if at in cut else 1 for at in axes)
                pieces: int = math.prod(counts)
                kinds = self._kinds.get(elements // pieces, set())
                # Only loops and devices cut two axes at once.
                is_likely = len(cut) == 1 or self._counts.issuperset(chosen)
                is_alike = kinds and (kind == _ANY or kinds & {kind, _ANY})
                if is_likely and is_alike and pieces <= _MOST_BLOCKS:
                    found.append(counts)
        return found


def _kind(node: Node) -> str:
    is_plain = node.parents and not (node.moves or node.instruction.op.collective)
    return node.opcode if is_plain else _ANY


def _kept(recording: Recording) -> Iterator[Node]:
    return (each for each in recording.nodes if not each.is_view and 0 not in each.shape)


def _louder(node: Node, other: Node) -> float:
    """An array in a file is taken to be as noisy as the module's, in steps of its own type."""
    return max(node.step / other.step, 1) if node.place is None and other.step else 1
