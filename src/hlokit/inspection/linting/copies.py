"""Steps that only move an array, and the instructions at the two ends of such a move."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.analysis.costs import parts_of
from hlokit.analysis.place import Place
from hlokit.analysis.producers import beside, inside
from hlokit.analysis.source_lines import own_line
from hlokit.ir.calls import bindings
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape

MOVES = ("copy", "transpose", "reshape")
_FURTHEST = 3


def only_moves(step: Instruction) -> bool:
    """Whether it writes each element of its one operand once, as it is."""
    if len(step._operands) != 1 or not (step.shape.is_array and step._operands[0].shape.is_array):
        return False
    opcodes = {each.opcode for each in parts_of(step)} - {"parameter", "bitcast"}
    is_same_type = step.shape.element_type is step._operands[0].shape.element_type
    return is_same_type and bool(opcodes) and opcodes.issubset(MOVES)


def is_plain_copy(step: Instruction) -> bool:
    """Of the same bytes to another address in the same memory."""
    if step.opcode not in ("copy", "fusion") or not only_moves(step):
        return False
    opcodes = {each.opcode for each in parts_of(step)}
    return step.shape is step._operands[0].shape and opcodes <= {"copy", "parameter"}


def space_of(shape: Shape) -> int:
    return shape.layout.memory_space if shape.layout else 0


def readers(value: Instruction) -> Iterator[tuple[Instruction, Instruction]]:
    """Each user that is no bitcast, with the name under which it has the value."""
    names = [value]
    for name in names:
        for user in name.users:
            if user.opcode == "bitcast":
                names.append(user)
            else:
                yield user, name


def reading(place: Place, operand: Instruction) -> Place:
    """Within a fusion, the first instruction with a line that the operand reaches."""
    if place.instruction.opcode != "fusion":
        return place
    reached = [inner for inner, given in bindings(place.instruction) if given is operand]
    for each in reached:
        if own_line(each) and each.opcode not in ("parameter", "bitcast"):
            return inside(place, each)
        reached.extend(user for user in each.users if user not in reached)
    return place


def first_reader(place: Place) -> Place | None:
    found = next(readers(place.instruction), None)
    return found and reading(beside(place, found[0]), found[1])


def with_line(place: Place) -> Place:
    """What XLA rewrites may lose its line to a user, as a dot does to the reshape after it."""
    later = place
    for _ in range(_FURTHEST):
        if own_line(later.instruction) or not later.instruction.users:
            break
        later = beside(later, later.instruction.users[0])
    return later if own_line(later.instruction) else place
