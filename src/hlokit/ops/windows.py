"""How many places a window takes as it slides over an array."""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.ir.attributes import WindowDimension
from hlokit.ops import expect
from hlokit.ops.shapes import Extent


def slide(window: Sequence[WindowDimension], base: Sequence[Extent]) -> list[Extent]:
    expect.length("window", window, len(base))
    places = []
    for at, (each, (size, dynamic)) in enumerate(zip(window, base)):
        steps = {
            "size": each.size,
            "stride": each.stride,
            "lhs_dilate": each.base_dilation,
            "rhs_dilate": each.window_dilation,
        }
        for name, number in steps.items():
            expect.within(f"the window's {name} in dimension {at}", number, 1)
        padded = each.padding_low + _dilated(size, each.base_dilation) + each.padding_high
        room = padded - _dilated(each.size, each.window_dilation)
        places.append((max(room // each.stride + 1, 0), dynamic))
    return places


def _dilated(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1 if size else 0
