"""Where the compiler put each array, from a proto's buffer assignment or a dump's report of it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlokit.errors import HloError, HloWarning
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import ShapeIndex
from hlokit.ir.source import Sibling

_ALLOCATION = re.compile(
    r"^allocation ([0-9]+): (?:0x\w+, )?size ([0-9]{1,19})(.*)((?:\n .*)*)", re.M
)
_COLOR = re.compile(r", color ([0-9]{1,9})")
_VALUE = re.compile(
    r"^ value: <[0-9]+ ([\w.-]+?)(?:\{([0-9,]{0,99})\})?(?: \(phi\))? ?(?:@([0-9]{1,9}))?> "
    r"\(size=([0-9]{1,19}),offset=([0-9]{1,19})\): (\w+\[[^]]*\])?",
    re.M,
)


class Slice(NamedTuple):
    instruction: Instruction
    part: ShapeIndex
    offset: int
    size: int


class Allocation(NamedTuple):
    size: int
    space: int
    slices: list[Slice]


def allocations(module: Module, schedule: Sequence[Instruction]) -> list[Allocation] | None:
    """Without those for a thread's own scalars. None where the compiler's choice is unknown."""
    if module._assignment is not None:
        return list(_from_proto(module)) or None
    report = module.source.buffer_report
    if report is None:
        return None
    try:
        return _complete(list(_from_report(module, report)), schedule)
    except HloError as error:
        note = f"this report is left out: {error.message}"
        warnings.warn(HloWarning(note, file=report.file), stacklevel=2)
        return None


def _complete(found: list[Allocation], schedule: Sequence[Instruction]) -> list[Allocation]:
    """A report knows nothing of what was added to the module after it was read."""
    placed = {each.instruction for allocation in found for each in allocation.slices}
    for each in schedule:
        if each.shape.is_array and not each.op.free and each not in placed:
            raise HloError(f"it has no place for '{each.name}'")
    return found


def _from_proto(module: Module) -> Iterator[Allocation]:
    from hlokit.formats.proto.buffer_assignment import read_assignment

    if (assignment := read_assignment(module)) is None:
        return
    places = {each.id: each.defined_at for each in assignment.proto.logical_buffers}
    for each in assignment.proto.buffer_allocations:
        if not each.is_thread_local:
            slices = [
                Slice(assignment.instruction(place), tuple(place.shape_index), it.offset, it.size)
                for it in each.assigned
                if (place := places.get(it.logical_buffer_id)) is not None
            ]
            yield Allocation(each.size, each.color, slices)


def _from_report(module: Module, report: Sibling) -> Iterator[Allocation]:
    text = report.content.decode(errors="replace")
    named = {each.name: each for each in module.instructions()}
    if not (found := _ALLOCATION.findall(text)):
        raise HloError("it lists no allocations")
    for expected, (number, size, marks, values) in enumerate(found):
        if number != str(expected):
            raise HloError(f"it lacks allocation {expected}")
        if "thread-local" in marks:
            continue
        slices = []
        for name, digits, _, length, offset, shape in _VALUE.findall(values):
            index = tuple(map(int, filter(None, digits.split(","))))
            part = named[name].shape.at(index) if name in named else None
            if part is None or (shape and shape != str(part.plain)):
                raise HloError(f"its '{name}' is not the module's")
            slices.append(Slice(named[name], index, int(offset), int(length)))
        color = _COLOR.search(marks)
        yield Allocation(int(size), int(color[1]) if color else 0, slices)
