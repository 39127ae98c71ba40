"""A step is how one instruction runs: a kernel's function, or a routine of the engine's own."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NamedTuple

from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value
from hlokit.kernels.registry import Function

if TYPE_CHECKING:
    from hlokit.backends.builtin.machine import Device
    from hlokit.backends.builtin.program import Program

Running = Generator[Any, Any, Value]
Routine = Callable[["Device", list[Value]], Running]
"""Is given its operands in a list that it may empty, so that it becomes their only holder.

It yields a frame to have that run, or anything else to ask the devices' scheduler for a reply.
"""


class Action(NamedTuple):
    """One of `function`, `effect` and `routine` is set."""

    function: Function | None = None
    overwrites: int = 0  # leading operands that `function` updates in place
    effect: Callable[..., Value] | None = None  # (device, *operands)
    routine: Routine | None = None
    shows_itself: bool = False  # to the observer, as one that runs on several devices must


class Work(NamedTuple):
    """`action` gives the value of `instruction` from the values of `inputs`."""

    instruction: Instruction
    inputs: tuple[Instruction, ...]
    action: Action


ActionBuilder = Callable[["Program", Instruction], Action | None]

# Of two builders for one opcode, the one from the earlier family is asked first.
_FAMILIES = (
    *("devices.asynchronous", "devices.collectives", "devices.pairs", "devices.markers"),
    *("control_flow", "transfers", "dynamic"),
)
_BUILDERS: dict[str, list[ActionBuilder]] = {}


def action(opcodes: str) -> Callable[[ActionBuilder], ActionBuilder]:
    """Registers a builder, which returns None for an instruction that is not its business."""

    def register(build: ActionBuilder) -> ActionBuilder:
        for opcode in opcodes.split():
            _BUILDERS.setdefault(opcode, []).append(build)
        return build

    return register


def load_families() -> None:
    for family in _FAMILIES:
        importlib.import_module(f"hlokit.backends.builtin.{family}")


def engine_action(program: Program, instruction: Instruction) -> Action | None:
    """None for an instruction that is left to a kernel."""
    for build in _BUILDERS.get(instruction.op.opcode, ()):
        if found := build(program, instruction):
            return found
    return None
