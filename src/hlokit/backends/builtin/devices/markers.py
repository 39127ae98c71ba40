"""The custom calls at the edge of a manual computation, which turn whole arrays into shards and
back. GSPMD has one for each array; Shardy has one for all the operands, or all the results."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from hlokit.analysis.sharding.groups import Group, Seat
from hlokit.analysis.sharding.partitioning import is_entrance, is_exit, marker_shardings
from hlokit.analysis.sharding.shards import ShardGrid
from hlokit.backends.builtin.actions import Context, action
from hlokit.backends.builtin.copies import Copies
from hlokit.backends.builtin.device import Device
from hlokit.backends.builtin.machine import Action, failure
from hlokit.backends.builtin.scheduler import Running
from hlokit.errors import HloError, RunError
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.sharding import Sharding
from hlokit.ir.value import Value, leaves


class Marker:
    """Along axes that are not manual, each device keeps the whole extent."""

    def __init__(self, module: Module, instruction: Instruction, partitions: int) -> None:
        self.instruction = instruction
        given = Shape.tuple_of(each.shape for each in instruction.operands)
        sides = [[leaf for _, leaf in shape.leaves()] for shape in (given, instruction.shape)]
        self._wholes, shards = sides if is_entrance(instruction) else sides[::-1]
        shardings = marker_shardings(module, instruction)
        try:
            if not len(self._wholes) == len(shards) == len(shardings):
                raise HloError("it needs one sharding and one result for each operand")
            self._grids = [
                _grid(*each, partitions) for each in zip(shardings, self._wholes, shards)
            ]
        except (HloError, ValueError) as error:
            raise failure(instruction, error) from error
        self._seats: dict[tuple[int, int], Seat] = {}

    def enter(self, partition: int, operands: Sequence[Value]) -> Value:
        pairs = zip(self._grids, leaves(tuple(operands)))
        return self._packed([grid.shard(a, partition) if grid else a for grid, a in pairs])

    def leave(self, device_operands: Sequence[Sequence[Value]], copies: Copies | None) -> Value:
        """The whole arrays, given every device's operands. Of copies, the first counts."""
        columns = zip(*(leaves(tuple(operands)) for operands in device_operands))
        results = []
        for at, (grid, whole, shards) in enumerate(zip(self._grids, self._wholes, columns)):
            held = copies.settle(self.instruction, at, grid, shards) if copies and grid else shards
            results.append(grid.join(held, whole.dimensions) if grid else held[0])
        return self._packed(results)

    def gather(self, device: Device, operands: Sequence[Value]) -> Running:
        """As `leave`, on one device that gets the other shards from their holders."""
        results = list(leaves(tuple(operands)))
        for at, (grid, whole) in enumerate(zip(self._grids, self._wholes)):
            if grid:
                join = functools.partial(grid.join_held, whole=whole.dimensions)
                channel, seat = (self.instruction, device.stream), self._seat(at, grid, device)
                meet = device.run.scheduler.meet
                results[at] = yield from meet(
                    self.instruction, channel, seat, results[at], join, at
                )
        return self._packed(results)

    def _seat(self, at: int, grid: ShardGrid, device: Device) -> Seat:
        if (at, device.number) not in self._seats:
            first = device.number - device.partition
            group = Group([first + each for each in grid.holders(device.partition)])
            self._seats |= {(at, each): (group, rank) for rank, each in enumerate(group.members)}
        return self._seats[at, device.number]

    def _packed(self, results: list[Value]) -> Value:
        return tuple(results) if self.instruction.shape.is_tuple else results[0]


def _grid(
    sharding: Sharding | None, whole: Shape, shard: Shape, partitions: int
) -> ShardGrid | None:
    """None for a token."""
    if not (whole.is_array or shard.is_array):
        return None
    grid = ShardGrid.of(sharding, whole.rank, partitions)
    # GSPMD's sharding also cuts along the axes that are not manual, which are the minor ones.
    counts = [
        1 if size == part else count if part == math.ceil(size / count) else size // max(part, 1)
        for size, part, count in zip(whole.dimensions, shard.dimensions, grid.counts)
    ]
    if len(counts) == whole.rank and all(
        new and old % new == 0 for old, new in zip(grid.counts, counts)
    ):
        grid = grid.coarsened(counts)
    fits = grid.shard_dimensions(whole.dimensions) == shard.dimensions
    if not fits or whole.element_type is not shard.element_type:
        raise HloError(f"its sharding does not cut {whole} into shards of {shard}")
    return grid


@action("custom-call")
def _marker(context: Context, instruction: Instruction) -> Action | None:
    """What a marker does on one device of many: nested in another, or in `run_devices`."""
    if not (is_entrance(instruction) or is_exit(instruction)):
        return None
    partitions = context.partitions
    marker = Marker(context.module, instruction, partitions)

    def cross(device: Device, box: list[Value]) -> Running:
        if device.run.partitions != partitions:
            raise RunError(
                f"'{instruction.name}' is sharded over {partitions} partitions, "
                f"but the run has {device.run.partitions}",
                **instruction.locate(),
            )
        if is_entrance(instruction):
            return marker.enter(device.partition, box)
        return (yield from marker.gather(device, box))

    return Action(routine=cross)
