"""Removing what nothing needs. `dce` does it everywhere; any pass must inside a fusion."""

from __future__ import annotations

from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot, own_module


def prune(module: Module | Snapshot, *, only_fusions: bool = False) -> bool:
    """Removes dead instructions and unread operands of fusions, and says whether there were any."""
    module = own_module(module)
    fusions = {each["calls"]: each for each in module.instructions() if each.opcode == "fusion"}
    if only_fusions and not fusions:
        return False
    effectful = module.effectful_instructions()
    changed = False
    for computation in module.post_order():
        if fusion := fusions.get(computation):
            changed |= _remove_dead(computation, effectful)
            changed |= _remove_unread_operands(fusion)
        elif not only_fusions:
            changed |= _remove_dead(computation, effectful)
    return changed


def _remove_dead(computation: Computation, effectful: set[Instruction]) -> bool:
    order = computation.post_order()
    steps = (each for each in order if each.op.ends or each.opcode == "async-update")
    endings = {each.operands[0]: each for each in steps}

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


def _remove_unread_operands(fusion: Instruction) -> bool:
    body: Computation = fusion["calls"]
    read = {body.root, *(earlier for each in body for earlier in each.predecessors())}
    parameters = body.parameters
    kept = [at for at, each in enumerate(parameters) if each in read]
    if len(kept) == len(parameters):
        return False
    for each in reversed(parameters):
        if each not in read:
            body.remove(each)
    fusion.set_operands(*(fusion.operands[at] for at in kept))
    aliases = (each for each in fusion["output_to_operand_aliasing"] if each.number in kept)
    renumbered = [each._replace(number=kept.index(each.number)) for each in aliases]
    fusion["output_to_operand_aliasing"] = renumbered or None
    return True
