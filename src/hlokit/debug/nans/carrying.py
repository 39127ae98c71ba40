"""Choosing how marks get through an instruction, also from one device to another."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_entrance, is_exit
from hlokit.backends.builtin.devices.markers import Marker
from hlokit.backends.interface import RunOptions
from hlokit.debug.exact import ExactFunctions
from hlokit.debug.nans.marks import UNMARKED, Marked, is_inexact
from hlokit.debug.nans.propagation import by_payload, by_rule, least
from hlokit.errors import HloError
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value, map_arrays
from hlokit.replay.comparison import arrays_of

Found = list[Marked | None]  # for each array of an instruction's operands


def is_exchange(instruction: Instruction) -> bool:
    return instruction.op.collective or is_entrance(instruction) or is_exit(instruction)


class Carrier:
    def __init__(self, options: RunOptions, replicas: int, partitions: int) -> None:
        self._exact = ExactFunctions(options)
        self._replicas, self._partitions = replicas, partitions

    def carry(
        self,
        instruction: Instruction,
        operands: tuple[Value, ...],
        found: dict[int, Found],
        device: int,
        result: Array,
        at: int,
        *,
        elementwise: bool = False,
    ) -> Marked | None:
        """For each element of array `at` of the result, the least mark of those that it was made
        from. `found` is by device. Only an exchange has others than `device`."""
        if not (present := list(filter(None, itertools.chain(*found.values())))):
            return None
        only = present[0].only if len({each.only for each in present}) == 1 else None
        marks = [each and (each.wide if only is None else each.marks) for each in found[device]]
        if elementwise:
            carried: Array | None = least([each for each in marks if each is not None])
        else:
            carried = by_rule(instruction, arrays_of(operands), marks, result, at)
        if carried is None:
            if not is_inexact(result):
                return None
            # An op that cannot be asked is taken to spread the earliest mark everywhere.
            carried = np.asarray(min(each.earliest for each in present))
            with contextlib.suppress(HloError):
                if not is_exchange(instruction) and _can_repeat(instruction):
                    carried = self._computed(instruction, operands, found[device], at)
                elif is_exchange(instruction) and only is None and not instruction.op.starts:
                    carried = self._exchanged(instruction, arrays_of(operands), found, device, at)
            if only is not None:
                carried = np.asarray(carried == UNMARKED)
        several: list[Any] = list({id(each.births): each.births for each in present}.values())
        births = collections.ChainMap(*several) if only is None and several[1:] else several[0]
        return Marked(np.broadcast_to(carried, result.shape), only, births)

    def _computed(
        self, instruction: Instruction, operands: tuple[Value, ...], found: Found, at: int
    ) -> Array:
        def compute(given: list[Array]) -> Array:
            remaining = iter(given)
            nested = map_arrays(lambda _: next(remaining), operands)
            return arrays_of(self._exact.of([instruction])(*nested))[at]

        return by_payload(instruction, compute, arrays_of(operands), [x and x.wide for x in found])

    def _exchanged(
        self,
        instruction: Instruction,
        operands: list[Array],
        found: dict[int, Found],
        device: int,
        at: int,
    ) -> Array:
        assert instruction.module is not None
        partitions = max(self._partitions, stated_partitions(instruction.module))
        count, width = self._replicas * partitions, len(operands)
        marks = [x and x.wide for each in range(count) for x in found.get(each, [None] * width)]

        def by_device(arrays: Sequence[Array]) -> list[Sequence[Array]]:
            return [arrays[each * width : (each + 1) * width] for each in range(count)]

        def compute(given: list[Array]) -> Array:
            function = self._exact.on_devices([instruction], self._replicas, partitions)
            return arrays_of(function(by_device(given))[device])[at]

        if instruction.op.collective:  # the others' numbers are gone, and only their NaNs matter
            blank = [np.zeros_like(each) if is_inexact(each) else each for each in operands]
            return by_payload(instruction, compute, blank * count, marks)
        filled = by_device(
            [
                np.broadcast_to(UNMARKED if mark is None else mark, like.shape)
                for mark, like in zip(marks, operands * count)
            ]
        )
        marker, first = Marker(instruction.module, instruction, partitions), device // partitions
        if is_entrance(instruction):
            return arrays_of(marker.enter(device % partitions, filled[device]))[at]
        return arrays_of(marker.leave(filled[first * partitions :][:partitions], None))[at]


def _can_repeat(instruction: Instruction) -> bool:
    op = instruction.op
    return instruction.shape.is_static and not (instruction.has_side_effect or op.starts or op.ends)
