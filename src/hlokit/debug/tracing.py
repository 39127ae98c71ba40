"""Intermediate values, and time by instruction."""

from __future__ import annotations

import dataclasses
import fnmatch
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hlokit.analysis.place import Place
from hlokit.analysis.scopes import op_name
from hlokit.backends.following import Follower
from hlokit.backends.interface import Observer, RunOptions
from hlokit.errors import HloError, suggestion
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.running import run, unpack


class Traced(NamedTuple):
    """The value of one execution of an instruction."""

    place: Place
    value: Value


class Timing(NamedTuple):
    """How often an instruction ran, and for how long.

    The time of a call or a loop leaves out that of the instructions inside it.
    """

    instruction: Instruction
    executions: int
    seconds: float


class Tracer(Follower):
    """Hands over each value whose instruction's name, opcode or `op_name` fits a glob pattern."""

    needs_operands = False

    def __init__(
        self, module: Module, patterns: Sequence[str], take: Callable[[Traced], object]
    ) -> None:
        super().__init__()
        self._patterns = [pattern.removeprefix("%") for pattern in patterns]
        self._take = take
        for pattern in self._patterns:
            if not any(_fits(each, pattern) for each in module.instructions()):
                hint = suggestion(pattern, [each.name for each in module.instructions()])
                raise HloError(f"no instruction matches '{pattern}'{hint}", file=module.source.file)

    def wants(self, instruction: Instruction) -> bool:
        return any(_fits(instruction, pattern) for pattern in self._patterns)

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        self._take(Traced(self.place(instruction), result))


class Profiler(Observer):
    needs_operands = False

    def __init__(self) -> None:
        self._totals: dict[Instruction, tuple[int, float]] = {}
        self._last: float | None = None

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        now = time.perf_counter()
        count, seconds = self._totals.get(instruction, (0, 0.0))
        # The first to be shown is a parameter or another source, which takes no time.
        self._totals[instruction] = (count + 1, seconds + now - (self._last or now))
        self._last = time.perf_counter()

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        self._last = time.perf_counter()  # leaves out the planning that a first call does

    @property
    def timings(self) -> list[Timing]:
        rows = (Timing(instruction, *total) for instruction, total in self._totals.items())
        return sorted(rows, key=lambda row: -row.seconds)


def trace(
    module: Module | Snapshot,
    *arguments: Value,
    pattern: str = "*",
    options: RunOptions | None = None,
) -> list[Traced]:
    """Every value of the instructions whose name, opcode or `op_name` fits the glob `pattern`."""
    module, arguments = unpack(module, arguments)
    values: list[Traced] = []
    observe(module, arguments, options, Tracer(module, [pattern], values.append))
    return values


def profile(
    module: Module | Snapshot, *arguments: Value, options: RunOptions | None = None
) -> list[Timing]:
    """The time of each instruction in the builtin engine's NumPy tier, costliest first."""
    profiler = Profiler()
    observe(module, arguments, options, profiler)
    return profiler.timings


def observe(
    module: Module | Snapshot,
    arguments: Sequence[Value],
    options: RunOptions | None,
    observer: Observer,
) -> Value:
    return run(
        module, *arguments, options=dataclasses.replace(options or RunOptions(), observer=observer)
    )


def _fits(instruction: Instruction, pattern: str) -> bool:
    return any(
        fnmatch.fnmatchcase(str(each), pattern)
        for each in (instruction.name, instruction.opcode, op_name(instruction))
    )
