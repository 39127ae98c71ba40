"""A profile's times beside the counted costs: seconds, FLOP/s and bytes/s."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from hlokit.analysis.cost_model import CostModel, Key
from hlokit.analysis.measured import measurement
from hlokit.analysis.visits import Visit
from hlokit.inspection.rankings import MeasuredCost, Ranked, ranking
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.reports import Report, Section, Table
from hlokit.units import counted, format_seconds


@dataclass(frozen=True, repr=False)
class MeasuredStats(Report):
    """What a profile saw of a module. Rankings have the slowest first."""

    runs: float  # on each device
    devices: int
    seconds: float  # of one run, during which the device was busy
    unplaced_seconds: float  # of those events that name no instruction
    instructions: Mapping[Instruction, MeasuredCost]  # loops by what is in them
    _model: CostModel = field(compare=False)

    @property
    def lines(self) -> Mapping[Frame, MeasuredCost]:
        """By Python line. A fusion counts whole, for the line that has most of its FLOPs."""
        return {line: cost for line, cost in self._summed(Visit.line).items() if line}

    def by_scope(self, depth: int | None = None) -> Mapping[str, MeasuredCost]:
        """As `Stats.by_scope`, but a fusion counts whole, as in `lines`."""
        return self._summed(lambda visit, each: "/".join(visit.scope(each).names[:depth]))

    def _summed(self, key: Callable[[Visit, Instruction], Key]) -> dict[Key, MeasuredCost]:
        parts = defaultdict(list)
        for visit, each, cost in self._by_visit():
            parts[key(*self._model.author(visit, each))].append(cost)
        return _slowest_first({k: MeasuredCost(*map(sum, zip(*v))) for k, v in parts.items()})

    def _by_visit(self) -> Iterator[tuple[Visit, Instruction, MeasuredCost]]:
        """Events do not name their callers, which share the time by their runs."""
        for each, cost in self.instructions.items():
            visits = self._model.visits[each._owner()]
            weights = [visit.runs or 1 for visit in visits]
            for visit, weight in zip(visits, weights):
                yield visit, each, MeasuredCost(*(x * (weight / sum(weights)) for x in cost))

    def _places(self) -> list[Ranked]:
        found = sorted(self._by_visit(), key=lambda row: -row[2].seconds)
        return [Ranked(v.place(each), self._model.cost(each, v), cost) for v, each, cost in found]

    def _summary(self) -> Iterator[tuple[str, str]]:
        runs = counted(round(self.runs) or 1, "run")
        devices = f" on each of {self.devices} devices" if self.devices > 1 else ""
        yield "measured", f"{format_seconds(self.seconds)} a run, the mean of {runs}{devices}"
        if self.unplaced_seconds:
            yield "not placed", f"{format_seconds(self.unplaced_seconds)} names no instruction"

    def _totals(self) -> dict[str, float]:
        return {e: getattr(self, e) for e in ("runs", "devices", "seconds", "unplaced_seconds")}

    def _sections(self, top: int | None) -> Iterator[Section]:
        yield Table((), list(self._summary()))
        places = self._places()
        yield from ranking(places[:top], len(places))

    def _data(self, top: int | None) -> Any:
        return {**self._totals(), "costliest": self._places()[:top]}


def measured_stats(model: CostModel) -> MeasuredStats | None:
    if (seen := measurement(model.module)) is None:
        return None
    # Where the wait is timed at the done, the start's own time says nothing of the work's speed.
    begun = {each.operands[0] for each in seen.steps if each.op.ends}
    total, found = sum(each.seconds for each in seen.steps.values()) or 1, {}
    for each, (seconds, runs) in seen.steps.items():
        flops, _, moved, _ = (0, 0, 0, 0) if each in begun else model.once[each]
        found[each] = MeasuredCost(seconds, runs, flops * runs, moved * runs, seconds / total)
    ranked = _slowest_first(found)
    return MeasuredStats(seen.runs, seen.devices, seen.seconds, seen.unplaced, ranked, model)


def _slowest_first(costs: dict[Key, MeasuredCost]) -> dict[Key, MeasuredCost]:
    return dict(sorted(costs.items(), key=lambda pair: -pair[1].seconds))
