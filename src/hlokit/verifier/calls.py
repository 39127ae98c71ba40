"""What callers ask of their computations beyond a signature: fusions, threads and shardings."""

from __future__ import annotations

from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ops import expect
from hlokit.verifier.audit import Audit
from hlokit.verifier.shardings import check_agreement


def check(audit: Audit) -> None:
    owners: dict[Computation, Instruction] = {}
    for fusion in audit.each("fusion"):
        fused = fusion["calls"]
        if owners.setdefault(fused, fusion) is fusion:
            _check_fused(audit, fused)
        audit.apply(_check_owner, fusion, owners[fused], audit.module.entry)
    # What an async-start calls is on the start's thread, whichever the computation states.
    started = {each["calls"] for each in audit.each("async-start")}
    for each in audit.each("fusion while conditional"):
        if each.parent not in started:
            audit.apply(_check_thread, each, each._owner().execution_thread)
    for each in audit.each("while conditional"):
        holders = [holder for holder in _holders(each) if holder not in audit.broken]
        audit.apply(check_agreement, each, holders)


def _check_owner(fusion: Instruction, owner: Instruction, entry: Computation) -> None:
    fused = fusion["calls"]
    if fused is entry:
        raise expect.refusal("fusion-owner", "it fuses the entry computation")
    if owner is not fusion:
        message = f"'{fused.name}' is already the body of fusion '{owner.name}'"
        raise expect.refusal("fusion-owner", message)


def _check_fused(audit: Audit, fused: Computation) -> None:
    """All of it is one kernel, whose only result is the root."""
    listed, root = fused.instructions, fused.root
    used = {operand for each in listed for operand in each._operands}
    if root in used:
        audit.report(root, expect.refusal("fusion-body", "the root of a fusion has a user"))
    if len(used) + (root not in used) == len(listed):
        return
    for each in listed:
        if not (each in used or each is root or each in audit.broken or each.has_side_effect):
            audit.report(each, expect.refusal("fusion-body", "it is in a fusion, and has no user"))


def _check_thread(instruction: Instruction, thread: str) -> None:
    for called in instruction.called_computations:
        if called.execution_thread != thread:
            what = f"the execution thread of '{called.name}'"
            raise expect.breach("execution-thread", what, thread, called.execution_thread)


def _holders(instruction: Instruction) -> list[Instruction]:
    """Those inside a loop or a conditional that hold what it returns."""
    if instruction.opcode == "conditional":
        return [branch.root for branch in instruction.called_computations]
    body = instruction["body"]
    return [body.root, *body.parameters, *instruction["condition"].parameters]
