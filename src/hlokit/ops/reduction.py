"""Ops that apply a computation across elements: reductions, scans, maps and sorts."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind, Printed
from hlokit.ops.registry import (
    DIMENSIONS,
    TO_APPLY,
    WINDOW,
    at_least,
    declare,
    declared,
    flag,
)

declare("reduce", at_least(2), DIMENSIONS, TO_APPLY)(declared)
declare("reduce-window", at_least(2), WINDOW, TO_APPLY)(declared)
declare(
    "select-and-scatter",
    3,
    WINDOW,
    Attribute("select", Kind.COMPUTATION, "called_computation_ids"),
    Attribute("scatter", Kind.COMPUTATION, "called_computation_ids"),
)(declared)
declare(
    "scan",
    at_least(1),
    DIMENSIONS,
    Attribute("num_carries", Kind.INT, "num_carries"),
    flag("is_reverse"),
    Attribute("is_associative", Kind.BOOL, "is_associative", None),
    TO_APPLY,
)(declared)
declare("map", at_least(1), Attribute("dimensions", Kind.INTS, "dimensions", None), TO_APPLY)(
    declared
)
declare("sort", at_least(1), DIMENSIONS, flag("is_stable"), TO_APPLY)(declared)
declare(
    "topk",
    1,
    Attribute("k", Kind.INT, "k"),
    Attribute("largest", Kind.BOOL, "largest", True, Printed.ALWAYS),
    Attribute("is_stable", Kind.BOOL, "is_stable", True, Printed.IF_SET),
)(declared)
