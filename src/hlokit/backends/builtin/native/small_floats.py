"""Floats of 8 bits or fewer, which a register holds as their code, to and from `float`."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from hlokit.backends.builtin.native.ir_builder import Register
from hlokit.ir.element_type import ElementType

_MANTISSA = 23  # bits of a `float`


class _Format(NamedTuple):
    """The formats spend their last codes differently, so those are read from ml_dtypes. Each pair
    has the code of a positive number and of its negative."""

    mantissa: int
    rebias: int  # what its exponent lacks of a `float`'s
    least: float
    least_normal: float
    sign: int  # the bit, or 0 if it has none
    greatest: int  # of the finite codes
    zeros: tuple[int, int]
    overflows: tuple[int, int]
    nans: tuple[int, int]
    has_infinity: bool


@functools.cache
def _format(element_type: ElementType) -> _Format:
    dtype, info = element_type.dtype, ml_dtypes.finfo(element_type.dtype)

    def codes(number: float) -> tuple[int, int]:
        with np.errstate(all="ignore"):
            first, second = np.array([number, -number], np.float32).astype(dtype).view(np.uint8)
        return int(first), int(second)

    return _Format(
        info.nmant,
        127 - (codes(1)[0] >> info.nmant),
        float(info.smallest_subnormal),
        float(info.smallest_normal),
        0 if element_type.is_unsigned_float else 1 << (element_type.bits - 1),
        codes(float(info.max))[0],
        codes(0.0),
        codes(math.inf),
        codes(math.nan),
        math.isinf(np.float32(math.inf).astype(dtype)),
    )


def widened(code: Register, element_type: ElementType) -> Register:
    form, code = _format(element_type), code.cast("zext", "i32")
    size = code & ((form.sign or 256) - 1)
    normal = (size << (_MANTISSA - form.mantissa)) + (form.rebias << _MANTISSA)
    subnormal = size.cast("sitofp", "float") * form.least if form.sign else form.least
    x = size.test("ult", 1 << form.mantissa).choose(subnormal, normal.cast("bitcast", "float"))
    if form.has_infinity:
        x = size.test("ugt", form.greatest).choose(math.inf, x)
    if form.greatest + 1 < (form.sign or 256):
        x = size.test("ugt", form.greatest + form.has_infinity).choose(math.nan, x)
    elif not form.zeros[1]:  # the code of -0 is its NaN
        x = code.test("eq", form.sign).choose(math.nan, x)
    sign = (code & form.sign) << (32 - element_type.bits)
    return (x.bits() | sign).cast("bitcast", "float")


def narrowed(x: Register, element_type: ElementType) -> Register:
    """To nearest, ties to even."""
    if element_type.is_unsigned_float:
        return _power_of_two(x)
    form, size = _format(element_type), x.intrinsic("fabs")
    bits, dropped = size.bits(), _MANTISSA - form.mantissa
    rounded = (bits + (((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1))) >> dropped
    # Beside this number, the hardware rounds to whole steps of the least subnormal.
    rounder = x.like(form.least * 2**_MANTISSA)
    code = size.test("olt", form.least_normal).choose(
        (size + rounder).bits() - rounder.bits(), rounded - (form.rebias << form.mantissa)
    )
    is_negative = x.bits().test("slt", 0)

    def signed(pair: tuple[int, int]) -> Register:
        return is_negative.choose(code.like(pair[1]), pair[0])

    result = code.test("eq", 0).choose(signed(form.zeros), code | signed((0, form.sign)))
    result = code.test("ugt", form.greatest).choose(signed(form.overflows), result)
    return x.test("uno", x).choose(signed(form.nans), result).cast("trunc", "i8")


def _power_of_two(x: Register) -> Register:
    """As f8e8m0fnu, which has no zero. Ties go up."""
    nearest = (x.bits() + (1 << (_MANTISSA - 1))) >> _MANTISSA
    # Before 0.7, ml_dtypes rounds up all that is above the least value, and the tiers must agree.
    least = 2.0**-127
    is_eager = np.float32(1.25 * least).astype(ml_dtypes.float8_e8m0fnu).view(np.uint8)
    code = (x.test("ogt", least) if is_eager else x.test("oge", 1.5 * least)).choose(nearest, 0)
    return x.test("ogt", 0).choose(code, 255).cast("trunc", "i8")
