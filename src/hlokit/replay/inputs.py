"""Choosing the arguments of each device: from files, from the snapshot, or fake."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from hlokit.analysis.sharding.counts import device_counts, stated_partitions
from hlokit.errors import RunError
from hlokit.formats.arrays import ArrayFile, read_arrays
from hlokit.formats.atomic import StrPath
from hlokit.ir.devices import require_devices
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.shape_check import conform, note_narrowed
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.symbolic import symbolic_text
from hlokit.ir.value import TOKEN, Value, build_value, leaves
from hlokit.replay import sharded
from hlokit.replay.binding import Binder, Given, Slot, arrays_in, listed
from hlokit.replay.running import argument_checker
from hlokit.verifier import verify

Arguments = tuple[Value, ...]


class Inputs(NamedTuple):
    devices: list[Arguments]
    origin: Literal["files", "snapshot", "fake", "none"]  # none: the module takes no data
    replicas: int = 1
    partitions: int = 1


def choose_inputs(
    snapshot: Snapshot,
    files: StrPath | Sequence[StrPath] = (),
    *,
    seed: int = 0,
    fake: bool = False,
    replicas: int | None = None,
    partitions: int | None = None,
    max_memory: int | None = None,
    timeout: float | None = None,
) -> Inputs:
    """`fake` asks for fake arguments even where the snapshot has real ones."""
    module = snapshot.module
    verify(module, allow_mixed_precision=True)
    paths = [files] if isinstance(files, str | os.PathLike) else files
    sources = list(map(read_arrays, paths)) if files else []
    other = sources[0].snapshot if len(sources) == 1 else None
    if other and len(other.device_arguments or ()) > 1:  # they may be shards to join
        lent = Snapshot(module, device_arguments=other.device_arguments)
        with _naming([sources[0].file]):
            chosen = choose_inputs(lent, replicas=replicas, partitions=partitions)
            devices = list(map(argument_checker(module), chosen.devices))
        return chosen._replace(devices=devices, origin="files")
    own_replicas, own_partitions = device_counts(module)
    recorded = snapshot.device_arguments if not (files or fake) else None
    partitions = partitions or own_partitions
    if recorded and not replicas and own_replicas == 1:  # a proto does not state the count
        replicas = len(recorded) // max(partitions, stated_partitions(module))
    replicas = replicas or own_replicas
    counts = (replicas, partitions)
    require_devices(count := replicas * partitions, module.source.file)

    if files:
        return Inputs(_from_files(module, sources, *counts), "files", *counts)
    if recorded and len(recorded) != count and partitions == 1:
        size = max(len(recorded) // replicas, 1)
        groups = (recorded[at : at + size] for at in range(0, len(recorded), size))
        return Inputs(
            [sharded.join_arguments(module, each) for each in groups], "snapshot", *counts
        )
    if recorded:
        return Inputs(list(recorded), "snapshot", *counts)
    if snapshot.arguments is not None and not fake:
        return Inputs([snapshot.arguments] * count, "snapshot", *counts)

    from hlokit.fake_data.arguments import fake_device_arguments

    devices = fake_device_arguments(module, seed, count, max_memory, timeout)
    has_data = any(leaf is not TOKEN for leaf in leaves(devices[0]))
    return Inputs(devices, "fake" if has_data else "none", *counts)


def sized_for(snapshot: Snapshot, files: StrPath | Sequence[StrPath]) -> Snapshot:
    """With any symbolic dimensions fixed by the files' arrays, or else by its own arguments."""
    module, arguments = snapshot.module, snapshot.arguments
    if not (symbolic_text(module) and (files or arguments)):
        return snapshot
    from hlokit.formats.sizing import with_sizes

    if files:
        paths = [files] if isinstance(files, str | os.PathLike) else files
        given = [each for path in paths for each in arrays_in(read_arrays(path))]
        bound = Binder(module).bind(given, list(map(str, paths)))
        arguments = _nested(module, (each.array for each in bound))
    sized = copy.copy(snapshot)
    sized.module = with_sizes(module, *arguments or ())
    return sized


def _from_files(
    module: Module, sources: Sequence[ArrayFile], replicas: int, partitions: int
) -> list[Arguments]:
    """The files hold each device's arguments in turn, one set for all, or whole arrays to split."""
    binder = Binder(module)
    given = [each for source in sources for each in arrays_in(source)]
    count, size = replicas * partitions, len(binder.slots)
    in_turn = count > 1 and size > 0 and len(given) == count * size
    sets = [given[at : at + size] for at in range(0, len(given), size)] if in_turn else [given]
    files = [each.file for each in sources]
    bound = [binder.bind(each, files) for each in sets]
    pairs = list(zip(binder.slots, bound[0]))
    are_shards = all(slot.shape.admits(each.array.shape) for slot, each in pairs)
    are_whole = not (in_turn or are_shards or partitions == 1)
    narrowed: list[str] = []

    def conformed(slot: Slot, each: Given) -> Value:
        whole = Shape.array(slot.shape.element_type, each.array.shape)
        shape, what = whole if are_whole else slot.shape, f"{slot}, from {each},"
        return conform(each.array, shape, what, slot.parameter, narrowed=narrowed)

    devices = [_nested(module, map(conformed, binder.slots, each)) for each in bound]
    note_narrowed(narrowed)
    if not are_whole:
        return devices if in_turn else devices * count
    with _naming(files):
        return sharded.split_arguments(module, devices[0], partitions) * replicas


def _nested(module: Module, arrays: Iterator[Value]) -> Arguments:
    """Arrays given one by one, arranged as the parameters' tuples have them."""
    return tuple(build_value(e.shape, lambda _: next(arrays)) for e in module.entry.parameters)


@contextlib.contextmanager
def _naming(files: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        error.message += f" (the arguments are from {listed(files)})"
        raise
