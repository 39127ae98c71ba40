"""Work that starts at one instruction and ends at another."""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ops import OPS, expect
from hlokit.ops.control_flow import is_bound_part
from hlokit.verifier import layouts
from hlokit.verifier.audit import Audit

_GROUP_MARK = "_collectives_group"


def check(audit: Audit) -> None:
    wrapped = {start["calls"].root for start in audit.each("async-start")}
    for work in filter(None, (op.starts for op in OPS.values())):
        between = ["async-update"] if work.start == "async-start" else []
        # A transfer may be carried round a loop, in its tuple, between its two halves.
        is_transfer = work.does is None
        earlier, later = [work.start, *between], [*between, work.done]
        if is_transfer:
            earlier, later = [*earlier, "get-tuple-element"], [*later, "tuple"]
        for each in audit.each(" ".join([work.start, *between])):
            # A transfer that is itself made async ends at the async-done.
            if not (is_transfer and each in wrapped):
                audit.apply(_check_next, each, later)
        for each in audit.each(" ".join([*between, work.done])):
            audit.apply(_check_previous, each, earlier)
    for start in audit.each("async-start"):
        audit.apply(_check_wrapped, start)
        for each in _chain(audit, start):
            audit.apply(_check_against_start, each, start, audit.layout_sensitive)


def _chain(audit: Audit, start: Instruction) -> list[Instruction]:
    """The updates that follow an async-start, and its done."""
    found = [start]
    while found[-1].opcode != "async-done" and len(users := _users(found[-1])) == 1:
        if users[0].opcode not in ("async-update", "async-done") or users[0] in audit.broken:
            break
        if users[0].operands[0] is not found[-1]:
            break
        found += users
    return found[1:]


def _users(instruction: Instruction) -> list[Instruction]:
    """Without the custom calls that only stand for a control edge."""
    users = instruction.users
    return [each for each in users if each.attributes.get("custom_call_target") != "control_dep"]


def _check_next(instruction: Instruction, wanted: Sequence[str]) -> None:
    users = _users(instruction)
    if len(users) != 1 or users[0].opcode not in wanted:
        found = ", ".join(f"{each.opcode} '{each.name}'" for each in users) or "none"
        raise expect.breach("async-pair", "its users", f"one {' or '.join(wanted)}", found)
    if instruction.opcode.startswith("async-") and instruction in users[0].operands[1:]:
        raise expect.refusal("async-pair", f"it may be only operand 0 of '{users[0].name}'")


def _check_previous(instruction: Instruction, wanted: Sequence[str]) -> None:
    earlier = instruction.operands[0]
    if earlier.opcode not in wanted:
        found = f"{earlier.opcode} '{earlier.name}'"
        raise expect.breach("async-pair", "operand 0", " or ".join(wanted), found)


def _check_wrapped(start: Instruction) -> None:
    """On the main thread, what is made async is one instruction or a marked group."""
    called = start["calls"]
    marked = _GROUP_MARK in dict(start["frontend_attributes"])
    if start["async_execution_thread"] != "main" or marked:
        return
    for each in called:
        if each is not called.root and each.opcode not in ("parameter", "get-tuple-element"):
            what, found = f"the instructions of '{called.name}'", f"{each.opcode} '{each.name}'"
            raise expect.breach("async-body", what, "only parameters and the root", found)


def _check_against_start(instruction: Instruction, start: Instruction, layouts_too: bool) -> None:
    called = start["calls"]
    parameters, result = Shape.tuple_of(each.shape for each in called.parameters), called.root.shape
    if instruction.opcode == "async-done":
        bound = instruction.operands[0].shape.tuple_shapes[0]
        expect.compatible(f"the operands bound to '{called.name}'", bound, parameters, "signature")
        expect.compatible("the result", instruction.shape, result, "result-shape")
        if layouts_too:
            layouts.same("the result", instruction.shape, result)
        return
    parts = zip(("operands", "output"), instruction.shape.tuple_shapes, (parameters, result))
    for what, part, whole in parts:
        if not is_bound_part(part, whole):
            raise expect.breach("signature", f"the {what} bound to '{called.name}'", whole, part)
