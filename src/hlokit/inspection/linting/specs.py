"""The shardings on the two sides of a gather, as JAX's `PartitionSpec`s, and who asked for one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hlokit.analysis.costs import results, taken_out
from hlokit.analysis.place import Place
from hlokit.analysis.producers import beside, maker
from hlokit.analysis.scopes import op_name
from hlokit.analysis.sharding.counts import device_counts
from hlokit.analysis.sharding.groups import device_lists
from hlokit.analysis.sharding.mesh_axes import named_meshes, size_of, splitting
from hlokit.analysis.sharding.shards import ShardGrid
from hlokit.errors import HloError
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

    def around(
        self, place: Place, gathers: Sequence[Instruction], cut: Place | None
    ) -> tuple[str, str, Place | None]:
        """The sharding before the gathers, that after the slice, and the constraint that asks."""
        whole = taken_out(gathers[-1]).dimensions
        before = [self._gathered_along(gathers, axis) for axis in range(len(whole))]
        if cut is None:
            return self._spelled(before), "", None
        shard = cut.instruction.shape.dimensions
        if found := self._constraint(place, whole, shard):
            asked, after = found
            if len(after) == len(whole):  # what no device gathers or cuts stays as it was split
                sizes = zip(before, after, whole, shard)
                before = [old or (new if a == b else {}) for old, new, a, b in sizes]
            return self._spelled(before), self._spelled(after), asked
        taken = (self._taken_along(cut, axis) for axis in range(len(shard)))
        return self._spelled(before), _spec(taken), None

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

    def _gathered_along(self, gathers: Sequence[Instruction], axis: int) -> _Parts:
        """A later gather joins larger parts."""
        parts: dict[int, int] = {}
        stride = 1
        for each in (each for each in gathers if each["dimensions"][0] == axis):
            groups = device_lists(each, each["replica_groups"].groups, *self._counts)
            for group in groups:
                parts |= {e: parts.get(e, 0) + stride * rank for rank, e in enumerate(group)}
            stride *= len(groups[0])
        return parts

    def _constraint(
        self, gather: Place, whole: Sequence[int], shard: Sequence[int]
    ) -> tuple[Place, list[_Parts]] | None:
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
        _, place, grid = max(found, key=lambda each: each[0])
        indices = [grid.shard_index(device) for device in range(self._devices)]
        return place, [dict(enumerate(each)) for each in zip(*indices)]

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
