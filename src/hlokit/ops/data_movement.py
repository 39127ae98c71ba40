"""Ops that rearrange elements in ways fixed by their attributes."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind, Printed
from hlokit.ops.registry import (
    DIMENSIONS,
    at_least,
    declare,
    declared,
)

declare("iota", 0, Attribute("iota_dimension", Kind.INT, "dimensions"))(declared)
declare("broadcast", 1, Attribute("dimensions", Kind.INTS, "dimensions", (), Printed.ALWAYS))(
    declared
)
declare("reshape", 1, Attribute("inferred_dimension", Kind.INT, "dimensions", -1))(declared)
declare("dynamic-reshape", at_least(1))(declared)
declare("bitcast", 1)(declared)
declare("transpose reverse get-dimension-size", 1, DIMENSIONS)(declared)
declare("set-dimension-size", 2, DIMENSIONS)(declared)
declare("concatenate", at_least(1), DIMENSIONS)(declared)
declare("slice", 1, Attribute("slice", Kind.SLICE, "slice_dimensions"))(declared)
declare("pad", 2, Attribute("padding", Kind.PADDING, "padding_config"))(declared)
