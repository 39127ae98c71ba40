"""Which operand of a caller each parameter of its computations stands for."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction

CALLS = ("call", "fusion")  # these give their operands to one computation, and return its result


def is_control_flow(caller: Instruction) -> bool:
    """Whether it runs its computations on whole values, and gives their result at once."""
    return caller.op.delegates and not caller.op.starts


def operands_for(caller: Instruction) -> Iterator[tuple[Computation, tuple[Instruction, ...]]]:
    """Each computation that it calls, with its operands. Those of a loop are its first state."""
    is_branching = caller.op.opcode == "conditional"
    for at, called in enumerate(caller.called_computations, 1):
        yield called, caller.operands[at : at + 1] if is_branching else caller.operands


def bindings(caller: Instruction) -> Iterator[tuple[Instruction, Instruction]]:
    """Each parameter with its operand. Async work may leave its last parameters for later."""
    for called, operands in operands_for(caller):
        yield from zip(called.parameters, operands)


def operands_of(caller: Instruction, parameter: Instruction) -> list[Instruction]:
    """As a rule one. A conditional may give several, if it has the computation in two branches."""
    number: int = parameter["number"]
    given = (operands for called, operands in operands_for(caller) if called is parameter._parent)
    return [each for operands in given for each in operands[number : number + 1]]
