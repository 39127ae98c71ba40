"""Following a run with a shadow of each value, through calls, fusions, branches and loops.

Shadows take the way that the run takes. Two separate runs could not be compared step by step,
since rounding may change which branch is taken and how often a loop runs.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from hlokit.backends.builtin.control_flow import branch_taken
from hlokit.backends.interface import Observer
from hlokit.custom_calls.targets import forwards
from hlokit.errors import HloError
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Value

Shadowed = Any  # a value with a shadow in the place of each array
Callers = tuple[Instruction, ...]


@dataclasses.dataclass
class _Started:
    """Stands for the state of async work, which is computed when it is done."""

    start: Instruction
    operands: list[Shadowed]


class _Frame(NamedTuple):
    callers: Callers
    arguments: dict[int, Shadowed]
    live: dict[Instruction, Shadowed]
    selectors: dict[Instruction, Value]  # copies of the scalars that may choose a branch
    uses_left: dict[Instruction, int]
    returned: dict[Instruction, Shadowed]  # by each caller that is running; a loop's state

    def take_operands(self, instruction: Instruction) -> list[Shadowed]:
        """Lets go of each at its last use, as the engine does, so that it can be overwritten."""
        operands = [self.live[each] for each in instruction.operands]
        for each in instruction.operands:
            self.uses_left[each] -= 1
            if not self.uses_left[each]:
                del self.live[each]
        return operands


class Shadower(Observer):
    """Observes `module`, or a copy in which calls of the same names stand for instructions."""

    needs_operands = False

    def __init__(self, module: Module) -> None:
        reached = post_order([module.entry], _followed_callees)
        self._originals = {(part.name, each.name): each for part in reached for each in part}
        self._uses = {
            part: collections.Counter([part.root, *(x for each in part for x in each.operands)])
            for part in reached
        }
        everything = self._originals.values()
        self._selectors = {each.operands[0] for each in everything if each.opcode == "conditional"}
        self._module = module
        self._frames = [_Frame((), {}, {}, {}, dict(self._uses[module.entry]), {})]
        self._hidden = 0  # how deep the run is inside an instruction that is taken as a whole

    def given(self, value: Value) -> Shadowed:
        """The shadow of a value that comes from outside, or from a constant."""
        raise NotImplementedError

    def computed(
        self, chain: Sequence[Instruction], callers: Callers, operands: list[Shadowed], value: Value
    ) -> Shadowed:
        """The shadow of the value of an instruction, or of a start and its done. It may empty
        `operands`."""
        raise NotImplementedError

    @property
    def result(self) -> Shadowed:
        return self._frames[0].live[self._module.entry.root]

    def wants(self, instruction: Instruction) -> bool:
        return _key(instruction) in self._originals

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        if self._hidden:
            return
        instruction, frame = self._originals[_key(instruction)], self._frames[-1]
        shadow = self._shadow(instruction, frame, result)
        if instruction in frame.uses_left:
            frame.live[instruction] = shadow
        if instruction in self._selectors:
            frame.selectors[instruction] = result.copy()

    def _shadow(self, instruction: Instruction, frame: _Frame, value: Value) -> Shadowed:
        opcode, op = instruction.opcode, instruction.op
        if instruction in frame.returned:
            return frame.returned.pop(instruction)
        operands = frame.take_operands(instruction)
        if opcode == "parameter" and frame.callers:
            return frame.arguments.pop(instruction["number"])
        if opcode == "tuple":
            return tuple(operands)
        if operands and isinstance(operands[0], _Started):
            started = operands[0]
            if op.ends and not instruction.has_side_effect:
                return self.computed(
                    (started.start, instruction), frame.callers, started.operands, value
                )
            return started if op.shares_buffer or op.forwards else self.given(value)
        if opcode == "get-tuple-element":
            return operands[0][instruction["index"]]
        is_passed_on = op.forwards or forwards(instruction)
        if is_passed_on and instruction.shape.plain is instruction.operands[0].shape.plain:
            return operands[0]
        if opcode in ("parameter", "constant") or instruction.has_side_effect or op.ends:
            return self.given(value)
        if op.starts:
            return _Started(instruction, operands)
        return self.computed((instruction,), frame.callers, operands, value)

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        original = self._originals.get(_key(caller))
        if self._hidden or original is None or not _is_followed(original):
            self._hidden += 1
            return
        frame = self._frames[-1]
        if original in frame.returned:  # a loop that has begun
            arguments = [frame.returned.pop(original)]
        else:
            arguments = frame.take_operands(original)
        if original.opcode == "while" and computation is caller["condition"]:
            frame.returned[original] = arguments[0]
        elif original.opcode == "conditional":
            selector = frame.selectors[original.operands[0]]
            arguments = [arguments[1 + branch_taken(selector, len(arguments) - 1)]]
        uses = self._uses[self._originals[_key(computation.root)]._owner()]
        callers = (*frame.callers, original)
        self._frames.append(_Frame(callers, dict(enumerate(arguments)), {}, {}, dict(uses), {}))

    def leave(self, caller: Instruction, computation: Computation) -> None:
        if self._hidden:
            self._hidden -= 1
            return
        frame = self._frames.pop()
        if caller.opcode != "while" or computation is caller["body"]:
            root = self._originals[_key(computation.root)]
            self._frames[-1].returned[frame.callers[-1]] = frame.live[root]

    def switch(self, device: int) -> None:
        if device:
            raise HloError(
                "precision is followed on one device, and this module has a part that runs on "
                "several: capture the function with a mesh of one device",
                file=self._module.source.file,
            )


def _key(instruction: Instruction) -> tuple[str, str]:
    return instruction._owner().name, instruction.name


def _is_followed(caller: Instruction) -> bool:
    return caller.op.calls_whole and not caller.op.starts and caller.opcode != "custom-call"


def _followed_callees(computation: Computation) -> list[Computation]:
    callers = filter(_is_followed, computation)
    return [callee for each in callers for callee in each.called_computations]
