"""What each instruction costs in one run of its module, and the sums by line or by scope."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from hlokit.analysis.async_fusions import repeated_collectives
from hlokit.analysis.chips import Chip
from hlokit.analysis.costs import bytes_exchanged, bytes_moved, data_bytes, only_marks
from hlokit.analysis.executions import Executions
from hlokit.analysis.platforms import CPU, optimized_for
from hlokit.analysis.sharding.groups import transfer_pairs
from hlokit.analysis.sharding.partitioning import communicates
from hlokit.analysis.visits import Visit
from hlokit.custom_calls.expansion import SharedExpansions
from hlokit.custom_calls.functions import checking
from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ops import OPS

Key = TypeVar("Key", bound=Hashable)
Work = tuple[int, int, int, int]  # FLOPs, transcendentals, bytes moved and estimated ticks
TICKS = 10**21  # in a second. Whole numbers add up exactly, and no trip count overflows them.
_NONE = (0, 0, 0, 0)


class Cost(NamedTuple):
    """What all executions of an instruction or a source line cost, in one run of the module."""

    executions: int
    flops: int
    transcendentals: int
    bytes_moved: int
    share: float  # of the module's estimated time


class Speeds(NamedTuple):
    """What one device gets through in a second."""

    product_flops: float
    other_flops: float
    transcendentals: float
    bytes_moved: float
    bytes_exchanged: float


# Round figures, of which only the ratios matter to a ranking.
ACCELERATOR = Speeds(4e14, 3e13, 4e12, 2e12, 2e11)
PROCESSOR = Speeds(5e11, 1e11, 1e10, 5e10, 2e10)


def speeds_of(chip: Chip) -> Speeds:
    known = {"bytes_moved": chip.bandwidth, "bytes_exchanged": chip.link}
    return ACCELERATOR._replace(product_flops=chip.product_flops["bf16"], **known)


class CostModel:
    """A step, such as a fusion, takes the longer of the times for its work and for its bytes."""

    def __init__(self, module: Module, speeds: Speeds | None = None) -> None:
        self.module = module
        speeds = speeds or (PROCESSOR if optimized_for(module) is CPU else ACCELERATOR)
        self.speeds = speeds
        ticks = (round(TICKS / each) for each in speeds)
        self._product, self._other, self._transcendental, self._moved, self._sent = ticks
        self._totals: dict[Computation, Work] = {}
        self.executions = Executions(module, self._ticks)
        self.once: dict[Instruction, Work] = {}  # a caller's includes what it calls
        self.unknown: set[Instruction] = set()  # those whose FLOPs are not known
        self._own: dict[Instruction, Work] = {}  # of callers, without what they call
        self.expansions = SharedExpansions()
        order = module.reachable()
        self.in_memory = {module.entry}  # the computations whose instructions are steps
        for computation in reversed(order):
            for each in computation._instructions if computation in self.in_memory else ():
                if each.op.free and each.op.calls:
                    self.in_memory.update(each.called_computations)
        self.exchanged = self._exchanged(order)  # the bytes of one run of each collective
        self._count(order)
        self.total = self._totals[module.entry]
        self.visits = self.executions.visits

    def cost(self, instruction: Instruction, visit: Visit) -> Cost:
        return self._priced(visit.runs, visit.weight, self.once[instruction])

    @functools.cached_property
    def costs(self) -> dict[Instruction, Cost]:
        """Of all that runs, over all its callers."""
        priced, found = functools.cache(self._priced), {}  # layers repeat
        for computation, visits in self.visits.items():
            runs, weight = sum(e.runs for e in visits), sum(e.weight for e in visits)
            for each in computation._instructions:
                found[each] = priced(runs, weight, self.once[each])
        return found

    def summed(self, key: Callable[[Visit, Instruction], Key]) -> dict[Key, Cost]:
        """The costs under each key, the greatest first."""
        rows = sorted(self.works(key).items(), key=lambda pair: -pair[1][-1])
        return {k: self._priced(runs, 1, (a, b, c, d)) for k, (runs, a, b, c, d) in rows}

    def works(self, key: Callable[[Visit, Instruction], Key]) -> dict[Key, tuple[int, ...]]:
        """The runs and then the `Work` under each key. No work is under two.

        A fusion's arithmetic goes to the keys of its parts, and its bytes to its own.
        """
        parts = defaultdict(list)
        for computation, visits in self.visits.items():
            for each in computation._instructions:
                if (work := self._own.get(each, self.once[each])) != _NONE:
                    for visit in (visit for visit in visits if visit.runs):
                        parts[key(visit, each)].append((visit.runs, *_times(visit.weight, work)))
        return {found: tuple(map(sum, zip(*rows))) for found, rows in parts.items()}

    def author(self, visit: Visit, step: Instruction) -> tuple[Visit, Instruction]:
        """Whose metadata says where it is from. A fusion's own is often that of its last cast."""
        if step.opcode != "fusion" or step in self.executions.incomplete:
            return visit, step
        inner, once = visit.inner[step, step["calls"]], self.once
        parts = [each for each in reversed(step["calls"].instructions) if each.metadata]
        heaviest = max(parts, key=lambda each: once[each][0], default=None)
        is_better = heaviest and (once[heaviest][0] or not step.metadata)
        return (inner, heaviest) if heaviest and is_better else (visit, step)

    def _ticks(self, computation: Computation) -> int:
        return self._totals[computation][3]

    def _priced(self, runs: int, weight: int, work: Work) -> Cost:
        a, b, c, ticks = work
        return Cost(runs, weight * a, weight * b, weight * c, weight * ticks / (self.total[3] or 1))

    def _exchanged(self, order: Sequence[Computation]) -> dict[Instruction, int]:
        """A send counts at its recv, and what a TPU writes in several fusions at the first."""
        found = [
            each
            for computation in order
            for each in computation._instructions
            if (each.op.collective or each.op.starts) and communicates(each)
            if not (each.op.free or each in self.executions.incomplete)
        ]
        is_fused = any(each._parent not in self.in_memory for each in found)
        repeats = repeated_collectives(self.in_memory) if is_fused else {}
        received = {_link(each) for each in found if each.opcode == "recv"}
        return {
            each: bytes_exchanged(each)
            for each in found
            if each not in repeats and not (each.opcode == "send" and _link(each) in received)
        }

    def _count(self, computations: Sequence[Computation]) -> None:
        devices = self.executions.devices
        for computation in computations:
            is_step = computation in self.in_memory
            works = {each: self._work(each, is_step) for each in computation._instructions}
            for each in works.keys() & devices.keys() if devices else ():
                works[each] = _times(devices[each], works[each])
                if each in self._own:
                    self._own[each] = _times(devices[each], self._own[each])
            self.once.update(works)
            self._totals[computation] = _sum(*works.values())

    def _work(self, instruction: Instruction, is_step: bool) -> Work:
        op = instruction.op
        if op.free and not op.calls:
            return _NONE
        if instruction in self.executions.incomplete:
            self.unknown.add(instruction)
            moved = data_bytes(instruction, *instruction.operands) if is_step else 0
            return 0, 0, moved, moved * self._moved
        callees = self.executions.callees(instruction) if op.calls else []
        if callees:
            inner = _sum(*(_times(e.times, self._totals[e.computation]) for e in callees))
        else:
            inner = self._arithmetic(instruction)
        flops, transcendentals, moved, ticks = inner
        ticks += self.exchanged.get(instruction, 0) * self._sent
        if is_step and not op.free:
            moved = bytes_moved(instruction)
            ticks = max(ticks, moved * self._moved)
        if callees:
            self._own[instruction] = 0, 0, moved - inner[2], ticks - inner[3]
        return flops, transcendentals, moved, ticks

    def _arithmetic(self, instruction: Instruction) -> Work:
        op = instruction.op
        if op.transcendental:
            count = sum(each.size for _, each in instruction.shape.leaves())
            return 0, count, 0, count * self._transcendental
        if op.elementwise:
            return instruction.shape.size, 0, 0, instruction.shape.size * self._other
        if op.flops:
            return self._products(op.flops(instruction))
        if op.applications:
            applied = zip(op.applications(instruction), instruction.called_computations)
            return _sum(*(_times(count, self._totals[called]) for count, called in applied))
        if op.opcode not in OPS:
            self.unknown.add(instruction)
        return self._custom_call(instruction) if op.opcode == "custom-call" else _NONE

    def _products(self, flops: int) -> Work:
        return flops, 0, 0, flops * self._product

    def _custom_call(self, call: Instruction) -> Work:
        if only_marks(call):
            return _NONE
        if stated := target_of(call).arithmetic:
            with contextlib.suppress(HloError), checking(call):
                products, others, count = stated(call)
                ticks = others * self._other + count * self._transcendental
                return _sum(self._products(products), (others, count, 0, ticks))
            self.unknown.add(call)
            return _NONE
        with contextlib.suppress(HloError):
            if (expansion := self.expansions.of(call)) and self._is_countable(expansion):
                return self._totals[expansion]
        with contextlib.suppress(HloError), checking(call):
            if flops := target_of(call).flops:
                return self._products(flops(call))
        self.unknown.add(call)
        return _NONE

    def _is_countable(self, expansion: Computation) -> bool:
        order = post_order([expansion], lambda each: each.callees)
        if expansion not in self._totals:
            self._count(order)
        trips = self.executions.trip_counts
        return all(trips.get(each, 0) is not None for listed in order for each in listed)


def _sum(*works: Work) -> Work:
    flops, transcendentals, moved, ticks = map(sum, zip(_NONE, *works))
    return flops, transcendentals, moved, ticks


def _times(count: int, work: Work) -> Work:
    return count * work[0], count * work[1], count * work[2], count * work[3]


def _link(transfer: Instruction) -> Hashable:
    """What a send has in common with its recv."""
    pairs = transfer_pairs(transfer)
    return frozenset(pairs) if pairs else transfer["channel_id"], bytes_exchanged(transfer)
