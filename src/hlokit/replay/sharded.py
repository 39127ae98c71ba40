"""Whole arrays and the shards of devices, by the shardings that a module states.

Before partitioning, a module's shapes are those of whole arrays; afterwards they are those of
shards. The same shardings describe both.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.analysis.sharding.shards import ShardGrid
from hlokit.errors import HloError, RunError
from hlokit.formats.sources import Source, as_module, as_snapshot
from hlokit.ir.devices import require_devices
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.shape_check import conform, note_narrowed
from hlokit.ir.sharding import Sharding
from hlokit.ir.value import TOKEN, Array, Value, build_value, leaves, map_arrays


def split_arguments(
    module: Source, arguments: Sequence[Value] = (), partitions: int | None = None
) -> list[tuple[Value, ...]]:
    """The arguments of each partition, cut from whole ones by the parameters' shardings.

    Shards may be views of the arguments. Those that run past an array's end are filled with zeros.
    """
    snapshot = as_snapshot(module)
    module, arguments = snapshot.module, arguments or snapshot.arguments or ()
    require_devices(count := partitions or stated_partitions(module))
    ports = _parameters(module, count, [arguments])
    columns = [port.split(value) for port, value in zip(ports, arguments)]
    return [tuple(column[device] for column in columns) for device in range(count)]


def join_arguments(
    module: Module, device_arguments: Sequence[Sequence[Value]]
) -> tuple[Value, ...]:
    """Whole arguments, from those of each partition."""
    ports = _parameters(module, len(device_arguments), device_arguments)
    return tuple(port.join(values) for port, values in zip(ports, zip(*device_arguments)))


def join_results(module: Source, device_results: Sequence[Value]) -> Value:
    """Puts the results of the partitions together, as the result's sharding says."""
    port = _result(as_module(module), len(device_results))
    if len(device_results) > 1 and not port.is_stated:
        raise port.unstated()
    return port.join(device_results)


def split_results(module: Module, result: Value, partitions: int) -> list[Value]:
    """Each partition's own copy of its part. Where no sharding is stated, that is all of it."""
    return [map_arrays(np.array, part) for part in _result(module, partitions).split(result)]


def takes_shards(module: Module, arguments: Sequence[Value], partitions: int) -> bool:
    """Whether these are one partition's shards of the arguments of a module of whole arrays."""
    if partitions == 1 or not is_whole(module) or stated_partitions(module) != partitions:
        return False
    ports = _parameters(module, partitions, [arguments])
    return not any(port.is_whole_value(value) for port, value in zip(ports, arguments))


class _Leaf(NamedTuple):
    grid: ShardGrid
    whole: Shape | None  # unknown after partitioning, which may have padded it
    shard: Shape


class _Port:
    """A parameter or the result, with the grid of each array in it."""

    def __init__(
        self,
        instruction: Instruction,
        what: str,
        sharding: Sharding | None,
        partitions: int,
        has_whole_shape: bool,
    ) -> None:
        if partitions < 1:
            raise RunError("there must be at least one partition")
        self._instruction, self._what, self._partitions = instruction, what, partitions
        self._shape = instruction.shape
        shapes = [leaf for _, leaf in self._shape.leaves()] or [self._shape]  # `()` counts as one
        listed: Sequence[Sharding | None] = [sharding] * len(shapes)
        if sharding and sharding.kind == "tuple":
            listed = sharding.elements or [None]
        if len(listed) != len(shapes):
            raise self._error(f"has {len(shapes)} parts, but {len(listed)} shardings")
        pairs = [(shape, each) for shape, each in zip(shapes, listed) if shape.is_array]
        self.is_stated = all(e and e.kind != "unknown" for _, e in pairs)
        self._leaves = [self._leaf(*pair, has_whole_shape) for pair in pairs]

    def split(self, value: Value) -> list[Value]:
        columns = []
        narrowed: list[str] = []
        for leaf, given in zip(self._leaves, self._arrays(value)):
            expected = leaf.whole or Shape.array(leaf.shard.element_type, np.shape(given))
            whole = conform(given, expected, self._what, self._instruction, narrowed=narrowed)
            sizes = leaf.grid.shard_dimensions(whole.shape)
            if whole.ndim != leaf.shard.rank or (
                sizes != leaf.shard.dimensions and leaf.shard.is_static
            ):
                if not self.is_stated:
                    raise self.unstated()
                counts = list(leaf.grid.counts)
                raise self._error(f"is {expected}, whose {counts} shards are not {leaf.shard}")
            columns.append(leaf.grid.split(whole))
        note_narrowed(narrowed)
        return [self._nested([column[at] for column in columns]) for at in range(self._partitions)]

    def join(self, values: Sequence[Value]) -> Value:
        wholes = []
        for leaf, given in zip(self._leaves, zip(*map(self._arrays, values))):
            shards = [
                conform(each, leaf.shard, f"device {at}'s shard of {self._what}", self._instruction)
                for at, each in enumerate(given)
            ]
            sizes = leaf.whole.dimensions if leaf.whole and leaf.whole.is_static else None
            wholes.append(leaf.grid.join(shards, sizes))
        return self._nested(wholes)

    def is_whole_value(self, value: Value) -> bool:
        """Whether it can only be whole, and not a shard."""
        return any(
            leaf.whole and leaf.shard.dimensions != np.shape(given) == leaf.whole.dimensions
            for leaf, given in zip(self._leaves, self._arrays(value))
        )

    def unstated(self) -> RunError:
        return self._error(
            "has no stated sharding: XLA may keep that only in the proto of the optimized module "
            "(--xla_dump_hlo_as_proto)"
        )

    def _leaf(self, shape: Shape, sharding: Sharding | None, has_whole_shape: bool) -> _Leaf:
        try:
            grid = ShardGrid.of(sharding, shape.rank, self._partitions)
        except HloError as error:
            raise self._error(f"cannot be split or joined: {error.message}") from error
        if sharding and (
            "manual" in (sharding.kind, *sharding.last_tile_dims)
            or (sharding.named and sharding.named.manual_axes)
        ):
            raise self._error("is sharded manually, so its shards make up no whole array")
        if not has_whole_shape:
            return _Leaf(grid, None, shape)
        sizes = grid.shard_dimensions(shape.dimensions)
        return _Leaf(grid, shape, Shape.array(shape.element_type, sizes, shape.dynamic))

    def _arrays(self, value: Value) -> list[Value]:
        arrays = [each for each in leaves(value) if each is not TOKEN]
        if len(arrays) != len(self._leaves):
            raise self._error(f"must be {self._shape}, but has {len(arrays)} arrays")
        return arrays

    def _nested(self, arrays: list[Array]) -> Value:
        remaining = iter(arrays)
        return build_value(self._shape, lambda _: next(remaining))

    def _error(self, problem: str) -> RunError:
        return RunError(f"{self._what} {problem}", **self._instruction.locate())


def _parameters(module: Module, partitions: int, given: Sequence[Sequence[Value]]) -> list[_Port]:
    parameters = module.entry.parameters
    for arguments in given:
        if len(arguments) != len(parameters):
            message = f"'{module.name}' has {len(parameters)} parameters, but got {len(arguments)}"
            raise RunError(f"{message} arguments")
    whole = is_whole(module)
    aside = {} if whole else dict(enumerate(module["spmd_parameters_shardings"]))
    stated = [each["sharding"] or aside.get(at) for at, each in enumerate(parameters)]
    return [
        _Port(each, f"parameter {at} ('{each.name}')", stated[at], partitions, whole)
        for at, each in enumerate(parameters)
    ]


def _result(module: Module, partitions: int) -> _Port:
    root, whole = module.entry.root, is_whole(module)
    sharding = (None if whole else module["spmd_output_sharding"]) or root["sharding"]
    port = _Port(root, "the result", sharding, partitions, whole)
    # Where the compiler may choose a result's sharding, what the module states only holds a place.
    port.is_stated &= not (whole and any(module["allow_spmd_sharding_propagation_to_output"]))
    return port
