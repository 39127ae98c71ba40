"""The least time on a chip, by type, line and scope, and beside a profile's times."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hlokit.analysis.chips import mismatch
from hlokit.analysis.cost_model import Key
from hlokit.analysis.least_time import LeastTime, Times
from hlokit.analysis.place import Place
from hlokit.analysis.source_lines import file_and_line, short_line
from hlokit.analysis.visits import Visit
from hlokit.errors import shorten
from hlokit.inspection.measured_costs import MeasuredStats
from hlokit.inspection.rankings import place_cells, place_json
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.reports import Report, Section, Table
from hlokit.units import format_count, format_seconds, format_share


class LeastStats(Report):
    """Lower bounds on the time of one run on one device of a chip. Rankings have the longest first.

    The time of a line or a scope is split by what bounds each of its steps. Collectives may run
    beside other steps, so the parts can add up to more than `seconds`.
    """

    def __init__(
        self, least: LeastTime, measured: MeasuredStats | None, by: str, depth: int | None
    ) -> None:
        self._least, self._measured, self._by, self._depth = least, measured, by, depth

    @property
    def chip(self) -> str:
        """The chip's name."""
        return self._least.chip.name

    @property
    def seconds(self) -> float:
        """No run can be quicker than this."""
        return self._least.seconds

    @property
    def bound(self) -> str:
        """What sets it: "compute", "memory" or "communication"."""
        return self._least.bound

    @property
    def flops_by_type(self) -> Mapping[str, int]:
        """Those of products, by the type of their factors."""
        return {name: flops for name, (flops, _) in self._least.by_type.items()}

    @property
    def lines(self) -> Mapping[Frame, Times]:
        """The seconds of `compute`, `memory` and `communication` by Python line."""
        return {line: times for line, times in self._summed(Visit.line).items() if line}

    def by_scope(self, depth: int | None = None) -> Mapping[str, Times]:
        """The same by named scope, cut to `depth` names if given."""
        return self._summed(lambda visit, each: "/".join(visit.scope(each).names[:depth]))

    def _summed(self, key: Callable[[Visit, Instruction], Key]) -> dict[Key, Times]:
        parts = defaultdict(list)
        for visit, each, times in self._least.steps:
            own = Times(**{times.bound: max(times)})
            parts[key(*self._least.model.author(visit, each))].append(own)
        sums = {found: Times(*map(sum, zip(*rows))) for found, rows in parts.items()}
        return dict(sorted(sums.items(), key=lambda pair: -sum(pair[1])))

    def _furthest(self) -> list[tuple[Place, float, float]]:
        """Measured and least seconds, the greatest gap first. A done is timed for its start."""
        gaps, once = {}, self._least.once
        for visit, each, cost in self._measured._by_visit() if self._measured else ():
            least = max(once.get(each, Times())) * cost.executions
            if not (each.op.starts or each.op.ends):
                gaps[visit.place(each)] = cost.seconds, least
        rows = [(place, *seconds) for place, seconds in gaps.items()]
        return sorted(rows, key=lambda row: row[2] - row[1])

    def _summary(self) -> Iterator[tuple[str, str]]:
        least, module = self._least, self._least.model.module
        seconds = format_seconds(self.seconds)
        yield "least time", f"{seconds} on {self.chip}, bound by {self.bound} (a lower bound)"
        alone = zip(Times._fields, least.times)
        yield "at peak rates", ", ".join(f"{name} {format_seconds(each)}" for name, each in alone)
        if self._measured and self._measured.seconds:
            yield "of the measured", format_share(self.seconds / self._measured.seconds)
        if not module["is_scheduled"]:
            yield "not optimized", "so the bound counts only products, arguments and collectives"
        if note := mismatch(module, least.chip):
            yield "other platform", note

    def _tables(self, top: int | None) -> Iterator[Section]:
        if by_type := self._least.by_type:
            rows = [(format_seconds(s), format_count(n), name) for name, (n, s) in by_type.items()]
            yield Table(["least", "FLOPs", "type"], rows, [0, 1], f"Products on {self.chip}")
        if self._by == "line":
            sums = [(short_line(line), times) for line, times in self.lines.items()]
        else:
            sums = [(k or "(no scope)", times) for k, times in self.by_scope(self._depth).items()]
        if sums:
            rows = [(format_seconds(sum(t)), t.bound, shorten(k, 100)) for k, t in sums[:top]]
            title = f"Least time by {self._by}"
            yield Table(["least", "bound by", self._by], rows, [0], title, total=len(sums))
        if gaps := self._furthest():
            cells = [(*map(format_seconds, row[1:]), *place_cells(row[0])) for row in gaps[:top]]
            headings, title = ["time", "least", "instruction", ""], "Furthest from their least time"
            yield Table(headings, cells, [0, 1], title, 0, len(gaps), True)

    def _sections(self, top: int | None) -> Iterator[Section]:
        yield Table((), list(self._summary()))
        yield from self._tables(top)

    def _data(self, top: int | None) -> dict[str, Any]:
        def figures(times: Times) -> dict[str, Any]:
            return {"least_seconds": sum(times), "bound": times.bound}

        lines, scopes = list(self.lines.items()), list(self.by_scope(self._depth).items())
        return {
            "chip": self.chip,
            "least_seconds": self.seconds,
            "bound": self.bound,
            "seconds_at_peak": self._least.times._asdict(),
            "flops_by_type": self.flops_by_type,
            "least_by_line": [{"source": file_and_line(k), **figures(t)} for k, t in lines[:top]],
            "least_by_scope": [{"scope": k, **figures(t)} for k, t in scopes[:top]],
            "furthest": [
                {**place_json(place), "seconds": seconds, "least_seconds": least}
                for place, seconds, least in self._furthest()[:top]
            ],
        }
