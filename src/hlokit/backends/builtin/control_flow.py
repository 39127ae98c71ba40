"""Calls, fusions, branches and loops."""

from __future__ import annotations

from hlokit.backends.builtin.actions import Context, action
from hlokit.backends.builtin.device import Device
from hlokit.backends.builtin.machine import Action
from hlokit.backends.builtin.scheduler import Running
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value


@action("call fusion")
def _call(context: Context, instruction: Instruction) -> Action:
    (computation,) = instruction.called_computations

    def call(device: Device, box: list[Value]) -> Running:
        yield context.plans.call(device, instruction, computation, box)
        return box.pop()

    return Action(routine=call)


def branch_taken(selector: Value, count: int) -> int:
    """True takes the first branch, and an index out of range the last."""
    index = int(not selector) if selector.dtype == bool else int(selector)
    return index if 0 <= index < count else count - 1


@action("conditional")
def _conditional(context: Context, instruction: Instruction) -> Action:
    branches = instruction["branch_computations"]

    def conditional(device: Device, box: list[Value]) -> Running:
        index = branch_taken(box[0], len(branches))
        box[:] = [box[index + 1]]
        yield context.plans.call(device, instruction, branches[index], box)
        return box.pop()

    return Action(routine=conditional)


@action("while")
def _while(context: Context, instruction: Instruction) -> Action:
    condition, body = instruction["condition"], instruction["body"]

    def loop(device: Device, state: list[Value]) -> Running:
        progress = [instruction, 0]
        device.loops.append(progress)
        iteration = 0
        promotion = context.watch_loop(instruction)
        while True:
            device.check_deadline(instruction)  # a body may have no steps at all
            verdict = state.copy()
            yield context.plans.call(device, instruction, condition, verdict, iteration)
            if not verdict.pop():
                break
            if promotion and (rest := promotion(iteration, state[0])):
                state.append((yield from rest(device, state)))
                break
            yield context.plans.call(device, instruction, body, state, iteration)
            progress[1] = iteration = iteration + 1
        device.loops.pop()
        return state.pop()

    return Action(routine=loop)
