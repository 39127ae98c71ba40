"""Buffers, the `b(...)` values: memory that is changed in place, so by one writer at a time."""

from __future__ import annotations

from collections import Counter

from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape, ShapeIndex
from hlokit.ops import expect
from hlokit.verifier.audit import Audit

_RULE = "buffer"
_CARRIERS = ("async-done", "async-start", "async-update", "get-tuple-element", "tuple")
_MAKERS = ("custom-call", "dynamic-update-slice", "parameter", "while")
_WRITERS = ("async-start", "call", "conditional", "custom-call", "dynamic-update-slice", "fusion")
# For each of these targets, whether its operands and then its result are buffers.
_SIGNATURES = {"CreateBuffer": [True], "Pin": [False, True], "Unpin": [True, False]}


def check(audit: Audit) -> None:
    for each in audit.each("custom-call"):
        if audit.has_buffers or each["custom_call_target"] in _SIGNATURES:
            audit.apply(_check_custom_call, each)
    if not audit.has_buffers:
        return
    wrapped = {start["calls"] for start in audit.each("async-start")}
    bodies = {called for loop in audit.each("while") for called in loop.called_computations}
    for each in audit.each(" ".join(audit.sound)):
        on_stream = "_xla_stream_annotation" in dict(each["frontend_attributes"])
        if each.opcode in _CARRIERS or each.parent in wrapped or on_stream:
            continue
        if each.opcode not in _MAKERS or (
            each.opcode == "parameter" and each.parent is audit.module.entry
        ):
            audit.apply(_check_none, each)
        else:
            audit.apply(_check_writers, each, bodies, audit)


def _buffers(shape: Shape) -> list[ShapeIndex]:
    return [index for index, leaf in shape.leaves() if leaf.element_type is ElementType.BUFFER]


def _check_none(instruction: Instruction) -> None:
    for each in (instruction, *instruction.operands):
        if _buffers(each.shape):
            raise expect.breach(_RULE, f"the shape of '{each.name}'", "no buffer", each.shape)


def _check_custom_call(call: Instruction) -> None:
    aliases, target = call["output_to_operand_aliasing"], call["custom_call_target"]
    if wanted := _SIGNATURES.get(target):
        expect.operand_count(call, len(wanted) - 1, f"for {target}")
        expect.length("output_to_operand_aliasing", aliases, len(wanted) - 1)
        for each, is_buffer in zip((*call.operands, call), wanted):
            if not (_buffers(each.shape) == [()] if is_buffer else each.shape.is_array):
                kind = "a buffer" if is_buffer else "an array"
                raise expect.breach(_RULE, f"'{each.name}', for {target}", kind, each.shape)
        return
    uses = Counter((f"operand {alias.number}", alias.input_index) for alias in aliases)
    uses.update(("the result", alias.output_index) for alias in aliases)
    named = {f"operand {at}": each.shape for at, each in enumerate(call.operands)}
    for name, shape in {**named, "the result": call.shape}.items():
        for index in _buffers(shape):
            if uses[name, index] != 1:
                what = f"the aliases of the buffer at {expect.spell(index)} of {name}"
                raise expect.breach(_RULE, what, 1, uses[name, index])


def _check_writers(instruction: Instruction, bodies: set[Computation], audit: Audit) -> None:
    for start in _buffers(instruction.shape):
        writers, pending = 0, [(instruction, start)]
        while pending and writers < 2:
            holder, index = pending.pop()
            for user in (each for each in holder.users if each not in audit.broken):
                if user.opcode == "get-tuple-element" and index[:1] == (user["index"],):
                    pending.append((user, index[1:]))
                elif user.opcode == "tuple" and user is not user._owner().root:
                    pending.append((user, (user.operands.index(holder), *index)))
                else:
                    loops_back = user.opcode == "tuple" and user.parent in bodies
                    writers += loops_back or user.opcode in (*_WRITERS, "while")
        if writers > 1:
            what = f"the writers of its buffer at {expect.spell(start)}"
            raise expect.breach(_RULE, what, "at most one", "several")
