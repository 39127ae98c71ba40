"""Ops that bring values in, group them or order them, and compute nothing."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind, Printed
from hlokit.ops.registry import (
    at_least,
    declare,
    declared,
)

declare(
    "parameter",
    0,
    Attribute("number", Kind.INT, "parameter_number", printed=Printed.IN_PARENTHESES),
    Attribute(
        "parameter_replication",
        Kind.BOOLS,
        "parameter_replication.replicated_at_leaf_buffers",
        None,
    ),
)(declared)
declare(
    "constant", 0, Attribute("literal", Kind.LITERAL, "literal", printed=Printed.IN_PARENTHESES)
)(declared)
declare("tuple after-all", at_least(0))(declared)
declare("get-tuple-element", 1, Attribute("index", Kind.INT, "tuple_index"))(declared)
declare("add-dependency", 2)(declared)
declare("copy copy-done opt-barrier", 1)(declared)
declare(
    "copy-start",
    1,
    Attribute("cross_program_prefetch_index", Kind.INT, "cross_program_prefetch_index", None),
)(declared)
declare("domain", 1, Attribute("domain", Kind.DOMAIN, "domain_entry_sharding"))(declared)
