"""What `precision` finds, and how it is shown."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from hlokit.analysis.place import Place
from hlokit.ir.instruction import Instruction
from hlokit.replay.comparison import output_name
from hlokit.reports import Report, Section, Table
from hlokit.units import counted


class PrecisionLoss(NamedTuple):
    """The errors of one scope, line or instruction.

    An error is the root mean square of the differences from f64, over that of the f64 values. Where
    several arrays come in or go out, it is that of the worst.
    """

    scope: str  # or the line, or the instruction's name
    direction: str | None  # "forward" or "backward", within a derivative
    added: float  # by its own rounding, apart from the error that it was handed
    error_in: float
    error_out: float
    worst: Place  # the instruction in it that adds the most
    source: str  # that instruction's line in the user's own code, as `model.py:12`, or ""
    overflows: int  # elements that are finite in f64, but not in their type
    flushed: int  # elements that are too small for their type, and became zero
    noise: int  # arrays that it gives whose true value is zero, which the errors leave out


class OutputError(NamedTuple):
    """How far one array of the result is from a run in f64."""

    output: int
    path: str | None  # what the user's function calls it
    error: float  # NaN if no element is finite, in f64 either
    kept_error: float | None  # with the scopes of `keep` widened
    noise: bool  # whether its true value is zero, so that its relative error means nothing


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class PrecisionReport(Report):
    """What `precision` found."""

    scopes: list[PrecisionLoss]  # the worst first
    instructions: dict[Instruction, PrecisionLoss]  # of one with several callers, the worst
    outputs: list[OutputError]
    places: dict[Place, PrecisionLoss] = dataclasses.field(default_factory=dict)  # each caller's
    by: str = "scope"

    def _sections(self, top: int | None) -> Iterator[Section]:
        if self.scopes:
            last = "op" if self.by == "instruction" else "worst op"
            headings = ("added", "error in", "error out", self.by, last)
            rows = list(map(self._row, self.scopes[:top]))
            yield Table(headings, rows, total=len(self.scopes), folds=True)
        for kind, verb in (("overflows", "overflow"), ("flushed", "flush to zero")):
            counts = [(getattr(x, kind), self._label(x)) for x in self.scopes if getattr(x, kind)]
            if counts:
                rows = [(f"{n:,}", label) for n, label in sorted(counts, reverse=True)[:top]]
                title = f"values that {verb} in their type:"
                yield Table((), rows, right={0}, title=title, total=len(counts))
        yield self._outputs(top)
        if void := sum(math.isnan(each.error) for each in self.outputs):
            yield (
                f"No error can be measured in {counted(void, 'output')}, with no finite element "
                "even in f64. `hlo run --check nan,inf` finds the cause."
            )
        if not self.scopes:
            yield "The module rounds no floating-point values."
        elif self.by != "instruction" and not any(each.scope for each in self.scopes):
            other = "line or --by instruction" if self.by == "scope" else "instruction"
            yield f"The module's metadata names no {self.by}s: try --by {other}."

    def _data(self, top: int | None) -> Any:
        return {"by": self.by, "scopes": self.scopes[:top], "outputs": self.outputs}

    def _row(self, loss: PrecisionLoss) -> tuple[str, ...]:
        worst = loss.worst.instruction
        what = f"{worst.shape.plain if worst.shape.is_array else '(...)'} {worst.opcode}"
        if self.by != "line" and loss.source:
            what += f" at {loss.source}"
        errors = (f"{x:.1e}" for x in (loss.added, loss.error_in, loss.error_out))
        return *errors, self._label(loss), what

    def _label(self, loss: PrecisionLoss) -> str:
        name = loss.scope.removeprefix(os.getcwd() + os.sep) if self.by == "line" else loss.scope
        name = name or f"(no {self.by})"
        return f"{name}, backward" if loss.direction == "backward" else name

    def _outputs(self, top: int | None) -> Table:
        columns = {"error": "error"}
        if any(each.kept_error is not None for each in self.outputs):
            columns["with --keep"] = "kept_error"
        rows = [
            (
                *("noise" if each.noise else f"{getattr(each, x):.1e}" for x in columns.values()),
                output_name(each.output, each.path),
            )
            for each in sorted(self.outputs, key=_rank)[:top]
        ]
        return Table((*columns, "output"), rows, total=len(self.outputs))


def _rank(output: OutputError) -> tuple[bool, float]:
    return output.noise, -math.inf if math.isnan(output.error) else -output.error
