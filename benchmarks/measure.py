"""Timing and peak memory, taken side by side so that a noisy moment hits every side."""

from __future__ import annotations

import gc
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def race(
    *sides: Callable[[], object], rounds: int = 3, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """The best time of each side in seconds, taking turns."""
    best = [float("inf")] * len(sides)
    for _ in range(rounds):
        for at, work in enumerate(sides):
            gc.collect()
            start = clock()
            kept = work()
            best[at] = min(best[at], clock() - start)
            del kept
    return best


def once(work: Callable[[], Any]) -> tuple[Any, float, int]:
    """Its result, its seconds, and the most bytes that it added to the process. Needs Linux."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")  # lowers the peak to what is in use now
    before, start = peak(), time.perf_counter()
    return work(), time.perf_counter() - start, peak() - before


def process(*arguments: object) -> tuple[float, int]:
    """Runs Python with `arguments` in a new process: its seconds and its peak bytes."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def show(label: str, measured: float, baseline: float, unit: str = "s") -> float:
    """Prints one ratio and returns it."""
    ratio = measured / baseline
    print(f"{label:56} {measured:10.4f} {unit} / {baseline:10.4f} {unit} = {ratio:.2f}", flush=True)
    return ratio
