"""What a colouring is, whatever the format: colours, notes and findings."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hlokit.analysis.place import Place
from hlokit.ir.instruction import Instruction
from hlokit.reports import Finding

PLAIN = "#ffffff"
HEAT = ("#fff7ed", "#ffedd5", "#fed7aa", "#fdba74", "#fb923c")
MOST_RANKED = 1000


@dataclass(frozen=True)
class Listed(Finding):
    """A row of the page's list. Only one that has no box of its own needs `notes`."""

    figure: str = ""
    where: str = ""  # its scopes, where its place does not say them all
    group: str = ""  # what it is folded under in a long list


class Mark(NamedTuple):
    color: str
    note: str = ""


class Measure(NamedTuple):
    """What a layer's box says."""

    size: float
    text: str
    color: str | None = None


class Coloring(NamedTuple):
    name: str
    title: str  # of its findings
    legend: dict[str, str]  # from each meaning to its colour, the gravest first
    marks: Mapping[Instruction, Mark]  # of one with several callers, the gravest
    findings: Sequence[Listed] = ()
    # Of a layer's instructions and scopes. Without it, a layer shows its share of the cost.
    measure: Callable[[Sequence[Instruction], Collection[str]], Measure] | None = None
    # By the callers and then the instruction. Only a colouring that singles some out has it.
    ways: Mapping[tuple[Instruction, ...], Mark] | None = None
    remark: str = ""  # on its findings as a whole

    @property
    def focus(self) -> Instruction | None:
        return next((each.place.instruction for each in self.findings if each.place), None)

    @property
    def singles_out(self) -> bool:
        return self.ways is not None

    def mark(self, instruction: Instruction) -> Mark:
        return self.marks.get(instruction) or Mark(PLAIN)


def way_to(place: Place) -> tuple[Instruction, ...]:
    return *(call.caller for call in place.path), place.instruction


def callers_of(place: Place) -> list[Place]:
    """The outermost first."""
    return [Place(call.caller, place.path[:at]) for at, call in enumerate(place.path)]


class Marker:
    """Marks places, so that each caller of a shared computation sees only what is its own."""

    def __init__(self, legend: dict[str, str]) -> None:
        self._legend = legend
        self._ranks = {color: at for at, color in enumerate(legend.values())}
        self._ways: dict[tuple[Instruction, ...], Mark] = {}
        self._marks: dict[Instruction, Mark] = {}

    def mark(self, place: Place, meaning: str, note: str = "") -> None:
        """The graver of two marks is kept, or else the first."""
        new, way = Mark(self._legend[meaning], note), way_to(place)
        self._ways[way] = self._graver(self._ways.get(way, new), new)
        self._marks[way[-1]] = self._graver(self._marks.get(way[-1], new), new)

    def mark_callers(self, place: Place, meaning: str, note: str = "") -> None:
        for caller in callers_of(place):
            self.mark(caller, meaning, note)

    def _graver(self, *marks: Mark) -> Mark:
        return min(marks, key=lambda each: self._ranks[each.color])

    def gravest(self, members: Sequence[Instruction]) -> str | None:
        marks = [self._marks[each] for each in members if each in self._marks]
        return self._graver(*marks).color if marks else None

    def coloring(
        self,
        name: str,
        title: str,
        findings: Sequence[Listed],
        measure: Callable[[Sequence[Instruction], Collection[str]], Measure] | None = None,
    ) -> Coloring:
        """By default, a layer has the gravest colour in it and no figure."""
        measure = measure or (lambda members, _: Measure(0, "", self.gravest(members)))
        return Coloring(name, title, self._legend, self._marks, findings, measure, self._ways)
