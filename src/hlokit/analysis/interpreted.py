"""Pallas kernels that were captured with `interpret=True`, and so are plain HLO already.

Nothing names them. Each is a loop that updates arrays which the very same Python call has filled
with NaNs, or with the lowest integer.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction


class Interpreted(NamedTuple):
    loop: Instruction
    fills: list[tuple[Instruction, int]]  # each takes the constant as its operand of that number

    @property
    def name(self) -> str:
        """Of the outermost Python function that runs only inside the loop."""
        outside = {each.function for each in self.loop.stack}
        inside = post_order([self.loop["body"]], lambda each: each.callees)
        stacks = (each.stack for computation in reversed(inside) for each in computation)
        functions = (frame.function for stack in stacks for frame in reversed(stack))
        own = (each for each in functions if each not in outside and not each.endswith("<lambda>"))
        return next(own, self.loop.name).rpartition("<locals>.")[2]

    def block_of(self, part: int) -> tuple[int, ...]:
        """The sizes in which a part of the loop's state is written. None are known for some."""
        root = self.loop["body"].root
        update = root.operands[part] if root.opcode == "tuple" else root
        return update.operands[1].shape.dimensions if update.op.updates else ()


def interpreted_kernel(loop: Instruction) -> Interpreted | None:
    if loop.opcode != "while" or loop.operands[0].opcode != "tuple":
        return None
    fills = [
        (each, at)
        for each in loop.operands[0].operands
        if each.opcode in ("broadcast", "pad", "call")  # the last two for blocks that overhang
        for at, operand in enumerate(each.operands)
        if _is_fill(operand) and _frame(each) is not None and _frame(each) == _frame(loop)
    ]
    return Interpreted(loop, fills) if fills else None


def _frame(instruction: Instruction) -> object:
    return instruction.metadata.fields.get("stack_frame_id") if instruction.metadata else None


def _is_fill(x: Instruction) -> bool:
    if x.opcode != "constant" or not x.shape.is_array or x.shape.rank or x["literal"].is_elided:
        return False
    element, value = x.shape.element_type, x["literal"].value
    if element.is_float:
        return math.isnan(value)
    return element.is_signed and int(value) == -(1 << element.bits - 1)
