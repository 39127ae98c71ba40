"""What `diverge` found."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hlokit.analysis.place import Place
from hlokit.analysis.source_lines import file_and_line, in_library
from hlokit.replay.binding import listed
from hlokit.replay.comparison import Comparison
from hlokit.reports import Paragraph, Report, Table
from hlokit.reports.report import Section
from hlokit.units import counted

_MOST_LINES = 3


class Spot(NamedTuple):
    """A value of one side. In a file of arrays it has a `key` and no `place`."""

    place: Place | None
    key: str | None = None  # in a module, an argument's path
    part: str = ""  # the part of the array that is meant, as `[3, :]`

    def to_json(self) -> dict[str, Any]:
        """A place's JSON, with `key` and `part`."""
        unplaced = {"instruction": None, "scope": self.key, "source": None}
        return (self.place.to_json() if self.place else unplaced) | {
            "key": self.key,
            "part": self.part or None,
        }

    def cells(self) -> list[str]:
        """What it is, its scope, and its lines from the innermost out."""
        if (place := self.place) is None or self.key:
            return [f"{self.key}{self.part}", "", ""]
        when = [f"iteration {x.iteration}" for x in place.path if x.iteration is not None]
        when += [f"device {place.device}"] if place.device else []
        when += ["backward"] if place.direction == "backward" else []
        own = (file_and_line(each) for each in place.stack if not in_library(each))
        lines = list(filter(None, dict.fromkeys([place.source, *own])))[:_MOST_LINES]
        shape = place.instruction.shape
        what = (
            f"{place.instruction.name} {shape.plain if shape.is_array else ''}{self.part}".strip()
        )
        return [what, ", ".join(filter(None, [place.scope, *when])), " < ".join(lines)]


class Spots(NamedTuple):
    """A value of each side. Against a file, the module may have none that is like the file's."""

    a: Spot | None
    b: Spot | None


class Gap(NamedTuple):
    """How two values differ. `rows` and `element` index A's, or its `part`."""

    relative: float  # the norm of the difference, over that of the values
    differing: int  # how many elements differ by more than rounding
    size: int
    rows: str
    element: tuple[int, ...]  # where they differ most
    a: complex
    b: complex

    def __str__(self) -> str:
        values = f"{self.a:.7g} against {self.b:.7g}"
        if self.size == 1:
            return f"by {self.relative:.2g} of its size: {values}"
        return (
            f"by {self.relative:.2g} of its size, in {self.differing:,} of {self.size:,} elements, "
            f"within {self.rows}; most at {list(self.element)}: {values}"
        )


class Growth(NamedTuple):
    """A place where rounding makes the relative `gap` between the two sides grow."""

    a: Spot
    b: Spot
    gap: float


@dataclasses.dataclass(repr=False)
class Parting(Report):
    """Where two programs part. `first` is None if they agree.

    `first` has the first values that differ, `gap` says by how much, and `last` has the last that
    agree. `causes` names arguments and constants that are to blame. Where rounding alone makes the
    outputs drift apart, `growth` says where.
    """

    names: tuple[str, str]
    outputs: Comparison | None = None  # of B against A; None if one side is a file of arrays
    output_gap: float = 0.0
    first: Spots | None = None
    last: Spots | None = None
    gap: Gap | None = None
    causes: Sequence[str] = ()
    growth: Sequence[Growth] = ()
    notes: Sequence[str] = ()

    def _sections(self, top: int | None) -> Iterator[Section]:
        yield Paragraph(self._headline(), "bold")
        if self.last:
            yield _table("Last to agree", self.last)
        if self.first:
            said = [f"It differs {self.gap}."] if self.gap else []
            said += [f"{each[0].upper()}{each[1:]}." for each in self.causes]
            yield [_table("First to differ", self.first), *(Paragraph(x, indent=2) for x in said)]
        if self.growth:
            rows = [[f"{x.gap:.1e}", *(x.a if x.a.place else x.b).cells()] for x in self.growth]
            title = "Where the gap grows"
            yield Table((), rows[:top], title=title, total=len(rows), folds=True)
        yield list(self.notes)

    def _headline(self) -> str:
        both = f"A ({self.names[0]}) and B ({self.names[1]})"
        if self.outputs is None:
            return f"{both} part" if self.first else f"{both} agree: the module has every array"
        if self.outputs.verdict == "mismatch":
            wrong = [
                str(each.path) for each in self.outputs.outputs if each.mismatches or each.pattern
            ]
            return f"{both} part: {listed(wrong)} {'differ' if wrong[1:] else 'differs'}"
        if self.first:
            return f"{both} part, though rounding leaves their outputs no right digit"
        if self.outputs.verdict == "unjudged":
            return f"{both} drift apart by rounding alone, which leaves the outputs no right digit"
        if self.growth:
            return f"{both} agree, but rounding makes them drift apart by {self.output_gap:.1e}"
        count = counted(len(self.outputs.outputs), "output")
        return f"{both} agree in {count}{self.outputs.caveats}"

    def _data(self, top: int | None) -> Any:
        fields = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return fields | {"growth": self.growth[:top]}


def _table(title: str, spots: Spots) -> Table:
    rows = [[name, *each.cells()] for name, each in zip("AB", spots) if each]
    return Table((), rows, title=title, folds=True)
