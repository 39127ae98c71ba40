"""Replaying a module on its inputs, with compile time and run time apart."""

from __future__ import annotations

import statistics
import time
from typing import NamedTuple

from hlokit.backends.interface import Backend, DevicesExecutable, RunOptions
from hlokit.ir.module import Module
from hlokit.ir.value import Value
from hlokit.replay import running
from hlokit.replay.inputs import Inputs
from hlokit.units import format_seconds


class TimedRun(NamedTuple):
    """What a backend gave, and how long it took to compile and to run."""

    results: list[Value]  # of each device, from the last run
    compile_seconds: float
    run_seconds: list[float]
    backend: str = "builtin"  # its name

    def __str__(self) -> str:
        first, *later = times = self.run_seconds
        text = f"{self.backend}: compile {format_seconds(self.compile_seconds)}, "
        if not later:
            return f"{text}run {format_seconds(first)}"
        return (
            f"{text}{len(times)} runs: first {format_seconds(first)}, "
            f"best {format_seconds(min(times))}, median {format_seconds(statistics.median(times))}"
        )


def replay(
    module: Module, inputs: Inputs, backend: str | Backend, options: RunOptions, runs: int = 1
) -> TimedRun:
    start = time.perf_counter()
    executable = compile_for_inputs(module, inputs, backend, options, once=runs == 1)
    compile_seconds = time.perf_counter() - start
    results: list[Value] = []
    run_seconds = []
    for _ in range(runs):
        results.clear()  # or two runs' results would be held at once
        start = time.perf_counter()
        results = executable(inputs.devices)
        run_seconds.append(time.perf_counter() - start)
    return TimedRun(results, compile_seconds, run_seconds, running.backend_name(backend))


def compile_for_inputs(
    module: Module,
    inputs: Inputs,
    backend: str | Backend,
    options: RunOptions,
    *,
    once: bool = False,
) -> DevicesExecutable:
    if inputs.replicas * inputs.partitions > 1:
        return running.compile_devices(module, backend, options, inputs.replicas, inputs.partitions)
    executable = (running.compile_once if once else running.compile)(module, backend, options)
    return lambda devices: [executable(*devices[0])]
