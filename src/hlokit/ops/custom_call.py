"""The custom call: work that HLO names but does not define."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind
from hlokit.ops.contraction import DIM_LABELS, GROUP_COUNTS, OPERAND_PRECISION
from hlokit.ops.registry import (
    ALIASING,
    WINDOW,
    at_least,
    declare,
    declared,
    flag,
    numbered,
)

declare(
    "custom-call",
    at_least(0),
    WINDOW._replace(default=None),
    DIM_LABELS._replace(default=None),
    *GROUP_COUNTS,
    OPERAND_PRECISION,
    Attribute(
        "padding_type",
        Kind.CHOICE,
        "padding_type",
        "PADDING_INVALID",
        choices=numbered("PADDING_INVALID PADDING_VALID PADDING_SAME"),
    ),
    Attribute("custom_call_target", Kind.STRING, "custom_call_target"),
    Attribute("operand_layout_constraints", Kind.SHAPES, "operand_shapes_with_layout", None),
    flag("custom_call_has_side_effect"),
    Attribute("literal", Kind.LITERAL, "literal", None),
    ALIASING,
    Attribute(
        "schedule",
        Kind.CHOICE,
        "custom_call_schedule",
        "SCHEDULE_NONE",
        choices=numbered("SCHEDULE_NONE SCHEDULE_LATEST SCHEDULE_EARLIEST"),
    ),
    Attribute(
        "api_version",
        Kind.CHOICE,
        "custom_call_api_version",
        "API_VERSION_ORIGINAL",
        choices=numbered(
            "API_VERSION_UNSPECIFIED API_VERSION_ORIGINAL API_VERSION_STATUS_RETURNING "
            "API_VERSION_STATUS_RETURNING_UNIFIED API_VERSION_TYPED_FFI"
        ),
    ),
    Attribute("called_computations", Kind.COMPUTATIONS, "called_computation_ids", ()),
    side_effect=lambda instruction: instruction["custom_call_has_side_effect"],
)(declared)
