"""Finding the instruction that makes a NaN or an infinity.

Each bad element is marked with where it was made, and the marks follow the data. So the one
that is reported is one that reaches a result, not one that a `select` discards on the way.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from hlokit.analysis.paths import parameter_paths, paths_of
from hlokit.analysis.place import Place, describe
from hlokit.backends.following import Follower
from hlokit.backends.interface import RunOptions
from hlokit.debug.nan_propagation import UNMARKED, carry
from hlokit.debug.tracing import observe
from hlokit.errors import HloError
from hlokit.formats.text.literal_printer import format_literal
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Array, Value
from hlokit.replay.comparison import arrays_of

KINDS = {"inf": np.isinf, "nan": np.isnan}
_INDEX_BITS = 36  # a mark is the serial number of a birth, then the element's flat index
_SHOWN = 12


class _Finding(NamedTuple):
    kind: str  # "nan" or "inf"
    place: Place
    element: tuple[int, ...]
    operands: tuple[Value, ...]  # at that element, or whole where the op is not elementwise
    reaches_result: bool


class NonFinite(_Finding):
    """Where a NaN or an infinity was made, or came in as an argument or a constant."""

    # Not a field of the tuple, so that code which unpacks one goes on working.
    outputs: tuple[str, ...] = ()
    """The paths of the outputs that it reaches, where the module has them."""

    def __str__(self) -> str:
        instruction = self.place.instruction
        what = "a NaN" if self.kind == "nan" else "an infinity"
        verb = "holds" if instruction.opcode in ("parameter", "constant") else "makes"
        fate = "reaches the result" if self.reaches_result else "does not reach a result"
        name = _path(instruction) or f"'{instruction.name}'"
        head = f"{name} {verb} {what} at element {list(self.element)}, which {fate}"
        operands = [
            f"{operand.name} = {_on_one_line(value)}"
            for operand, value in zip(instruction.operands, self.operands)
        ]
        return f"{head}\n{describe(self.place, [instruction], operands, self.outputs)}"


class _Birth(NamedTuple):
    kind: str
    place: Place
    operands: tuple[Value, ...]
    dimensions: tuple[int, ...]
    causes: _Marks | None  # for NaNs: the infinities that they were made from


class _Marks(NamedTuple):
    marks: Array
    births: dict[int, _Birth]  # by serial number


class NonFiniteFinder(Follower):
    def __init__(self, kinds: Iterable[str]) -> None:
        super().__init__()
        wanted = set(kinds)
        if not wanted or not wanted <= KINDS.keys():
            raise HloError(f"the checks are nan and inf, not {','.join(sorted(wanted))!r}")
        self._kinds = [kind for kind in KINDS if kind in wanted]
        self._serials = itertools.count()
        self._first: tuple[int, _Marks] | None = None
        self._at_root: list[tuple[str, str | None, _Marks]] = []  # kind, output's path, marks
        # Arrays pass through tuples, calls and loops as they are, so marks go by memory: for each
        # live buffer, those of each view of it.
        self._buffers: dict[int, dict[object, _Marks]] = {}
        # For each execution of a collective's operand, the earliest mark on any device.
        self._sent: dict[object, _Marks] = {}

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        if instruction.opcode not in ("tuple", "get-tuple-element"):
            for array, kind in itertools.product(
                filter(_is_inexact, arrays_of(result)), self._kinds
            ):
                if self._marks_of(array, kind) is None and (bad := KINDS[kind](array)).any():
                    self._mark(instruction, operands, array, kind, bad)
        if self._first and any(user.op.collective for user in instruction.users):
            self._note_sent(instruction, result)
        module = instruction.module
        if module is not None and instruction is module.entry.root:
            for array, path in zip(arrays_of(result), paths_of(module).outputs):
                found = ((kind, self._marks_of(array, kind)) for kind in self._kinds)
                self._at_root += ((kind, path, marks) for kind, marks in found if marks)

    @property
    def finding(self) -> NonFinite | None:
        """The earliest that reaches a result, or else the earliest that was computed."""
        if self._at_root:
            return self.origin(self._kinds)
        return None if self._first is None else _trace_back(*self._first, False)[1]

    def origin(self, kinds: Collection[str], *, to_overflow: bool = True) -> NonFinite | None:
        """The earliest origin of the result's elements of these kinds. With `to_overflow`, that
        of a NaN is the infinity that it was made from, if infinities are followed."""
        traced = [
            (*_trace_back(int(marks.marks.min()), marks, True, to_overflow), path)
            for kind, path, marks in self._at_root
            if kind in kinds
        ]
        if not traced:
            return None
        found = min(traced, key=lambda each: each[0])[1]
        reached = (path for _, other, path in traced if path and other.place == found.place)
        found.outputs = tuple(dict.fromkeys(reached))
        return found

    def _marks_of(self, array: Array, kind: str) -> _Marks | None:
        views = self._buffers.get(id(_buffer(array)))
        return views.get(_view(array, kind)) if views else None

    def _note_sent(self, instruction: Instruction, result: Value) -> None:
        for array, kind in itertools.product(arrays_of(result), self._kinds):
            if found := self._marks_of(array, kind):
                mark, key = found.marks.min(), self._execution(instruction, kind)
                if key not in self._sent or mark < self._sent[key].marks:
                    self._sent[key] = found._replace(marks=np.asarray(mark))

    def _execution(self, instruction: Instruction, kind: str) -> object:
        """The same on every device."""
        return instruction, self.place(instruction).path, kind

    def _carried(
        self, instruction: Instruction, operands: tuple[Value, ...], array: Array, kind: str
    ) -> _Marks:
        flat = arrays_of(operands)
        found = [self._marks_of(operand, kind) for operand in flat]
        if instruction.op.collective:
            found += (self._sent.get(self._execution(each, kind)) for each in instruction.operands)
        births = {serial: birth for each in found if each for serial, birth in each.births.items()}
        return _Marks(
            carry(instruction, flat, [each.marks if each else None for each in found], array),
            births,
        )

    def _mark(
        self,
        instruction: Instruction,
        operands: tuple[Value, ...],
        array: Array,
        kind: str,
        bad: Array,
    ) -> None:
        carried, births = self._carried(instruction, operands, array, kind)
        marks = np.where(bad, carried, UNMARKED)
        (new,) = np.nonzero((bad & (carried == UNMARKED)).reshape(-1))
        if new.size:
            serial = next(self._serials)
            causes = self._carried(instruction, operands, array, "inf") if kind == "nan" else None
            births[serial] = _Birth(kind, self.place(instruction), operands, array.shape, causes)
            marks.flat[new] = (serial << _INDEX_BITS) + new
            if self._first is None and instruction.opcode != "constant":
                self._first = (int(marks.flat[new[0]]), _Marks(marks, births))
        if len(births) > 1:
            births = {
                serial: births[serial] for serial in np.unique(marks[bad] >> _INDEX_BITS).tolist()
            }
        buffer = _buffer(array)
        if id(buffer) not in self._buffers:
            weakref.finalize(buffer, self._buffers.pop, id(buffer))
        self._buffers.setdefault(id(buffer), {})[_view(array, kind)] = _Marks(marks, births)


def find_nonfinite(
    module: Module | Snapshot,
    *arguments: Value,
    check: Iterable[str] = ("nan",),
    options: RunOptions | None = None,
) -> NonFinite | None:
    """Runs the module, and finds the origin of the first NaN that reaches a result.

    With "inf" in `check`, it looks for infinities too. If none reaches a result, it returns the
    first that was computed. If there is none at all, it returns None.
    """
    finder = NonFiniteFinder(check)
    observe(module, arguments, options, finder)
    return finder.finding


def _path(instruction: Instruction) -> str | None:
    module = instruction.module
    if module is None or instruction not in module.entry.parameters:
        return None
    return parameter_paths(module)[int(instruction["number"])]


def _trace_back(
    mark: int, holder: _Marks, reaches_result: bool, to_overflow: bool = True
) -> tuple[int, NonFinite]:
    serial, flat = divmod(mark, 1 << _INDEX_BITS)
    birth = holder.births[serial]
    element = tuple(map(int, np.unravel_index(flat, birth.dimensions)))
    if to_overflow and birth.causes and (cause := int(birth.causes.marks[element])) != UNMARKED:
        earlier = _trace_back(cause, birth.causes, reaches_result)
        if earlier[1].place.instruction.opcode != "constant":  # those are meant, as masks are
            return earlier
    operands = birth.operands
    if birth.place.instruction.op.elementwise:
        operands = tuple(np.broadcast_to(each, birth.dimensions)[element] for each in operands)
    return mark, NonFinite(birth.kind, birth.place, element, operands, reaches_result)


def _on_one_line(value: Value) -> str:
    return " ".join(format_literal(Literal.from_value(value), limit=_SHOWN).split())


def _is_inexact(array: Array) -> bool:
    element_type = ElementType.from_dtype(array.dtype)
    return element_type is not None and element_type.is_inexact


def _buffer(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _view(array: Array, kind: str) -> object:
    return kind, array.ctypes.data, array.shape, array.strides, array.dtype
