"""The bodies of `shard_map` before partitioning, whose arrays alone are shards."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_entrance, is_exit, marker_shardings
from hlokit.errors import HloError
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape


def sharing_devices(module: Module) -> dict[Instruction, int]:
    """For each instruction between an entrance and an exit, the devices that share its work.

    Devices that have the same shards count as one, as a whole array does that several hold.
    """
    listed = () if module["is_scheduled"] else module.computations
    calls = [e for each in listed for e in each._instructions if e.op.opcode == "custom-call"]
    found: dict[Instruction, int] = {}
    partitions = functools.cache(lambda: stated_partitions(module))
    for last in filter(is_exit, calls):
        *body, _ = post_order([last], lambda each: () if is_entrance(each) else each.operands)
        devices = _distinct(module, [last, *filter(is_entrance, body)], partitions)
        found |= {each: max(devices, found.get(each, 1)) for each in body}
    return found


def _distinct(module: Module, markers: list[Instruction], partitions: Callable[[], int]) -> int:
    from hlokit.analysis.sharding.shards import ShardGrid

    cuts = {each: list(_cuts(each)) for each in markers}
    try:
        grids = [
            ShardGrid.of(sharding, len(counts), partitions()).coarsened(counts)
            for each in markers
            for sharding, counts in zip(marker_shardings(module, each), cuts[each])
            if math.prod(counts) > 1
        ]
        return len({tuple(e.shard_index(at) for e in grids) for at in range(partitions())})
    except HloError:  # as where an excerpt lacks the mesh, and the shapes must do
        return max((math.prod(counts) for each in cuts.values() for counts in each), default=1)


def _cuts(marker: Instruction) -> Iterator[list[int]]:
    """For each array, into how many shards each dimension is cut."""
    given = Shape.tuple_of(each.shape for each in marker.operands)
    for (_, a), (_, b) in zip(given.leaves(), marker.shape.leaves()):
        sizes = map(sorted, zip(a.dimensions, b.dimensions))
        yield [-(-whole // shard) if shard else 1 for shard, whole in sizes]
