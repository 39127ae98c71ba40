"""Decides what of a program is compiled, and when. The planner and the loops ask here."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hlokit.analysis.loops import Loops
from hlokit.backends.builtin.custom_calls import CustomCalls
from hlokit.backends.builtin.device import Device
from hlokit.backends.builtin.machine import Action, Plans, Promotion, Routine, Work
from hlokit.backends.builtin.native import payoff
from hlokit.backends.builtin.native.partition import Outline, inlined, partition
from hlokit.backends.builtin.scheduler import Running
from hlokit.errors import HloError, HloWarning, RunError, RunTimeoutError
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value
from hlokit.kernels.registry import Function
from hlokit.memory_limits import memory_limit
from hlokit.ops import OPS

if TYPE_CHECKING:
    from hlokit.backends.builtin.native.region import Region

_PARTLY_COVERED = 3  # how much dearer a loop is taken to be if some of it must stay in NumPy


class NativeTier:
    def __init__(
        self,
        calls: CustomCalls,
        plans: Plans,
        is_barred: Callable[[Instruction], bool],
        choice: str,
        once: bool,
        max_memory: int | None,
    ) -> None:
        self._computations, self._expansions = calls.computations, calls.expansions
        self._plans, self._is_barred = plans, is_barred
        self._choice, self._once, self._max_memory = choice, once, max_memory
        self.fused: dict[Instruction, Routine] = {}  # fusions that NumPy has no room for
        self._ledger = payoff.Ledger()
        self._hot: set[Computation] = set()  # run often, though the program is run once
        self._promoted: dict[Instruction, Routine | None] = {}
        self._trips: dict[Instruction, float] = {}  # that a promoted loop has left
        self._called: list[Computation] = []  # by what was left to the engine
        self._called_back: set[Instruction] = set()  # by compiled code, for want of a rule
        self.spare: list[Array] = []  # scratch memory, for all regions and threads

    def compile_ahead(self) -> None:
        """Plans all that the entry's plan leads to, so that no call has to."""
        while self._called:
            try:
                self._plans[self._called.pop()]
            except RunTimeoutError:
                raise
            except HloError:
                continue  # it counts only if a run gets there

    def arrange(
        self, computation: Computation, order: Sequence[Instruction]
    ) -> Sequence[Instruction | Work]:
        """`order`, with the work of native regions in place of their instructions."""
        often = self._is_run_often(computation)
        if self._choice == "numpy" or not (often or self._may_pay(computation)):
            return order
        sizes = self._sizes
        if not often:  # loops are left to show their worth as they run
            sizes = {
                each: sizes[each]
                for each in order
                if each in sizes and not self._estimate([each]).has_loop
            }
        parts = partition(order, computation.root, sizes)
        outlines = [each for each in parts if isinstance(each, Outline)]
        estimates = [self._estimate(each.members) for each in outlines]
        verdicts = iter(self._ledger.verdicts(estimates, often=often))
        arranged: dict[Instruction, Instruction | Work] = {}
        for part in parts:
            if isinstance(part, Instruction):
                arranged.setdefault(part, part)
            elif (next(verdicts) or self._choice == "native") and (routine := self._compile(part)):
                arranged.update((each.instruction, each) for each in _work_of(part, routine))
            else:
                arranged.update((each, each) for each in part.members)
        for each in arranged.values():
            if isinstance(each, Instruction):
                self._called += inlined(each, self._expansions)
        return list(arranged.values())

    def watch(self, loop: Instruction) -> Promotion | None:
        """For one execution of a loop by the engine."""
        if self._choice == "numpy" or self._is_run_often(loop["body"]):
            return None
        heat, deferred = payoff.Heat(loop, self._estimate([loop]), self._ledger), False

        def promotion(iteration: int, state: Value) -> Routine | None:
            nonlocal deferred
            if loop not in self._promoted and heat.is_hot(iteration, state):
                if loop in self._sizes or deferred:
                    self._promoted[loop] = self._promote(loop, heat.trips_after(iteration))
                heat.compiling, deferred = heat.compiling * _PARTLY_COVERED, True
            return self._promoted.get(loop)

        return promotion

    def hastened(self, instruction: Instruction, kernel: Function) -> Function:
        """An instruction that is in no region may still apply a computation to each element. Its
        kernel gives way to code of its own as soon as that would have paid."""
        if self._choice == "numpy" or not instruction.called_computations:
            return kernel
        if not (each_call := payoff.piecemeal(instruction, self._estimates)):
            return kernel
        compiled, lost = functools.cache(lambda: self._alone(instruction) or kernel), 0.0

        def function(*operands: Value) -> Value:
            nonlocal lost
            lost += each_call
            return (compiled() if self._ledger.is_worth_a_region(lost) else kernel)(*operands)

        return function

    def fuse(self, fusion: Instruction) -> int | None:
        """Compiles it whatever that costs, and gives the bytes of scratch memory that it needs."""
        outline = None if self._choice == "numpy" or self._is_barred(fusion) else self._lone(fusion)
        if not (region := outline and self._region(outline)):
            return None
        self.fused[fusion] = _first_of(region.run)
        return region.scratch_bytes

    def _alone(self, instruction: Instruction) -> Function | None:
        outline = self._lone(instruction)
        whole = outline and self._compile(outline)
        return whole and self._plans.function_of(_first_of(whole))

    def _lone(self, instruction: Instruction) -> Outline | None:
        from hlokit.backends.builtin.native.coverage import covered_sizes

        given = [Instruction("p", OPS["parameter"], each.shape) for each in instruction.operands]
        copy = instruction.clone(*given)
        computations = self._inside([Computation("alone", [*given, copy])])
        if copy not in covered_sizes(
            computations, self._expansions, self._is_barred, self._called_back
        ):
            return None
        return Outline([copy], given, [copy])

    def _inside(self, computations: Sequence[Computation]) -> list[Computation]:
        """With all that they call, callees first."""
        return post_order(
            computations,
            lambda outer: [
                c
                for each in outer
                for c in inlined(each, self._expansions) or each.called_computations
            ],
        )

    def _promote(self, loop: Instruction, trips: float) -> Routine | None:
        """Compiles the whole loop, or has its next iterations planned with native regions."""
        if loop in self._sizes:
            self._trips[loop] = trips
            whole = self._compile(Outline([loop], loop.operands, [loop]))
            return whole and _first_of(whole)
        inside = self._inside(loop.called_computations)
        self._hot.update(inside)
        for computation in inside:
            self._plans.pop(computation, None)
        return None

    def _may_pay(self, computation: Computation) -> bool:
        """Whether any part of it could be worth compiling for one run."""
        if not self._ledger.is_worth_a_region(self._estimates[computation].saving):
            return False
        alone = (self._estimate([each]) for each in computation.instructions)
        gains = (max(each.saving - each.compiling, 0) for each in alone if not each.has_loop)
        return self._ledger.is_worth_a_region(sum(gains))

    def _is_run_often(self, computation: Computation) -> bool:
        return self._choice == "native" or not self._once or computation in self._hot

    def _compile(self, outline: Outline) -> Routine | None:
        region = self._region(outline)
        fits = region and region.scratch_bytes <= memory_limit(self._max_memory)
        return region.run if region and fits else None

    def _region(self, outline: Outline) -> Region | None:
        try:
            from hlokit.backends.builtin.native.region import Region

            self._ledger.loading = 0.0
            is_hasty = self._once and self._choice == "auto"
            trips = self._trips_of if is_hasty else None
            return Region(outline, self._expansions, self._called_back, self.spare, trips)
        except RunTimeoutError:
            raise
        except Exception as error:  # LLVM may not load, or the system may forbid making code
            last = outline.outputs[-1]
            message = f"'{last.name}' could not be compiled: {type(error).__name__}: {error}"
            if self._choice == "native":
                raise RunError(message, **last.locate()) from error
            warnings.warn(HloWarning(f"{message}; NumPy runs it", **last.locate()), stacklevel=1)
            self._choice = "numpy" if isinstance(error, ImportError | OSError) else self._choice
            return None

    def _trips_of(self, loop: Instruction) -> float:
        if loop in self._trips:
            return self._trips[loop]
        count = Loops().trip_count(loop)
        return math.inf if count is None else count

    def _estimate(self, instructions: Sequence[Instruction]) -> payoff.Estimate:
        return payoff.estimate(instructions, self._expansions, self._estimates)

    @functools.cached_property
    def _estimates(self) -> dict[Computation, payoff.Estimate]:
        estimates: dict[Computation, payoff.Estimate] = {}
        for computation in self._computations:
            estimates[computation] = payoff.estimate(
                computation.instructions, self._expansions, estimates
            )
        return estimates

    @functools.cached_property
    def _sizes(self) -> dict[Instruction, int]:
        from hlokit.backends.builtin.native.coverage import covered_sizes

        return covered_sizes(
            self._computations, self._expansions, self._is_barred, self._called_back
        )


def _work_of(outline: Outline, routine: Routine) -> list[Work]:
    """The region gives a tuple, which a step for each output takes apart."""
    whole = outline.outputs[-1].clone(shape=Shape.tuple_of(each.shape for each in outline.outputs))
    picks = (
        Work(each, (whole,), Action(operator.itemgetter(at)))
        for at, each in enumerate(outline.outputs)
    )
    return [Work(whole, tuple(outline.inputs), Action(routine=routine)), *picks]


def _first_of(routine: Routine) -> Routine:
    def first(device: Device, box: list[Value]) -> Running:
        return (yield from routine(device, box))[0]

    return first
