"""The loops of a matrix product, in which a block of rows by panels stays in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hlokit.backends.builtin.native import runtime
from hlokit.backends.builtin.native.graph import Form, Node
from hlokit.backends.builtin.native.nests import Level

_CACHED = 1 << 19  # bytes of panels that all rows go through, before the next panels
_MOST_ROWS = 12  # each needs a register for its address
_LEAST_IN_FLIGHT = 8  # multiply-adds, for none to wait on the one before
_A_REMAINDER = 1.03  # it is worth a little time to have less code
_LEAST_FOR_PANELS = 1 << 22  # products: a larger block takes longer to compile


def moves(factor: Node, level: Level) -> bool:
    """Whether the loop comes to other elements of it."""
    if factor.form is not Form.VIEW or factor.detail.starts:
        return True
    period = 1
    for size, stride in reversed(factor.detail.axes):
        if stride and period < level.stride * level.size and level.stride < period * size:
            return True
        period *= size
    return False


def blocked(products: Node, levels: Sequence[Level], length: int, lanes: int) -> list[Level] | None:
    """`levels`, the loops over the sums, in their best order; or None if it has no panels."""
    left, right = products.operands[-2:]
    rows = [each for each in levels if not moves(right, each)]
    columns = [each for each in levels if not moves(left, each) and each not in rows]
    if not rows or not columns or columns[-1] != levels[-1] or levels[-1].size != lanes:
        return None
    vector = columns.pop()
    panels = columns.pop() if columns else Level(1, 0)
    widths = range(1, 5 if products.size >= _LEAST_FOR_PANELS else 2)
    choices = [
        (row._replace(width=height), panels._replace(width=width))
        for row in reversed(rows)  # first those that lie closest
        for width in widths[: panels.size]
        for height in range(min(row.size, _MOST_ROWS, runtime.accumulators() // width), 0, -1)
    ]
    row, panels = min(choices, key=lambda each: _time(*each))
    outer = [each for each in levels if each.stride not in (row.stride, panels.stride, vector.stride)]
    outer.sort(key=rows.__contains__)
    batch, other_rows = outer[: len(outer) + 1 - len(rows)], outer[len(outer) + 1 - len(rows) :]
    fitting = max(1, _CACHED // (length * lanes * right.type.itemsize))
    if panels.size <= fitting:
        return [*batch, *other_rows, row, panels, vector.in_lanes(lanes)]
    width = panels.width
    sizes = (each for each in range(fitting, width, -1) if each % width == 0 or each > 8 * width)
    if size := next((each for each in sizes if panels.size % each == 0), 0):
        groups = Level(panels.size // size, panels.stride * size)
        return [*batch, groups, *other_rows, row, panels._replace(size=size), vector.in_lanes(lanes)]
    return [*batch, panels, *other_rows, row, vector.in_lanes(lanes)]


def _time(rows: Level, panels: Level) -> float:
    """For each product, where a round takes the loops' widths."""

    def parts(level: Level) -> list[tuple[int, int]]:
        rest = level.size % level.width
        return [(level.rounds, level.width), *([(1, rest)] if rest else [])]

    blocks = [(m * n, height, width) for m, height in parts(rows) for n, width in parts(panels)]
    in_flight = _LEAST_IN_FLIGHT * runtime.accumulators() / 24
    total = sum(n * (max(h * w, in_flight) + (h + w + 2) / 2) for n, h, w in blocks)
    return total * math.pow(_A_REMAINDER, len(blocks)) / (rows.size * panels.size)
