"""Ops that compute each element of the result from the same element of their operands."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind
from hlokit.ops.registry import (
    declare,
    declared,
)

declare(
    "abs acos acosh asin asinh atanh cbrt ceil cosh cosine count-leading-zeros erf exponential exponential-minus-one floor imag is-finite log log-plus-one logistic negate not popcnt real round-nearest-afz round-nearest-even rsqrt sign sine sinh sqrt tan tanh convert",
    1,
    elementwise=True,
)(declared)
declare("add and maximum minimum mulhi multiply or xor", 2, elementwise=True, commutative=True)(
    declared
)
declare(
    "atan2 complex divide power remainder shift-left shift-right-arithmetic shift-right-logical subtract stochastic-convert",
    2,
    elementwise=True,
)(declared)
declare("clamp select", 3, elementwise=True)(declared)
declare(
    "compare",
    2,
    Attribute(
        "direction",
        Kind.CHOICE,
        "comparison_direction",
        choices={name: name for name in ("EQ", "NE", "GE", "GT", "LE", "LT")},
    ),
    # Unset, it follows from the operands' element type.
    Attribute(
        "type",
        Kind.CHOICE,
        "comparison_type",
        None,
        choices={name: name for name in ("FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED")},
    ),
    elementwise=True,
)(declared)
declare(
    "reduce-precision",
    1,
    Attribute("exponent_bits", Kind.INT, "exponent_bits"),
    Attribute("mantissa_bits", Kind.INT, "mantissa_bits"),
    elementwise=True,
)(declared)
# Not elementwise: between types of different widths it adds or drops a dimension.
declare("bitcast-convert", 1)(declared)
