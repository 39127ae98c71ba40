"""Following a run with a shadow of each value, through calls, fusions, branches, loops and devices.

Shadows take the way that the run takes. Two separate runs could not be compared step by step,
since rounding may change which branch is taken and how often a loop runs.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hlokit.analysis.sharding.partitioning import is_entrance, is_exit
from hlokit.backends.builtin.control_flow import branch_taken
from hlokit.backends.builtin.devices.shard_map import ManualParts
from hlokit.backends.interface import Observer
from hlokit.custom_calls.targets import forwards
from hlokit.ir.calls import is_control_flow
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


class _OfDevices(dict[int, Any]):
    """What each device has for an instruction of a `shard_map`, in the frame around it."""


def _on(device: int, held: Any) -> Any:
    return held[device] if isinstance(held, _OfDevices) else held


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


def _frame(callers: Callers, arguments: Iterable[Shadowed], uses: dict[Instruction, int]) -> _Frame:
    return _Frame(callers, dict(enumerate(arguments)), {}, {}, dict(uses), {})


class Shadower(Observer):
    """Observes `module`, or a copy in which calls of the same names stand for instructions.

    `devices` is how many run it from the start. With one, others join it at each `shard_map`.
    """

    needs_operands = False

    def __init__(self, module: Module, devices: int = 1) -> None:
        reached = post_order([module.entry], _followed_callees)
        self._originals = {(part.name, each.name): each for part in reached for each in part}
        self._uses = {
            part: collections.Counter([part.root, *(x for each in part for x in each.operands)])
            for part in reached
        }
        everything = self._originals.values()
        self._selectors = {each.operands[0] for each in everything if each.opcode == "conditional"}
        self._module = module
        manual = ManualParts(module, module.reachable(), set())
        self._local = manual.local if devices == 1 else set()
        self.device, self.devices = 0, manual.partitions if devices == 1 else devices
        starts = [[_frame((), (), self._uses[module.entry])] for _ in range(devices)]
        self._whole = starts[0]  # the frames outside any `shard_map`
        self._frames_of = {} if devices == 1 else dict(enumerate(starts))
        # How deep each device is inside an instruction that is taken as a whole.
        self._hidden: collections.Counter[int] = collections.Counter()
        self._exchanges = collections.defaultdict(list)  # by operand
        for each in filter(self._is_exchange, everything):
            for operand in dict.fromkeys(each.operands):
                self._exchanges[operand].append(each)
        self._executions: collections.Counter[object] = collections.Counter()
        self._sent: dict[object, dict[object, Shadowed]] = collections.defaultdict(dict)

    def given(self, value: Value) -> Shadowed:
        """The shadow of a value that comes from outside, or from a constant."""
        raise NotImplementedError

    def computed(
        self, chain: Sequence[Instruction], callers: Callers, operands: list[Shadowed], value: Value
    ) -> Shadowed:
        """The shadow of the value of an instruction, or of a start and its done. It may empty
        `operands`. Those of a collective, or of a `shard_map`'s exit, are a tuple for each device.
        """
        raise NotImplementedError

    def source(self, instruction: Instruction, value: Value) -> Shadowed:
        """As `given`, for one who needs to know the instruction."""
        return self.given(value)

    def looped(self, loop: Instruction, state: Shadowed, value: Value) -> Shadowed:
        """The shadow of a loop's result, given that of its last state."""
        return state

    @property
    def results(self) -> tuple[Shadowed, ...]:
        """Of each device that ran from the start."""
        stacks = self._frames_of.values() or [self._whole]
        return tuple(frames[0].live[self._module.entry.root] for frames in stacks)

    def wants(self, instruction: Instruction) -> bool:
        return _key(instruction) in self._originals

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        if self._hidden[self.device]:
            return
        instruction = self._originals[_key(instruction)]
        frames = self._frames(instruction)
        frame, shadow = frames[-1], self._shadow(instruction, frames[-1], result)
        for exchange in self._exchanges.get(instruction, ()):
            for device in range(self.devices) if self._is_outside(frames) else [self.device]:
                self._sent[exchange, self._executions[exchange, device]][device, instruction] = (
                    shadow
                )
        is_leaving = instruction in self._local and frames is not self._whole and not frames[1:]
        if is_leaving:
            frame = self._whole[-1]
            del self._frames_of[self.device]

        def keep(held: dict[Instruction, Any], value: Any) -> None:
            if is_leaving:
                held.setdefault(instruction, _OfDevices())[self.device] = value
            else:
                held[instruction] = value

        if instruction in frame.uses_left:
            keep(frame.live, shadow)
        if instruction in self._selectors:
            keep(frame.selectors, result.copy())

    def _is_outside(self, frames: list[_Frame]) -> bool:
        return bool(self._local) and frames is self._whole

    def _is_exchange(self, instruction: Instruction) -> bool:
        """Whether each device runs it, and needs the others' operands."""
        return instruction.op.collective or (
            is_exit(instruction) and instruction not in self._local
        )

    def _frames(self, instruction: Instruction) -> list[_Frame]:
        """The stack that it runs on. At a local instruction, each device is given its own."""
        is_joining = instruction in self._local and not is_exit(instruction)
        if is_joining and self.device not in self._frames_of:
            outer = self._whole[-1]
            given = dict(zip(instruction.operands, outer.take_operands(instruction)))
            for device in range(self.devices):
                frame = _frame(outer.callers, (), collections.Counter(instruction.operands))
                frame.live.update({each: _on(device, given[each]) for each in given})
                chosen = (each for each in given if each in outer.selectors)
                frame.selectors.update({x: _on(device, outer.selectors[x]) for x in chosen})
                self._frames_of[device] = [frame]
        return self._frames_of.get(self.device, self._whole)

    def _received(self, exchange: Instruction, own: list[Shadowed]) -> list[Shadowed]:
        """A device that has not got so far is in another group, so any operands will do for it."""
        execution = self._executions[exchange, self.device]
        self._executions[exchange, self.device] += 1
        devices, sent = range(self.devices), self._sent[exchange, execution]
        if all(self._executions[exchange, each] > execution for each in devices):
            del self._sent[exchange, execution]
        pairs = list(zip(exchange.operands, own))
        return [tuple(sent.get((each, x), mine) for x, mine in pairs) for each in devices]

    def _shadow(self, instruction: Instruction, frame: _Frame, value: Value) -> Shadowed:
        opcode, op = instruction.opcode, instruction.op
        if instruction in frame.returned:
            shadow = frame.returned.pop(instruction)
            return self.looped(instruction, shadow, value) if opcode == "while" else shadow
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
            return started if op.shares_buffer or op.forwards else self.source(instruction, value)
        if opcode == "get-tuple-element":
            return operands[0][instruction["index"]]
        if self._is_exchange(instruction):
            operands = self._received(instruction, operands)
        elif is_exit(instruction):
            operands = [tuple(_on(each, x) for x in operands) for each in range(self.devices)]
        elif not is_entrance(instruction):
            is_passed_on = op.forwards or forwards(instruction)
            if is_passed_on and instruction.shape.plain is instruction.operands[0].shape.plain:
                return operands[0]
            if opcode in ("parameter", "constant") or instruction.has_side_effect or op.ends:
                return self.source(instruction, value)
        if op.starts:
            return _Started(instruction, operands)
        return self.computed((instruction,), frame.callers, operands, value)

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        original = self._originals.get(_key(caller))
        if self._hidden[self.device] or original is None or not is_control_flow(original):
            self._hidden[self.device] += 1
            return
        frames = self._frames(original)
        frame = frames[-1]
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
        frames.append(_frame((*frame.callers, original), arguments, uses))

    def leave(self, caller: Instruction, computation: Computation) -> None:
        if self._hidden[self.device]:
            self._hidden[self.device] -= 1
            return
        frames = self._frames_of.get(self.device, self._whole)
        frame = frames.pop()
        if caller.opcode != "while" or computation is caller["body"]:
            root = self._originals[_key(computation.root)]
            frames[-1].returned[frame.callers[-1]] = frame.live[root]

    def switch(self, device: int) -> None:
        self.device = device


def _key(instruction: Instruction) -> tuple[str, str]:
    return instruction._owner().name, instruction.name


def _followed_callees(computation: Computation) -> list[Computation]:
    callers = filter(is_control_flow, computation)
    return [callee for each in callers for callee in each.called_computations]
