"""Where each part of each value comes from, through tuples, calls, loops and async pairs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from hlokit.ir.calls import CALLS, operands_of
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape, ShapeIndex

Position = tuple[Instruction, ShapeIndex]  # a leaf of an instruction's result
Callers = Mapping[Computation, Sequence[Instruction]]
Step = Callable[[Instruction, ShapeIndex], Position | None]
"""Gives the position in an operand that an instruction hands on at an index, if there is one."""


@functools.lru_cache(maxsize=8192)
def leaves_of(shape: Shape) -> Mapping[ShapeIndex, Shape]:
    return dict(shape.leaves())


def same_memory(instruction: Instruction, index: ShapeIndex) -> Position | None:
    """The step through instructions that only give another name to a buffer."""
    op, operands = instruction.op, instruction.operands
    if op.opcode == "get-tuple-element":
        return operands[0], (instruction["index"], *index)
    if op.opcode == "tuple":
        return operands[index[0]], index[1:]
    source = None
    if op.opcode == "async-update" and index[0] == 0 and not operands[0].shape.at(index[:2]):
        bound = instruction.shape.tuple_shapes[0].tuple_shapes  # its own operands come last
        source = operands[index[1] - len(bound)], index[2:]
    elif op.shares_buffer:
        source = operands[0], index
    elif op.ends and op.ends.result is not None:
        source = operands[0], (*op.ends.result, *index)
    elif op.starts and op.starts.result and operands and index[0] == 1 - op.starts.result[0]:
        # Beside its result, a start holds its one operand or a tuple of them all.
        is_one = instruction.shape.tuple_shapes[index[0]].plain is operands[0].shape.plain
        source = (operands[0], index[1:]) if is_one else (operands[index[1]], index[2:])
    # Async work may bind its result later than its start.
    return source if source and source[1] in leaves_of(source[0].shape) else None


def same_value(instruction: Instruction, index: ShapeIndex) -> Position | None:
    """The step through instructions that keep the elements, their order and their type."""
    op = instruction.op
    if op.forwards or (op.moves == slice(1) and instruction.operands[0].shape.size == 1):
        is_kept = op.forwards or (instruction.shape.size == 1 and not index)
        source = (instruction.operands[0], index) if is_kept else None
    else:
        source = None if op.moves else same_memory(instruction, index)
    return source if source and _type(source) is _type((instruction, index)) else None


def _type(position: Position) -> ElementType:
    """Mixed precision lets it differ between a value and what it is passed as."""
    return leaves_of(position[0].shape)[position[1]].element_type


class Dataflow:
    """The definition of each position: where the value is made in its own computation, or
    else a constant that a call returns.

    Positions with one definition are aliases. `step` says what counts as handing a value on, and so
    does a caller with an opcode in `enters`, where its callee returns a parameter. Answers are
    found on demand and kept, so all of them together take linear time. An edit makes them stale.
    """

    def __init__(self, step: Step, enters: Collection[str] = (*CALLS, "while")) -> None:
        self._step, self._enters = step, enters
        self._known: dict[Position, Position] = {}
        self._first: dict[tuple[Instruction, Position], ShapeIndex] = {}

    def definition(self, position: Position) -> Position:
        known = self._known
        if position in known:
            return known[position]
        pending = [position]
        while pending:
            at = pending[-1]
            known[at] = at  # for now, so that a cycle in a broken module ends
            if (source := self._source(*at)) is None:
                pending.pop()
            elif source in known:
                known[pending.pop()] = known[source]
            else:
                pending.append(source)
        return known[position]

    def is_unchanged(self, loop: Instruction, index: ShapeIndex) -> bool:
        """Whether the body hands this part of the state on as it came."""
        return self._returned(loop, index) == (loop.operands[0], index)

    def _source(self, instruction: Instruction, index: ShapeIndex) -> Position | None:
        """Or a position that must be known before that can be told."""
        opcode = instruction.op.opcode
        if opcode not in self._enters:
            return self._step(instruction, index)
        if (result := (_callee(instruction).root, index)) not in self._known:
            return result
        if opcode == "while":
            return (
                (instruction.operands[0], index) if self.is_unchanged(instruction, index) else None
            )
        maker, _ = inner = self._known[result]
        if maker.op.opcode == "parameter":
            return self._returned(instruction, index)
        if _type(inner) is not _type((instruction, index)):
            return None
        # A callee's constant, or a value that it returns twice, is still one value.
        first = self._first.setdefault((instruction, inner), index)
        return inner if maker.op.opcode == "constant" else (instruction, first)

    def _returned(self, caller: Instruction, index: ShapeIndex) -> Position | None:
        maker, part = inner = self.definition((_callee(caller).root, index))
        if maker.op.opcode != "parameter":
            return None
        given = operands_of(caller, maker)[0], part
        return given if _type(given) is _type(inner) is _type((caller, index)) else None


def _callee(caller: Instruction) -> Computation:
    return caller.called_computations[-1]  # of a loop, the body


def sources(instruction: Instruction, index: ShapeIndex, callers: Callers) -> Iterator[Position]:
    """All positions that a value may have come from in one step, in this computation or another."""
    op, operands = instruction.op, instruction.operands
    if source := same_memory(instruction, index):
        yield source
    elif op.opcode == "while":
        yield from ((operands[0], index), (instruction["body"].root, index))
    elif op.opcode in (*CALLS, "conditional"):
        yield from ((called.root, index) for called in instruction.called_computations)
    elif op.opcode == "async-start" and index[0] == 1:
        yield instruction["calls"].root, index[1:]
    elif op.opcode == "parameter":
        for caller in callers[instruction._owner()]:
            if caller.opcode == "while":
                yield caller, index
            elif caller.opcode in (*CALLS, "conditional", "async-start"):
                yield from ((each, index) for each in operands_of(caller, instruction))
