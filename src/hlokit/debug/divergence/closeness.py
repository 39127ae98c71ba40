"""Whether two arrays are equal but for rounding, and how much that says."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hlokit.debug.divergence.arranging import HUGE, numbers, relative_gap
from hlokit.ir.value import Array

USUAL = 0.7  # of the loud runs' errors, in root mean square. Real ones are about a third
_FARTHEST = 12  # times those errors, for any one element
_LOUDEST = 6  # that one element counts for, among all
_TELLING_BITS = 32
_SAMPLE = 256


class Closeness(NamedTuple):
    is_equal: bool
    is_telling: bool  # it is no chance, as it could be for a scalar, a mask or mere noise
    gap: float = 0.0
    level: float = 0.0  # the size of the differences, over that of the loud runs' errors


def closeness(x: Array, y: Array, noise: Array | None, step: float) -> Closeness:
    """Of arrays of one shape. `noise` is how far runs with random errors moved each element."""
    if np.array_equal(x, y):
        return Closeness(True, _is_telling(x, noise, step))
    excess = excesses(x, y, noise, step)
    moving = max(np.count_nonzero(excess), 0 if noise is None else np.count_nonzero(noise), 1)
    squares = float(np.square(np.minimum(excess, _LOUDEST)).sum())
    level = math.sqrt(squares / moving)
    is_near = squares <= USUAL**2 * moving + 3 * math.sqrt(moving)
    if not is_near or (excess.max() > _FARTHEST and _has_outlier(x, y, excess, noise)):
        return Closeness(False, False, level=level)
    return Closeness(True, _is_telling(x, noise, step), relative_gap(x, y), level)


def excesses(x: Array, y: Array, noise: Array | None, step: float) -> Array:
    """Each difference, over what rounding may make it."""
    x, y = (np.atleast_1d(numbers(each)) for each in (x, y))
    sizes = np.abs(x)
    allowed = step * sizes
    if noise is not None:
        allowed += np.maximum(noise, _floor(noise))
    excess = np.abs(x - y) / allowed
    if not np.isfinite(excess).all() or (step and sizes.max(initial=0) >= HUGE):
        is_mask = (x.real <= -HUGE) & (y.real <= -HUGE) & ~(excess > 1) if step else False
        excess[np.isnan(excess)] = np.inf
        excess[(x == y) | (np.isnan(x) & np.isnan(y)) | is_mask] = 0
    return np.asarray(excess)


def _floor(noise: Array) -> float:
    """In a few runs, some elements stay quiet by luck."""
    sample = _sample(noise)
    moved = np.sort(sample[sample > 0])
    return float(moved[moved.size // 4]) if moved.size else 0.0


def _has_outlier(x: Array, y: Array, excess: Array, noise: Array | None) -> bool:
    """Whether an element is also further off than its row and its column suggest."""
    if noise is None or noise.ndim < 2 or not noise.mean():
        return True
    table = noise.reshape(-1, noise.shape[-1])
    places = np.flatnonzero(excess > _FARTHEST)
    rows, columns = np.divmod(places, table.shape[1])
    usual = table.mean(1)[rows] / table.mean() * table.mean(0)[columns]
    return not (np.abs(numbers(x.flat[places]) - numbers(y.flat[places])) <= 3 * usual).all()


def _is_telling(x: Array, noise: Array | None, step: float) -> bool:
    if not step:
        return False
    values, places = np.unique(numbers(_sample(x)), return_index=True)
    allowed = step * np.abs(values) + (
        0 if noise is None else np.maximum(_sample(noise)[places], _floor(noise))
    )
    kept = (np.abs(values) < HUGE) & (allowed > 0)
    values, allowed = values[kept], allowed[kept]
    if values.size < 3:
        return False
    signal = np.minimum(np.abs(values), np.abs(values - values.mean()))
    return bool(np.log2(np.maximum(signal / allowed, 1)).sum() >= _TELLING_BITS)


def _sample(array: Array) -> Array:
    stride = array.size // _SAMPLE | 1  # odd, so that it meets every column
    return np.asarray(array.flat[::stride])
