"""Sums of products: the dots and convolution."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind, Printed
from hlokit.ops.registry import (
    WINDOW,
    declare,
    declared,
    numbered,
)

OPERAND_PRECISION = Attribute(
    "operand_precision",
    Kind.CHOICES,
    "precision_config.operand_precision",
    (),
    choices=numbered("default high highest"),
)
ALGORITHM = Attribute(
    "algorithm",
    Kind.CHOICE,
    "precision_config.algorithm",
    "unset",
    choices=numbered(
        "unset dot_any_f8_any_f8_f32 dot_any_f8_any_f8_f32_fast_accum dot_f16_f16_f16 "
        "dot_f16_f16_f32 dot_bf16_bf16_bf16 dot_bf16_bf16_f32 dot_bf16_bf16_f32_x3 "
        "dot_bf16_bf16_f32_x6 dot_tf32_tf32_f32 dot_tf32_tf32_f32_x3 dot_f32_f32_f32 "
        "dot_f64_f64_f64 dot_bf16_bf16_f32_x9"
    ),
)
DIM_LABELS = Attribute("dim_labels", Kind.DIM_LABELS, "convolution_dimension_numbers")
GROUP_COUNTS = tuple(
    Attribute(name, Kind.INT, name, 1) for name in ("feature_group_count", "batch_group_count")
)


def _dot_dimensions(field: str) -> list[Attribute]:
    return [
        Attribute(
            f"{side}_{role}_dims", Kind.INTS, f"{field}.{side}_{role}_dimensions", (), printed
        )
        for side in ("lhs", "rhs")
        for role, printed in (("batch", Printed.UNLESS_DEFAULT), ("contracting", Printed.ALWAYS))
    ]


declare("dot", 2, *_dot_dimensions("dot_dimension_numbers"), OPERAND_PRECISION, ALGORITHM)(declared)
declare("scaled-dot", 4, *_dot_dimensions("dot_dimension_numbers"), OPERAND_PRECISION, ALGORITHM)(
    declared
)
declare(
    "ragged-dot",
    3,
    *_dot_dimensions("ragged_dot_dimension_numbers.dot_dimension_numbers"),
    Attribute(
        "lhs_ragged_dims",
        Kind.INTS,
        "ragged_dot_dimension_numbers.lhs_ragged_dimensions",
        (),
        Printed.ALWAYS,
    ),
    Attribute("rhs_group_dims", Kind.INTS, "ragged_dot_dimension_numbers.rhs_group_dimensions", ()),
    OPERAND_PRECISION,
    ALGORITHM,
)(declared)
declare(
    "convolution",
    2,
    WINDOW,
    DIM_LABELS,
    *GROUP_COUNTS,
    Attribute(
        "convolution_kind",
        Kind.CHOICE,
        "conv_kind",
        "unset",
        choices=numbered("unset fprop dgrad wgrad"),
    ),
    OPERAND_PRECISION,
    ALGORITHM,
    Attribute("sparsity_config", Kind.SPARSITY, "sparsity_config", None),
)(declared)
