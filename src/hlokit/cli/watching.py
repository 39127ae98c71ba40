"""The observers behind `hlo run`'s --trace and --profile."""

from __future__ import annotations

import collections
import os
import re

from hlokit.cli.output import echo
from hlokit.cli.results import show_value
from hlokit.debug.tracing import Timing, Traced
from hlokit.formats.arrays import save_arrays

_PROFILE_ROWS = 25


class FileNames:
    """Makes names safe for a path, and counts how often each was taken before."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()

    def take(self, name: str) -> tuple[str, int]:
        stem = re.sub(r"[^\w.-]|^\.|^$", "_", name)[:200]
        self._counts[stem] += 1
        return stem, self._counts[stem] - 1


class TraceWriter:
    """Prints each traced value, or saves it as FOLDER/NAME.N.npy for its Nth execution."""

    def __init__(self, folder: str | None, to_stderr: bool) -> None:
        self._folder = folder
        self._to_stderr = to_stderr
        self._names = FileNames()

    def __call__(self, traced: Traced) -> None:
        if self._folder is None:
            echo(f"{traced.place} = {show_value(traced.value)}", err=self._to_stderr)
            return
        name, count = self._names.take(traced.place.instruction.name)
        suffix = "npz" if isinstance(traced.value, tuple) else "npy"
        path = os.path.join(self._folder, f"{name}.{count}.{suffix}")
        os.makedirs(self._folder, exist_ok=True)
        save_arrays(path, traced.value, is_named=False)
        echo(f"{traced.place} saved as {path}", err=self._to_stderr)


def show_profile(timings: list[Timing]) -> str:
    total = sum(row.seconds for row in timings) or 1
    lines = [f"{'ms':>10} {'share':>6} {'runs':>8}  instruction"]
    for instruction, executions, seconds in timings[:_PROFILE_ROWS]:
        source = "".join(f"  {frame}" for frame in instruction.stack[:1])
        what = f"{instruction.name} = {str(instruction.shape)[:40]} {instruction.opcode}"
        lines.append(f"{seconds * 1e3:10.3f} {seconds / total:6.1%} {executions:8}  {what}{source}")
    return "\n".join(lines)
