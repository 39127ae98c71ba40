"""The bits of values: as another type, and as a TPU packs narrow rows into wider ones."""

from __future__ import annotations

from hlokit.custom_calls.mosaic.writer import Writer
from hlokit.ir.element_type import ELEMENT_TYPES, ElementType
from hlokit.ir.instruction import Instruction


def unsigned_type(element: ElementType) -> ElementType:
    return element if element is ElementType.PRED else ELEMENT_TYPES[f"u{element.bits}"]


def same_bits(b: Writer, x: Instruction, to: ElementType) -> Instruction:
    if x.shape.element_type.is_float or to.is_float:
        return x if x.shape.element_type is to else b.bitcast_convert(x, element_type=to)
    return b.cast(x, to)


def unsigned(b: Writer, x: Instruction) -> Instruction:
    return same_bits(b, x, unsigned_type(x.shape.element_type))


def repacked(b: Writer, x: Instruction, to: ElementType, axis: int) -> Instruction:
    """Neighbours along `axis` share a wider element, the first in its low bits."""
    had, rank = x.shape.element_type.bits, x.shape.rank
    if had == to.bits:
        return same_bits(b, x, to)
    before, (rows, *after) = x.shape.dimensions[:axis], x.shape.dimensions[axis:]
    wide = unsigned_type(to if to.bits > had else x.shape.element_type)
    narrow = min(had, to.bits)
    count = wide.bits // narrow
    bits = b.cast(unsigned(b, x), wide)
    if to.bits > had:
        bits = b.reshaped(bits, (*before, rows // count, count, *after))
    else:
        kept = [each for each in range(rank + 1) if each != axis + 1]
        bits = b.broadcast(bits, dimensions=kept, shape=(*before, rows, count, *after))
    shifts = b.multiply(b.iota(shape=bits.shape, iota_dimension=axis + 1), narrow)
    if to.bits > had:
        return same_bits(b, b.fold(b.shift_left(bits, shifts), [axis + 1], "or"), to)
    parts = b.cast(b.shift_right_logical(bits, shifts), unsigned_type(to))
    return same_bits(b, b.reshaped(parts, (*before, rows * count, *after)), to)
