"""Ops that move data to or from the host, or between two devices."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind
from hlokit.ops.registry import (
    CHANNEL_ID,
    declare,
    declared,
    flag,
)

_CHANNEL = (CHANNEL_ID, flag("is_host_transfer"))

declare(
    "infeed", 1, Attribute("infeed_config", Kind.STRING, "infeed_config", ""), side_effect=True
)(declared)
# Unset, outfeed_shape is the shape of the data.
declare(
    "outfeed",
    2,
    Attribute("outfeed_shape", Kind.SHAPE, "outfeed_shape", None),
    Attribute("outfeed_config", Kind.STRING, "outfeed_config", ""),
    side_effect=True,
)(declared)
declare("send", 2, *_CHANNEL, side_effect=True)(declared)
declare("send-done recv recv-done", 1, *_CHANNEL, side_effect=True)(declared)
