"""The arrays of instructions that run one after another: what makes each, and how long it lives."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hlokit.analysis.dataflow import Dataflow, Step, leaves_of
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import byte_size
from hlokit.ir.shape import Shape, ShapeIndex


@dataclass(eq=False, slots=True)
class Value:
    """An array, from the step that makes it to the last step that needs it."""

    instruction: Instruction
    index: ShapeIndex
    shape: Shape
    size: int
    start: int
    end: int
    space: int
    is_fixed: bool  # a constant, or an argument that is not donated
    holds: Value | None = None  # for the state of a loop or the result of a branch: what it was
    overwrites: Value | None = None
    is_argument: bool = False
    is_output: bool = False


Parts = dict[ShapeIndex, Value]  # of one instruction's result
NO_PARTS: Parts = {}


def usage(values: Iterable[Value], first: int, steps: int) -> list[int]:
    """The bytes alive at each of `steps` steps, from `first` on."""
    growth = [0] * (steps + 1)
    for each in values:
        growth[each.start - first] += each.size
        growth[each.end + 1 - first] -= each.size
    return list(itertools.accumulate(growth[:-1]))


class Liveness:
    """`step` says which arrays an instruction only hands on."""

    def __init__(self, step: Step) -> None:
        self.schedule: list[Instruction] = []
        self.values: list[Value] = []
        self.parts: dict[Instruction, Parts] = {}
        self._step = step

    @staticmethod
    def of(order: Iterable[Instruction], root: Instruction, flow: Dataflow) -> Liveness:
        """Of one computation, in which a call is one step. Its results outlive the last step."""
        live = Liveness(lambda *position: flow.definition(position))
        for each in order:
            live._run(each, live._handed_on(each))
        live._need(live.held(root))
        return live

    def held(self, instruction: Instruction) -> Iterator[Value]:
        """The arrays in its result."""
        return iter(self.parts.get(instruction, NO_PARTS).values())

    def _run(self, instruction: Instruction, result: Parts) -> None:
        parts, now = self.parts, len(self.schedule)
        parts[instruction] = result
        if instruction.op.opcode not in ("tuple", "get-tuple-element"):
            for operand in instruction._operands:
                for value in parts.get(operand, NO_PARTS).values():
                    value.end = now
        self.schedule.append(instruction)

    def _handed_on(self, instruction: Instruction, known: Parts | None = None) -> Parts:
        made = self.parts[instruction] = dict(known or ())
        for index, leaf in leaves_of(instruction.shape).items():
            if index not in made:
                maker, part = self._step(instruction, index) or (instruction, index)
                source = self.parts.setdefault(maker, {})
                if part not in source:
                    source[part] = self._new(maker, part, leaf)
                made[index] = source[part]
        return made

    def _new(self, instruction: Instruction, index: ShapeIndex, shape: Shape) -> Value:
        now, space = len(self.schedule), shape.layout.memory_space if shape.layout else 0
        is_fixed = instruction.op.opcode == "constant"
        value = Value(instruction, index, shape, byte_size(shape), now, now, space, is_fixed)
        self.values.append(value)
        return value

    def _need(self, values: Iterable[Value]) -> None:
        now = len(self.schedule)
        for each in values:
            each.end = now
