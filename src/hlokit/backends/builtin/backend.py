"""The builtin engine as a backend."""

from __future__ import annotations

import functools
import os
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass, field

import numpy as np

from hlokit.backends.builtin.copies import Copies
from hlokit.backends.builtin.device import Device, Run
from hlokit.backends.builtin.footprint import check_memory
from hlokit.backends.builtin.machine import CURRENT_RUN, drive, frame
from hlokit.backends.builtin.ownership import release
from hlokit.backends.builtin.program import Program
from hlokit.backends.builtin.progress import FOLLOWING
from hlokit.backends.builtin.streamlining.copying import streamlined
from hlokit.backends.interface import DevicesExecutable, Executable, RunOptions
from hlokit.errors import HloError, RunError, RunTimeoutError
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Value, read_only
from hlokit.kernels.blas import blas_threads, load_blas_for
from hlokit.kernels.blocks import CHECKPOINT, THREADS

TIERS = ("auto", "numpy", "native")
_KEPT_BYTES = 1 << 24
_GRACE = 1.0  # seconds that `compile` gets beyond a timeout, which may be meant for a short call


@dataclass(frozen=True, kw_only=True)
class BuiltinBackend:
    """hlokit's own engine, which runs a module in NumPy and compiles parts of it with LLVM.

    `tier` is "auto", "numpy" or "native", and `threads` limits the cores that a run uses.
    `check_shapes` makes it an error for any value to lack its declared shape and type.
    """

    tier: str = field(default_factory=lambda: os.environ.get("HLOKIT_TIER", "auto"))
    threads: int | None = None
    check_shapes: bool = field(default_factory=lambda: os.environ.get("HLOKIT_CHECK_SHAPES") == "1")

    def __post_init__(self) -> None:
        if self.tier not in TIERS:
            raise HloError(f"the tier is '{self.tier}', but must be one of {', '.join(TIERS)}")
        if self.threads is not None and self.threads < 1:
            raise HloError(f"threads is {self.threads}, but must be at least 1")

    def compile(self, module: Module, options: RunOptions) -> Executable:
        """Returns a function of the module's arguments, tuned for many calls."""
        return self._on_one_device(module, options, once=False)

    def compile_once(self, module: Module, options: RunOptions) -> Executable:
        """Like `compile`, for a function that will be called once: it compiles lazily."""
        return self._on_one_device(module, options, once=True)

    def compile_devices(
        self, module: Module, options: RunOptions, replicas: int, partitions: int
    ) -> DevicesExecutable:
        """Returns a function from the arguments of each device to the result of each."""
        program = self._program(module, options, replicas * partitions, once=True)
        execute = self._executor(program)
        return lambda arguments: execute(arguments, replicas, partitions)

    def _executor(self, program: Program) -> Callable[..., list[Value]]:
        """The scratch memory goes with it. The program refers to itself, so it lasts until a full
        garbage collection, which is rare."""
        execute = functools.partial(_execute, program, self.threads)
        weakref.finalize(execute, program.native.spare.clear)
        return execute

    def _program(self, module: Module, options: RunOptions, devices: int, *, once: bool) -> Program:
        if self.threads:
            load_blas_for(module)
        often = self.tier == "native" or (self.tier == "auto" and not once)
        # An observer is shown the user's own instructions.
        copy = module if options.observer else streamlined(module, often=often)

        def checked(module: Module) -> Program:
            program = Program(module, options, self.tier, self.check_shapes, once=once)
            check_memory(program, devices)
            return program

        if copy is not module:
            # Once it has freed a large block, glibc keeps smaller ones for the next array.
            np.empty(_KEPT_BYTES, np.uint8)
            with suppress(RunError):  # the module's own fusions may need less memory
                return checked(copy)
        return checked(module)

    def _on_one_device(self, module: Module, options: RunOptions, *, once: bool) -> Executable:
        start = time.monotonic()
        program = self._program(module, options, 1, once=once)
        copy_context().run(_prepare, program, start, once=once)
        spent = time.monotonic() - start if once else 0.0
        execute = self._executor(program)

        def call(*arguments: Value) -> Value:
            copies = Copies() if options.on_finding else None
            (result,) = execute([arguments], 1, 1, spent, copies)
            if options.on_finding and copies and copies.unequal:
                from hlokit.backends.builtin.devices.replication import not_replicated

                if found := not_replicated(module, options, arguments, copies.unequal, self._rerun):
                    options.on_finding(found)
            return result

        return call

    def _rerun(
        self, module: Module, options: RunOptions, arguments: Sequence[Value], copies: Copies
    ) -> Value:
        program = self._program(module, options, 1, once=True)
        return self._executor(program)([arguments], 1, 1, copies=copies)[0]


def _prepare(program: Program, start: float, *, once: bool) -> None:
    timeout = program.options.timeout

    def check_deadline(instruction: Instruction) -> None:
        grace = 0 if once else _GRACE
        if timeout is not None and time.monotonic() - start > timeout + grace:
            message = f"timeout: still compiling after {timeout:g} s, at '{instruction.name}'"
            raise RunTimeoutError(message, **instruction.locate())

    CHECKPOINT.set(check_deadline)
    program.plans[program.module.entry]  # so that a refusal comes now
    if not once:
        program.native.compile_ahead()


def _execute(
    program: Program,
    threads: int | None,
    device_arguments: Sequence[Sequence[Value]],
    replicas: int,
    partitions: int,
    spent: float = 0.0,
    copies: Copies | None = None,
) -> list[Value]:
    """`spent` is the part of the timeout that preparing took."""
    run = Run(program.options, program.watchlist, replicas, partitions)
    run.copies = copies
    if run.deadline is not None:
        run.deadline -= spent
    boxes = [list(read_only(tuple(arguments))) for arguments in device_arguments]
    devices = [Device(run, number) for number in range(len(boxes))]

    def execute() -> None:
        CURRENT_RUN.set(run)
        THREADS.set(threads)
        CHECKPOINT.set(devices[0].check_deadline)
        plans = [program.plans[program.module.entry]] * len(devices)
        if progress := FOLLOWING.get():
            progress.run = devices[0], plans[0].steps, (remaining := iter(plans[0].steps))
            plans[0] = plans[0]._replace(steps=remaining)  # type: ignore[arg-type]
        with np.errstate(all="ignore"), blas_threads(threads) if threads else nullcontext():
            run.scheduler.run(drive(frame(*each)) for each in zip(plans, devices, boxes))
        for device in (devices[0], *run.members[:1]):
            device.run.scheduler.close()
        if progress:
            progress.run = None

    copy_context().run(execute)
    return [release(box) for box in boxes]
