"""An instruction, the levels above it, or a computation, as a module of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from hlokit.backends.interface import Observer, RunOptions
from hlokit.debug.cutting import Cut, cut
from hlokit.debug.tracing import observe
from hlokit.errors import RunError
from hlokit.formats.sources import Source, as_module
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.running import unpack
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
    options: RunOptions | None = None,
) -> Snapshot:
    """Like `extract`, but returns a snapshot with the part's real inputs and result.

    They are recorded by running the whole module on `arguments`. If the part is in a loop,
    `execution` chooses which execution is recorded, counting from 0.
    """
    module, arguments = unpack(module, arguments)
    target, part = _cut_out(module, name, levels)
    recorder = _Recorder(target, part.inputs, execution)
    with contextlib.suppress(_Recorded):
        observe(module, arguments, options, recorder)
        reason = f"runs only {recorder.count} times" if recorder.count else "never runs by itself"
        raise RunError(
            f"'{name}' {reason}, so execution {execution} cannot be recorded", **target.locate()
        )
    return Snapshot(
        part.module, tuple(map(recorder.latest.get, part.inputs)), recorder.latest[target]
    )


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

    def __init__(self, target: Instruction, inputs: Sequence[Instruction], execution: int) -> None:
        self._wanted = {target, *inputs}
        self._execution = execution
        self._seen: set[Instruction] = set()
        self.latest: dict[Instruction, Value] = {}
        self.count = 0

    def wants(self, instruction: Instruction) -> bool:
        return instruction in self._wanted

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        # An unused parameter may be shown after the target, so wait until all have been.
        self.latest[instruction] = result
        self._seen.add(instruction)
        if len(self._seen) == len(self._wanted):
            if self.count == self._execution:
                raise _Recorded
            self.count += 1
            self._seen.clear()
