"""`collectives`: what a module sends between devices, along which axes, and for what."""

from __future__ import annotations

import functools
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hlokit.analysis.async_fusions import handed_on
from hlokit.analysis.consumers import Consumers
from hlokit.analysis.cost_model import CostModel
from hlokit.analysis.costs import taken_out
from hlokit.analysis.folding import folded
from hlokit.analysis.place import Place
from hlokit.analysis.sharding.counts import device_counts, stated_partitions
from hlokit.analysis.sharding.groups import device_lists, id_kind, transfer_pairs
from hlokit.analysis.sharding.mesh_axes import crossing, is_named, named_meshes, size_of
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.analysis.source_lines import file_and_line, own_line
from hlokit.analysis.visits import Visit
from hlokit.errors import HloError, HloWarning, shorten
from hlokit.formats.loading import unoptimized_twin
from hlokit.formats.sources import Source, as_module
from hlokit.formats.text.sharding_printer import format_replica_groups
from hlokit.inspection.unverified import unverified
from hlokit.ir.devices import ListedGroups, Mesh, MeshGroups
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.reports import ListReport, Section, Table
from hlokit.units import counted, format_bytes


class Collective(NamedTuple):
    """Collectives that are alike, and what they cost one device in one run of the module."""

    opcode: str  # of the whole collective, where it is written as a start and a done
    shapes: tuple[Shape, ...]  # of the arrays that one device takes out
    bytes: int  # over all runs; one run counts the larger of what goes in and what comes out
    runs: int  # 0 in a branch other than the costliest
    is_exact: bool  # or else it is in a branch, or in a loop of unknown length
    axes: tuple[str, ...]  # empty where no mesh has names, or where nothing leaves a device
    groups: str  # the groups or pairs of devices, as the first instruction writes them
    group_size: int
    needed_by: Instruction | None  # the first to compute with it; None if it is only returned
    source: Frame | None
    direction: str | None  # "forward" or "backward", within a derivative
    instructions: tuple[Instruction, ...]
    bytes_each: int = 0  # of one run
    scope: str = ""  # with `*` for the numbers of repeated layers
    places: tuple[Place, ...] = ()  # a shared computation's instruction has one for each caller

    def to_json(self) -> dict[str, Any]:
        """As a row of `hlo collectives --json`."""
        consumer = self.needed_by
        return self._asdict() | {
            "shapes": list(map(str, self.shapes)),
            "needed_by": consumer and {"instruction": consumer.name, "opcode": consumer.opcode},
            "source": file_and_line(self.source),
            "instructions": [each.name for each in self.instructions],
            "places": [each.to_json() for each in self.places],
        }


class Collectives(ListReport[Collective]):
    """What `collectives` gives: a list of `Collective`, the most bytes first."""

    _name = "the module"

    def _sections(self, top: int | None) -> Iterator[Section]:
        if not self:
            yield f"{self._name} has no collectives"
            return
        by_axes = Counter[str]()
        for each in self:
            by_axes[_axes(each)] += each.bytes
        total, runs = format_bytes(by_axes.total()), sum(each.runs for each in self)
        shares = [(format_bytes(size), f"across {axes}") for axes, size in by_axes.most_common()]
        yield [
            f"{self._name}: each device exchanges {total} in {counted(runs, 'collective')}",
            Table((), shares if shares[1:] else [], [0], indent=2),
        ]
        headings, rows = ("bytes", "runs", "collective", ""), list(map(_cells, self[:top]))
        yield Table(headings, rows, [0, 1], total=len(self), folds=True)
        if not all(each.is_exact for each in self[:top]):
            yield "? Only the costliest branch counts, and a loop of unknown length counts once."
        if any(each.group_size > 1 and not each.axes for each in self):
            yield "No mesh in the dump has names; --mesh gives them."


def _axes(found: Collective) -> str:
    if found.group_size == 1:
        return "no axis"
    return ", ".join(found.axes) or shorten(found.groups, 36)


def _cells(found: Collective) -> tuple[str, ...]:
    shape, *more = found.shapes or ["()"]
    shapes = f"{shape} and {len(more)} more" if more else shape
    first, *others = found.instructions
    names = shorten(first.name, 40) + (f" and {len(others):,} like it" if others else "")
    why = f"{names} for {shorten(found.needed_by.name, 40) if found.needed_by else 'the result'}"
    if found.source:
        why += f" at {file_and_line(found.source)}"
    direction = "backward" if found.direction == "backward" else ""
    return (
        format_bytes(found.bytes),
        f"{found.runs:,}" if found.is_exact else f"{found.runs:,}?",
        f"{found.opcode} {shapes} across {_axes(found)}",
        ", ".join(filter(None, (why, shorten(found.scope, 60), direction))),
    )


def collectives(module: Source, *, mesh: Mapping[str, int] | None = None) -> Collectives:
    """What one device exchanges with others, the most bytes first. Like ones are folded.

    The names of axes come from the module, or else from the dump before optimization that lay
    beside its file. `mesh`, such as `{"data": 2, "model": 4}`, gives them instead.
    """
    module = as_module(module)
    alike: dict[object, list[Collective]] = {}
    with unverified(module):
        for each in _each_collective(module, mesh):
            consumer = each.needed_by and each.needed_by.opcode
            where = each.axes or each.groups, each.group_size
            key = each.opcode, each.shapes, where, consumer, each.source, each.direction
            alike.setdefault((key, each.bytes_each), []).append(each)
    if is_whole(module):
        note = "most collectives come with partitioning: use the dump after optimizations"
        warnings.warn(HloWarning(note, file=module.source.file), stacklevel=2)
    found = Collectives(sorted(map(_summed, alike.values()), key=lambda each: -each.bytes))
    found._name = module.name
    return found


def _summed(alike: list[Collective]) -> Collective:
    return alike[0]._replace(
        bytes=sum(each.bytes for each in alike),
        runs=sum(each.runs for each in alike),
        is_exact=all(each.is_exact for each in alike),
        instructions=tuple(dict.fromkeys(each.instructions[0] for each in alike)),
        scope=folded(each.scope for each in alike),
        places=tuple(each.places[0] for each in alike),
    )


def _each_collective(module: Module, mesh: Mapping[str, int] | None) -> Iterator[Collective]:
    model, devices = CostModel(module), _Devices(module, mesh)
    consumers = Consumers(module.call_graph(), handed_on(list(model.visits)))
    for each, size in model.exchanged.items():
        consumer, op = consumers.first(each), each.op
        for visit in model.visits.get(each._owner(), ()):
            if not visit.runs and visit.is_exact:  # as in a loop of no trips
                continue
            told = _named_near(model, visit, each, consumer)
            scope = Visit.scope(*told)
            yield Collective(
                (op.starts and op.starts.does) or op.opcode,
                tuple(leaf.plain for _, leaf in taken_out(each).leaves()),
                visit.runs * size,
                visit.runs,
                visit.is_exact,
                *devices.of(each),
                consumer,
                Visit.line(*told),
                scope.direction,
                (each,),
                size,
                str(scope),
                (visit.place(each),),
            )


def _named_near(
    model: CostModel, visit: Visit, collective: Instruction, consumer: Instruction | None
) -> tuple[Visit, Instruction]:
    """What the partitioner adds may have no metadata, and a loop's says less than a neighbour's."""
    caller = visit.path[-1].caller if visit.path else collective
    is_told = caller.opcode not in ("while", "conditional") and own_line(caller)
    if not (own_line(collective) or is_told):
        for each in (consumer, *collective.operands[:1]):
            if each and own_line(each):
                is_beside = each._parent is visit.computation
                return visit if is_beside else model.visits.get(each._owner(), [visit])[0], each
    return visit, collective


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
        earlier = self._module.source.unoptimized
        module = earlier and b"mesh" in earlier.content and unoptimized_twin(self._module)
        return self._fitting(module) if module else []

    def _fitting(self, module: Module) -> list[Mesh]:
        return [each for each in named_meshes(module) if self._fits(each, math.prod(self._counts))]

    def _fits(self, mesh: Mesh, devices: int) -> bool:
        """A module that does not state its devices may have more than it shows."""
        is_stated = self._module["replica_count"] * self._module["num_partitions"] > 1
        return size_of(mesh) == devices if is_stated else size_of(mesh) >= devices
