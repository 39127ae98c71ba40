"""An instruction, the levels above it, or a computation, as a module of its own."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_entrance
from hlokit.backends.interface import Observer, RunOptions
from hlokit.debug.cutting import Cut, cut, needs_devices, snapshot_of
from hlokit.debug.soundness import per_device
from hlokit.debug.tracing import observe
from hlokit.errors import RunError
from hlokit.formats.sources import Source, as_module
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.inputs import Inputs
from hlokit.replay.running import unpack
from hlokit.units import counted
from hlokit.verifier import verify


def extract(module: Source, name: str, *, levels: int | None = 0) -> Module:
    """Cuts the computation or instruction called `name` out, as a module of its own.

    An instruction takes with it `levels` levels of operands (None for all), and all that they call.
    Operands that are left outside become parameters.
    """
    return _cut_out(as_module(module), name, levels)[1].module


def extract_snapshot(
    module: Source,
    name: str,
    *arguments: Value,
    levels: int | None = 0,
    execution: int = 0,
    device: int = 0,
    options: RunOptions | None = None,
) -> Snapshot:
    """Like `extract`, but returns a snapshot with the part's real inputs and result.

    They are recorded by running the whole module on `arguments`. If the part is in a loop,
    `execution` chooses which execution is recorded, counting from 0. Inside a `shard_map`, `device`
    chooses whose. A part that needs all devices gets the inputs of each, and no result.
    """
    module, arguments = unpack(module, arguments)
    target, part = _cut_out(module, name, levels)
    if is_entrance(target):
        message = f"'{name}' only hands each device its shard: extract what reads it"
        raise RunError(message, **target.locate())
    inputs, results = record(module, arguments, target, part.inputs, options, execution)
    if not 0 <= device < len(results):
        message = f"'{name}' runs on {counted(len(results), 'device')}, so not on device {device}"
        raise RunError(message, **target.locate())
    if not needs_devices(part.module):
        inputs, results = Inputs([inputs.devices[device]], "snapshot"), [results[device]]
    return snapshot_of(part.module, inputs, results)


def record(
    module: Module,
    arguments: Sequence[Value],
    target: Instruction,
    read: Sequence[Instruction],
    options: RunOptions | None,
    execution: int = 0,
) -> tuple[Inputs, list[Value]]:
    """The values of `read` on each device that runs `target`, and its results there."""
    count = stated_partitions(module) if _runs_on_each_device(module, target) else 1
    recorder = _Recorder({target, *read}, execution, count)
    with contextlib.suppress(_Recorded):
        observe(module, arguments, options, recorder)
        times = recorder.counts[target, 0]
        reason = f"runs only {times} times" if times else "never runs by itself"
        raise RunError(
            f"'{target.name}' {reason}, so execution {execution} cannot be recorded",
            **target.locate(),
        )
    devices = [tuple(recorder.values[each, at] for each in read) for at in range(count)]
    results = [recorder.values[target, at] for at in range(count)]
    return Inputs(devices, "snapshot", partitions=count), results


def _runs_on_each_device(module: Module, target: Instruction) -> bool:
    local = {each for computation in module.reachable() for each in per_device(computation)}
    bodies = (called for each in local for called in each.called_computations)
    if target.parent in post_order(bodies, lambda each: each.callees):
        return True
    return target in local


def _cut_out(module: Module, name: str, levels: int | None) -> tuple[Instruction, Cut]:
    verify(module, allow_mixed_precision=True)
    bare = name.removeprefix("%")
    # XLA often gives a fusion and its computation one name, and then the instruction is meant.
    if any(each.name == bare for each in module.computations) and all(
        each.name != bare for each in module.instructions()
    ):
        computation = module.computation(bare)
        return computation.root, cut([computation.root], inputs=computation.parameters)
    target = module.instruction(name)
    if levels is None:
        return target, cut([target])
    inside = frontier = {target}
    for _ in range(levels):
        frontier = {operand for each in frontier for operand in each.operands} - inside
        if not frontier:
            break
        inside = inside | frontier
    return target, cut([target], inside)


class _Recorded(Exception):
    """Ends the run, since what follows is not needed."""


class _Recorder(Observer):
    needs_operands = False

    def __init__(self, wanted: set[Instruction], execution: int, devices: int) -> None:
        self._wanted, self._execution, self._devices = wanted, execution, devices
        self._device = 0
        self.counts: Counter[tuple[Instruction, int]] = Counter()
        self.values: dict[tuple[Instruction, int], Value] = {}

    def wants(self, instruction: Instruction) -> bool:
        return instruction in self._wanted

    def switch(self, device: int) -> None:
        self._device = device

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        key = (instruction, self._device)
        if self.counts[key] == self._execution and self._device < self._devices:
            self.values[key] = result
        self.counts[key] += 1
        # An unused parameter may be shown after the target, so wait until all have been.
        if len(self.values) == len(self._wanted) * self._devices:
            raise _Recorded
