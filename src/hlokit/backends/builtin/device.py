"""The state of a run, and of each device in it."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlokit.backends.builtin.copies import Copies
from hlokit.backends.builtin.scheduler import Scheduler
from hlokit.backends.builtin.watchlist import Watchlist
from hlokit.backends.interface import RunOptions
from hlokit.errors import RunTimeoutError
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value

_LOOPS_NAMED = 4


class Run:
    """What the devices of one run share."""

    def __init__(
        self, options: RunOptions, watchlist: Watchlist, replicas: int = 1, partitions: int = 1
    ) -> None:
        self.options = options
        self.watchlist = watchlist
        self.replicas = replicas
        self.partitions = partitions
        self.deadline = None if options.timeout is None else time.monotonic() + options.timeout
        several = replicas * partitions > 1
        self.scheduler = Scheduler(watchlist.observer if several and watchlist.watched else None)
        # A lone device works on whole arrays, and has `members` for manual computations.
        self.is_whole = not several
        self.members: list[Device] = []
        self.copies: Copies | None = None

    @functools.cached_property
    def infeed(self) -> Iterator[Value]:
        return iter(() if self.options.infeed is None else self.options.infeed)


class Device:
    """The state of one device in one run."""

    def __init__(self, run: Run, number: int = 0) -> None:
        self.run = run
        self.number = number
        self.replica, self.partition = divmod(number, run.partitions)
        self.loops: list[list[Any]] = []  # [while instruction, iteration], outermost first
        self.native_loops: Sequence[tuple[Instruction, int]] = ()  # inside those, when last polled
        self.rng_steps = 0  # the sum of the deltas of rng-get-and-update-state
        self.stream: object = None  # tells async work from the device's main run

    @functools.cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng([abs(self.run.options.seed), self.number])

    def running_loops(self) -> list[tuple[Instruction, int]]:
        """Each with its iteration, outermost first. Another thread may ask."""
        counts: dict[Instruction, int] = {}
        for loop, iteration in (*self.loops, *self.native_loops):
            counts[loop] = counts.get(loop, 0) + iteration  # native code may have taken it over
        return list(counts.items())

    def check_deadline(self, instruction: Instruction) -> None:
        """Raises `RunTimeoutError`, naming the running loops, if the time is up."""
        if self.run.deadline is None or time.monotonic() < self.run.deadline:
            return
        loops = self.running_loops()[:_LOOPS_NAMED]
        where = ", ".join(f"in iteration {count} of loop '{loop.name}'" for loop, count in loops)
        raise RunTimeoutError(
            f"timeout: still running after {self.run.options.timeout:g} s, "
            + (where or f"at '{instruction.name}'"),
            **(loops[0][0] if loops else instruction).locate(),
        )
