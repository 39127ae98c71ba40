"""Running plans. Each call is a generator on an explicit stack, so depth is no limit and a
device can pause at a collective."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from types import GeneratorType
from typing import TYPE_CHECKING, Any

import numpy as np

from hlokit.backends.builtin.devices.scheduler import Scheduler
from hlokit.backends.builtin.ownership import claim
from hlokit.backends.builtin.steps import Action, Running
from hlokit.errors import HloError, RunError, RunTimeoutError
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value, map_arrays, read_only

if TYPE_CHECKING:
    from hlokit.backends.builtin.plan import Plan
    from hlokit.backends.builtin.program import Program

_LOOPS_NAMED = 4


class Run:
    """What the devices of one run share."""

    def __init__(self, program: Program, replicas: int = 1, partitions: int = 1) -> None:
        self.program = program
        self.replicas = replicas
        self.partitions = partitions
        timeout = program.options.timeout
        self.deadline = None if timeout is None else time.monotonic() + timeout
        several = replicas * partitions > 1
        self.scheduler = Scheduler(program.observer if several and program.watched else None)
        # A lone device works on whole arrays, and has `members` for its shard_map regions.
        self.is_whole = not several and not program.regions.is_open
        self.members: list[Device] = []

    @functools.cached_property
    def infeed(self) -> Iterator[Value]:
        infeed = self.program.options.infeed
        return iter(() if infeed is None else infeed)


class Device:
    """The state of one device in one run."""

    def __init__(self, run: Run, number: int = 0) -> None:
        self.run = run
        self.program = run.program
        self.number = number
        self.replica, self.partition = divmod(number, run.partitions)
        self.loops: list[list[Any]] = []  # [while instruction, iteration], outermost first
        self.rng_steps = 0  # the sum of the deltas of rng-get-and-update-state
        self.stream: object = None  # tells async work from the device's main run

    @functools.cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng([abs(self.program.options.seed), self.number])

    def check_deadline(self, instruction: Instruction) -> None:
        """Raises `RunTimeoutError`, naming the running loops, if the time is up."""
        if self.run.deadline is None or time.monotonic() < self.run.deadline:
            return
        loops = self.loops[:_LOOPS_NAMED]
        where = ", ".join(f"in iteration {count} of loop '{loop.name}'" for loop, count in loops)
        raise RunTimeoutError(
            f"timeout: still running after {self.program.options.timeout:g} s, "
            + (where or f"at '{instruction.name}'"),
            **(loops[0][0] if loops else instruction).locate(),
        )

    def call(
        self,
        caller: Instruction,
        computation: Computation,
        box: list[Value],
        iteration: int | None = None,
    ) -> Running:
        """A frame that replaces the arguments in `box` by the computation's result."""
        running = frame(self.program.plan(computation), self, box)
        if computation in self.program.announced:
            return self._announcing(running, caller, computation, iteration)
        return running

    def _announcing(
        self, running: Running, caller: Instruction, computation: Computation, iteration: int | None
    ) -> Running:
        self.program.observer.enter(caller, computation, iteration)
        yield running
        self.program.observer.leave(caller, computation)


def frame(plan: Plan, device: Device, box: list[Value]) -> Running:
    """Replaces the arguments in `box` by the result. Values travel in a list, and no local
    variable keeps one, because a stray reference would turn an update in place into a copy."""
    slots = plan.slots.copy()
    for at, slot in enumerate(plan.parameters):
        if slot is not None:
            slots[slot] = box[at]
    box.clear()
    timed = device.run.deadline is not None
    read = slots.__getitem__
    for step in plan.steps:
        instruction, action, inputs, last_uses, output, is_plain = step
        if timed:
            device.check_deadline(instruction)
        box += map(read, inputs)
        for slot in last_uses:
            slots[slot] = None
        if is_plain:
            try:
                result = action.function(*box)  # type: ignore[misc]
            except Exception as error:
                raise failure(instruction, error) from error
        else:
            result = yield from perform(instruction, action, device, box)
        if output is not None:
            slots[output] = np.asarray(result) if isinstance(result, np.generic) else result
        del result
        box.clear()
    box.append(slots[plan.root])
    slots.clear()


def perform(
    instruction: Instruction, action: Action, device: Device, operands: list[Value]
) -> Running:
    watched = instruction in device.program.watched and not action.shows_itself
    shows = watched and device.program.observer.needs_operands
    shown = read_only(tuple(operands[: len(instruction.operands)])) if shows else ()
    if action.routine:
        result = yield from action.routine(device, operands)
    elif action.effect:
        result = action.effect(device, *operands)
    else:
        try:
            for at in range(action.overwrites):
                claim(operands, at)
            result = action.function(*operands)  # type: ignore[misc]
        except Exception as error:
            raise failure(instruction, error) from error
    if watched:
        result = map_arrays(np.asarray, result)  # so that the next user shares what is shown
        device.program.observer(instruction, shown, read_only(result))
    return result


def drive(outermost: Running) -> Running:
    """Runs a frame and all that it calls, and passes on only what is meant for the scheduler."""
    stack = [outermost]
    reply = None
    while True:
        try:
            request = stack[-1].send(reply)
        except StopIteration as finished:
            stack.pop()
            if not stack:
                return finished.value
            reply = None
            continue
        if type(request) is GeneratorType:
            stack.append(request)
            reply = None
        else:
            reply = yield request


def failure(instruction: Instruction, error: Exception) -> HloError:
    """What went wrong in a kernel, as an error at its instruction."""
    if isinstance(error, HloError) and (error.file or error.line):
        return error
    if isinstance(error, HloError):
        reason = error.message
    elif isinstance(error, MemoryError):
        reason = f"not enough memory for {instruction.shape}"
    else:
        reason = f"{instruction.opcode} failed: {type(error).__name__}: {error}"
    kind = type(error) if isinstance(error, RunError) else RunError
    return kind(f"'{instruction.name}': {reason}", **instruction.locate())
