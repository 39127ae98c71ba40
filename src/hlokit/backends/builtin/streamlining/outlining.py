"""Making one instruction of a group, with a computation that does one tile."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from hlokit.backends.builtin.streamlining.flattening import assembled, step
from hlokit.backends.builtin.streamlining.separable import Cutting
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.kernels.tiles import TILES, Cuts, tile_of

Members = dict[Instruction, Cutting]


def is_view(instruction: Instruction) -> bool:
    """Whether neither tier makes an array for it, as a rule."""
    return instruction.op.opcode in ("broadcast", "copy", "reshape", "slice", "transpose")


def outputs_of(
    members: Members, users: Mapping[Instruction, Collection[Instruction | None]]
) -> list[Instruction]:
    """The members whose whole values are needed. Views of those are taken again outside."""
    seen = (each for each in members if any(user not in members for user in users[each]))
    reached = post_order(seen, lambda x: x.operands if x in members and is_view(x) else ())
    return [each for each in reached if each in members and not is_view(each)]


def outlined(
    members: Members, outputs: Sequence[Instruction]
) -> tuple[Instruction, list[Instruction]]:
    """The instruction, and what takes each output from its tuple."""
    parameters: dict[tuple[Instruction, Cuts], Instruction] = {}
    copies: dict[Instruction, Instruction] = {}

    def value(operand: Instruction, cuts: Cuts) -> Instruction:
        if operand in members:
            return copies[operand]
        shape, number = tile_of(operand.shape, cuts), len(parameters)
        return parameters.setdefault(
            (operand, cuts), step(operand, "parameter", shape, (), number=number)
        )

    for each in post_order(outputs, lambda x: [y for y in x.operands if y in members]):
        result, cuts = members[each]
        copies[each] = each.clone(
            *map(value, each.operands, cuts), shape=tile_of(each.shape, result)
        )
        _fit_sizes(copies[each], members[each])
    last, tiles = outputs[-1], [copies[each] for each in outputs]
    root = step(last, "tuple", Shape.tuple_of(each.shape for each in tiles), tiles)
    attributes = {
        "to_apply": assembled(last.name, [*parameters.values(), *copies.values(), root], root),
        "operand_cuts": tuple(cuts for _, cuts in parameters),
        "result_cuts": tuple(members[each].result for each in outputs),
    }
    shape, operands = Shape.tuple_of(x.shape for x in outputs), tuple(x for x, _ in parameters)
    whole = Instruction(last.name, TILES, shape, operands, attributes, last.metadata, last.position)
    parts = [step(x, "get-tuple-element", x.shape, [whole], index=n) for n, x in enumerate(outputs)]
    return whole, parts


def _fit_sizes(copy: Instruction, found: Cutting) -> None:
    """For the attributes that repeat a size."""
    if copy.op.opcode == "slice":
        slices = list(copy["slice"])
        for at, _, _ in found.result:
            slices[at] = slices[at]._replace(limit=copy.shape.dimensions[at])
        copy["slice"] = slices
