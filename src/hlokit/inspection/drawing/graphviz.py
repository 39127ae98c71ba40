"""All that calls Graphviz, and telling beforehand what it could not lay out in good time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hlokit.errors import HloError
from hlokit.ir.instruction import Instruction

# Bounds on the search for a tidy layout, which otherwise grows much faster than the graph.
EFFORT = "nslimit=4, nslimit1=4, mclimit=0.5, searchsize=10"
BENDS_EACH = 6  # on average, for each instruction allowed
MOST_BENDS = 4000  # that Graphviz lays out in seconds


def require_graphviz() -> Any:
    try:
        import pygraphviz
    except ImportError:
        raise HloError(
            "SVG needs Graphviz: pip install pygraphviz. HTML and DOT do without it"
        ) from None
    return pygraphviz


def to_svg(dot: str) -> str:
    graph = require_graphviz().AGraph(string=dot)
    try:
        graph.layout(prog="dot")
        drawn: bytes = graph.draw(format="svg")
    except (ValueError, OSError) as error:
        raise HloError(f"Graphviz could not draw the module: {error}") from error
    finally:
        graph.close()
    return drawn.decode()


def bends(instructions: Sequence[Instruction]) -> int:
    """Graphviz bends an edge at each row that it passes, and long edges are what takes time."""
    rows: dict[Instruction, int] = {}
    count = 0
    for each in instructions:
        above = [rows[e] for e in set(each.predecessors()) if e in rows]
        row = rows[each] = max(above, default=-1) + 1
        count += sum(row - other - 1 for other in above if other)  # sources sink to their users
    return count
