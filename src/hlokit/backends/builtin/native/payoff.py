"""Whether compiling will pay. The figures are rough costs in seconds; only their ratios matter.

All of it follows from counts, and nothing from a clock or from what the process has done before.
The tiers round differently, and a run must give the same bits each time.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hlokit.analysis.loops import Loops
from hlokit.backends.builtin.native.applying import piecemeal_seconds
from hlokit.backends.builtin.native.partition import Expansions, inlined
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import ShapeIndex
from hlokit.ir.value import Value
from hlokit.kernels.tiles import TILES, grid_of

_LOADING_LLVM = 0.075
_COMPILING_A_REGION = 0.012
_COMPILING_AN_INSTRUCTION = 0.0005
_COMPLEX = 2  # times as long
_HASTE = 0.5  # of those times, where the code need not be optimized
_OPTIMIZING_A_LINE = 20e-6  # of LLVM's text
_AN_UNOPTIMIZED_INSTRUCTION = 0.1e-9
_A_NATIVE_CALL = 6e-6
_A_LINE = 8e-9


class _Cost(NamedTuple):
    """What NumPy takes beyond native code, and what compiling takes."""

    step: float = 1.5e-6
    element: float = 0.0
    compiling: float = _COMPILING_AN_INSTRUCTION / 4


_ELEMENTWISE = _Cost(element=0.4e-9, compiling=_COMPILING_AN_INSTRUCTION)
_NARROW = 4  # times as long, in the types that NumPy widens and rounds
_A_COMPLEX_PRODUCT = 3e-9  # which it takes apart, so that nothing is fused
_A_PRODUCT = _Cost(10e-6, 0.6e-9, 0.02)
_A_ROUTINE = _Cost(30e-6, 0.0, 0.008)
_COSTS = {
    **dict.fromkeys(("parameter", "constant"), _Cost(0, 0, 0)),
    **dict.fromkeys(("get-tuple-element", "tuple"), _Cost(0.7e-6)),
    **dict.fromkeys(("concatenate", "pad"), _Cost(2e-6, 0.3e-9, 0.003)),
    **dict.fromkeys(("cholesky", "custom-call", "sort", "topk", "triangular-solve"), _A_ROUTINE),
    "convolution": _A_PRODUCT._replace(step=40e-6),
    "dot": _A_PRODUCT,
    "fft": _Cost(30e-6, 3e-9, 0.016),
    "gather": _Cost(10e-6, 0.6e-9, 0.001),
    "reduce": _Cost(3e-6, 0.5e-9, 0.006),
    "reduce-window": _Cost(20e-6, 2e-9, 0.008),
    "scatter": _Cost(7e-6, 2e-9, 0.003),
}


class Estimate(NamedTuple):
    """`steps` and `bulk` are what a run would save, with each loop's body counted once."""

    steps: float = 0.0
    bulk: float = 0.0  # on the elements of large arrays, for which the code must be optimized
    compiling: float = 0.0
    has_loop: bool = False

    @property
    def saving(self) -> float:
        return self.steps + self.bulk

    def plus(self, other: Estimate, times: float = 1) -> Estimate:
        savings = self.steps + times * other.steps, self.bulk + times * other.bulk
        return Estimate(*savings, self.compiling + other.compiling, self.has_loop or other.has_loop)


def estimate(
    instructions: Iterable[Instruction],
    expansions: Expansions,
    called: Mapping[Computation, Estimate],
) -> Estimate:
    inner, steps, bulk, compiling, has_loop = Estimate(), 0.0, 0.0, 0.0, False
    for instruction in instructions:
        op = instruction.op
        if op is TILES:  # whose arrays are in the cache
            inner = inner.plus(called[instruction["to_apply"]], math.prod(grid_of(instruction)) / 2)
            compiling += _COMPILING_A_REGION
        elif callees := inlined(instruction, expansions):
            for each in callees:
                inner = inner.plus(
                    called[each], 1 / len(callees) if op.opcode == "conditional" else 1
                )
            steps += 2 * _Cost().step
            has_loop |= op.opcode == "while"
        else:
            cost = _cost_of(instruction)
            steps += cost.step + (piecemeal(instruction, called) if op.calls else 0)
            bulk += cost.element and cost.element * _elements(instruction)
            bulk += _short_lines(instruction) if op.opcode in ("broadcast", "reduce") else 0
            compiling += cost.compiling
    return inner.plus(Estimate(steps, bulk, compiling, has_loop))


def _cost_of(instruction: Instruction) -> _Cost:
    op = instruction.op
    cost = _ELEMENTWISE if op.elementwise else _COSTS.get(op.opcode, _Cost())
    if not cost.element:
        return cost
    types = instruction.shape.element_type, instruction.operands[0].shape.element_type
    return _typed(cost, op.opcode == "multiply", *types)


@functools.cache
def _typed(cost: _Cost, is_product: bool, result: ElementType, source: ElementType) -> _Cost:
    if result.is_complex:
        element = _A_COMPLEX_PRODUCT if is_product else cost.element
        return _Cost(cost.step * _COMPLEX, element, cost.compiling * _COMPLEX)
    if any(0 < each.bits < (32 if each.is_float else 8) for each in (result, source)):
        return _Cost(cost.step * _COMPLEX, cost.element * _NARROW, cost.compiling)
    return cost


def _elements(instruction: Instruction) -> int:
    touched = (instruction, *instruction.operands)
    if instruction.op.opcode in ("gather", "scatter"):
        touched = (instruction.operands[-1], *(() if instruction.op.updates else touched[:1]))
    return max(each.shape.size if each.shape.is_array else 0 for each in touched)


def _short_lines(instruction: Instruction) -> float:
    """NumPy starts a loop for each line of an array that it reduces, or that repeats another."""
    source = instruction.operands[0].shape
    whole = source if instruction.op.opcode == "reduce" else instruction.shape
    return _A_LINE * math.prod(whole.dimensions[:-1]) if source.rank else 0.0


def piecemeal(instruction: Instruction, called: Mapping[Computation, Estimate]) -> float:
    steps = sum(called[each].saving for each in instruction.called_computations)
    return piecemeal_seconds(instruction, steps)


def patience(lines: int, work: float) -> float:
    """How many instructions code of so many lines should execute before LLVM optimizes it: none
    at all, if one call of `work` instructions would lose more than optimizing takes."""
    optimizing = lines * _OPTIMIZING_A_LINE / _AN_UNOPTIMIZED_INSTRUCTION
    return optimizing if work < optimizing else 0.0


class Ledger:
    """The accounts of one program."""

    def __init__(self) -> None:
        self.loading = _LOADING_LLVM  # until the program has paid it
        self.lost = 0.0  # in the iterations that NumPy has run

    def is_worth_a_region(self, saving: float) -> bool:
        return saving > self.loading + _COMPILING_A_REGION

    def verdicts(self, regions: Sequence[Estimate], *, often: bool) -> list[bool]:
        """For each region of a computation, whether to compile it."""
        if often:
            return [each.has_loop or each.saving > _A_NATIVE_CALL for each in regions]
        gains = [max(each.saving - each.compiling - _COMPILING_A_REGION, 0) for each in regions]
        worth_loading = sum(gains) > self.loading
        return [worth_loading and gain > 0 for gain in gains]


class Heat:
    """Watches one execution of a loop in NumPy for the moment to compile it.

    That is as soon as a counter shows that it will pay; or with no counter, when the loop has lost
    as much as compiling takes, which at worst doubles its time.
    """

    def __init__(self, loop: Instruction, whole: Estimate, ledger: Ledger) -> None:
        haste = _HASTE if whole.bulk < whole.steps else 1
        self.compiling = _COMPILING_A_REGION + whole.compiling * haste
        self._loop, self._pace, self._ledger, self._start = loop, whole.saving, ledger, ledger.lost
        self._trips: float | None = None  # until it is needed; NaN where no counter tells

    def trips_after(self, iteration: int) -> float:
        return self._trips - iteration if self._trips and self._trips >= iteration else math.inf

    def is_hot(self, iteration: int, state: Value) -> bool:
        """Is asked before each iteration, the first being 0."""
        ledger = self._ledger
        lost, price = ledger.lost - self._start, ledger.loading + self.compiling
        ledger.lost += self._pace
        if 50 * (lost + self._pace) < price:  # finding the counter takes time too
            return False
        if self._trips is None:
            found = Loops().induction_variable(self._loop, functools.partial(_integer_at, state))
            self._trips = iteration + found.trips if found else math.nan
        if math.isnan(left := self._trips - iteration):
            return lost > price
        pace = lost / iteration if iteration else self._pace  # which counts inner loops in full
        return left * pace > price


def _integer_at(state: Value, part: ShapeIndex) -> int:
    return int(functools.reduce(operator.getitem, part, state).item())
