"""The tree of groups that an overview draws."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from hlokit.analysis.cost_model import Cost
from hlokit.inspection.drawing.captions import work
from hlokit.inspection.drawing.coloring import Coloring, Measure
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.units import counted, format_bytes, format_share

TIMES = "\N{MULTIPLICATION SIGN}"
Edge = tuple[int, int]  # from one child to another


@dataclass(eq=False)
class Group:
    """A scope, a run of like scopes, or the rest: instructions that lie between scopes."""

    name: str
    kind: Literal["scope", "repeat", "rest"]
    members: list[Instruction]  # at any depth
    children: list[Box] = field(default_factory=list)  # in the order of the data flow
    edges: list[Edge] = field(default_factory=list)
    minor_edges: list[Edge] = field(default_factory=list)  # which would crowd a drawing
    # Whether each is drawn, by the box outside and the number of the child that it joins.
    entries: dict[tuple[Box, int], bool] = field(default_factory=dict)
    exits: dict[tuple[Box, int], bool] = field(default_factory=dict)
    scopes: frozenset[str] = frozenset()  # that it holds whole, as the reports write them
    times: int = 1  # that a layer is written out in it
    runs: int = 1  # of its members, in a loop
    cost: Cost = field(default=Cost(0, 0, 0, 0, 0))
    weights: int = 0  # the bytes of the module's parameters in it
    shape: Shape | None = None  # of the last value that its forward pass hands on

    @property
    def groups(self) -> list[Group]:
        return [each for each in self.children if isinstance(each, Group)]

    @property
    def size(self) -> str:
        weights = f", {format_bytes(self.weights)} of arguments" if self.weights else ""
        return counted(len(self.members), "instruction") + weights

    def measure(self, colors: Coloring) -> Measure:
        if colors.measure:
            return colors.measure(self.members, self.scopes)
        return Measure(self.cost.share, format_share(self.cost.share))

    def walk(self) -> Iterator[Group]:
        """Itself and all groups in it, each before its children."""
        yield self
        for each in self.groups:
            yield from each.walk()

    def mark(self, outer: Group) -> str:
        """Says how it repeats, where the group around it does not."""
        looped = f"loop {TIMES}{self.runs // outer.runs:,}" if self.runs >= 2 * outer.runs else ""
        return ", ".join(filter(None, [f"{TIMES}{self.times:,}" if self.times > 1 else "", looped]))


Box = Group | Instruction


def members_of(box: Box) -> list[Instruction]:
    return box.members if isinstance(box, Group) else [box]


def main_work(members: list[Instruction], costs: Mapping[Instruction, Cost]) -> str:
    """The two kinds of work that cost most."""
    shares: dict[str, float] = defaultdict(float)
    for each in members:
        shares[work(each)] += costs[each].share
    (first, most), *rest = sorted(shares.items(), key=lambda pair: -pair[1])[:2]
    return ", ".join([first, *(name for name, share in rest if share > most / 10)])
