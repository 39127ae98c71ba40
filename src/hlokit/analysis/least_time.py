"""The least time in which a chip can run a module: only what it cannot avoid, at its peak rates."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hlokit.analysis.chips import Chip
from hlokit.analysis.cost_model import CostModel
from hlokit.analysis.costs import bytes_moved, data_bytes, only_marks, parts_of, unpadded_size
from hlokit.analysis.dataflow import leaves_of
from hlokit.analysis.executions import Executions
from hlokit.analysis.producers import producers
from hlokit.analysis.products import factor_type, is_product, precision_of, rate_of
from hlokit.analysis.sharding.counts import device_counts, stated_partitions
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.analysis.visits import Visit
from hlokit.custom_calls.functions import checking
from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction

Bound = Literal["compute", "memory", "communication"]


class Times(NamedTuple):
    """The seconds that the matrix units, the memory and the links each need."""

    compute: float = 0.0
    memory: float = 0.0
    communication: float = 0.0

    @property
    def bound(self) -> Bound:
        bounds: tuple[Bound, ...] = "compute", "memory", "communication"
        return bounds[self.index(max(self))]

    def times(self, count: float) -> Times:
        return Times(*(count * each for each in self))


class LeastTime:
    """A step takes the longer of the times for its products and its bytes, and steps take turns.
    Collectives and async copies may run beside them. A conditional takes its quickest branch.

    Before optimization nothing is fused, so the only bytes that must move are the arguments'.
    """

    def __init__(self, model: CostModel, chip: Chip) -> None:
        self.model, self.chip = model, chip
        module = model.module
        self._is_fused = module["is_scheduled"]
        self._devices = stated_partitions(module) if is_whole(module) else 1
        self._totals: dict[Computation, float] = {}
        self._executions = Executions(module, lambda each: -self._totals[each])
        self.once: dict[Instruction, Times] = {}  # of the steps that need any time
        self._products: dict[Instruction, Counter[tuple[str, float]]] = {}
        for computation in (each for each in module.reachable() if each in model.in_memory):
            self._totals[computation] = sum(map(self._count, computation._instructions))
        self.steps = [
            (visit, each, times.times(weight / self._devices))
            for each, times in self.once.items()
            for visit, weight in self._weights(each)
        ]
        self.arguments = 0.0 if self._is_fused else self._reading_arguments()

    @functools.cached_property
    def times(self) -> Times:
        """Of each unit, if it never had to wait."""
        total = Times(*map(math.fsum, zip(Times(), *(times for _, _, times in self.steps))))
        return total._replace(memory=total.memory + self.arguments)

    @functools.cached_property
    def in_turn(self) -> Times:
        """The time of the steps that take turns, by what bounds each."""
        seconds = dict.fromkeys(Times._fields, 0.0)
        for _, each, times in self.steps:
            if not (each.op.starts or each.op.collective):
                own = times._replace(communication=0.0)
                seconds[own.bound] += max(own)
        return Times(**seconds)

    @property
    def seconds(self) -> float:
        return max(sum(self.in_turn), *self.times)

    @property
    def bound(self) -> Bound:
        return (self.in_turn if sum(self.in_turn) >= max(self.times) else self.times).bound

    @functools.cached_property
    def by_type(self) -> dict[str, tuple[int, float]]:
        """The FLOPs of products and their seconds on one device, the slowest first."""
        flops, seconds = Counter[str](), defaultdict[str, float](float)
        for each, products in self._products.items():
            weight = sum(weight for _, weight in self._weights(each))
            for (name, rate), count in products.items() if weight else ():
                flops[name] += count * weight // self._devices
                seconds[name] += count * weight / self._devices / rate
        return {k: (flops[k], seconds[k]) for k in sorted(seconds, key=lambda k: -seconds[k])}

    def _weights(self, step: Instruction) -> Iterator[tuple[Visit, int]]:
        sharing = self._executions.devices.get(step, 1)
        visits = self._executions.visits.get(step._owner(), ())
        return ((each, each.weight * sharing) for each in visits if each.weight)

    def _count(self, step: Instruction) -> float:
        if step.op.free:
            callees = self._executions.callees(step) if step.op.calls else ()
            return sum(each.times * self._totals[each.computation] for each in callees)
        if not (self._is_fused or self._flops(step) or step in self.model.exchanged):
            return 0.0
        products, sent = Counter[tuple[str, float]](), 0.0
        for part in parts_of(step):
            if flops := self._flops(part):
                element_type, precision = factor_type(part), precision_of(part)
                name, rate = str(element_type), rate_of(self.chip, element_type, precision)
                if rate != rate_of(self.chip, element_type):
                    name += f" ({precision})"
                products[name, rate] += flops
            if part in self.model.exchanged:
                sent += self.model.exchanged[part] * self._leaving(part)
        self._products[step] = products
        compute = sum(flops / rate for (_, rate), flops in products.items())
        times = Times(compute, self._bytes(step) / self.chip.bandwidth, sent / self.chip.link)
        if any(times):
            self.once[step] = times
        return max(times)

    def _flops(self, part: Instruction) -> int:
        """Of the products that it cannot skip."""
        if part in self._executions.incomplete or part in self.model.unknown:
            return 0
        if part.opcode != "custom-call":
            return self.model.once[part][0] if part.op.flops and is_product(part) else 0
        target = target_of(part)
        with contextlib.suppress(HloError), checking(part):
            if stated := target.least_flops or target.flops:
                return stated(part)
            if is_product(part) and (expansion := self.model.expansions.of(part)):
                return sum(e.op.flops(e) for e in expansion if e.op.flops and is_product(e))
        return 0

    def _bytes(self, step: Instruction) -> int:
        """What a GPU's cache can hold may never reach memory. A TPU's layouts say what does."""
        if not self._is_fused or step in self._executions.incomplete or only_marks(step):
            return 0
        size = _in_main_memory if self.chip.platform.has_own_spaces else data_bytes
        if step.opcode == "custom-call" and not is_product(step):
            return 0  # a kernel need not touch all that it is given
        if step.op.starts and step.opcode != "copy-start":
            return 0
        moved = bytes_moved(step, size)
        return moved if self._states_spaces else max(moved - self.chip.cache, 0)

    @functools.cached_property
    def _states_spaces(self) -> bool:
        shapes = (each.shape for each in self.model.module.entry)
        is_tiled = any(each.layout and each.layout.tiles for each in shapes)
        return is_tiled and self.chip.platform.has_own_spaces

    def _leaving(self, collective: Instruction) -> float:
        """The share of its bytes that must cross a link: a device keeps its own part."""
        if collective.opcode == "ragged-all-to-all":  # its sizes are data
            return 0.0
        if "replica_groups" in collective.op.attributes:
            size = max(map(len, collective["replica_groups"].groups), default=0)
            return 1 - 1 / (size or self._device_count)
        pairs = collective.attributes.get("source_target_pairs", [(0, 1)])
        return float(any(source != target for source, target in pairs))

    @functools.cached_property
    def _device_count(self) -> int:
        return max(math.prod(device_counts(self.model.module)), self._devices)

    def _reading_arguments(self) -> float:
        """Each once, or as much of it as slices take."""
        read = Counter[Instruction]()
        arguments = set(self.model.module.entry.parameters)
        for computation, visits in self._executions.visits.items():
            given = {e for e in computation._instructions if e.op.free or only_marks(e)}
            for each in computation._instructions:
                if each in given or given.isdisjoint(each._operands) or each.op.forwards:
                    continue
                for at, operand in enumerate(each._operands):
                    is_unread = each.opcode == "custom-call" or (each.op.updates and not at)
                    if operand not in given or is_unread or operand.shape.size < 1024:
                        continue
                    size = data_bytes(each if each.op.reads_part and not at else operand)
                    for visit in visits:
                        source = next(producers(visit.place(operand)), None)
                        if source and source.instruction in arguments:
                            read[source.instruction] += visit.weight * size
        total = sum(min(count, data_bytes(each)) for each, count in read.items())
        return max(total / self._devices - self.chip.cache, 0) / self.chip.bandwidth


def _in_main_memory(*instructions: Instruction) -> int:
    leaves = (leaf for each in instructions for leaf in leaves_of(each.shape).values())
    return sum(unpadded_size(e) for e in leaves if not (e.layout and e.layout.memory_space))
