"""Running plans. Each call is a generator on an explicit stack, so depth is no limit and a
device can pause at a collective."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from types import GeneratorType
from typing import NamedTuple

import numpy as np

from hlokit.backends.builtin.device import Device, Run
from hlokit.backends.builtin.ownership import claim, spare
from hlokit.backends.builtin.scheduler import Running
from hlokit.backends.builtin.watchlist import Watchlist
from hlokit.backends.interface import RunOptions
from hlokit.errors import HloError, RunError
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import MAX_RANK
from hlokit.ir.value import Value, map_arrays, read_only
from hlokit.kernels.registry import Function, Runner

CURRENT_RUN: contextvars.ContextVar[Run | None] = contextvars.ContextVar("run", default=None)

Routine = Callable[[Device, list[Value]], Running]
"""Is given its operands in a list that it may empty, so that it becomes their only holder.

It yields a frame to have that run, or anything else to ask the devices' scheduler for a reply.
"""

Promotion = Callable[[int, Value], Routine | None]
"""Is asked before each iteration, with the state. It may give a routine for all that is left."""


class Action(NamedTuple):
    """One of `function`, `effect` and `routine` is set."""

    function: Function | None = None
    overwrites: int = 0  # leading operands that `function` updates in place
    effect: Callable[..., Value] | None = None  # (device, *operands)
    routine: Routine | None = None
    shows_itself: bool = False  # to the observer, as one that runs on several devices must
    takes_spare: bool = False  # `function` may be offered an operand to write its result to


class Work(NamedTuple):
    """`action` gives the value of `instruction` from the values of `inputs`."""

    instruction: Instruction
    inputs: tuple[Instruction, ...]
    action: Action


class Step(NamedTuple):
    instruction: Instruction
    action: Action
    inputs: tuple[int, ...]
    last_uses: tuple[int, ...]
    output: int | None  # None where nothing reads it
    is_plain: bool  # a function that writes to no operand, and that no observer wants


class Plan(NamedTuple):
    slots: list[Value]  # copied for each call; it holds the constants, and slot 0 is the root
    parameters: tuple[int | None, ...]
    steps: list[Step]


class Plans(dict[Computation, Plan]):
    """The plan of each computation, made when it is first asked for, and the ways to call one."""

    def __init__(
        self,
        make: Callable[[Computation], Plan],
        options: RunOptions,
        watchlist: Watchlist,
        supplied: set[Instruction],
    ) -> None:
        self._make, self._options, self._watchlist = make, options, watchlist
        self.runner = Runner(self._as_function, supplied)

    def __missing__(self, computation: Computation) -> Plan:
        plan = self[computation] = self._make(computation)
        return plan

    def call(
        self,
        device: Device,
        caller: Instruction,
        computation: Computation,
        box: list[Value],
        iteration: int | None = None,
    ) -> Running:
        """A frame that replaces the arguments in `box` by the computation's result."""
        running = frame(self[computation], device, box)
        if computation in self._watchlist.announced:
            return self._announcing(running, caller, computation, iteration)
        return running

    def _announcing(
        self, running: Running, caller: Instruction, computation: Computation, iteration: int | None
    ) -> Running:
        self._watchlist.observer.enter(caller, computation, iteration)
        yield running
        self._watchlist.observer.leave(caller, computation)

    def _as_function(self, computation: Computation) -> Function:
        """The computation as a function, for a kernel that cannot apply it to whole arrays."""

        def run(*arguments: Value) -> Value:
            box = list(arguments)
            for _ in drive(frame(self[computation], self._spare_device(), box)):
                raise RunError(
                    f"'{computation.name}' is applied to elements, so it cannot communicate"
                )
            return box.pop()

        return run

    def function_of(self, routine: Routine) -> Function:
        """For a routine that only computes."""

        def run(*operands: Value) -> Value:
            try:
                next(routine(self._spare_device(), list(operands)))
            except StopIteration as finished:
                return finished.value
            raise AssertionError("it waits for something")

        return run

    def _spare_device(self) -> Device:
        return Device(CURRENT_RUN.get() or Run(self._options, self._watchlist))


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
    box.append(slots[0])
    slots.clear()


def perform(
    instruction: Instruction, action: Action, device: Device, operands: list[Value]
) -> Running:
    watchlist = device.run.watchlist
    watched = instruction in watchlist.watched and not action.shows_itself
    shows = watched and instruction in watchlist.with_operands
    shown = tuple(map(_views_of, operands[: len(instruction.operands)])) if shows else ()
    if action.routine:
        result = yield from action.routine(device, operands)
    elif action.effect:
        result = action.effect(device, *operands)
    else:
        try:
            for at in range(action.overwrites):
                claim(operands, at)
            offer = {"spare": spare(operands)} if action.takes_spare else {}
            result = action.function(*operands, **offer)  # type: ignore[misc]
        except Exception as error:
            raise failure(instruction, error) from error
    if watched:
        result = map_arrays(np.asanyarray, result)  # so that the next user shares what is shown
        watchlist.show(instruction, shown, read_only(result))
    return result


class _Viewed(tuple[Value, ...]):
    """A tuple that keeps the read-only views of it that an observer is shown."""

    views: Value


def with_views(value: Value) -> Value:
    """For a tuple that is about to be shown as the operand of many instructions."""
    if type(value) is tuple:
        value = _Viewed(value)
        value.views = read_only(value)
    return value


def _views_of(value: Value) -> Value:
    return value.views if type(value) is _Viewed else read_only(value)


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
    elif "maximum supported dimension" in str(error):
        reason = f"at this rank, {instruction.opcode} needs arrays of over {MAX_RANK} dimensions"
    else:
        reason = f"{instruction.opcode} failed: {type(error).__name__}: {error}"
    kind = type(error) if isinstance(error, RunError) else RunError
    return kind(f"'{instruction.name}': {reason}", **instruction.locate())
