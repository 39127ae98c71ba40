"""Random numbers."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind
from hlokit.ops.registry import (
    at_least,
    declare,
    declared,
    numbered,
)

declare(
    "rng",
    at_least(0),
    Attribute(
        "distribution", Kind.CHOICE, "distribution", choices=numbered("rng_uniform rng_normal", 1)
    ),
    side_effect=True,
)(declared)
declare(
    "rng-bit-generator",
    1,
    Attribute(
        "algorithm",
        Kind.CHOICE,
        "rng_algorithm",
        choices=numbered("rng_default rng_three_fry rng_philox"),
    ),
)(declared)
declare("rng-get-and-update-state", 0, Attribute("delta", Kind.INT, "delta"), side_effect=True)(
    declared
)
