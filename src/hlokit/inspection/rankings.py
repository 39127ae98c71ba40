"""Costs by place, line or scope, as the rows of a table and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hlokit.analysis.cost_model import Cost
from hlokit.analysis.place import Place
from hlokit.analysis.source_lines import file_and_line, short_line
from hlokit.errors import shorten
from hlokit.ir.metadata import Frame
from hlokit.ir.shape import Shape
from hlokit.reports import Table
from hlokit.units import format_bytes, format_count, format_seconds, format_share


class MeasuredCost(NamedTuple):
    """What an instruction, a line or a scope took: the mean for one run on one device."""

    seconds: float
    executions: float
    flops: float
    bytes_moved: float
    share: float = 0.0  # of the time of all instructions

    @property
    def flops_per_second(self) -> float:
        """The counted FLOPs over the measured time."""
        return self.flops / self.seconds if self.seconds else 0.0

    @property
    def bytes_per_second(self) -> float:
        """The counted bytes over the measured time."""
        return self.bytes_moved / self.seconds if self.seconds else 0.0


class Ranked(NamedTuple):
    subject: Place | Frame | str
    cost: Cost = Cost(0, 0, 0, 0, 0.0)
    measured: MeasuredCost | None = None

    def to_json(self) -> dict[str, Any]:
        subject, figures = self.subject, self.cost._asdict()
        if isinstance(subject, Place):
            data = place_json(subject)
        elif isinstance(subject, Frame):
            data = {"source": file_and_line(subject), **subject._asdict()}
            del data["column"]
        else:
            data = {"scope": subject}
        data |= {"runs": figures.pop("executions"), **figures}
        if measured := self.measured:
            data |= {
                "seconds": measured.seconds,
                "flops_per_second": measured.flops_per_second,
                "bytes_per_second": measured.bytes_per_second,
                "time_share": measured.share,
                "measured_runs": measured.executions,
            }
        return data

    def cells(self) -> list[str]:
        subject, cost = self.subject, self.measured or self.cost
        if measured := self.measured:
            flops, moved = round(measured.flops_per_second), measured.bytes_per_second
            rates = format_count(flops) if flops else "-", format_bytes(moved) if moved else "-"
            figures = [format_seconds(measured.seconds), *rates]
        else:
            figures = [format_count(self.cost.flops), format_bytes(cost.bytes_moved)]
        if isinstance(subject, Place):
            about = [f"{cost.executions:,.1f}".removesuffix(".0"), *place_cells(subject)]
        else:
            about = [short_line(subject) if isinstance(subject, Frame) else subject or "(no scope)"]
        return [format_share(cost.share), *figures, *about]


def ranking(rows: Sequence[Ranked], total: int) -> list[Table]:
    """The table of the first rows of so many, unless there are none."""
    if not rows:
        return []
    rank, figures = "Costliest", ["share", "FLOPs", "bytes moved"]
    if rows[0].measured:
        rank, figures = "Slowest", ["share", "time", "FLOP/s", "bytes/s"]
    if is_by_place := isinstance(rows[0].subject, Place):
        title, about = "instructions", ["instruction", ""]
        figures.append("runs")
    elif isinstance(rows[0].subject, Frame):
        title, about = "source lines", ["line"]
    else:
        title, about = "scopes", ["scope"]
    cells, right = [each.cells() for each in rows], range(len(figures))
    return [Table([*figures, *about], cells, right, f"{rank} {title}", 0, total, is_by_place)]


def place_json(place: Place, shape: Shape | None = None) -> dict[str, Any]:
    return {**place.to_json(), "shape": str(shape or place.instruction.shape)}


def place_cells(place: Place, shape: Shape | None = None) -> tuple[str, str]:
    """The instruction, and where it is from."""
    each = place.instruction
    what = f"{each.name} = {shorten(str(shape or each.shape), 40)} {each.opcode}"
    direction = "backward" if place.direction == "backward" else ""
    return what, ", ".join(filter(None, (place.source, shorten(place.scope, 80), direction)))
