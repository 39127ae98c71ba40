"""How much memory a module needs on its device, and which arrays fill it at each step."""

from __future__ import annotations

from collections import Counter
from typing import Literal, NamedTuple

from hlokit.analysis.liveness import Value, usage
from hlokit.analysis.memory.assigned import Allocation, allocations
from hlokit.analysis.memory.estimate import estimate, take_turns
from hlokit.analysis.memory.live_ranges import LiveRanges
from hlokit.analysis.platforms import CPU, Platform, written_for
from hlokit.errors import HloError
from hlokit.ir.module import Module

DEVICE, HOST = 0, 5  # memory spaces


class MemoryPlan(NamedTuple):
    ranges: LiveRanges
    values: dict[int, list[Value]]  # by memory space; no two have one address at one step
    curves: dict[int, list[int]]  # the bytes alive at each step
    totals: dict[int, int]  # the bytes allocated
    basis: Literal["buffer assignment", "estimate"]

    def fullest_step(self, space: int = DEVICE) -> int:
        return self.curves[space].index(max(self.curves[space]))


def peak_bytes(module: Module) -> int:
    return plan_memory(module).totals[DEVICE]


def plan_memory(module: Module) -> MemoryPlan:
    if not len(module.entry):
        raise HloError("the entry computation has no instructions", file=module.source.file)
    ranges = LiveRanges(module)
    values = ranges.values
    is_compiled = module["is_scheduled"] or any(each.space for each in values)
    platform = (written_for(module) if is_compiled else None) or CPU
    for each in values:
        if each.space and not platform.has_own_spaces and each.space != HOST:
            each.space = DEVICE
    totals: Counter[int] = Counter()
    places = ranges.aliases
    if assigned := allocations(module, ranges.schedule):
        totals, places = _as_assigned(ranges, assigned, platform)
        values = [each for place in places for each in place]
    elif module["is_scheduled"]:  # or else the order is not XLA's, and no place is worth finding
        totals, places = estimate(ranges, platform.overwrites_freely)
    for place in places:
        take_turns(place)
    spaces = sorted({DEVICE, *totals, *(each.space for each in values)})
    kept = {s: [v for v in values if v.space == s and v.size and v.start <= v.end] for s in spaces}
    curves = {space: usage(kept[space], 0, len(ranges.schedule)) for space in spaces}
    sizes = {s: totals[s] if assigned else max(totals[s], *curves[s]) for s in spaces}
    return MemoryPlan(ranges, kept, curves, sizes, "buffer assignment" if assigned else "estimate")


def _as_assigned(
    ranges: LiveRanges, assigned: list[Allocation], platform: Platform
) -> tuple[Counter[int], list[list[Value]]]:
    totals: Counter[int] = Counter()
    places: dict[tuple[int, int], list[Value]] = {}
    seen = set()
    for number, (size, space, slices) in enumerate(assigned):
        space = space if platform.has_own_spaces or space == HOST else DEVICE
        totals[space] += size
        for each in slices:
            if (value := ranges.value(each.instruction, each.part)) and value not in seen:
                seen.add(value)
                value.space, value.size = space, min(value.size, each.size)
                places.setdefault((number, each.offset), []).append(value)
    return totals, list(places.values())
