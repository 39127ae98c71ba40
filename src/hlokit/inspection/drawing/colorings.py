"""The ways to colour instructions that need only the module."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Collection, Sequence

from hlokit.analysis.cost_model import Cost
from hlokit.analysis.measured import measurement
from hlokit.analysis.place import Place
from hlokit.analysis.sharding.partitioning import communicates
from hlokit.errors import HloError
from hlokit.inspection.drawing.coloring import (
    HEAT,
    MOST_RANKED,
    PLAIN,
    Coloring,
    Listed,
    Mark,
    Measure,
)
from hlokit.inspection.statistics import Stats
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.units import format_bytes, format_count, format_seconds, format_share

_KINDS = {
    "input": "#dbeafe",
    "elementwise": "#dcfce7",
    "product": "#fed7aa",
    "reduction": "#fef9c3",
    "data movement": "#f1f5f9",
    "fusion or call": "#ede9fe",
    "communication": "#fbcfe8",
}


def by_kind(module: Module) -> Coloring:
    marks = {kind: Mark(color) for kind, color in _KINDS.items()}
    return Coloring(
        "kind", "", _KINDS, {each: marks[_kind(each)] for each in module.instructions()}
    )


def _kind(instruction: Instruction) -> str:
    op = instruction.op
    if op.opcode in ("parameter", "constant", "iota"):
        return "input"
    if op.elementwise:
        return "elementwise"
    if communicates(instruction) or op.opcode in ("infeed", "outfeed"):
        return "communication"
    if op.applications or op.opcode == "topk":
        return "reduction"
    return "fusion or call" if op.calls else "product" if op.flops else "data movement"


def by_cost(found: Stats) -> Coloring:
    shares = {each: cost.share for each, cost in found.costs.items() if cost.share}
    describe = functools.cache(describe_cost)
    notes = {each: describe(found.costs[each]) for each in shares}
    for loop, trips in found.trip_counts.items():
        rounds = "unknown, counted as 1" if trips is None else f"{trips:,}"
        notes[loop] = f"{notes.get(loop, '')}\ntrip count {rounds}".lstrip()
    ranked = [each for each in found.costliest[:MOST_RANKED] if each in shares]
    return _by_share("cost", "Costliest", shares, ranked, notes)


def describe_cost(cost: Cost) -> str:
    figures = {
        f"{format_count(cost.flops)} FLOPs": cost.flops,
        f"{format_count(cost.transcendentals)} transcendentals": cost.transcendentals,
        f"{format_bytes(cost.bytes_moved)} moved": cost.bytes_moved,
    }
    runs = f", in {cost.executions:,} runs" if cost.executions > 1 else ""
    work = ", ".join(filter(figures.get, figures))
    return f"{format_share(cost.share)} of the module{runs}\n{work}"


def by_time(module: Module) -> Coloring:
    found = measurement(module)
    if not found or not (total := sum(each.seconds for each in found.steps.values())):
        raise HloError(
            "the module has no measured times: load it from a profile in which it ran",
            file=module.source.file,
        )
    times = found.steps | found.callers
    shares = {each: spent.seconds / total for each, spent in times.items()}
    notes = {
        each: f"{format_seconds(spent.seconds)}, {format_share(shares[each])} of a run"
        for each, spent in times.items()
    }
    ranked = sorted(found.steps, key=lambda each: -shares[each])[:MOST_RANKED]

    def measure(members: Sequence[Instruction], _: Collection[str]) -> Measure:
        total = sum(shares.get(each, 0) for each in members)
        return Measure(total, format_share(total))

    return _by_share("time", "Slowest", shares, ranked, notes)._replace(measure=measure)


def _by_share(
    name: str,
    title: str,
    shares: dict[Instruction, float],
    ranked: list[Instruction],
    notes: dict[Instruction, str],
) -> Coloring:
    """Each shade stands for a third of the next, up to the first of `ranked`."""
    top = shares[ranked[0]] if ranked else 1
    floors = [0, *(top / 3**power for power in range(len(HEAT) - 1, 0, -1))]
    colors = {each: HEAT[bisect.bisect(floors, share) - 1] for each, share in shares.items()}
    marks = {each: Mark(colors.get(each, PLAIN), note) for each, note in notes.items()}
    meanings = ["less", *(f"from {format_share(floor)}" for floor in floors[1:])]
    legend = dict(reversed(list(zip(meanings, HEAT))))
    findings = [Listed("", e.name, Place(e), figure=format_share(shares[e])) for e in ranked]
    return Coloring(name, title, legend, marks, findings)
