"""The observers behind `hlo run`'s --check, --trace, --profile and progress bar."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import click

from hlokit.backends.interface import Observer
from hlokit.cli.results import show_value
from hlokit.debug.tracing import Timing, Traced
from hlokit.formats.arrays import save_arrays
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Value

_PROFILE_ROWS = 25
_QUIET_SECONDS = 1.0
# Watching only these leaves the work between them free to be fused.
_MILESTONES = frozenset({"dot", "convolution", "sort", "custom-call", "while"})


class TraceWriter:
    """Prints each traced value, or saves it as FOLDER/NAME.N.npy for its Nth execution."""

    def __init__(self, folder: str | None, to_stderr: bool) -> None:
        self._folder = folder
        self._to_stderr = to_stderr
        self._counts: collections.Counter[str] = collections.Counter()

    def __call__(self, traced: Traced) -> None:
        if self._folder is None:
            click.echo(f"{traced.place} = {show_value(traced.value)}", err=self._to_stderr)
            return
        name = traced.place.instruction.name.replace(os.sep, "_")
        suffix = "npz" if isinstance(traced.value, tuple) else "npy"
        path = os.path.join(self._folder, f"{name}.{self._counts[name]}.{suffix}")
        self._counts[name] += 1
        os.makedirs(self._folder, exist_ok=True)
        save_arrays(path, traced.value)
        click.echo(f"{traced.place} saved as {path}", err=self._to_stderr)


def show_profile(timings: list[Timing]) -> str:
    total = sum(row.seconds for row in timings) or 1
    lines = [f"{'ms':>10} {'share':>6} {'runs':>8}  instruction"]
    for instruction, executions, seconds in timings[:_PROFILE_ROWS]:
        source = "".join(f"  {frame}" for frame in instruction.stack[:1])
        what = f"{instruction.name} = {str(instruction.shape)[:40]} {instruction.opcode}"
        lines.append(f"{seconds * 1e3:10.3f} {seconds / total:6.1%} {executions:8}  {what}{source}")
    return "\n".join(lines)


class _Progress(Observer):
    needs_operands = False

    def __init__(self, module: Module, bar: Any) -> None:
        self._total = sum(each.opcode in _MILESTONES for each in module.entry)
        self._bar = bar
        self._task = bar.add_task(module.name, total=self._total + 1 if self._total > 1 else None)
        self._seen: set[str] = set()

    def wants(self, instruction: Instruction) -> bool:
        module = instruction.module
        in_entry = module is not None and instruction.parent is module.entry
        return self._total > 1 and in_entry and instruction.opcode in _MILESTONES

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        self._seen.add(instruction.name)
        self._bar.update(self._task, completed=len(self._seen))


@contextlib.contextmanager
def progress_bar(module: Module) -> Iterator[Observer | None]:
    """On a terminal, a bar that appears once a run has gone on for a while."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    timer = threading.Timer(_QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield _Progress(module, bar)
    finally:
        timer.cancel()
        timer.join()
        bar.stop()
