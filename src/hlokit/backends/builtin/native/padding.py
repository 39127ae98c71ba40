"""Padding, which `pad` and the windowed ops share. It is written out, so no read needs a test."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from hlokit.backends.builtin.native.graph import Access, Block, Node, Update, strides_of
from hlokit.ir.attributes import WindowDimension


def padding_of(window: WindowDimension) -> tuple[int, int, int]:
    return window.padding_low, window.padding_high, window.base_dilation - 1


def is_modest(window: Sequence[WindowDimension]) -> bool:
    """Whether the padded input is about as large as what is read of it."""
    dense = all(each.stride * each.window_dilation <= 64 * each.size for each in window)
    return dense and math.prod(each.base_dilation for each in window) <= 16


def padded(
    block: Block,
    x: Node,
    dimensions: Sequence[int],
    padding: Iterable[tuple[int, int, int]],
    filling: Node,
) -> tuple[Node, list[int]]:
    """The padded array and its dimensions. `padding` is low, high and interior for each."""
    sizes, counts, firsts, starts, steps = [], [], [], [], []
    for size, (low, high, interior) in zip(dimensions, padding):
        step = interior + 1
        sizes.append(max(0, low + high + size + max(size - 1, 0) * interior))
        firsts.append(max(0, -(low // step)))  # negative padding cuts elements off
        counts.append(max(0, min(size, -((low - sizes[-1]) // step)) - firsts[-1]))
        starts.append(low + firsts[-1] * step)
        steps.append(step)
    given, strides = strides_of(dimensions), strides_of(sizes)
    kept = block.view(x, Access.of(zip(counts, given), _dot(firsts, given)))
    if counts == sizes:
        return kept, sizes
    places = Access.of(zip(counts, map(math.prod, zip(steps, strides))), _dot(starts, strides))
    whole = block.repeat(filling, math.prod(sizes))
    return block.update(whole, kept, Update(places, kept.size)), sizes


def _dot(indices: Sequence[int], strides: Sequence[int]) -> int:
    return sum(index * stride for index, stride in zip(indices, strides))
