"""Ops that run whole computations: calls, fusions, loops, branches and async work."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind
from hlokit.ops.registry import (
    ALIASING,
    CALLS,
    TO_APPLY,
    at_least,
    declare,
    declared,
    flag,
)

_THREAD = Attribute("async_execution_thread", Kind.STRING, "async_execution_thread", "main")

declare("call", at_least(0), TO_APPLY, flag("is_composite"))(declared)
declare(
    "fusion",
    at_least(0),
    Attribute(
        "kind",
        Kind.CHOICE,
        "fusion_kind",
        choices={name: name for name in ("kLoop", "kInput", "kOutput", "kCustom")},
    ),
    ALIASING,
    CALLS,
)(declared)
declare(
    "while",
    1,
    Attribute("condition", Kind.COMPUTATION, "called_computation_ids"),
    Attribute("body", Kind.COMPUTATION, "called_computation_ids"),
)(declared)
# On a pred, text spells the two branches true_computation and false_computation.
declare(
    "conditional",
    at_least(2),
    Attribute("branch_computations", Kind.COMPUTATIONS, "called_computation_ids"),
)(declared)
declare("async-start", at_least(0), _THREAD, ALIASING, CALLS)(declared)
# Only the start holds the computation; the others reach it through their first operand.
declare("async-update", at_least(1), ALIASING)(declared)
declare("async-done", 1)(declared)
