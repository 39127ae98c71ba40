"""The copies of an array that several devices are declared to hold alike."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from hlokit.analysis.sharding.shards import ShardGrid
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, shape_of

Output = tuple[str, str, int]  # of an exit: its computation, its name, and which of its arrays
_ROUNDING = 1e-9  # far more than f64 loses in a sum, and far less than a step of f32


class Gap(NamedTuple):
    """The element at which two arrays are furthest apart."""

    size: float
    element: tuple[int, ...]
    values: tuple[complex, complex]


Gaps = dict[tuple[int, int], Gap]  # by pair of devices


class Copies:
    """Compares the copies at each exit from a manual computation, throughout one run.

    The first copy counts, but for the outputs in `swapped` one that differs does.
    """

    def __init__(
        self,
        swapped: Container[Output] = (),
        on_unequal: Callable[[Output, Instruction], object] = lambda *_: None,
    ) -> None:
        self.unequal: dict[Output, Gaps] = {}  # at the first execution that had any
        self._swapped, self._on_unequal = swapped, on_unequal

    def settle(
        self, marker: Instruction, at: int, grid: ShardGrid, shards: Sequence[Array]
    ) -> list[Array]:
        """Every device's shard, with the copy that counts in the place of the first."""
        output, settled = (marker._owner().name, marker.name, at), list(shards)
        gaps = {
            (first, other): gap
            for first, *others in grid.devices.reshape(-1, grid.devices.shape[-1]).tolist()
            for other in others
            if (gap := widest_gap(shards[first], shards[other]))
        }
        if gaps and output not in self.unequal:
            self.unequal[output] = gaps
            self._on_unequal(output, marker)
        if output in self._swapped:
            for first, other in sorted(gaps, key=lambda pair: gaps[pair].size):
                settled[first] = shards[other]
        return settled


def widest_gap(a: Array, b: Array) -> Gap | None:
    """None if they are equal but for the rounding of f64. Two NaNs are equal."""
    if a is b or a.shape != b.shape or not (differs := (a != b) & ((a == a) | (b == b))).any():
        return None
    element_type = shape_of(a).element_type
    x, y = (np.asarray(each, complex if element_type.is_complex else float) for each in (a, b))
    sizes = np.where(differs, np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf), -1)
    if element_type.is_inexact:
        finite = np.nan_to_num(np.abs(x), nan=0, posinf=0)
        # A sum that cancels keeps the error of its terms, whose size its neighbours suggest.
        typical = np.quantile(finite[finite > 0], 0.1) if finite.any() else 0
        sizes[sizes <= _ROUNDING * (finite + typical)] = -1
    element = tuple(map(int, np.unravel_index(sizes.argmax(), sizes.shape)))
    size = float(sizes[element])
    return Gap(size, element, (x[element].item(), y[element].item())) if size >= 0 else None
