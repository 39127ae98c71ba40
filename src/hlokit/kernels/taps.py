"""The geometry of a window: which elements each of its positions, or taps, ever covers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hlokit.ir.attributes import WindowDimension
from hlokit.ir.value import Array


class Tap(NamedTuple):
    """The outputs for which a tap lies on an element, not on padding or a hole, and those
    elements."""

    outputs: slice
    inputs: slice


def line_taps(window: WindowDimension, size: int, outputs: int) -> list[Tap]:
    """Those of one dimension that cover anything, in order."""
    stride, spacing = window.stride, window.base_dilation
    period = spacing // math.gcd(stride, spacing)
    step = period * stride // spacing
    taps = []
    low, dilation = window.padding_low, window.window_dilation
    earliest = max(0, (low - (outputs - 1) * stride) // dilation)
    for position in range(earliest, min(window.size, (low + size * spacing) // dilation + 1)):
        origin = position * dilation - low
        least = max(0, -(origin // stride))
        stop = min(outputs, ((size - 1) * spacing - origin) // stride + 1)
        for first in range(least, min(least + period, stop)):
            start, between = divmod(origin + first * stride, spacing)
            if not between:
                count = len(range(first, stop, period))
                taps.append(
                    Tap(slice(first, stop, period), slice(start, start + count * step, step))
                )
                break
    return taps


def all_taps(
    window: Sequence[WindowDimension], sizes: Sequence[int], outputs: Sequence[int]
) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """The index into the result and into the operand for each tap, in row-major order."""
    for taps in itertools.product(*map(line_taps, window, sizes, outputs)):
        yield tuple(each.outputs for each in taps), tuple(each.inputs for each in taps)


def span(window: WindowDimension, outputs: int) -> int:
    """How many elements, after padding and dilation, so many windows reach over."""
    return (outputs - 1) * window.stride + (window.size - 1) * window.window_dilation + 1


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A view with any strides, which the caller keeps inside the array."""
    if array.flags.c_contiguous and 0 not in shape:
        return np.ndarray(shape, array.dtype, array, 0, strides)
    # The array interface, which as_strided goes through, cannot describe ml_dtypes' types.
    raw = array.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, shape, strides).view(array.dtype)
