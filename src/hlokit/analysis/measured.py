"""The time of each instruction, where its module was loaded from a profile."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from hlokit.analysis.executions import Executions
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.recording import Events


class Measured(NamedTuple):
    """The mean for one run of the module on one device."""

    seconds: float
    executions: float


class Measurement(NamedTuple):
    runs: float  # on each device
    devices: int
    seconds: float  # of one run, during which a device was busy
    steps: dict[Instruction, Measured]  # none of which holds the time of another
    callers: dict[Instruction, Measured]  # the loops, branches and calls around those
    unplaced: float  # the seconds of one run that name no instruction of the module


def measurement(module: Module) -> Measurement | None:
    if (recording := module.source.recording) is None:
        return None
    callers = module.call_graph()
    executions = Executions(module)
    # A branch that the count leaves out may well have run.
    counts = {each: executions.runs(each) or 1 for each in executions.visits}
    seconds, launches, unplaced = _placed(recording.events, counts)
    # A GPU's events do not say which run they are of, and some may be lost.
    seen = [
        count / counts[each._owner()]
        for each, count in launches.items()
        if executions.is_exact(each._owner())
    ]
    runs = statistics.median_high(seen) if seen else recording.devices

    def measured(instruction: Instruction, total: float) -> Measured:
        times, is_exact = counts[instruction._owner()], executions.is_exact(instruction._owner())
        counted = launches.get(instruction)
        return Measured(total / runs, times if is_exact or not counted else counted / runs)

    inside: dict[Instruction, float] = defaultdict(float)
    for computation in reversed(counts):
        if spent := sum(max(seconds.get(each, 0), inside.get(each, 0)) for each in computation):
            weights = {e: counts[e._owner()] for e in callers[computation] if e._parent in counts}
            whole = sum(weights.values())
            for caller, weight in weights.items():
                inside[caller] += spent * weight / whole
    return Measurement(
        runs / recording.devices,
        recording.devices,
        recording.seconds / runs,
        {each: measured(each, total) for each, total in seconds.items() if each not in inside},
        {each: measured(each, max(seconds.get(each, 0), total)) for each, total in inside.items()},
        unplaced / runs,
    )


def _placed(
    recorded: tuple[Events, ...], counts: Mapping[Computation, int]
) -> tuple[dict[Instruction, float], dict[Instruction, float], float]:
    """Each instruction's seconds and executions in the whole profile, and the seconds left."""
    named = {each.name: each for computation in counts for each in computation}
    by_kernel = defaultdict(list)
    for each in (each for each in named.values() if each.opcode == "fusion"):
        twin = each.metadata and each.metadata.fields.get("deduplicated_name")
        by_kernel[re.sub(r"\W", "_", str(twin or each.name))].append(each)
    seconds: dict[Instruction, float] = defaultdict(float)
    launches: dict[Instruction, float] = {}
    unplaced = 0.0
    for name, kernel, count, total in recorded:
        owners = [named[name]] if name in named else []
        if name.startswith("command_buffer"):  # a CUDA graph, in which only kernels have names
            owners = by_kernel.get(kernel.removesuffix(".kd"), [])
        weights = [counts[each._owner()] for each in owners]
        if not owners:
            unplaced += total
        for each, weight in zip(owners, weights):
            share = weight / sum(weights)
            seconds[each] += total * share
            launches[each] = min(launches.get(each, count), count * share)
    return seconds, launches, unplaced
