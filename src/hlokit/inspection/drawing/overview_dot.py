"""The overview by scope as DOT, with the groups open that the page would open first."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.inspection.drawing.captions import caption, fitted
from hlokit.inspection.drawing.coloring import PLAIN, Coloring
from hlokit.inspection.drawing.dot_syntax import cluster, graph, legend, quote
from hlokit.inspection.drawing.overview.grouping import Overview
from hlokit.inspection.drawing.overview.groups import Box, Group

_LAYER = "#e0e7ff"
_MOST_BOXES = 40  # so that it can be taken in at a glance
_MOST_REPEATS = 8  # which are drawn one by one


def overview_to_dot(overview: Overview, colors: Coloring, note: str) -> str:
    opened, boxes = {overview.root}, len(overview.root.children)
    for group in overview.opening():
        is_shown = any(group in each.children for each in opened)
        is_room = boxes + len(group.children) <= _MOST_BOXES or group.cost.share > 0.5
        if is_shown and is_room and group.times <= _MOST_REPEATS:
            opened.add(group)
            boxes += len(group.children)
    lines = ["compound=true;", *_Writer(opened, colors).children(overview.root)]
    title = [f"{overview.root.name}, by scope", overview.remark, note]
    return graph(title, [*lines, *(legend(colors) if colors.singles_out else ())])


class _Writer:
    def __init__(self, opened: set[Group], colors: Coloring) -> None:
        self._opened, self._colors = opened, colors
        self._numbers: dict[Box, int] = {}

    def _id(self, box: Box) -> str:
        return f"n{self._numbers.setdefault(box, len(self._numbers))}"

    def children(self, outer: Group) -> Iterator[str]:
        for each in outer.children:
            if not isinstance(each, Group):
                fill = self._colors.mark(each).color
                yield self._node(each, caption(each), f'fillcolor="{fill}"')
            elif each in self._opened:
                yield cluster(self._id(each), self._heading(each, outer))
                yield from (f"  {line}" for line in self.children(each))
                yield "}"
            else:
                lines = (self._heading(each, outer), fitted(str(each.shape or "")), each.size)
                stacked = ", peripheries=2" if each.mark(outer) else ""
                yield self._node(each, lines, f'fillcolor="{self._fill(each)}"{stacked}')
        for start, end in outer.edges:
            tail, head = outer.children[start], outer.children[end]
            frames = (("ltail", tail), ("lhead", head))
            cut = ", ".join(
                f"{key}=cluster_{self._id(e)}" for key, e in frames if e in self._opened
            )
            yield f"{self._end(tail, -1)} -> {self._end(head, 0)} [{cut}];"

    def _heading(self, group: Group, outer: Group) -> str:
        share = group.measure(self._colors).text
        return "   ".join(filter(None, [fitted(group.name), group.mark(outer), share]))

    def _node(self, box: Box, lines: tuple[str, ...], style: str) -> str:
        label = quote("\n".join(filter(None, lines)))
        return f"{self._id(box)} [label={label}, {style}];"

    def _fill(self, group: Group) -> str:
        if not self._colors.singles_out:
            return PLAIN if group.kind == "rest" else _LAYER
        return group.measure(self._colors).color or PLAIN

    def _end(self, box: Box, side: int) -> str:
        """An edge to a cluster must name a node in it."""
        while isinstance(box, Group) and box in self._opened:
            box = box.children[side]
        return self._id(box)
