"""Which results XLA writes over an operand: those that it must, and those that it may."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.analysis.costs import beneath_bitcasts, results
from hlokit.analysis.dataflow import Position
from hlokit.ir.calls import bindings
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import ShapeIndex


def must_overwrite(instruction: Instruction) -> dict[ShapeIndex, Position]:
    """For each part of the result that is an update, the part of an operand that it lies in."""
    operands, found = instruction.operands, {}
    for alias in instruction._attributes.get("output_to_operand_aliasing", ()):
        if 0 <= alias.number < len(operands):
            found[alias.output_index] = operands[alias.number], alias.input_index
    for index in _indices(instruction):
        if (number := _updated_operand(instruction, index)) is not None:
            found.setdefault(index, (operands[number], ()))
    return found


def _indices(instruction: Instruction) -> Iterator[ShapeIndex]:
    if instruction.op.updates or instruction.op.opcode == "fusion":
        shape = instruction.shape
        yield from ((at,) for at in range(len(shape.tuple_shapes))) if shape.is_tuple else [()]


def _updated_operand(maker: Instruction, index: ShapeIndex) -> int | None:
    """Follows a chain of updates down into fusions, which may be nested, and back out."""
    fusions: list[Instruction] = []
    outer, is_updated = maker, False
    while True:
        if maker.op.updates:
            number, is_updated = index[0] if index else 0, True
        elif maker.op.opcode == "fusion" and maker not in fusions:
            fusions.append(maker)
            outputs = results(maker["calls"])
            if index and index[0] >= len(outputs):
                maker = outputs[0]
            else:
                is_split = index and maker["calls"].root.opcode == "tuple"
                maker, index = (outputs[index[0]], ()) if is_split else (outputs[0], index)
            maker = beneath_bitcasts(maker)
            continue
        elif maker.op.opcode == "get-tuple-element":
            maker, index = maker.operands[0], (maker["index"],)
            continue
        elif maker.op.opcode == "parameter" and is_updated:
            number, maker = maker["number"], fusions.pop()
        else:
            return None
        if number >= len(maker.operands):
            return None
        if maker is outer:
            return number
        maker, index = beneath_bitcasts(maker.operands[number]), ()


def may_overwrite(user: Instruction, index: ShapeIndex, operand: Instruction, gpu: bool) -> bool:
    """Whether each element of the result needs only the same element of the operand."""
    op, made = user.op, user.shape.at(index)
    if op.opcode == "fusion":
        given = operand.shape
        if made is not given and not (gpu and made and made.size == given.size):
            return False
        fused = user["calls"]
        inner = [parameter for parameter, given in bindings(user) if given is operand]
        if gpu and fused.root.opcode == "sort":
            return all(may_overwrite(fused.root, index, each, gpu) for each in inner)
        return _mixed(fused, gpu).isdisjoint(inner)
    if made is not operand.shape:
        return False
    if op.opcode == "sort":
        return user.operands[index[0] if index else 0] is operand
    if op.opcode == "triangular-solve":
        return user.operands[0] is not operand
    return op.elementwise


def _mixed(fused: Computation, gpu: bool) -> set[Instruction]:
    """The instructions of which an element may end up at another place."""
    mixed: set[Instruction] = set()
    kept = ("tuple", "bitcast") if gpu else ("tuple", "copy")
    # A GPU reads all that it reduces before it writes a fusion's other results.
    early = {e for e in map(beneath_bitcasts, results(fused)) if gpu and e.opcode == "reduce"}
    for each in reversed(fused.instructions):
        if each in mixed or not (each.op.elementwise or each.op.opcode in kept or each in early):
            mixed.update(each.operands)
    return mixed
