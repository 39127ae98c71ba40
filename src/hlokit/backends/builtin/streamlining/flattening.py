"""A computation with its calls and fusions opened, and each value computed once.

The passes do the same for users, with names and scopes kept in order, and take ten times as long.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from hlokit.backends.builtin.streamlining.separable import is_separable
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import bitcast_steps
from hlokit.ir.shape import Shape
from hlokit.ops import OPS

_Values = dict[Instruction, Instruction]


def flattened(
    computation: Computation,
    inlinable: Mapping[Computation, Computation],
    of_loop: Callable[[Instruction], Sequence[Instruction]],
) -> Computation:
    """`inlinable` has the flattened form of each callee that may be opened. `of_loop` may give
    instructions to take a loop's place."""
    known: dict[Hashable, Instruction] = {}
    made: list[Instruction] = []

    def add(new: Instruction) -> Instruction:
        is_scalar = new.op.opcode == "constant" and new.shape.is_array and not new.shape.rank
        if is_scalar and not new["literal"].is_elided:
            key: Hashable = (new.shape, new["literal"].data)
        elif is_separable(new):
            key = (new.op, new.shape, new.operands, *new.attributes.items())
        else:
            key = new
        made.append(found := known.setdefault(key, new))
        return found

    def laid_out(value: Instruction, shape: Shape) -> Instruction:
        """A bitcast would notice that a call changed the layout."""
        return value if value.shape is shape else add(step(value, "copy", shape, [value]))

    def copied(old: Instruction, operands: Sequence[Instruction]) -> Instruction:
        opcode = old.op.opcode
        if opcode == "get-tuple-element" and operands[0].op.opcode == "tuple":
            element = operands[0].operands[old["index"]]
            if element.shape.plain is old.shape.plain:
                return laid_out(element, old.shape)
        if opcode == "bitcast" and (steps := _as_moves(old, operands[0])):
            value = operands[0]
            for each in steps:
                value = add(each.clone(value))
            return value
        return add(old.clone(*operands))

    def all_copied(listed: Sequence[Instruction], copies: _Values) -> _Values:
        for each in listed:
            if each not in copies:
                copies[each] = copied(each, [copies[operand] for operand in each.operands])
        return copies

    values: _Values = {}
    for old in computation.post_order():
        operands = [values[each] for each in old.operands]
        if old.op.opcode == "while" and (others := of_loop(old)):
            values[old] = all_copied(others, dict(zip(old.operands, operands)))[others[-1]]
            continue
        is_call = old.op.opcode in ("call", "fusion")
        callee = inlinable.get(old.called_computations[0]) if is_call else None
        if callee is None or not _fits(old, callee):
            values[old] = copied(old, operands)
            continue
        inner = {x: laid_out(y, x.shape) for x, y in zip(callee.parameters, operands)}
        values[old] = laid_out(all_copied(callee.instructions, inner)[callee.root], old.shape)
    return assembled(computation.name, list(dict.fromkeys(made)), values[computation.root])


def assembled(name: str, listed: Sequence[Instruction], root: Instruction) -> Computation:
    """Of the parameters, and of what the root needs."""
    needed = set(post_order([root], lambda each: each.operands))
    return Computation(name, (x for x in listed if x in needed or x.op.opcode == "parameter"), root)


def step(
    like: Instruction, opcode: str, shape: Shape, operands: Sequence[Instruction], **given: object
) -> Instruction:
    """A new instruction, whose failure would be reported as that of `like`."""
    fields = (tuple(operands), given, like.metadata, like.position)
    return Instruction(like.name, OPS[opcode], shape, *fields)


def _fits(call: Instruction, callee: Computation) -> bool:
    """Whether the call changes no type, and gives as many operands as are taken."""
    inner, outer = (*callee.parameters, callee.root), (*call.operands, call)
    return [each.shape.plain for each in inner] == [each.shape.plain for each in outer]


def _as_moves(bitcast: Instruction, operand: Instruction) -> list[Instruction]:
    """The reshapes and transposes that it stands for, if it is no more than those."""
    source, result = bitcast.operands[0].shape, bitcast.shape
    if not all(each.is_array and each.is_static for each in (source, result)):
        return []
    steps = bitcast_steps(source, result)
    if steps is None or any(each.opcode not in ("reshape", "transpose") for each in steps):
        return []
    moves = []
    for opcode, _, sizes, order, _ in steps:
        given = {"dimensions": order} if opcode == "transpose" else {}
        shape = Shape.array(result.element_type, sizes)
        moves.append(step(bitcast, opcode, shape, [operand], **given))
    last = moves.pop() if moves else step(bitcast, "copy", result, [operand])
    return [*moves, last.clone(shape=result)]
