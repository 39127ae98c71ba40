"""What the rules share: a program at one stage, with its costs and words for its parts."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from hlokit.analysis.chips import Chip
from hlokit.analysis.cost_model import TICKS, CostModel, speeds_of
from hlokit.analysis.memory import DEVICE, MemoryPlan, plan_memory
from hlokit.analysis.paths import parameter_paths
from hlokit.analysis.place import Place
from hlokit.analysis.platforms import Platform, optimized_for
from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.analysis.visits import Visit
from hlokit.errors import shorten
from hlokit.inspection.linting.findings import LintCost
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module


class Stage:
    """A module from before or after optimization."""

    def __init__(self, module: Module, chip: Chip | None) -> None:
        self.module, self.chip = module, chip

    @functools.cached_property
    def model(self) -> CostModel:
        return CostModel(self.module, self.chip and speeds_of(self.chip))

    @functools.cached_property
    def platform(self) -> Platform | None:
        return optimized_for(self.module)

    @functools.cached_property
    def devices(self) -> int:
        """How many share its figures."""
        return stated_partitions(self.module) if is_whole(self.module) else 1

    @functools.cached_property
    def by_opcode(self) -> Mapping[str, list[Instruction]]:
        """All that can run, within fusions too. What an excerpt lacks a part of is left out."""
        found, lacking = defaultdict(list), self.model.executions.incomplete
        for computation in self.model.visits:
            for each in computation._instructions:
                if each not in lacking:
                    found[each.op.opcode].append(each)
        return found

    def visited(self, *opcodes: str) -> Iterator[tuple[Visit, Instruction]]:
        for each in (each for opcode in opcodes for each in self.by_opcode.get(opcode, ())):
            yield from ((visit, each) for visit in self.model.visits[each._owner()])

    def steps(self, *opcodes: str) -> Iterator[tuple[Visit, Instruction]]:
        """Those that run, outside fusions."""
        in_memory = self.model.in_memory
        return ((v, e) for v, e in self.visited(*opcodes) if v.runs and v.computation in in_memory)

    @functools.cached_property
    def seconds(self) -> float:
        """A rough time for one run. Before optimization, it leaves out what XLA will fuse."""
        model = self.model
        if self.module["is_scheduled"]:
            return model.total[3] / TICKS
        ticks = sum(
            visit.weight * model.once[each][3]
            for opcode, (first, *_) in self.by_opcode.items()
            if not (first.op.free or first.op.elementwise or first.op.moves)
            for visit, each in self.steps(opcode)
        )
        return ticks / TICKS

    @functools.cached_property
    def plan(self) -> MemoryPlan:
        return plan_memory(self.module)

    @property
    def peak(self) -> int:
        return self.plan.totals[DEVICE]

    def moving(self, visit: Visit, size: int, seconds: float | None = None) -> LintCost:
        """The cost of moving so many bytes in each run of a computation. In a loop of unknown
        length it is that of one iteration, and the share is of one iteration too."""
        seconds = size / self.model.speeds.bytes_moved if seconds is None else seconds
        share = visit.weight * seconds / (self.seconds or seconds or 1)
        if self.module["is_scheduled"] and (loop := loop_around(visit)) and not self.trips(loop):
            share = max(share, seconds * TICKS / (self.model.once[loop][3] or TICKS))
        total = visit.weight * seconds / self.devices if self.chip else None
        return LintCost("time", min(share, 1.0), visit.weight * size // self.devices, total)

    def trips(self, loop: Instruction) -> int | None:
        return self.model.executions.trip_counts.get(loop)

    def each_iteration(self, visit: Visit) -> str:
        is_known = visit.is_exact and visit.runs > 1
        return f"in each of {visit.runs:,} iterations" if is_known else "in each iteration"

    @functools.cached_property
    def _paths(self) -> dict[Instruction, str | None]:
        return dict(zip(self.module.entry.parameters, parameter_paths(self.module)))

    def argument(self, parameter: Instruction) -> str:
        """What the user calls it."""
        return shorten(self._paths.get(parameter) or f"%{parameter.name}", 80)


class Subject:
    """A program as it was written, as XLA optimized it, or both."""

    def __init__(
        self, written: Stage | None, optimized: Stage | None, donated: frozenset[int]
    ) -> None:
        self.written, self.optimized = written, optimized
        self.donated = donated  # parameters, as JAX was told: it drops those that it cannot use

    @property
    def earliest(self) -> Stage:
        return _first(self.written, self.optimized)

    @property
    def latest(self) -> Stage:
        return _first(self.optimized, self.written)


def _first(*stages: Stage | None) -> Stage:
    return next(filter(None, stages))


def loop_around(visit: Visit | Place) -> Instruction | None:
    """The innermost."""
    return next((e.caller for e in reversed(visit.path) if e.caller.opcode == "while"), None)


def where(place: Place) -> str:
    return place.source or f"%{shorten(place.instruction.name, 60)}"


def array_of(instruction: Instruction) -> str:
    return shorten(str(instruction.shape.plain), 60)
