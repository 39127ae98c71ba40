"""Shapes and layouts, to and from protos."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from hlokit.errors import HloError, ParseError
from hlokit.formats.proto.schema import Fields, Message, decode, encode, message_class
from hlokit.ir.element_type import ELEMENT_TYPES, ElementType
from hlokit.ir.shape import UNBOUNDED, Layout, ProgramShape, Shape

MAX_NESTING = 90
"""Protobuf stops at 100 levels of messages, and some of those are around the shape."""

_BY_NUMBER = {each.number: each for each in ELEMENT_TYPES.values()}


def read_shape(proto: Message) -> Shape:
    return decode_shape(encode(proto))


@functools.lru_cache(maxsize=4096)
def decode_shape(data: bytes) -> Shape:
    proto = decode("ShapeProto", data)
    element_type = _element_type(proto.element_type)
    if not element_type.is_array:
        parts = tuple(map(read_shape, proto.tuple_shapes))
        if element_type is ElementType.BUFFER and [part.is_array for part in parts] != [True]:
            raise ParseError("a buffer must hold exactly one array")
        if parts and element_type not in (ElementType.TUPLE, ElementType.BUFFER):
            raise ParseError(f"a shape of type {element_type} has elements")
        return Shape(element_type, tuple_shapes=parts)
    dimensions, dynamic = tuple(proto.dimensions), tuple(proto.is_dynamic_dimension)
    if len(dynamic) not in (0, len(dimensions)):
        raise ParseError(f"a shape has {len(dimensions)} dimensions and {len(dynamic)} flags")
    for at, size in enumerate(dimensions):
        if size < 0 and not (size == UNBOUNDED and dynamic and dynamic[at]):
            raise ParseError(f"a shape has a dimension of size {size}")
    large = [size for size in dimensions if size > 1]
    if len(large) > 63 or math.prod(large, start=element_type.itemsize) >= 2**63:
        raise ParseError("the size of a shape does not fit in a 64-bit integer")
    layout = _layout(proto.layout) if proto.HasField("layout") or not dimensions else None
    if layout and len(layout.minor_to_major) != len(dimensions):
        count = len(layout.minor_to_major)
        raise ParseError(f"a shape has rank {len(dimensions)}, but its layout lists {count}")
    return Shape(element_type, dimensions, dynamic, layout)


@functools.lru_cache(maxsize=4096)
def write_shape(shape: Shape) -> Message:
    """The message is shared: it is for copying into others."""
    return message_class("ShapeProto")(**_shape_fields(shape, 0))


def read_program_shape(proto: Message) -> ProgramShape:
    return ProgramShape(tuple(map(read_shape, proto.parameters)), read_shape(proto.result))


def write_program_shape(shape: ProgramShape, names: Iterable[str] = ()) -> Fields:
    return {
        "parameters": list(map(write_shape, shape.parameters)),
        "result": write_shape(shape.result),
        "parameter_names": list(names) or [f"p{at}" for at in range(len(shape.parameters))],
    }


def _element_type(number: int) -> ElementType:
    if number not in _BY_NUMBER:
        raise ParseError(
            f"unknown element type number {number}" if number else "a shape is missing"
        )
    return _BY_NUMBER[number]


def _layout(proto: Message) -> Layout:
    index, pointer = proto.index_primitive_type, proto.pointer_primitive_type
    return Layout(
        tuple(proto.minor_to_major),
        tuple(tuple(tile.dimensions) for tile in proto.tiles),
        proto.tail_padding_alignment_in_elements or 1,
        _element_type(index) if index else None,
        _element_type(pointer) if pointer else None,
        proto.element_size_in_bits,
        proto.memory_space,
        tuple((split.dimension, tuple(split.split_indices)) for split in proto.split_configs),
        read_shape(proto.physical_shape) if proto.HasField("physical_shape") else None,
        proto.dynamic_shape_metadata_prefix_bytes,
    )


def _shape_fields(shape: Shape, depth: int) -> Fields:
    if depth > MAX_NESTING:
        raise HloError(f"a proto cannot hold tuples nested more than {MAX_NESTING} deep")
    return {
        "element_type": shape.element_type.number,
        "dimensions": shape.dimensions,
        "is_dynamic_dimension": shape.dynamic or (False,) * shape.rank,
        "tuple_shapes": [_shape_fields(part, depth + 1) for part in shape.tuple_shapes],
        "layout": shape.layout and _layout_fields(shape.layout, depth),
    }


def _layout_fields(layout: Layout, depth: int) -> Fields:
    return {
        "minor_to_major": layout.minor_to_major,
        "tiles": [{"dimensions": tile} for tile in layout.tiles],
        "tail_padding_alignment_in_elements": layout.tail_padding_alignment,
        "index_primitive_type": layout.index_type and layout.index_type.number,
        "pointer_primitive_type": layout.pointer_type and layout.pointer_type.number,
        "element_size_in_bits": layout.element_size_in_bits,
        "memory_space": layout.memory_space,
        "split_configs": [
            {"dimension": dimension, "split_indices": indices}
            for dimension, indices in layout.split_configs
        ],
        "physical_shape": layout.physical_shape and _shape_fields(layout.physical_shape, depth + 2),
        "dynamic_shape_metadata_prefix_bytes": layout.metadata_prefix_bytes,
    }
