"""`NonFinite`, and how it is read from the marks of a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from hlokit.analysis.paths import parameter_paths, paths_of
from hlokit.analysis.place import Place, describe
from hlokit.debug.nans.marking import Marking
from hlokit.debug.nans.marks import INDEX_BITS, UNMARKED, Cause, Marked
from hlokit.formats.text.literal_printer import format_literal
from hlokit.ir.literal import Literal
from hlokit.ir.module import Module
from hlokit.ir.value import Array, Value
from hlokit.reports import Lines, Paragraph, Report, Section

_SHOWN = 12  # elements of an operand


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NonFinite(Report):
    """Where a NaN or an infinity was made, or came in."""

    kind: str
    """ "nan" or "inf"."""
    cause: Cause
    """"computed"; "given", as an argument or a constant; "chosen" by a `select`, from a constant;
    "unwritten", in an array that started as NaNs; or "recorded", where no replay makes it."""
    place: Place
    element: tuple[int, ...]
    reaches_result: bool
    operands: tuple[Value, ...] = ()
    """At that element, or whole where the op is not elementwise."""
    outputs: tuple[str, ...] = ()
    """The paths of the outputs that it reaches, where the module has them."""
    notes: tuple[str, ...] = ()
    """What else is known of the cause, in sentences."""
    before: NonFinite | None = None
    """In a finding of `watch`, the infinity that the NaN was made from."""

    @property
    def is_inherited(self) -> bool:
        """Whether it came in as an argument."""
        return self.cause == "given" and self.place.instruction.opcode == "parameter"

    @property
    def message(self) -> str:
        """The first line of its text."""
        instruction = self.place.instruction
        name, what = f"'{instruction.name}'", "a NaN" if self.kind == "nan" else "an infinity"
        if self.is_inherited and instruction.module:
            name = parameter_paths(instruction.module)[instruction["number"]] or name
        at = f"at element {list(self.element)}"
        if self.cause == "recorded":
            return f"the recorded result holds {what} {at}, which a replay does not make"
        fate = "reaches the result" if self.reaches_result else "does not reach a result"
        if self.cause == "unwritten":
            return f"{name} never writes part of an array that starts as NaNs, which {fate}"
        verb = {"computed": "makes", "given": "holds", "chosen": "chooses"}[self.cause]
        return f"{name} {verb} {what} {at}, which {fate}"

    def noting(self, note: str) -> NonFinite:
        """A copy with one more note."""
        return dataclasses.replace(self, notes=(*self.notes, note))

    def _sections(self, top: int | None, lead: str = "") -> Iterator[Section]:
        instruction = self.place.instruction
        operands = [
            f"{operand.name} = {_on_one_line(x)}"
            for operand, x in zip(instruction.operands, self.operands)
        ]
        yield [
            lead + self.message,
            *(Paragraph(each, indent=2) for each in self.notes),
            Lines(describe(self.place, [instruction], operands, self.outputs).split("\n")),
        ]
        if self.before:
            yield from self.before._sections(top, "Before that, ")

    def _data(self, top: int | None) -> Any:
        keys = ("kind", "cause", "message", "notes", "element", "reaches_result", "outputs")
        return {key: getattr(self, key) for key in keys} | self.place.to_json()


def first_found(marking: Marking, kinds: Collection[str], module: Module) -> NonFinite | None:
    """The earliest that reaches a result, or else the earliest that was computed. Its place is in
    `module`, of which the run may have had a copy."""
    paths = paths_of(module).outputs
    origins = [
        (*_origin(marked.earliest, marked, kinds), at, marked)
        for kind, at, marked in marking.at_root
        if kind in kinds
    ]
    if not origins:
        first = marking.first
        return first and _finding(*_origin(first.earliest, first, kinds), module, False)
    mark, holder, _, at_root = min(origins, key=lambda each: each[0])
    found, place = _finding(mark, holder, module, True), holder.births[mark >> INDEX_BITS].place
    if found.cause == "unwritten":
        found = found.noting(_extent(at_root.wide == mark))
    reached = (paths[at] for m, x, at, _ in origins if x.births[m >> INDEX_BITS].place == place)
    return dataclasses.replace(found, outputs=tuple(dict.fromkeys(filter(None, reached))))


def _origin(mark: int, holder: Marked, kinds: Collection[str]) -> tuple[int, Marked]:
    return (_overflow(mark, holder) if "inf" in kinds else None) or (mark, holder)


def _overflow(mark: int, holder: Marked) -> tuple[int, Marked] | None:
    """The infinity that a NaN was made from. A constant one is meant, as a mask is."""
    serial, flat = divmod(mark, 1 << INDEX_BITS)
    infinities = holder.births[serial].infinities
    if not infinities or (earlier := int(infinities.wide.flat[flat])) == UNMARKED:
        return None
    is_meant = infinities.births[earlier >> INDEX_BITS].place.instruction.opcode == "constant"
    return None if is_meant else (earlier, infinities)


def _finding(mark: int, holder: Marked, module: Module, reaches_result: bool) -> NonFinite:
    serial, flat = divmod(mark, 1 << INDEX_BITS)
    kind, place, dimensions, cause, notes, operands, _ = holder.births[serial]
    element = tuple(map(int, np.unravel_index(flat, dimensions)))
    if place.instruction.op.elementwise:
        operands = tuple(np.broadcast_to(each, dimensions)[element] for each in operands)
    overflow = _overflow(mark, holder)
    return NonFinite(
        kind=kind,
        cause=cause,
        place=place if place.instruction.module is module else place.within(module),
        element=element,
        reaches_result=reaches_result,
        operands=operands,
        notes=tuple(notes),
        before=overflow and _finding(*overflow, module, reaches_result),
    )


def _on_one_line(value: Value) -> str:
    return " ".join(format_literal(Literal.from_value(value), limit=_SHOWN).split())


def _extent(is_nan: Array) -> str:
    box = ", ".join(f"{each.min()}:{each.max() + 1}" for each in np.nonzero(np.atleast_1d(is_nan)))
    return f"That leaves {is_nan.sum():,} of an output's {is_nan.size:,} elements, within [{box}]."
