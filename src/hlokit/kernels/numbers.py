"""How element types relate: which type does the arithmetic of another, and its bits and limits."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np

from hlokit.ir.element_type import ElementType
from hlokit.ir.value import Array


@functools.cache
def type_of(dtype: np.dtype[Any]) -> ElementType:
    element_type = ElementType.from_dtype(dtype)
    assert element_type is not None, dtype
    return element_type


@functools.cache
def working_type(*element_types: ElementType) -> ElementType:
    """The type with quick NumPy loops that holds every value of these."""
    return type_of(np.result_type(*(_widened(each).dtype for each in element_types)))


def _widened(element_type: ElementType) -> ElementType:
    if element_type.is_float and element_type.bits < 32:
        return ElementType.F32
    return integer_type(8, element_type.is_signed) if element_type.bits < 8 else element_type


def integer_type(bits: int, signed: bool) -> ElementType:
    return ElementType[f"{'S' if signed else 'U'}{bits}"]


def limits(element_type: ElementType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    count = 1 << element_type.bits
    return (-count // 2, count // 2 - 1) if element_type.is_signed else (0, count - 1)


def float_format(element_type: ElementType) -> tuple[int, int]:
    """The bits of the exponent, and the stored bits of the mantissa."""
    info = ml_dtypes.finfo(element_type.dtype)
    return info.nexp, info.nmant


def bits_of(array: Array, signed: bool = False) -> Array:
    """The same memory, as integers of the same size."""
    return array.view(_INTEGERS[array.itemsize, signed])


def total_order(array: Array) -> Array:
    """Signed integers that order as these floats do in -NaN < -inf < -0 < +0 < inf < NaN."""
    if array.itemsize == 1:  # some of these types have no sign, or spend -0 on NaN
        array = array.astype(np.float32)
    bits = bits_of(array, signed=True)
    top = 8 * array.itemsize - 1
    flips = bits >> top
    flips &= (1 << top) - 1
    flips ^= bits
    return flips


_SAMPLE = 1024  # elements of a mask


def choose(condition: Array, on_true: Array, on_false: Array) -> Array:
    """`np.where` for values of one dtype. The result may lack dimensions that would only repeat."""
    if condition.size == 1:
        return on_true if condition else on_false
    if condition.size < 2048 or on_true.itemsize > 8:
        return np.where(condition, on_true, on_false)
    # np.where branches on each element, which costs most on the masks that data gives.
    line = condition[(-1,) * (condition.ndim - 1)][:_SAMPLE]
    if len(line) >= 64 and np.count_nonzero(line[1:] != line[:-1]) <= len(line) // 64:
        return np.where(condition, on_true, on_false)
    base = bits_of(on_false)
    chosen: Array = (bits_of(on_true) ^ base) * condition.view(np.uint8)
    chosen ^= base
    return chosen.view(on_true.dtype)


_INTEGERS = {
    (size, kind == "i"): np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"
}
