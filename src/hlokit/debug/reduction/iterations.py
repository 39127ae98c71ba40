"""The states of a loop from which one iteration alone may be interesting."""

from __future__ import annotations

import contextlib

import numpy as np

from hlokit.backends.interface import Observer
from hlokit.debug.reduction.case import Case
from hlokit.debug.tracing import observe
from hlokit.errors import HloError
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value
from hlokit.replay.comparison import arrays_of

_SAMPLES = 16


def loop_states(case: Case) -> list[tuple[Instruction, Value]]:
    """For each loop of the entry, the state before the first NaN and some at even intervals."""
    found = []
    for loop in case.module.entry:
        if loop.opcode == "while" and loop.shape.is_static:
            sampler = _Sampler(loop)
            with contextlib.suppress(HloError):
                observe(case.module, case.actual_arguments, case.options, sampler)
            found += [(loop, state) for state in (*sampler.samples, *sampler.last_clean)]
    return found


class _Sampler(Observer):
    needs_operands = False

    def __init__(self, loop: Instruction) -> None:
        (self._state,) = loop["body"].parameters
        self._count = 0
        self._stride = 1
        self.samples: list[Value] = []
        self.last_clean: list[Value] = []

    def wants(self, instruction: Instruction) -> bool:
        return instruction is self._state

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        if not any(np.any(array != array) for array in arrays_of(result)):
            self.last_clean = [result]
        if self._count % self._stride == 0:
            self.samples.append(result)
        if len(self.samples) > _SAMPLES:
            self.samples, self._stride = self.samples[::2], 2 * self._stride
        self._count += 1
