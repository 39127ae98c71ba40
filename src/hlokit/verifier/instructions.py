"""The one walk over every instruction, which applies the rules that concern it alone.

Those rules see only the op, the attributes and the shapes. Shapes are interned and readers share
attribute dicts, so most instructions of a real module repeat one that has already passed.
"""

from __future__ import annotations

from collections.abc import Callable

from hlokit.errors import VerifyError
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ops import expect
from hlokit.ops.inference import check_instruction
from hlokit.ops.well_formed import check_form, check_shape, shape_verdict
from hlokit.verifier import remarks, shardings, structure
from hlokit.verifier.audit import Audit
from hlokit.verifier.old_forms import legacy_hint


def check(audit: Audit) -> None:
    structure.check_module(audit)
    passed: set[tuple[object, ...]] = set()
    callers: list[Instruction] = []
    for computation in audit.module.computations:
        callers += _walk(computation, audit, passed)
    # A caller's rule reads the signatures of computations, so those are checked first.
    named = [each for each in callers if _apply(_check_callees, each, audit)]
    structure.check_recursion(audit, named)
    for each in named:
        key = (each.op, id(each._attributes), each.shape, *[o.shape for o in each._operands])
        if audit.broken and not audit.broken.isdisjoint(each.called_computations):
            audit.broken.add(each)
        elif key in passed or _apply(_check_rules, each, audit):
            passed.add(key)
            audit.sound[each.op.opcode].append(each)


def _walk(
    computation: Computation, audit: Audit, passed: set[tuple[object, ...]]
) -> list[Instruction]:
    """Checks a computation, but for its instructions that call others, which it returns."""
    listed, sound = computation.instructions, audit.sound
    if not structure.check_graph(audit, computation, listed):
        audit.broken.add(computation)
        return []
    callers, parameters = [], []
    for each in listed:
        op = each.op
        if op.calls:
            callers.append(each)
            continue
        if op.opcode == "parameter":
            parameters.append(each)
        key = (op, id(each._attributes), each.shape, *[o.shape for o in each._operands])
        if key in passed or _apply(_check_rules, each, audit):
            passed.add(key)
            sound[op.opcode].append(each)
    if not (audit.broken.isdisjoint(parameters) and structure.check_numbers(audit, parameters)):
        audit.broken.add(computation)
    return callers


def _check_callees(instruction: Instruction, audit: Audit) -> None:
    check_form(instruction)
    for called in instruction.called_computations:
        if called.parent is not audit.module:
            raise expect.refusal(
                "ownership", f"it calls '{called.name}', which is not in the module"
            )


def _apply(
    rule: Callable[[Instruction, Audit], None], instruction: Instruction, audit: Audit
) -> bool:
    try:
        rule(instruction, audit)
    except VerifyError as error:
        audit.broken.add(instruction)
        if _has_usable_operands(instruction):
            error.message += legacy_hint(instruction) if error.rule != "shape" else ""
            audit.report(instruction, error)
        return False
    return True


def _has_usable_operands(instruction: Instruction) -> bool:
    """An impossible shape is reported where it is written, and not again at each user."""
    return not any(isinstance(shape_verdict(o.shape), VerifyError) for o in instruction._operands)


def _check_rules(instruction: Instruction, audit: Audit) -> None:
    if ElementType.BUFFER in check_shape(instruction.shape).element_types:
        audit.has_buffers = True
    check_instruction(instruction, mixed_precision=audit.mixed_precision)
    if instruction._attributes:
        shardings.check(instruction, audit.module["num_partitions"])
        remarks.check(instruction)
