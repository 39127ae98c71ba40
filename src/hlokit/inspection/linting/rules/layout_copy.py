"""`layout-copy`: copies and transposes that only put an array's elements in another order."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.analysis.costs import bytes_moved, data_bytes
from hlokit.analysis.place import Place
from hlokit.analysis.producers import beside, maker
from hlokit.inspection.linting.copies import (
    MOVES,
    first_reader,
    is_plain_copy,
    only_moves,
    space_of,
    with_line,
)
from hlokit.inspection.linting.findings import Waste
from hlokit.inspection.linting.subject import Stage, Subject, array_of, where
from hlokit.ir.instruction import Instruction

_SMALLEST = 256 << 10  # bytes


def find(subject: Subject) -> Iterator[Waste]:
    stage = subject.latest
    for visit, step in stage.steps(*MOVES, "fusion"):
        if data_bytes(step) < _SMALLEST or not only_moves(step) or is_plain_copy(step):
            continue
        before, after = step.operands[0].shape, step.shape
        is_transfer = step.opcode == "copy" and before.major_to_minor == after.major_to_minor
        if is_transfer or (space_of(before) and space_of(after)):
            continue
        place = visit.place(step)
        source, reader = maker(beside(place, step.operands[0]), _taken_from), first_reader(place)
        # A collective's own rearranging is not the user's to choose.
        if any(each and _is_collective(each.instruction) for each in (source, reader)):
            continue
        reader = reader and with_line(reader)
        blamed = next((each for each in (place, reader, source) if each and each.source), place)
        yield Waste(
            blamed.source or step.shape,
            f"{array_of(step)} is copied only to change its order in memory",
            *_explained(stage, source, reader),
            stage.moving(visit, bytes_moved(step)),
            place,
            blamed,
        )


def _taken_from(each: Instruction) -> tuple[Instruction, ...]:
    return each.operands[:1] if each.opcode in ("dynamic-slice", "slice", "copy") else ()


def _is_collective(each: Instruction) -> bool:
    return each.op.collective or each.opcode == "async-start"


def _explained(stage: Stage, source: Place, reader: Place | None) -> tuple[str, str]:
    is_returned = reader is None or reader.instruction is stage.module.entry.root
    wants = "the result has" if reader is None or is_returned else f"{where(reader)} needs"
    if source.instruction.opcode == "parameter":
        name = stage.argument(source.instruction)
        advice = (
            f"store {name} with its axes in that order, or let jit choose its layout with "
            "Format(Layout.AUTO)"
        )
        return f"{wants} another order than the argument {name} has", advice
    cause = f"{where(source)} writes it in one order, and {wants} another"
    if reader and reader.source and reader.source == source.source:
        cause = f"two steps of {reader.source} need it in different orders"
    if is_returned:
        return cause, "return it with its axes in the order in which it is made"
    return cause, "order the axes alike in both, with batch axes first and the longest last"
