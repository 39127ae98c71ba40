"""`stats`: the costs of a module's instructions, each times how often it runs."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from hlokit.analysis.async_fusions import repeated_collectives
from hlokit.analysis.costs import bytes_exchanged, bytes_moved, unpadded_size
from hlokit.analysis.dataflow import leaves_of
from hlokit.analysis.loops import Loops
from hlokit.analysis.measured import measurement
from hlokit.analysis.memory import DEVICE, plan_memory
from hlokit.analysis.scopes import Scope, module_scopes
from hlokit.analysis.sharding.partitioning import communicates
from hlokit.analysis.source_lines import SourceLines
from hlokit.custom_calls.expansion import SharedExpansions
from hlokit.custom_calls.functions import checking
from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError
from hlokit.inspection.measured_costs import MeasuredStats, measured_stats
from hlokit.inspection.unverified import INCOMPLETE, unverified
from hlokit.ir.computation import Computation
from hlokit.ir.gaps import is_gap
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.module import Module
from hlokit.ir.shape import ProgramShape, Shape
from hlokit.ops import OPS


class Cost(NamedTuple):
    """What all executions of an instruction or a source line cost, in one run of the module."""

    executions: int
    flops: int
    transcendentals: int
    bytes_moved: int
    share: float  # the mean of its shares of the module's arithmetic and of its bytes moved


@dataclass(frozen=True, repr=False)
class Stats:
    """What one run costs one device. Rankings have the greatest first."""

    signature: ProgramShape
    opcodes: Mapping[str, int]  # as written, in every computation
    flops: int
    transcendentals: int
    bytes_moved: int
    peak_memory: int
    peak_instruction: Instruction
    collectives: Mapping[Instruction, int]  # bytes, over all executions
    largest_arrays: tuple[tuple[Instruction, Shape], ...]
    costs: Mapping[Instruction, Cost]  # of all that runs; a caller's includes what it calls
    costliest: tuple[Instruction, ...]  # a fusion as one; calls and loops by what is in them
    lines: Mapping[Frame, Cost]
    trip_counts: Mapping[Instruction, int | None]  # a loop with None counts as going round once
    uncounted: Mapping[str, int]  # custom-call targets and opcodes whose FLOPs are unknown
    peak_basis: str = "estimate"  # or "buffer assignment"
    measured: MeasuredStats | None = None  # where the module ran in the profile that it is from

    def by_scope(self, depth: int | None = None) -> Mapping[str, Cost]:
        """The costs by named scope, such as `Model/Block_0`, cut to `depth` names if given.

        No cost is in two scopes. What is outside every scope is under "".
        """
        module = self.peak_instruction.module
        scopes = module_scopes(module) if module else {}
        return summed(self.costs, lambda each: "/".join(scopes.get(each, Scope()).names[:depth]))

    def __repr__(self) -> str:
        return f"<Stats {self.flops} FLOPs, {self.bytes_moved} bytes moved>"


def stats(module: Module) -> Stats:
    """Counts the work and memory of one run, without running the module.

    A conditional counts as its costliest branch.
    """
    with unverified(module, "the module cannot be counted"):
        return _Counter(module).stats()


_Work = tuple[int, int, int]  # FLOPs, transcendentals and bytes moved
_NONE = (0, 0, 0)
_Key = TypeVar("_Key", bound=Hashable)


class _Counter:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._order = module.reachable()
        self._loops: Loops | None = None
        self._once: dict[Instruction, _Work] = {}
        self._totals: dict[Computation, _Work] = {}
        self._runs: dict[Instruction, list[tuple[Computation, int]]] = {}
        self._trip_counts: dict[Instruction, int | None] = {}
        self._expansions = SharedExpansions()
        self._countable: dict[Computation, bool] = {}
        self._unknown: set[Instruction] = set()
        self._count(self._order)

    def _count(self, computations: list[Computation]) -> None:
        for computation in computations:
            each_once = {each: self._work(each) for each in computation.instructions}
            self._once.update(each_once)
            flops, transcendentals, moved = map(sum, zip(_NONE, *each_once.values()))
            self._totals[computation] = flops, transcendentals, moved

    def _work(self, instruction: Instruction) -> _Work:
        op = instruction.op
        opcode = op.opcode
        if opcode == "parameter":
            return _NONE
        flops, transcendentals, moved = 0, 0, bytes_moved(instruction)
        if op.transcendental:
            return 0, sum(each.size for _, each in instruction.shape.leaves()), moved
        if op.elementwise:
            return instruction.shape.size, 0, moved
        if op.flops:
            return op.flops(instruction), 0, moved
        if opcode == "custom-call":
            return *self._expanded_work(instruction), moved
        if not op.calls:
            return 0, 0, moved
        if op.applications:
            runs = list(zip(instruction.called_computations, op.applications(instruction)))
        else:
            runs = self._runs[instruction] = self._calls(instruction)
        for called, times in runs:
            inner = self._totals[called]
            flops += times * inner[0]
            transcendentals += times * inner[1]
            moved += times * inner[2] * op.free
        return flops, transcendentals, moved

    def _expanded_work(self, call: Instruction) -> tuple[int, int]:
        with contextlib.suppress(HloError):
            if (expansion := self._expansions.of(call)) and self._is_countable(expansion):
                return self._totals[expansion][:2]
        with contextlib.suppress(HloError), checking(call):
            if flops := target_of(call).flops:
                return flops(call), 0
        self._unknown.add(call)
        return 0, 0

    def _is_countable(self, expansion: Computation) -> bool:
        """Counts it. Its loops are not the user's, so they are not listed."""
        if expansion not in self._countable:
            listed, self._trip_counts = self._trip_counts, {}
            self._count(post_order([expansion], lambda each: each.callees))
            self._countable[expansion] = None not in self._trip_counts.values()
            self._trip_counts = listed
        return self._countable[expansion]

    def _calls(self, caller: Instruction) -> list[tuple[Computation, int]]:
        """What one execution runs, and how often."""
        called = caller.called_computations
        if caller.opcode == "while":
            self._loops = self._loops or Loops(self._module.call_graph())
            known = self._trip_counts[caller] = self._loops.trip_count(caller)
            trips = 1 if known is None else known
            return [(caller["condition"], trips + 1), (caller["body"], trips)]
        taken = max(called, key=lambda each: sum(self._totals[each]))
        if caller.opcode == "conditional":
            return [(each, int(each is taken)) for each in dict.fromkeys(called)]
        return [(taken, 1)]

    def stats(self) -> Stats:
        module = self._module
        flops, transcendentals, moved = self._totals[module.entry]
        cost = _pricing(flops, transcendentals, moved)
        executions, fused = {module.entry: 1}, set()
        costs: dict[Instruction, Cost] = {}
        for computation in reversed(self._order):
            if (times := executions.get(computation)) is None:
                continue  # a reducer or the like, which is counted in what applies it
            in_memory = computation not in fused
            for each in computation.instructions:
                a, b, c = self._once[each]
                costs[each] = cost(times, times * a, times * b, times * c * in_memory)
                for called, count in self._runs.get(each, ()):
                    executions[called] = executions.get(called, 0) + times * count
                    if each.opcode == "fusion":
                        fused.add(called)
        unfused = [each for each in self._order if each in executions and each not in fused]
        steps = [each for computation in unfused for each in computation.instructions]
        working = [each for each in steps if not (each.op.free or is_gap(each))]
        opcodes = Counter(e.op.opcode for each in module.computations for e in each.instructions)
        for marked in [each for each in opcodes if each.endswith(INCOMPLETE)]:
            opcodes[marked.removesuffix(INCOMPLETE)] += opcodes.pop(marked)
        sending = [each for each in costs if communicates(each)]
        repeats = repeated_collectives(unfused) if any(e._parent in fused for e in sending) else {}
        exchanged = {
            each: costs[each].executions * bytes_exchanged(each)
            for each in sending
            if not (each.op.free or each in repeats)
        }
        has_lines = any(each.metadata for each in costs)
        plan, seen = plan_memory(module), measurement(module)
        return Stats(
            module.entry.program_shape,
            dict(opcodes.most_common()),
            flops,
            transcendentals,
            moved,
            plan.totals[DEVICE],
            plan.ranges.schedule[plan.fullest_step()],
            dict(sorted(exchanged.items(), key=lambda pair: -pair[1])),
            _largest_arrays(module, steps, working),
            costs,
            tuple(sorted(working, key=lambda each: -costs[each].share)),
            summed(costs, SourceLines(in_libraries=True)) if has_lines else {},
            self._trip_counts,
            _uncounted(costs, self._unknown),
            plan.basis,
            seen and measured_stats(module, seen, costs),
        )


def _is_sum_of_callees(instruction: Instruction) -> bool:
    op = instruction.op
    return bool(op.calls) and not (op.elementwise or op.applications or op.opcode == "custom-call")


def summed(
    costs: Mapping[Instruction, Cost], key: Callable[[Instruction], _Key | None]
) -> dict[_Key, Cost]:
    """The costs under each key, the greatest first. An instruction with no key has its caller's.

    A fusion's arithmetic goes to the keys of its parts, and its bytes to its own.
    """
    sums: dict[_Key | None, list[int]] = {}
    inherited: dict[Computation | None, _Key | None] = {}
    for each, cost in costs.items():  # callers come first
        times, a, b, c = cost[:4]
        if (found := key(each)) is None:
            found = inherited.get(each._parent)
        if each.op.calls and _is_sum_of_callees(each):
            for called in each.called_computations:
                inherited.setdefault(called, found)
            a, b, c = 0, 0, c * (each.opcode == "fusion")
        if a or b or c:
            row = sums.setdefault(found, [0, 0, 0, 0])
            row[:] = row[0] + times, row[1] + a, row[2] + b, row[3] + c
    priced = _pricing(*(sum(row[at] for row in sums.values()) for at in (1, 2, 3)))
    keyed = ((found, priced(*row)) for found, row in sums.items() if found is not None)
    return dict(sorted(keyed, key=lambda pair: -pair[1].share))


def _pricing(flops: int, transcendentals: int, moved: int) -> Callable[[int, int, int, int], Cost]:
    """Makes a `Cost`, with its share of these totals."""
    arithmetic = flops + transcendentals
    parts = bool(arithmetic) + bool(moved)

    @functools.cache  # layers repeat
    def cost(times: int, a: int, b: int, c: int) -> Cost:
        share = (a + b) / (arithmetic or 1) + c / (moved or 1)
        return Cost(times, a, b, c, share / (parts or 1))

    return cost


def _largest_arrays(
    module: Module, steps: list[Instruction], working: list[Instruction]
) -> tuple[tuple[Instruction, Shape], ...]:
    """Each where it is made, and not again where it is handed on."""
    makers = [*module.entry.parameters, *(e for e in steps if e.op.opcode == "constant"), *working]
    makers.sort(key=lambda each: each.shape.is_tuple)
    arrays = [(e, leaf) for e in makers for leaf in leaves_of(e.shape).values() if leaf.is_array]
    return tuple(sorted(arrays, key=lambda pair: -unpadded_size(pair[1])))


def _uncounted(instructions: Iterable[Instruction], unknown: set[Instruction]) -> dict[str, int]:
    names = Counter(
        each.attributes.get("custom_call_target", opcode)
        for each in instructions
        if (opcode := each.op.opcode) not in OPS or each in unknown
    )
    return dict(names.most_common())
