"""Ops in which a group of devices takes part."""

from __future__ import annotations

from hlokit.ir.devices import ListedGroups
from hlokit.ir.op import Attribute, Kind, Printed
from hlokit.ops.registry import (
    CHANNEL_ID,
    DIMENSIONS,
    TO_APPLY,
    at_least,
    declare,
    declared,
    flag,
)

_GROUPS = (
    CHANNEL_ID,
    Attribute(
        "replica_groups", Kind.REPLICA_GROUPS, "replica_groups", ListedGroups(), Printed.ALWAYS
    ),
)
_CONSTRAIN = flag("constrain_layout")
_GLOBAL_IDS = flag("use_global_device_ids")
_MODE = Attribute("mode", Kind.TEXT, "", None)
_PERMUTE = (
    CHANNEL_ID,
    Attribute("source_target_pairs", Kind.INT_LISTS, "source_target_pairs"),
    Attribute("slice_sizes", Kind.INT_LISTS, "dynamic_slice_sizes", ()),
)
_SPLIT = Attribute("dimensions", Kind.INTS, "dimensions", ())

declare("replica-id partition-id", 0)(declared)
declare("all-gather", at_least(1), *_GROUPS, _CONSTRAIN, DIMENSIONS, _GLOBAL_IDS)(declared)
declare(
    "all-gather-start", at_least(1), *_GROUPS, _CONSTRAIN, DIMENSIONS, _GLOBAL_IDS, side_effect=True
)(declared)
declare("all-reduce", at_least(1), *_GROUPS, _CONSTRAIN, _GLOBAL_IDS, _MODE, TO_APPLY)(declared)
declare(
    "all-reduce-start",
    at_least(1),
    *_GROUPS,
    _CONSTRAIN,
    _GLOBAL_IDS,
    _MODE,
    TO_APPLY,
    side_effect=True,
)(declared)
declare(
    "reduce-scatter", at_least(1), *_GROUPS, _CONSTRAIN, _GLOBAL_IDS, _MODE, DIMENSIONS, TO_APPLY
)(declared)
declare("all-to-all", at_least(1), *_GROUPS, _CONSTRAIN, _SPLIT)(declared)
declare("ragged-all-to-all", 6, *_GROUPS, _SPLIT)(declared)
declare(
    "collective-broadcast",
    at_least(1),
    *_GROUPS,
    flag("has_dynamic_root", printed=Printed.IF_SET),
    side_effect=True,
)(declared)
declare("collective-permute", at_least(1), *_PERMUTE)(declared)
declare("collective-permute-start", at_least(1), *_PERMUTE, side_effect=True)(declared)
declare("all-gather-done all-reduce-done collective-permute-done", 1, side_effect=True)(declared)
