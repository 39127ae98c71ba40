"""The shardings on the two sides of a gather, as JAX's `PartitionSpec`s, and who asked for one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence

from hlokit.analysis.costs import taken_out
from hlokit.analysis.place import Place
from hlokit.analysis.scopes import op_name
from hlokit.analysis.sharding.counts import device_counts
from hlokit.analysis.sharding.groups import device_lists
from hlokit.analysis.sharding.mesh_axes import named_meshes, size_of, splitting
from hlokit.analysis.sharding.shards import ShardGrid
from hlokit.errors import HloError
from hlokit.inspection.linting.subject import Subject
from hlokit.ir.instruction import Instruction

_Parts = Mapping[int, int]  # for each device, which part of one dimension it holds


class Specs:
    def __init__(self, subject: Subject) -> None:
        self._written = subject.written
        self._counts = device_counts(subject.latest.module)
        self._devices = math.prod(self._counts)
        stated = (named_meshes(each.module) for each in (subject.latest, subject.earliest))
        self._meshes = [e for each in stated for e in each if size_of(e) == self._devices]

    def around(
        self, place: Place, gathers: Sequence[Instruction], cut: Instruction | None
    ) -> tuple[str, str, Place | None]:
        """The sharding before the gathers, that after the slice, and the constraint that asks."""
        whole = taken_out(gathers[-1]).dimensions
        before = [self._gathered_along(gathers, axis) for axis in range(len(whole))]
        if cut is None:
            return self._spelled(before), "", None
        if found := self._constraint(place, whole, cut.shape.dimensions):
            asked, after = found
            if len(after) == len(whole):  # what no device gathers or cuts stays as it was split
                sizes = zip(before, after, whole, cut.shape.dimensions)
                before = [old or (new if a == b else {}) for old, new, a, b in sizes]
            return self._spelled(before), self._spelled(after), asked
        counts = [a // b for a, b in zip(cut.operands[0].shape.dimensions, cut.shape.dimensions)]
        return self._spelled(before), _spec(map(self._axis_of_size, counts)), None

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
        for visit, each in written.visited("custom-call"):
            if not (each["sharding"] and each.shape.is_array and each.operands):
                continue
            with contextlib.suppress(HloError):
                grid = ShardGrid.of(each["sharding"], each.shape.rank, self._devices)
                own = grid.shard_dimensions(each.shape.dimensions)
                if _long(own) == _long(shard) and each.shape.size >= math.prod(whole):
                    place = visit.place(each)
                    near = place, visit.place(each.operands[0])
                    is_near = any(e.source == gather.source for e in near)
                    is_named = op_name(each.operands[0]) == op_name(gather.instruction)
                    found.append(((is_near, is_named), place if place.source else near[1], grid))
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

    def _axis_of_size(self, count: int) -> str:
        names = {name for mesh in self._meshes for name, size in mesh.axes if size == count}
        return "None" if count < 2 else repr(*names) if len(names) == 1 else f"<{count} ways>"


def _long(sizes: Sequence[int]) -> list[int]:
    return sorted(each for each in sizes if each > 1)


def _spec(entries: Iterable[str]) -> str:
    return f"P({', '.join(entries)})"
