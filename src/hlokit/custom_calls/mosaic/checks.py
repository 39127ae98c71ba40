"""What a kernel does wrong as it runs.

HLO cannot raise an error. So the kernel notes its first fault in variables and runs on, and a
custom call at its end reports it.
"""

from __future__ import annotations

import contextvars
import json
from collections.abc import Sequence
from typing import Any

from hlokit.custom_calls.mosaic import REPORT
from hlokit.custom_calls.mosaic.code import Location
from hlokit.custom_calls.mosaic.scalars import Index, known
from hlokit.custom_calls.mosaic.writer import INDEX, TRUTH, Variable, Writer
from hlokit.custom_calls.targets import Function
from hlokit.errors import RunError
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array

SUSPECTS: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("suspects", default=None)
"""Gets the names of the kernels that seem to have used memory that was never written."""


class Checks:
    def __init__(self, b: Writer, kernel: str, rank: int) -> None:
        self._b, self._kernel = b, kernel
        self._messages: list[tuple[str, str, int]] = []  # each with its file and line
        self._fault = Variable(INDEX, b.top)  # the number of its message, from 1
        self._numbers: list[Variable] = []
        self._point = [Variable(INDEX, b.top) for _ in range(rank)]
        self._is_suspect = Variable(TRUTH, b.top)

    @property
    def is_sound(self) -> Instruction:
        return self._b.compare(self._b.get(self._fault), 0, "EQ")

    def reach(self, point: Sequence[Instruction]) -> None:
        """Notes the grid point."""
        self._note(self.is_sound, self._point, point)

    def require(self, holds: Instruction, at: Location, message: str, *numbers: Index) -> None:
        """`message` has `{}` for each of the numbers."""
        if known(holds):
            return
        b = self._b
        file, line = (at.frame.file, at.frame.line) if at.frame else ("", 0)
        self._messages.append((message, file, line))
        self._numbers += [Variable(INDEX, b.top) for _ in numbers[len(self._numbers) :]]
        is_first = b.and_(b.not_(holds), self.is_sound)
        self._note(is_first, [self._fault, *self._numbers], [len(self._messages), *numbers])

    def look_for(self, fill: Array, x: Instruction) -> None:
        """Notes whether `x` has the value that stands for memory that was never written."""
        b = self._b
        if x.shape.size:
            found = b.compare(x, b.full(x.shape, fill), "EQ")  # type: ignore[arg-type]
            if x.shape.rank:
                found = b.fold(found, range(x.shape.rank), "or", False)
            self.suspect(found)

    def suspect(self, condition: Instruction) -> None:
        """Notes that, if it holds, the kernel has used memory that was never written."""
        if known(condition) != 0:
            self._b.set(self._is_suspect, self._b.or_(self._b.get(self._is_suspect), condition))

    def report(self, results: Sequence[Instruction]) -> list[Instruction]:
        """The results, made to depend on the report so that no compiler drops it."""
        b = self._b
        config = {"kernel": self._kernel, "rank": len(self._point), "messages": self._messages}
        failed = b.variable(b.constant(False))

        def call() -> None:
            noted = map(b.get, (self._fault, *self._point, *self._numbers))
            settings = {"custom_call_target": REPORT, "backend_config": json.dumps(config)}
            b.set(failed, b.custom_call(*noted, shape=TRUTH, **settings))

        def spoil(x: Instruction) -> Instruction:
            corner = [b.constant(0)] * x.shape.rank
            first = b.dynamic_slice(x, *corner, dynamic_slice_sizes=[1] * x.shape.rank)
            first = b.select(b.spread(b.get(failed), first), 0, first)
            return b.dynamic_update_slice(x, first, *corner)

        b.when(b.or_(b.not_(self.is_sound), b.get(self._is_suspect)), call)
        if known(b.get(failed)) is not None:
            return list(results)
        return [spoil(each) if each.shape.size else each for each in results]

    def _note(self, now: Instruction, variables: list[Variable], values: Sequence[Index]) -> None:
        b = self._b
        for variable, value in zip(variables, values):
            b.set(variable, b.select(now, b.cast(b.index(value), ElementType.S32), b.get(variable)))


def reporter(call: Instruction) -> Function:
    """What the custom call runs."""
    config = json.loads(call["backend_config"])
    kernel, rank = config["kernel"], config["rank"]

    def report(fault: Array, *noted: Array) -> Any:
        if not fault:
            if (suspects := SUSPECTS.get()) is not None:
                suspects.add(kernel)
            return False
        message, file, line = config["messages"][int(fault) - 1]
        for number in noted[rank:]:
            message = message.replace("{}", str(number), 1)
        point = f", at grid point ({', '.join(map(str, noted[:rank]))})" if rank else ""
        raise RunError(f"kernel '{kernel}'{point}: {message}", file=file or None, line=line or None)

    return report
