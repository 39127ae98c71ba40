"""A kernel's refs. Each is a box in an array, and the array is a variable or another view of one.

Refs exist only while the HLO is written: an access becomes a slice or an update of the variable.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hlokit.custom_calls.mosaic.packing import repacked
from hlokit.custom_calls.mosaic.scalars import Index, known
from hlokit.custom_calls.mosaic.writer import Variable, Writer
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array

USUAL_FILL = 0x11
"""Each byte of memory that was never written. In the common floats it comes to almost zero, and it
is rare enough to be looked for."""
FILL = "hlokit.fill"  # a frontend attribute of the call, which gives another byte

Mapper = Callable[[Index], Index]


def filling(element: ElementType, byte: int) -> Array:
    data = bytes([byte % (1 << min(element.bits, 8))]) * element.itemsize
    return np.frombuffer(b"\0" if element is ElementType.PRED else data, element.dtype).reshape(())


class Source(Protocol):
    """An array that can be read and written in boxes, which must lie inside it."""

    @property
    def buffer(self) -> Buffer: ...
    @property
    def dimensions(self) -> tuple[int, ...]: ...
    def read(self, b: Writer, starts: Sequence[Index], sizes: Sequence[int]) -> Instruction: ...
    def write(self, b: Writer, starts: Sequence[Index], value: Instruction) -> None: ...
    def mapped(self, function: Mapper) -> Source: ...


@dataclass(eq=False)
class Buffer:
    name: str
    variable: Variable
    may_be_unwritten: bool = False

    @property
    def buffer(self) -> Buffer:
        return self

    @property
    def dimensions(self) -> tuple[int, ...]:
        return self.variable.shape.dimensions

    def read(self, b: Writer, starts: Sequence[Index], sizes: Sequence[int]) -> Instruction:
        return box(b, b.get(self.variable), starts, sizes)

    def write(self, b: Writer, starts: Sequence[Index], value: Instruction) -> None:
        if value.shape.dimensions != self.dimensions:
            value = with_box(b, b.get(self.variable), starts, value)
        b.set(self.variable, value)

    def mapped(self, function: Mapper) -> Buffer:
        return self


@dataclass(frozen=True)
class Ref:
    """`starts` and `sizes` are for each dimension of the source. The ref has only its `axes`."""

    source: Source
    starts: tuple[Index, ...]
    sizes: tuple[Index, ...]
    axes: tuple[int, ...]
    element: ElementType

    @staticmethod
    def whole(source: Source, element: ElementType) -> Ref:
        rank = len(source.dimensions)
        return Ref(source, (0,) * rank, source.dimensions, tuple(range(rank)), element)

    @property
    def dimensions(self) -> tuple[Index, ...]:
        return tuple(self.sizes[axis] for axis in self.axes)

    @property
    def fixed_dimensions(self) -> tuple[int, ...]:
        return _fixed(self.dimensions)

    def part(self, b: Writer, offsets: Sequence[Index], sizes: Sequence[Index]) -> Ref:
        new_starts, new_sizes = list(self.starts), list(self.sizes)
        for axis, offset, size in zip(self.axes, offsets, sizes, strict=True):
            new_starts[axis] = _plain(b.add(self.starts[axis], offset))
            new_sizes[axis] = _plain(size)
        return dataclasses.replace(self, starts=tuple(new_starts), sizes=tuple(new_sizes))

    def only(self, axes: Sequence[int]) -> Ref:
        """Without the others, which have the size 1."""
        return dataclasses.replace(self, axes=tuple(axes))

    def reshaped(self, dimensions: tuple[int, ...]) -> Ref:
        first, source = self.axes[0], self.source
        is_row = self.sizes[first:] == source.dimensions[first:] and not any(self.starts[first:])
        if not (is_row and isinstance(source, Buffer)):
            return Ref.whole(_Reshaped(self, dimensions), self.element)
        # As for one slot of a double buffer, which then need not be copied to be written.
        whole = _Reshaped(Ref.whole(source, self.element), source.dimensions[:first] + dimensions)
        starts = self.starts[:first] + (0,) * len(dimensions)
        axes = tuple(range(first, len(starts)))
        return Ref(whole, starts, self.sizes[:first] + dimensions, axes, self.element)

    def padded(self, dimensions: tuple[int, ...], fill: Array) -> Ref:
        self.source.buffer.may_be_unwritten = True
        return Ref.whole(_Padded(self, dimensions, fill), self.element)

    def bitcast(self, b: Writer, to: ElementType) -> Ref:
        """Its rows must start at the start of a new one."""
        axis = self.axes[-2] if to.bits != self.element.bits else 0

        def scaled(values: tuple[Index, ...]) -> tuple[Index, ...]:
            rows = values[axis]
            if to.bits > self.element.bits:
                rows = b.divide(rows, to.bits // self.element.bits)
            else:
                rows = b.multiply(rows, self.element.bits // to.bits)
            return _replaced(values, axis, _plain(rows))

        source = _Bitcast(self.source, self.element, to, axis)
        return Ref(source, scaled(self.starts), scaled(self.sizes), self.axes, to)

    def read(self, b: Writer) -> Instruction:
        value = self.source.read(b, self.starts, _fixed(self.sizes))
        return b.reshaped(value, self.fixed_dimensions)

    def read_overhanging(self, b: Writer, fill: Array) -> Instruction:
        """With `fill` for what lies outside its source."""
        sizes, limits = _fixed(self.sizes), self.source.dimensions
        held = list(map(min, sizes, limits))
        firsts = [b.clamp(0, b.index(x), n - size) for x, n, size in zip(self.starts, limits, held)]
        x = self.source.read(b, firsts, held)
        for axis, (start, first, size) in enumerate(zip(self.starts, firsts, sizes)):
            edges = [(size, size, 0) if at == axis else (0, 0, 0) for at in range(len(sizes))]
            offsets = _replaced([0] * len(sizes), axis, b.add(b.subtract(start, first), size))
            kept = _fixed(_replaced(x.shape.dimensions, axis, size))
            x = box(b, b.pad(x, b.constant(fill), padding=edges), offsets, kept)
        return b.reshaped(x, self.fixed_dimensions)

    def write(self, b: Writer, value: Instruction) -> None:
        self.source.write(b, self.starts, b.reshaped(value, _fixed(self.sizes)))

    def mapped(self, function: Mapper) -> Ref:
        """With each start replaced."""
        source, starts = self.source.mapped(function), tuple(map(function, self.starts))
        return dataclasses.replace(self, source=source, starts=starts)

    def layers(self) -> list[Ref]:
        """Itself, and the refs that its source is a view of."""
        source = self.source
        while isinstance(source, _Bitcast):
            source = source.inner
        return [self, *source.inner.layers()] if isinstance(source, _Reshaped) else [self]

    @property
    def can_fit(self) -> bool:
        """Whether it lies in its source for some starts. If not, HLO cannot even say an access."""
        pairs = (pair for ref in self.layers() for pair in zip(ref.sizes, ref.source.dimensions))
        return all(0 <= size <= limit for size, limit in pairs if isinstance(size, int))


@dataclass(frozen=True)
class _Reshaped:
    inner: Ref
    dimensions: tuple[int, ...]

    @property
    def buffer(self) -> Buffer:
        return self.inner.source.buffer

    def read(self, b: Writer, starts: Sequence[Index], sizes: Sequence[int]) -> Instruction:
        return box(b, self._all(b), starts, sizes)

    def write(self, b: Writer, starts: Sequence[Index], value: Instruction) -> None:
        self.inner.write(b, with_box(b, self._all(b), starts, value))

    def mapped(self, function: Mapper) -> Source:
        return dataclasses.replace(self, inner=self.inner.mapped(function))

    def _all(self, b: Writer) -> Instruction:
        return b.reshaped(self.inner.read(b), self.dimensions)


@dataclass(frozen=True)
class _Padded(_Reshaped):
    """With the rest of its tiles, which keep nothing."""

    fill: Array

    def write(self, b: Writer, starts: Sequence[Index], value: Instruction) -> None:
        updated = with_box(b, self._all(b), starts, value)
        self.inner.write(b, box(b, updated, [0] * len(starts), self.inner.fixed_dimensions))

    def _all(self, b: Writer) -> Instruction:
        x = self.inner.read(b)
        edges = [(0, new - old, 0) for old, new in zip(x.shape.dimensions, self.dimensions)]
        return b.pad(x, b.constant(self.fill), padding=edges)


@dataclass(frozen=True)
class _Bitcast:
    inner: Source
    had: ElementType
    element: ElementType
    axis: int

    @property
    def buffer(self) -> Buffer:
        return self.inner.buffer

    @property
    def dimensions(self) -> tuple[int, ...]:
        rows = self.inner.dimensions[self.axis] * self.had.bits // self.element.bits
        return _fixed(_replaced(self.inner.dimensions, self.axis, rows))

    def read(self, b: Writer, starts: Sequence[Index], sizes: Sequence[int]) -> Instruction:
        outer_starts, outer_sizes, offsets = self._cover(b, starts, sizes)
        cover = repacked(b, self.inner.read(b, outer_starts, outer_sizes), self.element, self.axis)
        return box(b, cover, offsets, sizes)

    def write(self, b: Writer, starts: Sequence[Index], value: Instruction) -> None:
        outer_starts, outer_sizes, offsets = self._cover(b, starts, value.shape.dimensions)
        cover = repacked(b, self.inner.read(b, outer_starts, outer_sizes), self.element, self.axis)
        cover = with_box(b, cover, offsets, value)
        self.inner.write(b, outer_starts, repacked(b, cover, self.had, self.axis))

    def mapped(self, function: Mapper) -> Source:
        return dataclasses.replace(self, inner=self.inner.mapped(function))

    def _cover(
        self, b: Writer, starts: Sequence[Index], sizes: Sequence[int]
    ) -> tuple[tuple[Index, ...], tuple[int, ...], tuple[Index, ...]]:
        """The starts and sizes of the inner rows that hold a box, and the box's place in them."""
        axis, offset = self.axis, b.index(0)
        if self.element.bits >= self.had.bits:
            count = self.element.bits // self.had.bits
            first, rows = b.multiply(starts[axis], count), sizes[axis] * count
        else:
            count, limit = self.had.bits // self.element.bits, self.inner.dimensions[axis]
            rows = min((sizes[axis] + 2 * count - 2) // count, limit)
            first = b.minimum(b.divide(starts[axis], count), limit - rows)
            offset = b.subtract(starts[axis], b.multiply(first, count))
        offsets = _replaced([0] * len(sizes), axis, offset)
        return _replaced(starts, axis, first), _fixed(_replaced(sizes, axis, rows)), offsets


def box(b: Writer, x: Instruction, starts: Sequence[Index], sizes: Sequence[int]) -> Instruction:
    if tuple(sizes) == x.shape.dimensions:
        return x
    return b.dynamic_slice(x, *map(b.index, starts), dynamic_slice_sizes=sizes)


def with_box(b: Writer, x: Instruction, starts: Sequence[Index], new: Instruction) -> Instruction:
    if new.shape.dimensions == x.shape.dimensions:
        return new
    return b.dynamic_update_slice(x, new, *map(b.index, starts))


def _plain(x: Index) -> Index:
    number = known(x)
    return x if number is None else number


def _replaced(values: Sequence[Index], axis: int, new: Index) -> tuple[Index, ...]:
    return (*values[:axis], new, *values[axis + 1 :])


def _fixed(sizes: Sequence[Index]) -> tuple[int, ...]:
    if any(isinstance(each, Instruction) for each in sizes):
        raise NotImplementedError("it reshapes a ref whose size is given at run time")
    return tuple(sizes)  # type: ignore[arg-type]
