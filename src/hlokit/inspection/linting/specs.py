"""The shardings on the two sides of a gather, as JAX's `PartitionSpec`s, and who asked for one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hlokit.analysis.costs import results
from hlokit.analysis.place import Place
from hlokit.analysis.producers import beside, maker
from hlokit.analysis.scopes import op_name
from hlokit.analysis.sharding.counts import device_counts
from hlokit.analysis.sharding.groups import device_lists
from hlokit.analysis.sharding.mesh_axes import named_meshes, size_of, splitting
from hlokit.analysis.sharding.shards import ShardGrid
from hlokit.errors import HloError
from hlokit.inspection.linting.gathers import axis_at_end, is_gather
from hlokit.inspection.linting.subject import Stage, Subject
from hlokit.ir.instruction import Instruction
from hlokit.ir.sharding import Sharding
from hlokit.passes.evaluation import evaluate

_DEEPEST = 10
_Parts = Mapping[int, int]  # for each device, which part of one dimension it holds


class Specs:
    def __init__(self, subject: Subject) -> None:
        self._written = subject.written
        self._counts = device_counts(subject.latest.module)
        self._devices = math.prod(self._counts)
        stated = (named_meshes(each.module) for each in (subject.latest, subject.earliest))
        self._meshes = [e for each in stated for e in each if size_of(e) == self._devices]

    def before(self, way: Sequence[Instruction]) -> str:
        """`way` leads from the first gather to the operand of the slice."""
        return self._spelled(self._gathered(way))

    def around(
        self, place: Place, way: Sequence[Instruction], cut: Place
    ) -> tuple[str, str, Place | None]:
        """The sharding before the gathers, that after the slice, and the constraint that asks."""
        whole, shard = way[-1].shape.dimensions, cut.instruction.shape.dimensions
        gathered = self._gathered(way)
        if not (found := self._constraint(place, whole, shard)):
            taken = (self._taken_along(cut, axis) for axis in range(len(shard)))
            return self._spelled(gathered), _spec(taken), None
        asked, grid = found
        indices = [grid.shard_index(device) for device in range(self._devices)]
        after = [dict(enumerate(each)) for each in zip(*indices)]
        before, left = [], list(range(len(shard)))
        # XLA may hold the axes in another order. What it neither gathers nor cuts stays split.
        for size, parts in zip(grid.shard_dimensions(asked.instruction.shape.dimensions), after):
            if (axis := next((at for at in left if shard[at] == size), None)) is not None:
                left.remove(axis)
            is_kept = axis is None or (whole[axis] == size and not gathered[axis])
            before.append(parts if is_kept or axis is None else gathered[axis])
        return self._spelled(before), self._spelled(after), asked

    def _taken_along(self, cut: Place, axis: int) -> str:
        whole, *starts = cut.instruction.operands
        size, partitions = cut.instruction.shape.dimensions[axis], self._counts[1]
        if size == whole.shape.dimensions[axis]:
            return "None"
        try:
            start, devices = beside(cut, starts[axis]), range(self._devices)
            return self._axes({e: _value(start, e % partitions).item() // size for e in devices})
        except HloError:  # as where the dump left out the table of offsets
            return f"<{whole.shape.dimensions[axis] // size} ways>"

    def _gathered(self, way: Sequence[Instruction]) -> Sequence[_Parts]:
        """For each axis at the end of the way. A later gather joins larger parts."""
        parts: list[dict[int, int]] = [{} for _ in way[-1].shape.dimensions]
        for at, each in enumerate(way):
            if is_gather(each):
                split = parts[axis_at_end(way[at:])]
                stride = len(set(split.values())) or 1
                for group in device_lists(each, each["replica_groups"].groups, *self._counts):
                    split |= {e: split.get(e, 0) + stride * rank for rank, e in enumerate(group)}
        return parts

    def _constraint(
        self, gather: Place, whole: Sequence[int], shard: Sequence[int]
    ) -> tuple[Place, ShardGrid] | None:
        """XLA names the gather after whatever lay near, so the shard's size must find it."""
        if not (written := self._written):
            return None
        found = []
        for place, sharding in _requests(written):
            value = place.instruction
            with contextlib.suppress(HloError):
                grid = ShardGrid.of(sharding, value.shape.rank, self._devices)
                own = grid.shard_dimensions(value.shape.dimensions)
                if _long(own) == _long(shard) and value.shape.size >= math.prod(whole):
                    made = maker(place)
                    is_near = gather.source in (place.source, made.source)
                    is_named = op_name(made.instruction) == op_name(gather.instruction)
                    found.append(((is_near, is_named), place if place.source else made, grid))
        if not found:
            return None
        return max(found, key=lambda each: each[0])[1:]

    def _spelled(self, dimensions: Sequence[_Parts]) -> str:
        return _spec(map(self._axes, dimensions))

    def _axes(self, parts: _Parts) -> str:
        if (count := len(set(parts.values()))) < 2:
            return "None"
        axes = next(filter(None, (splitting(mesh, parts) for mesh in self._meshes)), None)
        return repr(axes if axes[1:] else axes[0]) if axes else f"<{count} ways>"


def _requests(written: Stage) -> Iterator[tuple[Place, Sharding]]:
    """The constraints, and then the results, that have a sharding."""
    for visit, each in written.visited("custom-call"):
        if each["sharding"] and each.shape.is_array and each.operands:
            yield visit.place(each), each["sharding"]
    entry = written.module.entry
    if stated := entry.root["sharding"]:
        pairs = zip(results(entry), stated.elements or (stated,))
        yield from ((Place(each), sharding) for each, sharding in pairs if each.shape.is_array)


def _value(place: Place, partition: int, depth: int = 0) -> Any:
    """Of the short formula by which a device finds where its slice starts."""
    made = maker(place)
    at = made.instruction
    if at.opcode == "partition-id":
        return np.asarray(partition, np.uint32)
    if at.opcode == "parameter" or depth > _DEEPEST or not at.shape.is_array:
        raise HloError("the start of the slice is not known")
    given = [_value(beside(made, each), partition, depth + 1) for each in at.operands]
    return np.reshape(evaluate(at, given), place.instruction.shape.dimensions)


def _long(sizes: Sequence[int]) -> list[int]:
    return sorted(each for each in sizes if each > 1)


def _spec(entries: Iterable[str]) -> str:
    return f"P({', '.join(entries)})"
