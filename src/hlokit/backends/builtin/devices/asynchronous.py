"""Starts and dones. A start runs its work as a task of its own, and only the done waits for it.

The done must be able to find that task. Where a start's value goes anywhere else, as through a
loop's state, the start waits itself and the result travels in its value.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

from hlokit.backends.builtin.machine import drive, frame
from hlokit.backends.builtin.steps import Action, ActionBuilder, Routine, Running, action, zeros
from hlokit.backends.partitioning import communicates
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Value

if TYPE_CHECKING:
    from hlokit.backends.builtin.machine import Device
    from hlokit.backends.builtin.program import Program

_DONES = "all-reduce-done all-gather-done collective-permute-done async-done"


def result_shape(instruction: Instruction) -> Shape:
    """Of a collective; or of a start, what its done gives."""
    return instruction.shape.tuple_shapes[1] if _has_state(instruction) else instruction.shape


def _has_state(instruction: Instruction) -> bool:
    """Whether its value is `(operands, result, context...)`."""
    return instruction.opcode.endswith("-start") and instruction.opcode != "all-reduce-start"


def with_start(build: Callable[[Program, Instruction], Routine]) -> ActionBuilder:
    """Makes the builder of a collective's routine serve for its start as well."""

    def build_either(program: Program, instruction: Instruction) -> Action:
        routine = build(program, instruction)
        is_start = instruction.opcode.endswith("-start")
        return Action(routine=_starting(instruction, routine) if is_start else routine)

    return build_either


def _starting(instruction: Instruction, routine: Routine) -> Routine:
    is_awaited = _done_of(instruction) is not None
    kept = instruction.shape.tuple_shapes[0] if _has_state(instruction) else None
    # The state has the operands in a tuple, except a single one; an in-place permute has its first.
    first_only = kept is not None and kept.plain is not _operands_shape(instruction)

    def start(device: Device, box: list[Value]) -> Running:
        operands = box[0] if first_only else tuple(box)
        if is_awaited:
            scheduler = device.run.scheduler
            task = scheduler.start(device.number, routine(device, box.copy()))
            scheduler.started[_key(device, instruction)] = task
            result = zeros(result_shape(instruction))
        else:
            result = yield from routine(device, box)
        if kept is None:
            return result
        return (operands, result, *map(zeros, instruction.shape.tuple_shapes[2:]))

    return start


def _operands_shape(instruction: Instruction) -> Shape:
    return Shape.tuple_of(each.shape for each in instruction.operands).plain


@action("async-start")
def _async_start(program: Program, instruction: Instruction) -> Action | None:
    """Work that does not communicate never waits, and is left to run where it starts."""
    if not _is_detached(instruction):
        return None
    (computation,) = instruction.called_computations
    # Several collectives in a row interleave with the caller's in no fixed order, so they meet
    # only each other. A single one is reached at once, as if it stood in place of the start.
    is_single = communicates(computation.root) and all(
        each.opcode == "parameter" or each is computation.root for each in computation
    )

    def work(device: Device, box: list[Value]) -> Running:
        own = copy.copy(device)
        own.loops = device.loops.copy()
        own.stream = device.stream if is_single else (device.stream, instruction)
        own.generator = device.generator
        yield from drive(frame(program.plan(computation), own, box))
        return box.pop()

    return Action(routine=_starting(instruction, work))


@action(_DONES)
def _done(program: Program, instruction: Instruction) -> Action | None:
    start = instruction.operands[0]
    while start.opcode == "async-update":
        start = start.operands[0]
    if instruction.opcode == "async-done" and not _is_detached(start):
        return None
    if _done_of(start) is not instruction or not start.opcode.endswith("-start"):
        whole = instruction.opcode == "all-reduce-done"
        return Action(lambda state: state if whole else state[1])

    def done(device: Device, box: list[Value]) -> Running:
        return (yield from device.run.scheduler.started.pop(_key(device, start)))

    return Action(routine=done)


def _key(device: Device, start: Instruction) -> tuple[object, ...]:
    return device.number, device.stream, start


def _done_of(start: Instruction) -> Instruction | None:
    """The done that alone gets the start's value, if there is one."""
    last = start
    while len(users := last.users) == 1 and last.parent and last is not last.parent.root:
        (last,) = users
        if last.opcode in _DONES.split():
            return last
        if last.opcode != "async-update" or len(last.operands) > 1:
            break
    return None


def _is_detached(start: Instruction) -> bool:
    if start.opcode != "async-start" or _done_of(start) is None:
        return False
    inside: list[Computation] = post_order(start.called_computations, lambda each: each.callees)
    return any(communicates(each) for computation in inside for each in computation)
