"""From what is handy to write in Python to the shapes, literals and attributes of the IR."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from hlokit.errors import EditError
from hlokit.ir.attributes import Alias, PaddingDimension, SliceDimension, WindowDimension
from hlokit.ir.devices import ListedGroups
from hlokit.ir.element_type import ELEMENT_TYPES, ElementType
from hlokit.ir.instruction import frozen
from hlokit.ir.literal import Literal
from hlokit.ir.op import Attribute, Kind
from hlokit.ir.shape import TOKEN_SHAPE, Shape

ShapeLike = Shape | str | Sequence[int]

_ARRAY = re.compile(r"(\w+)\[((?:[0-9]{1,19}(?:, ?[0-9]{1,19})*)?)\]")
_PYTHON_TYPES = {"b": "pred", "i": "s32", "u": "u32", "f": "f32", "c": "c64"}


def as_element_type(value: ElementType | str) -> ElementType:
    found = ELEMENT_TYPES.get(str(value))
    if found is None or not found.is_array:
        raise EditError(f"{value!r} is not the element type of an array, such as 'f32'")
    return found


def as_shape(value: ShapeLike, element_type: ElementType | None = None) -> Shape:
    """A shape, text such as `f32[2,3]`, or the sizes of an array of `element_type`."""
    if isinstance(value, Shape):
        return value
    if value == "token[]":
        return TOKEN_SHAPE
    if isinstance(value, str) and (match := _ARRAY.fullmatch(value)):
        return Shape.array(as_element_type(match[1]), map(int, re.findall(r"\d+", match[2])))
    if element_type and isinstance(value, list | tuple):
        return Shape.array(element_type, _integers(value))
    raise EditError(f"{value!r} is not a shape: write 'f32[2,3]', or use hlokit.parse_shape")


def as_literal(value: Any, shape: Shape | None, element_type: ElementType | None) -> Literal:
    """Python's numbers become 32-bit unless told, and NumPy's keep their type."""
    import numpy as np

    if isinstance(value, Literal):
        return value
    if isinstance(value, tuple) and (shape is None or shape.is_tuple):
        shapes = shape.tuple_shapes if shape else [None] * len(value)
        pairs = zip(value, shapes, strict=True)
        elements = tuple(as_literal(each, part, element_type) for each, part in pairs)
        return Literal(Shape.tuple_of(each.shape for each in elements), None, elements)
    given = np.asarray(value)
    own = ElementType.from_dtype(given.dtype)
    if own is None:
        raise EditError(f"HLO has no element type for NumPy's {given.dtype}")
    if not hasattr(value, "dtype"):
        own = ELEMENT_TYPES[_PYTHON_TYPES.get(given.dtype.kind, str(own))]
    wanted = as_element_type(shape.element_type if shape else element_type or own)
    if given.dtype.kind == "c" and not wanted.is_complex:
        raise EditError(f"a complex value does not fit in {wanted}")
    with np.errstate(all="ignore"):
        data = given.astype(wanted.dtype)
    if not wanted.is_inexact and data.tolist() != given.tolist():
        raise EditError(f"the value does not fit in {wanted}")
    return Literal.from_value(np.broadcast_to(data, shape.dimensions) if shape else data, shape)


def as_attribute(attribute: Attribute, value: Any) -> Any:
    """What cannot be converted is left for the op's rule to refuse."""
    try:
        return frozen(_CONVERTERS[attribute.kind](value))
    except (KeyError, TypeError):
        return frozen(value)


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, values))


def _rows(make: Callable[..., Any]) -> Callable[[Any], tuple[Any, ...]]:
    """Each row is its fields in order, its fields by name, or only its first."""

    def row(fields: Any) -> Any:
        if isinstance(fields, dict):
            return make(**fields)
        return make(*frozen(fields)) if isinstance(fields, list | tuple) else make(fields)

    return lambda rows: tuple(map(row, rows))


def _groups(value: Any) -> Any:
    return value if hasattr(value, "groups") else ListedGroups(tuple(map(_integers, value)))


_CONVERTERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.INT: operator.index,
    Kind.INTS: lambda value: _integers([value] if isinstance(value, int) else value),
    Kind.SHAPE: as_shape,
    Kind.SHAPES: lambda shapes: tuple(map(as_shape, shapes)),
    Kind.WINDOW: _rows(WindowDimension),
    Kind.PADDING: _rows(PaddingDimension),
    Kind.SLICE: _rows(SliceDimension),
    Kind.ALIASES: _rows(Alias),
    Kind.REPLICA_GROUPS: _groups,
}
