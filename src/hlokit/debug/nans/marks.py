"""The marks on bad elements, which say where each was made, and the arrays that have them.

A mark is an int64: the serial number of a birth, then the element's flat index there. So an earlier
birth has smaller marks, and the largest number stands for none.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from hlokit.analysis.place import Place
from hlokit.ir.value import Array, Value, shape_of
from hlokit.kernels.blocks import compact

UNMARKED = np.iinfo(np.int64).max
INDEX_BITS = 36
Cause = Literal["computed", "given", "chosen", "unwritten", "recorded"]


class Birth(NamedTuple):
    """One execution of an instruction that gave bad elements which it had not been given."""

    kind: str
    place: Place
    dimensions: tuple[int, ...]
    cause: Cause
    notes: Sequence[str] = ()
    operands: tuple[Value, ...] = ()
    infinities: Marked | None = None  # that its NaNs were made from


class Marked(NamedTuple):
    """The marks of an array. If it has `only` one, they are booleans, and False stands for that."""

    marks: Array
    only: int | None
    births: Mapping[int, Birth]  # by serial number

    @property
    def wide(self) -> Array:
        if self.only is None:
            return self.marks
        return np.broadcast_to(np.where(compact(self.marks), UNMARKED, self.only), self.marks.shape)

    @property
    def earliest(self) -> int:
        return int(compact(self.marks).min(initial=UNMARKED)) if self.only is None else self.only

    @property
    def is_constant(self) -> bool:
        return all(each.place.instruction.opcode == "constant" for each in self.births.values())

    def shortened(self) -> Marked | None:
        """In its shortest form, with only the births that it names."""
        marks = compact(self.marks)
        if not (is_marked := marks != unmarked(marks)).any():
            return None
        if self.only is not None:
            return self
        low, high = int(marks.min()), int(marks.max(initial=0, where=is_marked))
        serials = [low >> INDEX_BITS]
        if high >> INDEX_BITS != serials[0]:
            serials = np.unique(marks[is_marked] >> INDEX_BITS).tolist()
        births = {serial: self.births[serial] for serial in serials}
        if low == high:
            return Marked(np.broadcast_to(~is_marked, self.marks.shape), low, births)
        return Marked(self.marks, None, births)


class MarkStore:
    """Arrays pass through tuples, calls and loops as they are, so marks go by memory: for each live
    buffer, those of each view of it."""

    def __init__(self) -> None:
        self._buffers: dict[int, dict[object, Marked]] = {}

    def get(self, array: Array, kind: str) -> Marked | None:
        views = self._buffers.get(id(buffer_of(array)))
        return views.get(_view(array, kind)) if views else None

    def put(self, array: Array, kind: str, marked: Marked | None) -> None:
        if marked is None:
            return
        buffer = buffer_of(array)
        if id(buffer) not in self._buffers:
            weakref.finalize(buffer, self._buffers.pop, id(buffer))
        self._buffers.setdefault(id(buffer), {})[_view(array, kind)] = marked

    def forget(self, array: Array) -> None:
        """Its memory was written to."""
        self._buffers.get(id(buffer_of(array)), {}).clear()


def unmarked(marks: Array) -> Array:
    return np.asarray(True if marks.dtype == bool else UNMARKED)


def is_inexact(array: Array) -> bool:
    return shape_of(array).element_type.is_inexact


def buffer_of(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _view(array: Array, kind: str) -> object:
    return kind, array.ctypes.data, array.shape, array.strides, array.dtype
