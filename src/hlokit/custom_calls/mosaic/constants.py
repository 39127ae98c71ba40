"""The values of a kernel's constants."""

from __future__ import annotations

import numpy as np

from hlokit.custom_calls.mosaic.code import Dense, Operation
from hlokit.ir.element_type import ElementType
from hlokit.ir.value import Array


def value_of(constant: Operation) -> Array:
    """A scalar if all its elements are equal."""
    element, given = constant.type.shape.element_type, constant["value"]
    if isinstance(given, int):
        return np.array(given).astype(element.dtype)
    if not isinstance(given, Dense) or given.type != constant.type:
        raise ValueError("a constant is not of its own type")
    count = constant.type.size
    if element is ElementType.PRED:
        flat = _truths(np.frombuffer(given.data, np.uint8), count)
    elif constant.type.name == "index":
        flat = np.frombuffer(given.data, np.int64).astype(element.dtype)
    else:
        flat = np.frombuffer(given.data, element.dtype)
    return flat.reshape(() if flat.size == 1 else constant.type.dimensions)


def _truths(data: Array, count: int) -> Array:
    """One byte for all, a byte for each, or a bit for each, as MLIR's versions differ."""
    if data.size == count or (data.size == 1 and (count > 8 or data[0] in (0, 0xFF))):
        return data.astype(bool)
    if data.size != -(-count // 8):
        raise ValueError("a constant has the wrong size")
    return np.unpackbits(data, count=count, bitorder="little").astype(bool)
