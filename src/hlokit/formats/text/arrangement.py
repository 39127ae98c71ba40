"""The order and the names that XLA gives to a module when it reads one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

_NUMBERED = re.compile(r"(.+)\.([0-9]{1,18})")


def instruction_order(computation: Computation) -> list[Instruction]:
    """Depth first from each instruction that has no user."""
    listed = computation.instructions
    used = {operand for each in listed for operand in each._operands}
    unused = [each for each in listed if each not in used]
    return post_order(unused, lambda each: each._control_predecessors[::-1] + each._operands)


def computation_order(module: Module) -> list[Computation]:
    """Depth first from each computation that has no caller."""
    listed = module.computations
    callees = {each: _callees(each) for each in listed}
    called = {callee for each in callees.values() for callee in each}
    uncalled = [each for each in listed if each not in called]
    return post_order((*uncalled, *listed), lambda each: callees.get(each, ()))


def _callees(computation: Computation) -> list[Computation]:
    callers = (each for each in computation.instructions if each.op.calls)
    # XLA holds a loop's body before its condition.
    return [
        called
        for each in callers
        for called in each.called_computations[:: -1 if each.opcode == "while" else 1]
    ]


def renamings(instructions: Sequence[Instruction]) -> dict[Instruction, str]:
    """The instructions whose names XLA changes, since it wants each name once in a module."""
    names = [each.name for each in instructions]
    if len(set(names)) == len(names) and ".0" not in "".join(names):
        return {}
    return {each: new for each, new in zip(instructions, _unique(names)) if new != each.name}


def _unique(names: Iterable[str]) -> Iterable[str]:
    taken: set[tuple[str, int]] = set()
    lowest_free: dict[str, int] = {}
    for name in names:
        match = _NUMBERED.fullmatch(name)
        stem, number = (match[1], int(match[2])) if match else (name, 0)
        if (stem, number) in taken:
            number = lowest_free.get(stem, 0)
            while (stem, number) in taken:
                number += 1
            lowest_free[stem] = number
        taken.add((stem, number))
        yield f"{stem}.{number}" if number or match else stem
