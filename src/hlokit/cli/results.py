"""How results, timings and comparisons are shown, as text and as JSON."""

from __future__ import annotations

import statistics
from typing import Any

from hlokit.analysis.paths import paths_of
from hlokit.formats.text.literal_printer import LARGE
from hlokit.ir.module import Module
from hlokit.ir.value import shape_of
from hlokit.replay.comparison import Comparison, Worst, arrays_of
from hlokit.replay.timing import TimedRun
from hlokit.units import format_seconds


def show_timing(label: str, outcome: TimedRun) -> str:
    first, *later = times = outcome.run_seconds
    text = f"{label}: compile {format_seconds(outcome.compile_seconds)}, "
    if not later:
        return f"{text}run {format_seconds(first)}"
    return (
        f"{text}{len(times)} runs: first {format_seconds(first)}, "
        f"best {format_seconds(min(times))}, median {format_seconds(statistics.median(times))}"
    )


def outcome_json(outcome: TimedRun, module: Module, *, full: bool) -> dict[str, Any]:
    """An array that is large has no values, unless `full`."""
    return {
        "compile_seconds": outcome.compile_seconds,
        "run_seconds": outcome.run_seconds,
        "outputs": [
            {
                "device": device,
                "path": path,
                "shape": str(shape_of(array)),
                "values": _plain(array.tolist()) if full or array.size <= LARGE else None,
            }
            for device, result in enumerate(outcome.results)
            for array, path in zip(arrays_of(result), paths_of(module).outputs)
        ],
    }


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    outputs = [
        {name: _plain(value) for name, value in each._asdict().items()}
        for each in comparison.outputs
    ]
    return {"matches": comparison.matches, "problem": comparison.problem, "outputs": outputs}


def _plain(value: Any) -> Any:
    if isinstance(value, Worst):
        return {name: _plain(part) for name, part in value._asdict().items()}
    if isinstance(value, complex):
        return [value.real, value.imag]
    return list(map(_plain, value)) if isinstance(value, list) else value
