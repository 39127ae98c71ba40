"""The two programs, each with its arguments and its whole outputs."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import warnings
from collections.abc import Sequence

import numpy as np

from hlokit.analysis.paths import paths_of
from hlokit.analysis.platforms import recorded_on
from hlokit.backends.interface import RunOptions
from hlokit.custom_calls.functions import supplied_targets
from hlokit.debug.divergence.arranging import relative_gap
from hlokit.errors import HloError, HloNote, RunError
from hlokit.formats.atomic import StrPath
from hlokit.formats.sources import Source
from hlokit.ir.element_type import ElementType
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Array, Value, build_value
from hlokit.replay import sharded
from hlokit.replay.binding import Slot, slots_of
from hlokit.replay.comparison import arrays_of, output_name
from hlokit.replay.inputs import Inputs, choose_inputs, sized_for
from hlokit.replay.oracle import settled_copy
from hlokit.replay.rounding import Rounding, coarsest_products
from hlokit.replay.shaking import open_custom_calls
from hlokit.replay.timing import TimedRun, replay

_NEAR = 1e-5
_WORD = re.compile(r"[^\W\d_]+")


def is_array_file(source: Source) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and str(source).endswith((".npz", ".safetensors"))


@dataclasses.dataclass(eq=False)
class Side:
    """`narrowed` has the types that are coarser than the other side's."""

    name: str
    snapshot: Snapshot
    inputs: Inputs
    options: RunOptions
    narrowed: frozenset[ElementType] = frozenset()

    @functools.cached_property
    def module(self) -> Module:
        """As the judge sees it, with library calls written out."""
        module = self.snapshot.module
        if any(each.opcode == "custom-call" for each in module.instructions()):
            module = settled_copy(module, self.options)
            open_custom_calls(module, supplied_targets(self.options.custom_calls))
        return module

    @functools.cached_property
    def run(self) -> TimedRun:
        return replay(self.snapshot.module, self.inputs, "builtin", self.options)

    @functools.cached_property
    def outputs(self) -> list[Array]:
        return self.joined(arrays_of(self.run.results))

    @functools.cached_property
    def floats(self) -> set[ElementType]:
        shapes = {each.shape for each in self.snapshot.module.instructions()}
        return {x.element_type for each in shapes for _, x in each.leaves() if x.element_type.step}

    @functools.cached_property
    def output_paths(self) -> tuple[str | None, ...]:
        return paths_of(self.snapshot.module).outputs

    @property
    def title(self) -> str:
        module = self.snapshot.module
        return os.path.basename(module.source.file or "") or module.name

    def output_name(self, at: int) -> str:
        return output_name(at, self.output_paths[at])

    def differs_from_record(self) -> bool:
        """Whether the snapshot has a result for these arguments, and the replay gives another."""
        recorded, results = self.snapshot.result, self.run.results
        if recorded is None or self.inputs.origin != "snapshot" or results[1:]:
            return False
        pairs = zip(arrays_of(recorded), self.outputs)
        if all(x.shape != y.shape or relative_gap(x, y) < _NEAR for x, y in pairs):
            return False
        hardware = coarsest_products([recorded_on(self.snapshot)])
        rounding = Rounding(self.snapshot.module, self.inputs, self.options, hardware, self.run)
        return rounding.compare(results[0], recorded).verdict == "mismatch"

    def joined(self, arrays: list[Array]) -> list[Array]:
        """Whole outputs, from the arrays of each device in turn."""
        module, count = self.snapshot.module, len(self.inputs.devices)
        if count == 1:
            return arrays
        width = len(arrays) // count
        if self.inputs.replicas == 1:
            remaining = iter(arrays)
            shape = module.entry.root.shape
            results = [build_value(shape, lambda _: next(remaining)) for _ in range(count)]
            try:
                return arrays_of(sharded.join_results(module, results))
            except RunError:  # the text of a partitioned module does not say how
                pass
        own = arrays_of(self.run.results)
        return [
            arrays[at] if _are_copies(own[at::width]) else np.stack(arrays[at::width])
            for at in range(width)
        ]


def _are_copies(arrays: Sequence[Array]) -> bool:
    return all(each.tobytes() == arrays[0].tobytes() for each in arrays[1:])


def side_of(
    name: str, snapshot: Snapshot, files: StrPath | Sequence[StrPath], options: RunOptions
) -> Side:
    snapshot = sized_for(snapshot, files)
    limits = {"max_memory": options.max_memory, "timeout": options.timeout}
    inputs = choose_inputs(snapshot, files, seed=options.seed, **limits)  # type: ignore[arg-type]
    return Side(name, snapshot, inputs, options)


def introduce(a: Side, b: Side) -> None:
    """Gives a side with no arguments the other's, and tells each how fine the other's types are."""
    for side, other in ((b, a), (a, b)):
        finest = min((each.step for each in other.floats), default=1)
        side.narrowed = frozenset(x for x in side.floats - other.floats if x.step > finest)
    if b.inputs.origin == "fake":
        _lend(a, b)
    elif a.inputs.origin == "fake":
        _lend(b, a)


def note_fake_data(side: Side) -> None:
    if side.inputs.origin == "fake":
        message = f"the arguments are fake data (seed {side.options.seed})"
        warnings.warn(HloNote(message), stacklevel=3)


def _lend(lender: Side, borrower: Side) -> None:
    module, inputs = borrower.snapshot.module, borrower.inputs
    offered = list(zip(slots_of(lender.snapshot.module), _whole_arguments(lender)))
    wanted = list(zip(slots_of(module), _whole_arguments(borrower)))
    arrays = []
    for (slot, like), found in zip(wanted, _bind(wanted, offered)):
        if found is None:
            raise HloError(
                f"{borrower.name} has no arguments, and {lender.name} has none that fits its "
                f"{slot}, {slot.shape}: give each side a snapshot",
                file=module.source.file,
            )
        arrays.append(found.reshape(like.shape).astype(like.dtype, copy=False))

    def nested(given: Sequence[Array]) -> tuple[Value, ...]:
        remaining, shape = iter(given), Shape.tuple_of(x.shape for x in module.entry.parameters)
        return tuple(build_value(shape, lambda _: next(remaining)))

    if _is_partitioned(inputs):
        devices = sharded.split_arguments(module, nested(arrays), inputs.partitions)
    elif len(inputs.devices) > 1:
        devices = [nested(each) for each in zip(*arrays)]
    else:
        devices = [nested(arrays)]
    borrower.inputs = inputs._replace(devices=devices, origin=lender.inputs.origin)


def _is_partitioned(inputs: Inputs) -> bool:
    return inputs.replicas == 1 < inputs.partitions


def _whole_arguments(side: Side) -> list[Array]:
    devices = side.inputs.devices
    if _is_partitioned(side.inputs):
        return arrays_of(sharded.join_arguments(side.snapshot.module, devices))
    if devices[1:]:
        return [np.stack(each) for each in zip(*map(arrays_of, devices))]
    return arrays_of(devices[0])


def _bind(
    wanted: Sequence[tuple[Slot, Array]], offered: Sequence[tuple[Slot, Array]]
) -> list[Array | None]:
    """By path, then as the layers of a stack or the stack of some layers, and last by shape."""
    found: dict[int, Array] = {}
    free = dict(enumerate(offered))
    named = {slot.name: at for at, (slot, _) in free.items() if slot.path}
    for at, (slot, like) in enumerate(wanted):
        other = named.get(slot.name, -1)
        if other in free and free[other][1].size == like.size:
            found[at] = free.pop(other)[1]

    def families(slots: dict[int, tuple[Slot, Array]]) -> dict[object, list[int]]:
        grouped: dict[object, list[int]] = {}
        for at in sorted(slots, key=lambda at: _numbers(slots[at][0].path or "")):
            grouped.setdefault(tuple(_WORD.findall(slots[at][0].path or "")), []).append(at)
        return grouped

    theirs = families(free)
    for words, ours in families({x: e for x, e in enumerate(wanted) if x not in found}).items():
        given, like = [free[at][1] for at in theirs.get(words, ())], wanted[ours[0]][1]
        if len(ours) == 1 and {(len(given), *x.shape) for x in given} == {like.shape}:
            found[ours[0]] = np.stack(given)
        elif len(given) == 1 and {(len(ours), *wanted[x][1].shape) for x in ours} == {
            given[0].shape
        }:
            found.update(zip(ours, given[0]))
        else:
            continue
        for at in theirs[words]:
            del free[at]

    for at, (_, like) in enumerate(wanted):
        fitting = (x for x, (_, array) in free.items() if _kind(array) == _kind(like))
        if at not in found and (other := next(fitting, -1)) in free:
            found[at] = free.pop(other)[1]
    return [found.get(at) for at in range(len(wanted))]


def _numbers(path: str) -> list[int]:
    return [int(each[:18]) for each in re.findall(r"[0-9]+", path)]


def _kind(array: Array) -> object:
    return array.squeeze().shape, array.dtype.kind in "biu"
