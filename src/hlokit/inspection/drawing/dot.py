"""A module as DOT: whole if it is small, and otherwise its layers or a neighbourhood."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from hlokit.analysis.source_lines import own_line, short_line
from hlokit.errors import shorten
from hlokit.inspection.difference.wording import headline
from hlokit.inspection.drawing.captions import caption, is_trivial
from hlokit.inspection.drawing.coloring import PLAIN, Coloring
from hlokit.inspection.drawing.dot_syntax import cluster, graph, legend, quote
from hlokit.inspection.drawing.graphviz import bends
from hlokit.inspection.drawing.overview_dot import overview_to_dot
from hlokit.inspection.drawing.scene import Scene
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

_MOST_COMPUTATIONS = 24
_MOST_NEIGHBOURS = 12  # of one instruction, in each direction


def to_dot(scene: Scene, most_bends: int) -> str:
    module, colors, around, limit = scene.module, scene.coloring, scene.around, scene.limit
    start = around if isinstance(around, Computation) else module.entry
    worthy = [each for each in module.computations if not _is_summed_up(each, start, colors)]
    whole = worthy if around is None else [start]
    drawn = [each for computation in whole for each in computation.instructions]
    is_small = len(drawn) <= limit and bends(drawn) <= most_bends
    is_overview = scene.opens_as_overview(is_small)
    if len(drawn) <= limit and not (is_small or isinstance(around, Instruction)):
        _warn_of_cut(len(drawn), is_overview, scene)
    if is_overview and scene.overview:
        return overview_to_dot(scene.overview, colors, scene.note)
    writer, title = _Writer(colors), module.name
    if isinstance(around, Instruction) or not is_small:
        focus = scene.focus(is_small) if around is None else None
        centre = around if isinstance(around, Instruction) else focus or start.root
        whole, drawn = [], neighbourhood(centre, scene.radius, limit)
        title += f": the neighbourhood of {centre.name}"
        writer.cluster(centre._owner(), drawn, centre)
        everything = [each for computation in worthy for each in computation]
        if len(everything) > limit or bends(everything) > most_bends:
            writer.call_graph(module, worthy, centre._owner())
    for computation in whole:
        writer.cluster(computation, computation.instructions)
    writer.calls(drawn, whole)
    return graph([title, scene.note], [*writer.lines, *legend(colors)])


def _warn_of_cut(count: int, is_overview: bool, scene: Scene) -> None:
    if scene.by != "scope":
        scene.warn(
            f"the drawing was cut to {'the overview' if is_overview else 'a neighbourhood'}: "
            f"Graphviz would take too long over the long edges among {count:,} instructions. "
            "An HTML page can draw them all"
        )


def _successors(instruction: Instruction) -> tuple[Instruction, ...]:
    return instruction.users + instruction.control_successors


def neighbourhood(centre: Instruction, radius: int, limit: int) -> list[Instruction]:
    """What it reads and what reads it, up to `radius` edges away; the nearest, if they are many."""
    found = {centre}
    fronts = [[centre], [centre]]
    steps = (Instruction.predecessors, _successors)
    for _ in range(min(radius, limit)):
        for side, step in enumerate(steps):
            beyond = (e for each in fronts[side] for e in step(each)[:_MOST_NEIGHBOURS])
            fresh = [each for each in dict.fromkeys(beyond) if each not in found]
            fronts[side] = fresh[: max(limit - len(found), 0)]
            found.update(fronts[side])
    return [each for each in centre._owner().instructions if each in found]


def _is_summed_up(computation: Computation, start: Computation, colors: Coloring) -> bool:
    """A plain reducer is named in its caller's box, unless there is something to see in it."""
    is_marked = colors.singles_out and any(colors.mark(each).note for each in computation)
    return computation is not start and is_trivial(computation) and not is_marked


class _Writer:
    """Nodes are known by number, so the module's own words appear only inside quoted labels."""

    def __init__(self, colors: Coloring) -> None:
        self.lines: list[str] = []
        self._colors = colors
        self._numbers: dict[object, int] = {}

    def _id(self, thing: object) -> str:
        return f"n{self._numbers.setdefault(thing, len(self._numbers))}"

    def cluster(
        self,
        computation: Computation,
        instructions: Sequence[Instruction],
        centre: Instruction | None = None,
    ) -> None:
        shown, total = set(instructions), len(computation)
        part = f" ({len(shown):,} of {total:,} instructions)" if len(shown) < total else ""
        self.lines.append(cluster(self._id(computation), computation.name + part))
        for each in instructions:
            neighbours = {*each.operands, *each.users} if part else shown
            self._node(each, len(neighbours - shown) if part else 0, each is centre)
        for each in instructions:
            self.lines += (f"  {line}" for line in self._edges(each, shown))
        self.lines.append("}")

    def _node(self, instruction: Instruction, hidden: int, is_centre: bool) -> None:
        label = [*caption(instruction), *([f"+ {hidden:,} not shown"] if hidden else [])]
        about = [headline(instruction), self._colors.mark(instruction).note]
        if line := own_line(instruction):
            about.append(short_line(line))
        # A tooltip's escapes are read twice, so it does without backslashes.
        tooltip = "\n".join(filter(None, about)).replace("\\", "\N{FULLWIDTH REVERSE SOLIDUS}")
        attributes = [
            "label=" + quote("\n".join(label)),
            f"tooltip={quote(shorten(tooltip, 1000))}",
            f'fillcolor="{self._colors.mark(instruction).color}"',
        ]
        if instruction is instruction._owner().root:
            attributes.append("peripheries=2")
        if is_centre:
            attributes.append('color="#2563eb", penwidth=2.5')
        self.lines.append(f"  {self._id(instruction)} [{', '.join(attributes)}];")

    def _edges(self, user: Instruction, shown: set[Instruction]) -> Iterator[str]:
        is_ordered = len(user.operands) > 1 and not user.op.commutative
        for position, operand in enumerate(user.operands):
            if operand in shown:
                label = f" [headlabel={position}, labeldistance=1.4]" if is_ordered else ""
                yield f"{self._id(operand)} -> {self._id(user)}{label};"
        for earlier in shown.intersection(user.control_predecessors):
            yield f"{self._id(earlier)} -> {self._id(user)} [style=dotted];"

    def calls(self, instructions: Iterable[Instruction], drawn: Sequence[Computation]) -> None:
        for caller in instructions:
            for called in dict.fromkeys(caller.called_computations):
                if called in drawn and len(called):
                    ends = f"{self._id(called.root)} -> {self._id(caller)}"
                    self.lines.append(f'{ends} [style=dashed, color="#a78bfa"];')

    def call_graph(self, module: Module, worthy: list[Computation], current: Computation) -> None:
        first = (module.entry, current)
        shown = sorted(worthy, key=lambda each: (each not in first, -len(each)))[
            :_MOST_COMPUTATIONS
        ]
        total = len(module.computations)
        part = f" (the largest {len(shown)} of {total:,})" if len(shown) < total else ""
        self.lines.append(cluster("computations", f"computations{part}"))
        ids = {each: self._id((each,)) for each in shown}
        for each, name in ids.items():
            label = quote(f"{shorten(each.name, 40)}\n{len(each):,} instructions")
            fill = "#dbeafe" if each is current else PLAIN
            self.lines.append(f'  {name} [label={label}, fillcolor="{fill}"];')
        lengths = itertools.cycle(
            range(1, 2 + len(shown) // 5)
        )  # staggered, or one row is too wide
        for each, name in ids.items():
            callees = (ids[called] for called in each.callees if called in ids)
            self.lines += (f"  {name} -> {e} [minlen={next(lengths)}];" for e in callees)
        self.lines.append("}")
