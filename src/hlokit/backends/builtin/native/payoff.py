"""Whether compiling will pay. The figures are rough costs in seconds; only their ratios matter."""

from __future__ import annotations

import functools
import math
import operator
import sys
import time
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

_LOADING_LLVM = 0.07
_COMPILING_A_REGION = 0.012
_COMPILING_AN_INSTRUCTION = 0.0004
_COMPILING_A_FOLD = 0.008
_COMPLEX = 2  # times as long
_OPTIMIZING_A_LINE = 20e-6  # of LLVM's text
_AN_UNOPTIMIZED_INSTRUCTION = 0.1e-9
_A_STEP = 1.5e-6
_A_NATIVE_CALL = 6e-6
_AN_ELEMENT = 0.3e-9  # what NumPy takes beyond native code, in types that it has loops for
_A_NARROW_ELEMENT = 1.5e-9  # and in the 16-bit floats, which it widens and rounds
_A_SMALL_ELEMENT = 5e-9  # and in the floats and integers that ml_dtypes converts one by one
_A_COMPLEX_PRODUCT = 3e-9  # which it takes apart, so that nothing is fused
_SHARE_SAVED = 0.7  # of a loop's time, where its arrays are large and native code gains least
_HASTE = 0.5  # of those times, that a loop takes to compile for one run
_LEAST_SAMPLE = 0.002  # of a loop's time, before its pace is believed

_FOLDS = frozenset({"reduce", "reduce-window", "convolution", "dot"})


class Estimate(NamedTuple):
    saving: float  # in each run, counting a loop's body once
    compiling: float
    has_loop: bool


def estimate(
    instructions: Iterable[Instruction],
    expansions: Expansions,
    called: Mapping[Computation, Estimate],
) -> Estimate:
    saving, compiling, has_loop = 0.0, 0.0, False
    for instruction in instructions:
        op, shape = instruction.op, instruction.shape
        if callees := inlined(instruction, expansions):
            for each in callees:
                saving += called[each].saving + 2 * _A_STEP
                compiling += called[each].compiling
                has_loop |= called[each].has_loop or op.opcode == "while"
        elif op.elementwise or op.opcode in _FOLDS:
            source = instruction.operands[0].shape
            each_element = max(_an_element(each.element_type) for each in (source, shape))
            if op.opcode == "multiply" and shape.element_type.is_complex:
                each_element = _A_COMPLEX_PRODUCT
            sizes = (each.shape.size for each in (instruction, *instruction.operands))
            saving += _A_STEP + max(sizes) * each_element
            parts = _COMPLEX if shape.element_type.is_complex else 1
            each_part = _COMPILING_AN_INSTRUCTION if op.elementwise else _COMPILING_A_FOLD
            compiling += parts * each_part
        elif op is TILES:
            body = called[instruction["to_apply"]]
            saving += math.prod(grid_of(instruction)) * body.saving
            compiling += body.compiling + _COMPILING_A_FOLD
        elif op.opcode == "fft":
            saving += _A_STEP
            compiling += _COMPILING_A_FOLD * len(instruction["fft_length"])
        elif op.opcode not in ("parameter", "constant"):
            saving += _A_STEP
            compiling += _COMPILING_AN_INSTRUCTION / 4
        if not callees and instruction.called_computations:
            saving += piecemeal(instruction, called)
    return Estimate(saving, compiling, has_loop)


@functools.cache
def _an_element(element_type: ElementType) -> float:
    if element_type.bits == 16:
        return _A_NARROW_ELEMENT
    is_small = 0 < element_type.bits < (16 if element_type.is_float else 8)
    return _A_SMALL_ELEMENT if is_small else _AN_ELEMENT


def piecemeal(instruction: Instruction, called: Mapping[Computation, Estimate]) -> float:
    steps = sum(called[each].saving for each in instruction.called_computations)
    return piecemeal_seconds(instruction, steps)


def is_worth_a_region(seconds: float) -> bool:
    return seconds > _loading() + _COMPILING_A_REGION


def _loading() -> float:
    return 0.0 if "llvmlite.binding" in sys.modules else _LOADING_LLVM


def may_pay(computation: Estimate) -> bool:
    """Whether any part of a computation that runs once could be worth compiling."""
    return is_worth_a_region(computation.saving)


def verdicts(regions: Sequence[Estimate], *, often: bool) -> list[bool]:
    """For each region of a computation, whether to compile it."""
    if often:
        return [each.has_loop or each.saving > _A_NATIVE_CALL for each in regions]
    gains = [max(each.saving - each.compiling - _COMPILING_A_REGION, 0) for each in regions]
    worth_loading = sum(gains) > _loading()
    return [worth_loading and gain > 0 for gain in gains]


def patience(lines: int, work: float) -> float:
    """How long code of so many lines should run before LLVM optimizes it: none at all, if one
    call of `work` instructions would lose more than optimizing takes."""
    optimizing = lines * _OPTIMIZING_A_LINE
    return 2 * optimizing if work * _AN_UNOPTIMIZED_INSTRUCTION < optimizing else 0.0


class Heat:
    """Watches one execution of a loop in NumPy for the moment to compile it.

    That is when it has taken as long as compiling would, which at worst doubles its time; or as
    soon as a counter shows that it is going to.
    """

    def __init__(self, loop: Instruction, whole: Estimate) -> None:
        self.price = (_loading() + _COMPILING_A_REGION + whole.compiling) * _HASTE / _SHARE_SAVED
        self._loop = loop
        self._trips: float | None = None  # until it is needed; NaN where no counter tells
        self._start = self._warm = time.thread_time()  # a busy machine slows compiling too

    def trips_after(self, iteration: int) -> float:
        return self._trips - iteration if self._trips and self._trips >= iteration else math.inf

    def is_hot(self, iteration: int, state: Value) -> bool:
        """Is asked after each iteration, the first being 1."""
        now = time.thread_time()
        if iteration == 1:  # which also planned the body
            self._warm = now
        if now - self._warm < _LEAST_SAMPLE and now - self._start < self.price:
            return False
        pace = (now - self._warm) / (iteration - 1) if iteration > 1 else now - self._start
        if self._trips is None:
            found = Loops().induction_variable(self._loop, functools.partial(_integer_at, state))
            self._trips = iteration + found.trips if found else math.nan
        if math.isnan(left := self._trips - iteration):
            return now - self._start > self.price
        return max(left * pace, (now - self._start) / 4) > self.price  # the pace may mislead


def _integer_at(state: Value, part: ShapeIndex) -> int:
    return int(functools.reduce(operator.getitem, part, state).item())
