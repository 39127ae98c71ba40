"""What an excerpt lacks, which stays in its module under the word `missing`.

As an opcode, the word stands for an operand that was not pasted, or for the result of such a
computation. As an attribute, it holds the part of an instruction that could not be read. Both are
carried like anything unknown, so they print, copy and read back, and are never run.
"""

from __future__ import annotations

from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import OMITTED

MISSING = "missing"


def is_gap(instruction: Instruction) -> bool:
    return instruction.op.opcode == MISSING


def unread_part(instruction: Instruction) -> str | None:
    """As a quoted string."""
    carried = instruction._attributes.get("unknown_attributes", ())
    return next((text for name, text in carried if name == MISSING), None)


def what_is_missing(instruction: Instruction) -> str | None:
    """In words, for a message about the instruction."""
    if is_gap(instruction):
        owner = instruction._owner()
        if owner.root is not instruction:
            return "its definition is not in the text that was read"
        what = "the computation" if instruction.name == owner.name else "the computation's result"
        return f"{what} is not in the text that was read"
    if "unknown_attributes" in instruction._attributes and (text := unread_part(instruction)):
        return f"a part of it could not be read: {text}"
    return None


def borders_gap(instruction: Instruction) -> bool:
    """Whether its op's rules may not hold, for want of an attribute, a shape or a callee."""
    beside = (*instruction.operands, *(each.root for each in instruction.called_computations))
    return any(map(is_gap, (instruction, *beside))) or unread_part(instruction) is not None


def incomplete(module: Module) -> set[Instruction]:
    """The instructions of which too little is there to tell what they cost or what they alias."""
    everything = [each for computation in module.computations for each in computation._instructions]
    found = {e for e in everything if "unknown_attributes" in e._attributes and unread_part(e)}
    if any(each.op.opcode == MISSING for each in everything) or found:
        for each in everything:
            is_sized = each.op.elementwise or each.op.collective  # by its own shape
            lacks_callee = any(is_gap(called.root) for called in each.called_computations)
            if not is_sized and (lacks_callee or any(e.shape is OMITTED for e in each.operands)):
                found.add(each)
    return {each for each in found if each.op.opcode not in ("parameter", "constant")}
