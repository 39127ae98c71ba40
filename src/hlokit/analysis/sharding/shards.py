"""Cutting a whole array into the shards of devices, and putting it together again."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hlokit.errors import HloError
from hlokit.ir.devices import arrange, expand
from hlokit.ir.sharding import NamedSharding, Sharding
from hlokit.ir.value import Array

_REDUCERS = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def window(array: Array, starts: Iterable[int], sizes: Iterable[int]) -> Array:
    """A view, even at rank 0."""
    index: Any = (*(slice(start, start + size) for start, size in zip(starts, sizes)), ...)
    view: Array = np.asarray(array)[index]
    return view


class ShardGrid:
    """Which device holds which shard of an array.

    `devices` has an axis for each dimension of the array, then one over the terms of a reduction
    that is still to be done, and then one over copies.
    """

    def __init__(self, devices: Array, reduction: str = "sum") -> None:
        if sorted(devices.flat) != list(range(devices.size)):
            raise HloError(f"a sharding must name each of its {devices.size} devices once")
        self.devices = devices
        self.counts: tuple[int, ...] = devices.shape[:-2]
        self._reduction = reduction
        self._places = {int(device): place for place, device in np.ndenumerate(devices)}

    @staticmethod
    def of(sharding: Sharding | None, rank: int, devices: int) -> ShardGrid:
        """Devices that a sharding calls manual are taken to hold copies."""
        if sharding is not None and sharding.named and sharding.named.mesh.axes:
            grid = ShardGrid.on_mesh(sharding.named, rank)
        elif sharding is not None and sharding.kind == "tiled":
            grid = _tiled(sharding)
        else:
            first = 0
            if sharding is not None:  # a maximal one names the device whose copy counts
                listed = sharding.named.mesh.devices if sharding.named else sharding.devices
                first = (*expand(listed), 0)[0]
            numbers = np.roll(np.arange(devices), -first)
            unreduced = sharding is not None and sharding.kind == "unreduced"
            grid = ShardGrid(numbers.reshape(*[1] * rank, *((-1, 1) if unreduced else (1, -1))))
        if len(grid.counts) != rank:
            raise HloError(f"a sharding of rank {len(grid.counts)} is on an array of rank {rank}")
        if grid.devices.size != devices:
            raise HloError(f"a sharding over {grid.devices.size} devices does not fit {devices}")
        return grid

    @staticmethod
    def on_mesh(named: NamedSharding, rank: int) -> ShardGrid:
        spans = [each.axes for each in named.dimensions] or [()] * rank
        spans.append(named.unreduced_axes)
        devices, sizes = arrange(named.mesh, [axis for span in spans for axis in span])
        remaining = iter(sizes)
        counts = [math.prod(next(remaining) for _ in span) for span in spans]
        return ShardGrid(np.moveaxis(np.reshape(devices, (-1, *counts)), 0, -1), named.reduction)

    def coarsened(self, counts: Sequence[int]) -> ShardGrid:
        """With only `counts` shards, each a run of the present ones."""
        pairs = [size for old, new in zip(self.counts, counts) for size in (new, old // new)]
        terms, rank = self.devices.shape[-2], len(counts)
        numbers = self.devices.reshape(*pairs, terms, -1)
        order = (*range(0, 2 * rank + 1, 2), *range(1, 2 * rank + 2, 2))
        return ShardGrid(numbers.transpose(order).reshape(*counts, terms, -1), self._reduction)

    def shard_dimensions(self, whole: Sequence[int]) -> tuple[int, ...]:
        return tuple(-(-size // count) for size, count in zip(whole, self.counts))

    def shard_index(self, device: int) -> tuple[int, ...]:
        return self._places[device][:-2]

    def holders(self, device: int | None = None) -> list[int]:
        """The devices whose shards make up the copy that `device` has a part of, in order.
        With no device, those of the first copy."""
        copy = 0 if device is None else self._places[device][-1]
        holders: list[int] = self.devices[..., copy].reshape(-1).tolist()
        return holders

    def shard(self, whole: Array, device: int) -> Array:
        """A view where it can be. A shard that runs past the array's end is filled with zeros."""
        *at, term, _ = self._places[device]
        sizes = self.shard_dimensions(whole.shape)
        if term and self._reduction == "sum":
            return np.zeros(sizes, whole.dtype)
        part = window(whole, [index * size for index, size in zip(at, sizes)], sizes)
        missing = [(0, size - given) for size, given in zip(sizes, part.shape)]
        return part if part.shape == sizes else np.pad(part, missing)

    def split(self, whole: Array) -> list[Array]:
        return [self.shard(whole, device) for device in range(self.devices.size)]

    def join(self, shards: Sequence[Array], whole: Sequence[int] | None = None) -> Array:
        """From every device's shard. Of copies, the first counts."""
        return self.join_held([shards[at] for at in self.holders()], whole)

    def join_held(self, shards: Sequence[Array], whole: Sequence[int] | None) -> Array:
        """A new array, from the shards of one copy's `holders`, cut to `whole` if that is known."""
        rank, sizes = len(self.counts), shards[0].shape
        joined = np.empty(tuple(map(operator.mul, sizes, self.counts)), shards[0].dtype)
        parts = joined.reshape([size for pair in zip(self.counts, sizes) for size in pair])
        parts = parts.transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
        for (*at, term), shard in zip(np.ndindex(self.devices.shape[:-1]), shards):
            place = parts[(*at, ...)]
            place[...] = _REDUCERS[self._reduction](place, shard) if term else shard
        return np.asarray(window(joined, [0] * rank, whole or joined.shape), order="C")


def _tiled(sharding: Sharding) -> ShardGrid:
    kinds, sizes = sharding.last_tile_dims, sharding.tile_dimensions
    devices = expand(sharding.devices)
    if len(devices) != math.prod(sizes) or not devices:
        raise HloError(f"a sharding has {math.prod(sizes)} tiles for {len(devices)} devices")
    rank = len(sizes) - len(kinds)
    terms = [axis for axis, kind in enumerate(kinds, rank) if kind == "unreduced"]
    numbers = np.moveaxis(np.reshape(devices, sizes), terms, range(rank, rank + len(terms)))
    return ShardGrid(numbers.reshape(*sizes[:rank], math.prod(sizes[axis] for axis in terms), -1))
