"""Decides what of a program is compiled, and when. The planner and the loops ask here."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hlokit.backends.builtin.native import payoff
from hlokit.backends.builtin.native.partition import Outline, partition
from hlokit.backends.builtin.steps import Action, Routine, Running, Work
from hlokit.backends.memory import memory_limit
from hlokit.errors import HloWarning, RunError
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value

if TYPE_CHECKING:
    from hlokit.backends.builtin.machine import Device
    from hlokit.backends.builtin.program import Program

_PARTLY_COVERED = 3  # how much dearer a loop is taken to be if some of it must stay in NumPy


class NativeTier:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._choice = program.backend.tier
        self._hot: set[Computation] = set()  # run often, though the program is run once
        self._loops: dict[Instruction, Routine | None] = {}
        self._spare: list[Array] = []

    def arrange(
        self, computation: Computation, order: Sequence[Instruction]
    ) -> Sequence[Instruction | Work]:
        """`order`, with the work of native regions in place of their instructions."""
        often = self._is_run_often(computation)
        if self._choice == "numpy" or not (often or self._may_pay_once(computation)):
            return order
        sizes = self._sizes
        if not often:  # loops are left to show their worth as they run
            sizes = {
                each: sizes[each] for each in order if each in sizes and not self._loops_in(each)
            }
        parts = partition(order, computation.root, sizes)
        chosen = self._choose([each for each in parts if isinstance(each, Outline)], often)
        arranged: dict[Instruction, Instruction | Work] = {}
        for part in parts:
            if isinstance(part, Instruction):
                arranged.setdefault(part, part)
            elif part in chosen and (routine := self._compile(part)):
                arranged.update((each.instruction, each) for each in _work_of(part, routine))
            else:
                for each in part.members:
                    arranged.setdefault(each, each)
        return list(arranged.values())

    def watch(self, loop: Instruction) -> Callable[[int, Value], Routine | None] | None:
        """For one execution of a loop in NumPy, a function to ask after each iteration. It may
        give a routine that runs the rest of the loop from its state."""
        if self._choice == "numpy" or self._is_run_often(loop["body"]):
            return (lambda *_: self._loops[loop]) if self._loops.get(loop) else None
        heat = payoff.Heat(loop, payoff.estimate([loop], self._estimates))
        asked = False

        def ask(iteration: int, state: Value) -> Routine | None:
            nonlocal asked
            if loop not in self._loops and heat.is_hot(iteration, state):
                if loop in self._sizes or asked:
                    self._promote(loop)
                heat.price, asked = heat.price * _PARTLY_COVERED, True
            return self._loops.get(loop)

        return ask

    def _promote(self, loop: Instruction) -> None:
        whole = None
        if loop in self._sizes:
            whole = self._compile(Outline([loop], loop.operands, [loop]))
        self._loops[loop] = whole and _first_of(whole)
        if loop not in self._sizes:
            inside = post_order(loop.called_computations, lambda each: each.callees)
            self._hot.update(inside)
            self._program.forget_plans(inside)

    def _is_run_often(self, computation: Computation) -> bool:
        return self._choice == "native" or not self._program.once or computation in self._hot

    def _may_pay_once(self, computation: Computation) -> bool:
        """Is answered without importing the compiler."""
        return self._estimates[computation].saving > payoff.loading() + payoff.LEAST_GAIN

    def _loops_in(self, instruction: Instruction) -> bool:
        return (
            bool(instruction.op.calls) and payoff.estimate([instruction], self._estimates).has_loop
        )

    def _choose(self, outlines: list[Outline], often: bool) -> list[Outline]:
        if self._choice == "native":
            return outlines
        estimates = [payoff.estimate(each.members, self._estimates) for each in outlines]
        if often:
            return [each for each, it in zip(outlines, estimates) if payoff.pays_in_many_runs(it)]
        gains = [max(payoff.gain_in_one_run(each), 0) for each in estimates]
        return [
            each for each, gain in zip(outlines, gains) if gain and sum(gains) > payoff.loading()
        ]

    def _compile(self, outline: Outline) -> Routine | None:
        last = outline.outputs[-1]
        try:
            from hlokit.backends.builtin.native.region import Region

            region = Region(outline, self._spare)
        except Exception as error:  # LLVM may be missing, or forbidden to make code
            message = f"'{last.name}' could not be compiled: {type(error).__name__}: {error}"
            if self._choice == "native":
                raise RunError(message, **last.locate()) from error
            warnings.warn(HloWarning(f"{message}; NumPy runs it", **last.locate()), stacklevel=1)
            return None
        fits = region.scratch_bytes <= memory_limit(self._program.options.max_memory)
        return region.run if fits else None

    @functools.cached_property
    def _estimates(self) -> dict[Computation, payoff.Estimate]:
        estimates: dict[Computation, payoff.Estimate] = {}
        for computation in self._program.computations:
            estimates[computation] = payoff.estimate(computation.instructions, estimates)
        return estimates

    @functools.cached_property
    def _sizes(self) -> dict[Instruction, int]:
        from hlokit.backends.builtin.native.coverage import covered_sizes

        return covered_sizes(self._program.computations, self._is_barred)

    def _is_barred(self, instruction: Instruction) -> bool:
        program = self._program
        if instruction.op.opcode == "custom-call" and _is_replaced(program, instruction):
            return True
        return program.must_run(instruction) or instruction in program.regions.local


def _is_replaced(program: Program, call: Instruction) -> bool:
    return call["custom_call_target"] in program.options.custom_calls


def _work_of(outline: Outline, routine: Routine) -> list[Work]:
    """The region gives a tuple, which a step for each output takes apart."""
    last = outline.outputs[-1]
    whole = last.clone(shape=Shape.tuple_of(each.shape for each in outline.outputs))
    return [
        Work(whole, tuple(outline.inputs), Action(routine=routine)),
        *(
            Work(each, (whole,), Action(operator.itemgetter(at)))
            for at, each in enumerate(outline.outputs)
        ),
    ]


def _first_of(routine: Routine) -> Routine:
    def first(device: Device, box: list[Value]) -> Running:
        return (yield from routine(device, box))[0]

    return first
