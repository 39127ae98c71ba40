"""Calls, fusions, branches, loops and async work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hlokit.backends.builtin.steps import Action, Running, action
from hlokit.errors import RunError
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value, zeros

if TYPE_CHECKING:
    from hlokit.backends.builtin.machine import Device
    from hlokit.backends.builtin.program import Program


@action("call fusion")
def _call(program: Program, instruction: Instruction) -> Action:
    (computation,) = instruction.called_computations

    def call(device: Device, box: list[Value]) -> Running:
        yield device.call(instruction, computation, box)
        return box.pop()

    return Action(routine=call)


def branch_taken(selector: Value, count: int) -> int:
    """True takes the first branch, and an index out of range the last."""
    index = int(not selector) if selector.dtype == bool else int(selector)
    return index if 0 <= index < count else count - 1


@action("conditional")
def _conditional(program: Program, instruction: Instruction) -> Action:
    branches = instruction["branch_computations"]

    def conditional(device: Device, box: list[Value]) -> Running:
        index = branch_taken(box[0], len(branches))
        box[:] = [box[index + 1]]
        yield device.call(instruction, branches[index], box)
        return box.pop()

    return Action(routine=conditional)


@action("while")
def _while(program: Program, instruction: Instruction) -> Action:
    condition, body = instruction["condition"], instruction["body"]

    def loop(device: Device, state: list[Value]) -> Running:
        progress = [instruction, 0]
        device.loops.append(progress)
        iteration = 0
        promotion = program.native.watch(instruction)
        while True:
            device.check_deadline(instruction)  # a body may have no steps at all
            verdict = state.copy()
            yield device.call(instruction, condition, verdict, iteration)
            if not verdict.pop():
                break
            yield device.call(instruction, body, state, iteration)
            progress[1] = iteration = iteration + 1
            if promotion and (rest := promotion(iteration, state[0])):
                device.loops.pop()
                return (yield from rest(device, state))
        device.loops.pop()
        return state.pop()

    return Action(routine=loop)


@action("async-start async-update")
def _async(program: Program, instruction: Instruction) -> Action:
    """The work is done as soon as its last operand is bound; its result rides in element 1."""
    starts = instruction.opcode == "async-start"
    if not starts and len(instruction.operands) == 1:
        return Action(lambda state: state)
    computation = _wrapped(instruction)
    count = len(computation.parameters)
    context = tuple(map(zeros, instruction.shape.tuple_shapes[2:]))

    def bind(device: Device, box: list[Value]) -> Running:
        bound = tuple(box) if starts else (*box[0][0], *box[1:])
        if len(bound) < count:
            return (bound, zeros(instruction.shape.tuple_shapes[1]), *context)
        box[:] = bound
        yield device.call(instruction, computation, box)
        return (bound, box.pop(), *context)

    return Action(routine=bind)


@action("async-done")
def _async_done(program: Program, instruction: Instruction) -> Action:
    return Action(lambda state: state[1])


def _wrapped(instruction: Instruction) -> Computation:
    start = instruction
    while start.opcode == "async-update":
        start = start.operands[0]
    if start.opcode != "async-start":
        message = f"'{instruction.name}' binds operands, but does not follow its async-start"
        raise RunError(message, **instruction.locate())
    return start.called_computations[0]
