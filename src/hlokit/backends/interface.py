"""What a backend is given, and what it must provide."""

from __future__ import annotations

import itertools
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from hlokit.errors import HloWarning
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Value

if TYPE_CHECKING:
    from hlokit.reports import Finding

Executable = Callable[..., Value]
DevicesExecutable = Callable[[Sequence[Sequence[Value]]], list[Value]]


class Observer:
    """Is shown each instruction after it runs, inside calls, fusions, loops and branches too.

    Any function of `(instruction, operands, result)` is an observer. Derive from this class to
    also follow where the run is. The arrays shown are read-only, and may be kept. Reducers and
    comparators run on whole arrays, so their instructions are not shown.
    """

    needs_operands = True
    """If False, `operands` is empty, and updates in place need not copy what they overwrite."""

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        """An exception raised here ends the run."""

    def wants(self, instruction: Instruction) -> bool:
        """Asked once, before the run. What is not wanted may be skipped or compiled, and a
        computation with nothing wanted inside it is not announced by `enter` and `leave`."""
        return True

    def needs_operands_of(self, instruction: Instruction) -> bool:
        """As `needs_operands`, which is the default, for one instruction."""
        return self.needs_operands

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        """`caller` starts `computation`. In a loop, `iteration` counts from 0."""

    def leave(self, caller: Instruction, computation: Computation) -> None:
        """The computation last entered has its result."""

    def switch(self, device: int) -> None:
        """What follows happens on `device`. Devices take turns at collectives."""


def users_level() -> int:
    """The `stacklevel` of the code that called hlokit, where Python then shows a warning once."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames)
    return 1 + len(list(itertools.takewhile("hlokit".__eq__, packages)))


def _warn(finding: Finding) -> None:
    warnings.warn(HloWarning(str(finding)), stacklevel=users_level())


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a module is run, on any backend. A backend refuses an option that it cannot honour."""

    timeout: float | None = None
    """Seconds after which a run is stopped with `RunTimeoutError`."""
    max_memory: int | None = None
    """Bytes that the arrays of a run may take. By default, what the process can get."""
    seed: int = 0
    """Seeds `rng` and all fake data."""
    fake_constants: bool = False
    """Gives fake data to constants that the dump left out, instead of refusing to run."""
    stub_custom_calls: bool = False
    """Gives fake results to unknown custom calls, with a warning, instead of refusing to run."""
    infeed: Iterable[Value] | None = None
    """The values that `infeed` and host `recv` get, in order."""
    outfeed: Callable[[Value], object] | None = None
    """Is given each value of `outfeed` and host `send`."""
    custom_calls: Mapping[str, Callable[..., Value]] = field(default_factory=dict)
    """Functions by target, which take precedence over the registered ones."""
    observer: Callable[[Instruction, tuple[Value, ...], Value], object] | None = None
    """See `Observer`."""
    on_finding: Callable[[Finding], object] | None = _warn
    """Is given a fault that the builtin engine finds in the module as it runs: a result of
    `shard_map` that is wrongly declared replicated. By default it warns. None checks nothing."""


@runtime_checkable
class Backend(Protocol):
    """Turns a verified module into a function of its arguments, which arrive checked.

    A backend may also have `compile_once`, of the same signature, for a function that will be
    called only once; and `compile_devices(module, options, replicas, partitions)`, whose function
    takes the arguments of each device and returns the result of each.
    """

    def compile(self, module: Module, options: RunOptions) -> Executable:
        """Returns a function that takes the module's arguments and returns its result."""
