"""The arrays that a kernel is called with, and the block of each that it sees.

As on the chip, a block moves only when its index changes. An output's is then written back, and
the next starts with nothing in it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from hlokit.custom_calls.mosaic.code import Type
from hlokit.custom_calls.mosaic.kernel import Window
from hlokit.custom_calls.mosaic.packing import same_bits
from hlokit.custom_calls.mosaic.refs import Buffer, Ref, filling
from hlokit.custom_calls.mosaic.translator import Translator
from hlokit.custom_calls.mosaic.writer import INDEX, Variable
from hlokit.ir.instruction import Instruction


def is_cut(window: Window, dimensions: Sequence[int]) -> bool:
    """Whether the kernel sees less or more than the array."""
    is_other = bool(window.padding) or window.ref.type.dimensions != tuple(dimensions)
    return window.index_map is not None and is_other


def array_ref(b: Translator, name: str, x: Instruction, type_: Type, *cuts: Window) -> Ref:
    """The array `x`, in a buffer with room for all blocks of the `cuts` that overhang."""
    x = same_bits(b, x, type_.element)
    if not cuts:
        x = b.reshaped(x, type_.dimensions)
    sizes = x.shape.dimensions
    margins = zip([(0, 0)] * len(sizes), *(_margins(each, sizes) for each in cuts), strict=True)
    edges = [(max(low for low, _ in each), max(high for _, high in each), 0) for each in margins]
    if overhangs := any(map(any, edges)):
        x = b.pad(x, b.constant(filling(type_.element, b.fill)), padding=edges)
    whole = Ref.whole(Buffer(name, b.variable(x), overhangs), type_.element)
    return whole.part(b, [low for low, _, _ in edges], sizes)


def _margins(window: Window, sizes: Sequence[int]) -> list[tuple[int, int]]:
    block = window.ref.type.dimensions
    if window.padding:  # and a block may start at the last element
        return [(low, high + n - 1) for (low, high), n in zip(window.padding, block, strict=True)]
    return [(0, -size % n) for size, n in zip(sizes, block, strict=True)]


class Blocks:
    """`ref` is what the kernel sees of `array`."""

    def __init__(
        self, b: Translator, name: str, window: Window, array: Ref, is_output: bool
    ) -> None:
        self._b, self._name, self._window, self._is_output = b, name, window, is_output
        self._sizes, self._whole = window.ref.type.dimensions, array.fixed_dimensions
        self._index = [Variable(INDEX, b.top, -1) for _ in self._sizes]
        self.array = self.ref = array
        if is_cut(window, self._whole):
            self.ref = b.allocate(name, window.ref.type)
            array.source.buffer.may_be_unwritten |= is_output
            self.ref.source.buffer.may_be_unwritten = array.source.buffer.may_be_unwritten

    def advance(self, arguments: Sequence[Any]) -> None:
        """To the block of a grid point."""
        b, index_map = self._b, self._window.index_map
        if index_map is None:
            return
        index = b.run(index_map.regions[0], arguments)
        lines = (op.location for op in reversed(list(index_map.walk())) if op.location.frame)
        inside, message = self._test(index)
        b.checks.require(inside, next(lines, b.location), message, *index)
        if self.ref is self.array:
            return

        def move() -> None:
            self.write_back()
            block = self.ref.source.buffer.variable
            is_empty = self._is_output and not self._window.is_read_back
            b.set(block, b.full(block.shape, block.fill) if is_empty else self._at(index).read(b))
            for variable, new in zip(self._index, index):
                b.set(variable, new)

        moved = (b.compare(new, b.get(old), "NE") for new, old in zip(index, self._index))
        b.when(functools.reduce(b.or_, moved), move)

    def write_back(self) -> None:
        """An output's block, unless the grid has yet to come to one."""
        b = self._b
        if self._is_output and self.ref is not self.array:
            index = list(map(b.get, self._index))
            b.when(b.compare(index[0], 0, "GE"), lambda: self._at(index).write(b, self.ref.read(b)))

    def _at(self, index: Sequence[Instruction]) -> Ref:
        b, padding = self._b, self._window.padding
        if padding:
            starts = [b.subtract(at, low) for at, (low, _) in zip(index, padding)]
        else:
            starts = [b.multiply(at, size) for at, size in zip(index, self._sizes)]
        return self.array.part(b, starts, self._sizes)

    def _test(self, index: Sequence[Instruction]) -> tuple[Instruction, str]:
        """Whether a block starts inside the array, and what to say if not."""
        b, padding = self._b, self._window.padding
        if padding:
            unit, counts = "element", [n + sum(each) for n, each in zip(self._whole, padding)]
        else:
            unit, counts = "block", [-(-n // size) for n, size in zip(self._whole, self._sizes)]
        inside = b.all_of(
            b.and_(b.compare(at, 0, "GE"), b.compare(at, limit, "LT"))
            for at, limit in zip(index, counts, strict=True)
        )
        return inside, (
            f"{unit} ({', '.join('{}' for _ in index)}) of {self._name} is out of bounds: "
            f"its shape {list(self._whole)} has {counts} {unit}s"
        )
