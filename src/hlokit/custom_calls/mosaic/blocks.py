"""The block of an array that a kernel sees, and when it moves to and from the array.

As on the chip, a block moves only when its index changes. An output's is then written back, and
the next starts with nothing in it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from hlokit.custom_calls.mosaic.code import Operation
from hlokit.custom_calls.mosaic.kernel import Window
from hlokit.custom_calls.mosaic.refs import Ref, box, filling, with_box
from hlokit.custom_calls.mosaic.scalars import Index
from hlokit.custom_calls.mosaic.translator import Translator
from hlokit.custom_calls.mosaic.writer import INDEX, Variable
from hlokit.ir.instruction import Instruction


class Blocks:
    def __init__(
        self,
        b: Translator,
        name: str,
        window: Window,
        index_map: Operation,
        array: Instruction,
        is_output: bool,
    ) -> None:
        self._b, self._name, self._window, self._is_output = b, name, window, is_output
        self._index_map = index_map
        self._sizes, self._whole = window.ref.type.dimensions, array.shape.dimensions
        self._is_whole = self._sizes == self._whole and not window.padding
        if window.padding:  # and a block that starts at the last element
            edges = [(low, high + n - 1, 0) for (low, high), n in zip(window.padding, self._sizes)]
        else:
            edges = [(0, -n % size, 0) for n, size in zip(self._whole, self._sizes, strict=True)]
        self._lows = [low for low, _, _ in edges]
        overhangs = any(map(any, edges))
        if overhangs:
            fill = b.constant(filling(array.shape.element_type, b.fill))
            array = b.pad(array, fill, padding=edges)
        self._array = b.variable(array)
        self._index = [Variable(INDEX, b.top, -1) for _ in self._sizes]
        self.ref: Ref = b.allocate(name, window.ref.type)
        self._block = self.ref.source.buffer.variable
        self.ref.source.buffer.may_be_unwritten = is_output or overhangs
        if self._is_whole:
            b.set(self._block, array)

    def advance(self, arguments: Sequence[Any]) -> None:
        """To the block of a grid point."""
        b = self._b
        index = b.run(self._index_map.regions[0], arguments)
        self._check(index)
        if self._is_whole:
            return
        moved = (b.compare(new, b.get(old), "NE") for new, old in zip(index, self._index))

        def move() -> None:
            if self._is_output:
                self._write_back()
            if self._is_output and not self._window.is_read_back:
                b.set(self._block, b.full(self._block.shape, self._block.fill))
            else:
                b.set(self._block, box(b, b.get(self._array), self._starts(index), self._sizes))
            for variable, new in zip(self._index, index):
                b.set(variable, new)

        b.when(functools.reduce(b.or_, moved), move)

    def result(self) -> Instruction:
        b = self._b
        if self._is_whole:
            return b.get(self._block)
        self._write_back()
        return box(b, b.get(self._array), self._lows, self._whole)

    def _write_back(self) -> None:
        b = self._b

        def write() -> None:
            starts = self._starts(list(map(b.get, self._index)))
            b.set(self._array, with_box(b, b.get(self._array), starts, b.get(self._block)))

        b.when(b.compare(b.get(self._index[0]), 0, "GE"), write)

    def _starts(self, index: Sequence[Instruction]) -> Sequence[Index]:
        if self._window.padding:
            return index
        return [self._b.multiply(at, size) for at, size in zip(index, self._sizes)]

    def _check(self, index: Sequence[Instruction]) -> None:
        b, padded = self._b, self._array.shape.dimensions
        if self._window.padding:
            unit, counts = "element", [n - size + 1 for n, size in zip(padded, self._sizes)]
        else:
            unit, counts = "block", [n // size for n, size in zip(padded, self._sizes)]
        inside = b.all_of(
            b.and_(b.compare(at, 0, "GE"), b.compare(at, limit, "LT"))
            for at, limit in zip(index, counts, strict=True)
        )
        message = (
            f"{unit} ({', '.join('{}' for _ in index)}) of {self._name} is out of bounds: "
            f"its shape {list(self._whole)} has {counts} {unit}s"
        )
        located = (
            op.location for op in reversed(list(self._index_map.walk())) if op.location.frame
        )
        b.checks.require(inside, next(located, b.location), message, *index)
