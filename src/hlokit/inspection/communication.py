"""`collectives`: what a module sends between devices, along which axes, and for what."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hlokit.analysis.async_fusions import handed_on
from hlokit.analysis.consumers import Consumers
from hlokit.analysis.costs import bytes_exchanged
from hlokit.analysis.executions import executions
from hlokit.analysis.scopes import scope_of
from hlokit.analysis.sharding.counts import device_counts, stated_partitions
from hlokit.analysis.sharding.groups import device_lists, id_kind, transfer_pairs
from hlokit.analysis.sharding.mesh_axes import crossing, is_named, named_meshes, size_of
from hlokit.analysis.sharding.partitioning import communicates, is_whole
from hlokit.analysis.source_lines import SourceLines
from hlokit.errors import HloError, HloWarning
from hlokit.formats.reading import parts_in
from hlokit.formats.text.sharding_printer import format_replica_groups
from hlokit.inspection.unverified import unverified
from hlokit.ir.devices import ListedGroups, Mesh, MeshGroups
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape


class Collective(NamedTuple):
    """Collectives that are alike, and what they cost one device in one run of the module."""

    opcode: str  # of the whole collective, where it is written as a start and a done
    shapes: tuple[Shape, ...]  # of the arrays that one device takes out
    bytes: int  # over all runs; one run counts the larger of what goes in and what comes out
    runs: int
    is_exact: bool  # or else a branch, or a loop of unknown length, was counted once
    axes: tuple[str, ...]  # empty where no mesh has names, or where nothing leaves a device
    groups: str  # the groups or pairs of devices, as the first instruction writes them
    group_size: int
    needed_by: Instruction | None  # the first to compute with it; None if it is only returned
    source: Frame | None
    direction: str | None  # "forward" or "backward", within a derivative
    instructions: tuple[Instruction, ...]


def collectives(module: Module, *, mesh: Mapping[str, int] | None = None) -> list[Collective]:
    """What one device exchanges with others, the most bytes first. Like ones are folded.

    The names of axes come from the module, or else from the dump before optimization that lies
    beside its file. `mesh`, such as `{"data": 2, "model": 4}`, gives them instead.
    """
    with unverified(module, "the collectives cannot be counted"):
        folded: dict[object, list[Collective]] = {}
        for each in _each_collective(module, mesh):
            consumer = each.needed_by and each.needed_by.opcode
            where = each.axes or each.groups, each.group_size
            key = each.opcode, each.shapes, where, consumer, each.source, each.direction
            folded.setdefault(key, []).append(each)
    return sorted(map(_summed, folded.values()), key=lambda each: -each.bytes)


def _summed(alike: list[Collective]) -> Collective:
    return alike[0]._replace(
        bytes=sum(each.bytes for each in alike),
        runs=sum(each.runs for each in alike),
        is_exact=all(each.is_exact for each in alike),
        instructions=tuple(each.instructions[0] for each in alike),
    )


def _each_collective(module: Module, mesh: Mapping[str, int] | None) -> Iterator[Collective]:
    callers = module.call_graph()
    counts = executions(module, callers)
    repeats = handed_on(list(counts))
    consumers, lines, devices = Consumers(callers, repeats), SourceLines(), _Devices(module, mesh)
    for computation, (times, is_exact) in counts.items():
        for each in computation.instructions if times else ():
            op = each.op
            if op.elementwise or op.ends or not communicates(each) or each in repeats:
                continue
            consumer = consumers.first(each)
            # What the partitioner adds may have no metadata of its own.
            near = (each, *callers[computation][:1], consumer, *each.operands[:1])
            told = next((one for one in near if one is not None and lines(one)), each)
            yield Collective(
                (op.starts and op.starts.does) or op.opcode,
                _taken_out(each),
                times * bytes_exchanged(each),
                times,
                is_exact,
                *devices.of(each),
                consumer,
                lines(told),
                scope_of(told).direction,
                (each,),
            )


def _taken_out(collective: Instruction) -> tuple[Shape, ...]:
    shape = collective.shape
    if work := collective.op.starts:
        shape = shape.at((0,) if work.result is None else work.result) or shape
    return tuple(leaf.plain for _, leaf in shape.leaves())


class _Devices:
    """The groups of each collective, and the axes that they cross."""

    def __init__(self, module: Module, mesh: Mapping[str, int] | None) -> None:
        self._module = module
        self._given = mesh and Mesh(tuple(mesh.items()))
        self._known: dict[object, tuple[tuple[str, ...], str, int]] = {}
        if self._given and min(size for _, size in self._given.axes) < 1:
            raise HloError("each axis of the mesh needs a size of at least 1")

    def of(self, collective: Instruction) -> tuple[tuple[str, ...], str, int]:
        attributes = collective.op.attributes
        if is_grouped := "replica_groups" in attributes:
            written = collective["replica_groups"]
        elif "source_target_pairs" in attributes:
            written = ListedGroups(collective["source_target_pairs"])
        else:
            written = ListedGroups(tuple(transfer_pairs(collective) or ()))
        key = written, is_grouped, id_kind(collective), collective["channel_id"] is None
        if key not in self._known:
            listed = written.groups
            groups = device_lists(collective, listed, *self._counts) if listed or is_grouped else []
            size = max(map(len, groups), default=2)
            own = [written.mesh] if isinstance(written, MeshGroups) else []
            axes = self._axes(groups, size, list(filter(is_named, own)))
            self._known[key] = axes, format_replica_groups(written), size
        return self._known[key]

    def _axes(self, groups: Sequence[Sequence[int]], size: int, own: list[Mesh]) -> tuple[str, ...]:
        if self._given:
            found = crossing(groups, [self._given])
        else:
            found = crossing(groups, own or self._stated)
            if not own and not (found and found.spanned == size):
                found = crossing(groups, [*self._stated, *self._stated_earlier])
        return found.axes if found else ()

    @functools.cached_property
    def _counts(self) -> tuple[int, int]:
        replicas, partitions = device_counts(self._module)
        if is_whole(self._module):  # whose collectives are those of a `shard_map`
            partitions = stated_partitions(self._module)
        if self._given and not self._fits(self._given, replicas * partitions):
            raise HloError(
                f"the mesh has {size_of(self._given)} devices, and the module runs on "
                f"{replicas * partitions}",
                file=self._module.source.file,
            )
        return replicas, partitions

    @functools.cached_property
    def _stated(self) -> list[Mesh]:
        return self._fitting(self._module)

    @functools.cached_property
    def _stated_earlier(self) -> list[Mesh]:
        if not (earlier := self._module.source.unoptimized):
            return []
        try:
            parts = parts_in(earlier.content, earlier.file, legacy=False, lenient=True)
            return self._fitting(parts[0].read(False).module)
        except HloError as error:
            note = f"the names of mesh axes cannot be read from here: {error.message}"
            warnings.warn(HloWarning(note, file=earlier.file), stacklevel=2)
            return []

    def _fitting(self, module: Module) -> list[Mesh]:
        return [each for each in named_meshes(module) if self._fits(each, math.prod(self._counts))]

    def _fits(self, mesh: Mesh, devices: int) -> bool:
        """A module that does not state its devices may have more than it shows."""
        is_stated = self._module["replica_count"] * self._module["num_partitions"] > 1
        return size_of(mesh) == devices if is_stated else size_of(mesh) >= devices
