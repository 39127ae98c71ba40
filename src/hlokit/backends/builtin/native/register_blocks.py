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
_UNCACHED = 1.1  # times as long, where the rows are read again for each block of panels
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
    fitting = max(1, _CACHED // (length * lanes * right.type.itemsize))
    widths = range(1, 5 if products.size >= _LEAST_FOR_PANELS else 2)[: panels.size]
    groups = [_cached(panels._replace(width=width), fitting) for width in widths]
    choices = [
        (row._replace(width=height), group)
        for row in reversed(rows)  # first those that lie closest
        for group in groups
        for height in range(min(row.size, _most_rows(group.width)), 0, -1)
    ]
    row, group = min(choices, key=lambda x: _time(*x) * (_UNCACHED if x[1].size > fitting else 1))
    other_rows = [each for each in rows if each.stride != row.stride]
    outer = [each for each in levels if each not in (*rows, panels, vector)]
    if group.size > fitting:
        return [*outer, group, *other_rows, row, vector.in_lanes(lanes)]
    outer.append(Level(panels.size // group.size, panels.stride * group.size))
    return [*outer, *other_rows, row, group, vector.in_lanes(lanes)]


def _most_rows(panels: int) -> int:
    """Each panel's own vector needs registers too, for which there are a sixth as many again."""
    return min(_MOST_ROWS, runtime.accumulators() * 7 // 6 // panels - 1)


def _cached(panels: Level, fitting: int) -> Level:
    """The largest equal part of the loop that stays in the cache, or else all of it."""
    sizes = range(min(fitting, panels.size), panels.width - 1, -1)
    whole = (each for each in sizes if panels.size % each == 0 and 4 * each > sizes[0])
    return panels._replace(size=next(whole, panels.size))


def _time(rows: Level, panels: Level) -> float:
    """For each product, where a round takes the loops' widths."""

    def parts(level: Level) -> list[tuple[int, int]]:
        rest = level.size % level.width
        return [(level.rounds, level.width), *([(1, rest)] if rest else [])]

    blocks = [(m * n, height, width) for m, height in parts(rows) for n, width in parts(panels)]
    in_flight = _LEAST_IN_FLIGHT * runtime.accumulators() / 24
    total = sum(n * (max(h * w, in_flight) + (h + w + 2) / 2) for n, h, w in blocks)
    return total * math.pow(_A_REMAINDER, len(blocks)) / (rows.size * panels.size)
