"""Gives arrays their places as a compiler would, to estimate how much memory it will ask for.

Arguments, outputs and constants have memory of their own for the whole run. A temporary array
borrows an output's memory if that is idle, and otherwise goes into one heap.

The steps at which a buffer is alive are the bits of an integer, so an overlap is one `&`.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hlokit.analysis.liveness import Value, usage
from hlokit.analysis.memory.in_place import may_overwrite
from hlokit.analysis.memory.live_ranges import LiveRanges
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction

# Finding places takes the square of their number, and small buffers fit in the gaps anyway.
_MOST_PACKED = 500
_MOST_BORROWING = 3000
_SMALLEST_SHARE = 10_000


@dataclass(eq=False, slots=True)
class _Buffer:
    values: list[Value]
    size: int
    steps: int = 0
    # Buffers that it may follow or precede in one place, with the step that the two share.
    neighbours: list[tuple[_Buffer, int]] = field(default_factory=list)
    home: _Buffer | None = None  # the output whose memory it lies in


def estimate(ranges: LiveRanges, gpu: bool) -> tuple[Counter[int], list[list[Value]]]:
    """The bytes that each memory space needs, and the values that share an address."""
    spaces: dict[int, list[_Buffer]] = {}
    bound = {value for values in ranges.aliases for value in values}
    for values in (*map(list, ranges.aliases), *([v] for v in ranges.values if v not in bound)):
        if size := max(each.size for each in values):
            spaces.setdefault(values[0].space, []).append(_Buffer(values, size))
    totals: Counter[int] = Counter()
    places: list[list[Value]] = []
    ranks = _depth_first_ranks(ranges.schedule)
    for space, buffers in spaces.items():
        buffers.sort(key=lambda each: (-each.size, min(ranks[v.instruction] for v in each.values)))
        least = buffers[0].size // _SMALLEST_SHARE
        lasting: list[_Buffer] = []
        temporary: list[_Buffer] = []
        for each in buffers:
            is_lasting = any(v.is_fixed or v.is_argument or v.is_output for v in each.values)
            (lasting if is_lasting else temporary).append(each)
            if each.size >= least and (is_lasting or len(temporary) <= _MOST_BORROWING):
                for value in each.values:
                    each.steps |= (2 << value.end) - (1 << value.start)
        _find_neighbours(ranges, [each for each in buffers if each.steps], gpu)
        heap = _chained(_not_borrowing(ranges, temporary, lasting))
        totals[space] = sum(each.size for each in lasting) + _heap_size(heap, len(ranges.schedule))
        places += [each.values for each in (*lasting, *heap) if len(each.values) > 1]
    return totals, places


def _depth_first_ranks(schedule: list[Instruction]) -> dict[Instruction, int]:
    """Buffers of one size get their places in this order, callers first, and not as scheduled."""
    used = {operand for each in schedule for operand in each._operands}
    lasts: dict[Computation | None, list[Instruction]] = {}
    for each in reversed(schedule):
        if each not in used:
            lasts.setdefault(each._parent, []).append(each)
    starts = [last for each in lasts.values() for last in reversed(each)]
    order = post_order((*starts, *schedule), lambda each: each._operands)
    return {each: rank for rank, each in enumerate(order)}


def take_turns(values: list[Value]) -> None:
    """Ends each of the values at one address before the next begins, so that none counts twice."""
    values.sort(key=lambda each: (each.start, each.end))
    for earlier, later in itertools.pairwise(values):
        if earlier.end >= later.start:
            if earlier.size == later.size:
                later.end = max(earlier.end, later.end)
            earlier.end = later.start - 1


def _find_neighbours(ranges: LiveRanges, buffers: Sequence[_Buffer], gpu: bool) -> None:
    owners = {value: each for each in buffers for value in each.values}
    for value, later in owners.items():
        user = value.instruction
        for operand in user.operands if not user.op.free else ():
            given = ranges.value(operand, ())
            if (
                given
                and (given.end, given.size) == (value.start, value.size)
                and (earlier := owners.get(given, later)) is not later
                and not given.is_fixed
                and may_overwrite(user, value.index, operand, gpu)
            ):
                later.neighbours.append((earlier, 1 << value.start))
                earlier.neighbours.append((later, 1 << value.start))


def _not_borrowing(
    ranges: LiveRanges, temporary: list[_Buffer], lasting: list[_Buffer]
) -> list[_Buffer]:
    """Puts each buffer, largest first, in an output that is idle while it lives: the one that
    holds an operand, or else the smallest."""
    owners: dict[Value | None, _Buffer] = {v: e for e in (*temporary, *lasting) for v in e.values}
    homes = [each for each in lasting if each.steps and not any(v.is_fixed for v in each.values)]
    homes.reverse()
    sizes = [each.size for each in homes]
    for each in homes:
        each.home = each
    left = []
    for each in temporary:
        steps = each.steps
        shared: dict[_Buffer, int] = {}
        for other, step in each.neighbours:
            if other.home:
                shared[other.home] = shared.get(other.home, 0) | step
        made = (value.instruction for value in each.values if not value.index)
        read = (owners.get(ranges.value(o, ())) for maker in made for o in maker._operands)
        beside = (e.home for e in read if e and e.home and e.home.size >= each.size)
        larger = (
            itertools.chain(beside, homes[bisect.bisect_left(sizes, each.size) :]) if steps else ()
        )
        for home in larger:
            if not (busy := home.steps & steps) or (home in shared and not busy & ~shared[home]):
                each.home = home
                home.steps |= steps
                home.values += each.values
                break
        else:
            left.append(each)
    return left


def _chained(buffers: list[_Buffer]) -> list[_Buffer]:
    """Joins a result to an operand that it may overwrite, where neither is bound to others."""
    free = {each: each for each in buffers if len(each.values) == 1}  # to the first of its chain
    joined, taken = set(), set()
    for each in sorted(free, key=lambda each: each.values[0].start):
        operands, start = each.values[0].instruction.operands, each.values[0].start
        for other, _ in each.neighbours:
            maker = other.values[0].instruction
            is_read = maker in operands or (maker.op.starts and other.values[0].start < start)
            if other in free and other not in taken and is_read:
                first = free[each] = free[other]
                first.values += each.values
                first.steps |= each.steps
                joined.add(each)
                taken.add(other)
                break
    return [each for each in buffers if each not in joined]


def _heap_size(buffers: list[_Buffer], steps: int) -> int:
    for each in buffers:
        if len(each.values) > 1:
            take_turns(each.values)
    alive = max(usage((value for each in buffers for value in each.values), 0, steps))
    packed = [each for each in buffers[:_MOST_PACKED] if each.steps]
    orders: tuple[Callable[[_Buffer], tuple[int, int]], ...] = (
        lambda each: (-each.size, -_length(each)),
        lambda each: (-_length(each), -each.size),
    )
    return max(alive, min(_pack(sorted(packed, key=order)) for order in orders))


def _length(buffer: _Buffer) -> int:
    return buffer.values[-1].end - buffer.values[0].start


def _pack(buffers: list[_Buffer]) -> int:
    """The height of the heap when each in turn takes the smallest gap that holds it."""
    placed: list[tuple[int, int, int]] = []  # from, to and steps, the lowest first
    for each in buffers:
        size, steps, top = each.size, each.steps, 0
        gaps = []
        for low, high, busy in placed:
            if busy & steps:
                if low - top >= size:
                    gaps.append((low - top, top))
                if high > top:
                    top = high
        offset = min(gaps)[1] if gaps else top
        bisect.insort(placed, (offset, offset + size, steps))
    return max((high for _, high, _ in placed), default=0)
