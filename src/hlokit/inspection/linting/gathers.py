"""Following a gathered axis through what XLA does to lay the array out."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hlokit.analysis.costs import taken_out
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import bitcast_steps


def is_gather(instruction: Instruction) -> bool:
    is_alone = len(instruction.operands) == 1
    return is_alone and instruction.opcode in ("all-gather", "all-gather-start")


def axis_at_end(way: Sequence[Instruction]) -> int:
    """Where the axis of the first gather ends up. A GPU moves it to the front and back again."""
    gather, *later = way
    sizes: Sequence[int] = taken_out(gather).dimensions
    axis = gather["dimensions"][0]
    inner = gather.operands[0].shape.dimensions[axis]  # along it, from one part to the next
    for each in later:
        for result, order in _rearrangements(each):
            if order is None:
                stride = inner * math.prod(sizes[axis + 1 :])
                axis = next(n for n in range(len(result)) if math.prod(result[n + 1 :]) <= stride)
                inner = stride // math.prod(result[axis + 1 :])
            else:
                axis = order.index(axis)
            sizes = result
    return int(axis)


def _rearrangements(each: Instruction) -> list[tuple[Sequence[int], Sequence[int] | None]]:
    """The sizes after each, and the new order of the axes, or None for a reshape."""
    if each.opcode == "bitcast":
        steps = bitcast_steps(each.operands[0].shape, each.shape) or ()
        return [
            (e.result, None if e.opcode == "reshape" else e.order or range(len(e.result)))
            for e in steps
        ]
    if is_gather(each):
        return [(taken_out(each).dimensions, range(taken_out(each).rank))]
    if each.opcode in ("reshape", "transpose"):
        return [(each.shape.dimensions, each.attributes.get("dimensions"))]
    return []
