"""`dce`."""

from __future__ import annotations

from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

_CONTINUATIONS = ("-update", "-done")


def dce(module: Module) -> bool:
    """Removes the instructions and computations that no result or side effect needs."""
    if not module.computations:
        return False
    effectful = module.effectful_instructions()
    changes = [_remove_dead(each, effectful) for each in module.computations]
    reachable = set(module.reachable())
    if dead := [each for each in module.computations if each not in reachable]:
        module.remove_computations(*dead)
    return any(changes) or bool(dead)


def _remove_dead(computation: Computation, effectful: set[Instruction]) -> bool:
    order = computation.post_order()
    endings = {each.operands[0]: each for each in order if each.opcode.endswith(_CONTINUATIONS)}

    def needs(each: Instruction) -> tuple[Instruction, ...]:
        """Work that is started must also be finished."""
        return (*each.predecessors(), endings[each]) if each in endings else each.predecessors()

    pinned = (
        each
        for each in order
        if each in effectful or each.control_predecessors or each.opcode == "parameter"
    )
    live = set(post_order([computation.root, *pinned], needs))
    for each in reversed(order):
        if each not in live:
            computation.remove(each)
    return len(live) < len(order)
