"""Intermediate values, and time by instruction."""

from __future__ import annotations

import collections
import dataclasses
import fnmatch
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hlokit.analysis.place import Call, Place
from hlokit.analysis.scopes import op_name
from hlokit.backends.following import Follower
from hlokit.backends.interface import Observer, RunOptions
from hlokit.errors import HloError, shorten, suggestion
from hlokit.formats.arrays import save_arrays
from hlokit.formats.sources import Source
from hlokit.formats.text.literal_printer import format_value
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import TOKEN, Value
from hlokit.replay.running import run, unpack
from hlokit.reports import Lines, ListReport, Section, Table
from hlokit.units import format_seconds, format_share


class Traced(NamedTuple):
    """The value of one execution of an instruction."""

    place: Place
    value: Value

    def __str__(self) -> str:
        return f"{self.place} = {format_value(self.value)}"


class Trace(ListReport[Traced]):
    """The values that `trace` saw, in the order of their execution."""

    _top = 0

    def _sections(self, top: int | None) -> Iterator[Section]:
        yield Lines([line for each in self[:top] for line in str(each).split("\n")])

    def _data(self, top: int | None) -> Any:
        return [{**place.to_json(), "value": _plain(value)} for place, value in self[:top]]


class Timing(NamedTuple):
    """How often an instruction ran at one `place`, and for how long.

    The time of a call or a loop leaves out that of the instructions inside it.
    """

    instruction: Instruction
    executions: int
    seconds: float
    place: Place


class Profile(ListReport[Timing]):
    """The time of each instruction under each of its callers, costliest first."""

    _top = 25

    def _sections(self, top: int | None) -> Iterator[Section]:
        total = sum(each.seconds for each in self) or 1
        rows = [
            (
                format_seconds(seconds),
                format_share(seconds / total),
                f"{runs:,}",
                f"{each.name} = {shorten(str(each.shape), 40)} {each.opcode}",
                ", ".join(filter(None, (place.scope, place.source))),
            )
            for each, runs, seconds, place in self[:top]
        ]
        headings = ("time", "share", "runs", "instruction", "from")
        yield Table(headings, rows, right={0, 1, 2}, total=len(self), folds=True)

    def _data(self, top: int | None) -> Any:
        return [
            {**x.place.to_json(), "runs": x.executions, "seconds": x.seconds} for x in self[:top]
        ]


class FileNames:
    """Makes names safe for a path, and counts how often each was taken before."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()

    def take(self, name: str) -> tuple[str, int]:
        stem = re.sub(r"[^\w.-]|^\.|^$", "_", name)[:200]
        self._counts[stem] += 1
        return stem, self._counts[stem] - 1


class TraceFolder:
    """Saves each traced value as NAME.N.npy, for its Nth execution."""

    def __init__(self, folder: str) -> None:
        self._folder, self._names = folder, FileNames()

    def save(self, traced: Traced) -> str:
        """Gives a line that says where."""
        name, count = self._names.take(traced.place.instruction.name)
        suffix = "npz" if isinstance(traced.value, tuple) else "npy"
        path = os.path.join(self._folder, f"{name}.{count}.{suffix}")
        os.makedirs(self._folder, exist_ok=True)
        save_arrays(path, traced.value, is_named=False)
        return f"{traced.place} saved as {path}"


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


class Profiler(Follower):
    needs_operands = False

    def __init__(self) -> None:
        super().__init__()
        self._totals: dict[Place, tuple[int, float]] = {}
        self._last: float | None = None

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        now = time.perf_counter()
        calls = (Call(x.caller, x.computation) for x in self.place(instruction).path)
        place = Place(instruction, tuple(calls))
        count, seconds = self._totals.get(place, (0, 0.0))
        # The first to be shown is a parameter or another source, which takes no time.
        self._totals[place] = (count + 1, seconds + now - (self._last or now))
        self._last = time.perf_counter()

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        super().enter(caller, computation, iteration)
        self._last = time.perf_counter()  # leaves out the planning that a first call does

    @property
    def report(self) -> Profile:
        rows = (Timing(place.instruction, *total, place) for place, total in self._totals.items())
        return Profile(sorted(rows, key=lambda row: -row.seconds))


def trace(
    module: Source,
    *arguments: Value,
    pattern: str = "*",
    options: RunOptions | None = None,
) -> Trace:
    """Every value of the instructions whose name, opcode or `op_name` fits the glob `pattern`."""
    module, arguments = unpack(module, arguments)
    values = Trace()
    observe(module, arguments, options, Tracer(module, [pattern], values.append))
    return values


def profile(module: Source, *arguments: Value, options: RunOptions | None = None) -> Profile:
    """The time of each instruction in the builtin engine's NumPy tier, costliest first."""
    module, arguments = unpack(module, arguments)
    profiler = Profiler()
    observe(module, arguments, options, profiler)
    return profiler.report


def observe(
    module: Module,
    arguments: Sequence[Value],
    options: RunOptions | None,
    observer: Observer,
) -> Value:
    return run(
        module, *arguments, options=dataclasses.replace(options or RunOptions(), observer=observer)
    )


def _plain(value: Value) -> Any:
    return (
        list(map(_plain, value)) if isinstance(value, tuple) else None if value is TOKEN else value
    )


def _fits(instruction: Instruction, pattern: str) -> bool:
    return any(
        fnmatch.fnmatchcase(str(each), pattern)
        for each in (instruction.name, instruction.opcode, op_name(instruction))
    )
