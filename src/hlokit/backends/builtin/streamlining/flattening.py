"""A computation with its calls and fusions opened, and each value computed once.

The passes do the same for users, with names and scopes kept in order, and take ten times as long.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from hlokit.backends.builtin.streamlining.separable import is_separable
from hlokit.ir.calls import CALLS
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import bitcast_steps
from hlokit.ir.shape import Shape
from hlokit.ops import OPS

_Values = dict[Instruction, Instruction]
_LEAST_TO_SHRINK = 1 << 14  # elements


def flattened(
    computation: Computation,
    inlinable: Mapping[Computation, Computation],
    of_loop: Callable[[Instruction], Sequence[Instruction]],
) -> Computation:
    """`inlinable` has the flattened form of each callee that may be opened. `of_loop` may give
    instructions to take a loop's place."""
    copier, values = _Copier(), _Values()
    for old in computation.post_order():
        operands = [values[each] for each in old.operands]
        is_call = old.op.opcode in CALLS
        callee = inlinable.get(old.called_computations[0]) if is_call else None
        if callee and _fits(old, callee):
            given = {x: copier.laid_out(y, x.shape) for x, y in zip(callee.parameters, operands)}
            result = copier.copy_all(callee.instructions, given)[callee.root]
            values[old] = copier.laid_out(result, old.shape)
        elif old.op.opcode == "while" and (others := of_loop(old)):
            values[old] = copier.copy_all(others, dict(zip(old.operands, operands)))[others[-1]]
        else:
            values[old] = copier.copy(old, operands)
    return assembled(computation.name, list(copier.known.values()), values[computation.root])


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


class _Copier:
    def __init__(self) -> None:
        self.known: dict[Hashable, Instruction] = {}

    def copy_all(self, listed: Sequence[Instruction], copies: _Values) -> _Values:
        for each in listed:
            if each not in copies:
                copies[each] = self.copy(each, [copies[operand] for operand in each.operands])
        return copies

    def copy(self, old: Instruction, operands: Sequence[Instruction]) -> Instruction:
        opcode, shape = old.op.opcode, old.shape
        if opcode == "get-tuple-element" and operands[0].op.opcode == "tuple":
            element = operands[0].operands[old["index"]]
            if element.shape.plain is shape.plain:
                return self.laid_out(element, shape)
        elif opcode == "bitcast" and (moves := _as_moves(old)):
            (value,) = operands
            for each in moves:
                value = self._add(each.clone(value))
            return value
        elif spread := self._as_broadcast(old, operands):
            return spread
        return self._add(old.clone(*operands))

    def laid_out(self, value: Instruction, shape: Shape) -> Instruction:
        """A bitcast would notice that a call changed the layout."""
        return value if value.shape is shape else self._add(step(value, "copy", shape, [value]))

    def _add(self, new: Instruction) -> Instruction:
        opcode = new.op.opcode
        key: Hashable = new
        if opcode == "constant" and new.shape.is_array and not new.shape.rank:
            key = new if new["literal"].is_elided else (new.shape, new["literal"].data)
        elif opcode == "iota" or is_separable(new):
            key = (new.op, new.shape, new.operands, *new.attributes.items())
        return self.known.setdefault(key, new)

    def _as_broadcast(
        self, old: Instruction, operands: Sequence[Instruction]
    ) -> Instruction | None:
        """What only repeats along some dimension is computed without it."""
        shape, spread = old.shape, [each for each in operands if each.op.opcode == "broadcast"]
        if not (shape.is_array and shape.is_static and shape.size >= _LEAST_TO_SHRINK):
            return None
        if old.op.opcode == "iota":
            kept = [old["iota_dimension"]]
        elif old.op.elementwise and len(spread) == len(operands) and is_separable(old):
            kept = sorted({at for each in spread for at in each["dimensions"]})
        else:
            return None
        sizes = [shape.dimensions[at] for at in kept]
        if (small := Shape.array(shape.element_type, sizes)).size == shape.size:
            return None

        def broadcast(
            like: Instruction, to: Shape, x: Instruction, places: Sequence[int]
        ) -> Instruction:
            return self._add(step(like, "broadcast", to, [x], dimensions=tuple(places)))

        smaller = [
            broadcast(
                each,
                Shape.array(each.shape.element_type, sizes),
                each.operands[0],
                [kept.index(at) for at in each["dimensions"]],
            )
            for each in spread
        ]
        made = (
            old.clone(*smaller, shape=small)
            if spread
            else step(old, "iota", small, (), iota_dimension=0)
        )
        return broadcast(old, shape, self._add(made), kept)


def _fits(call: Instruction, callee: Computation) -> bool:
    """Whether the call changes no type, and gives as many operands as are taken."""
    inner, outer = (*callee.parameters, callee.root), (*call.operands, call)
    return [each.shape.plain for each in inner] == [each.shape.plain for each in outer]


def _as_moves(bitcast: Instruction) -> list[Instruction]:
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
        moves.append(step(bitcast, opcode, Shape.array(result.element_type, sizes), (), **given))
    last = moves.pop() if moves else step(bitcast, "copy", result, ())
    return [*moves, last.clone(shape=result)]
