"""The ways to colour instructions, each with its notes and findings, whatever the format."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from hlokit.analysis.cost_model import Cost
from hlokit.analysis.measured import measurement
from hlokit.analysis.sharding.partitioning import communicates
from hlokit.errors import HloError
from hlokit.inspection.difference.comparing import Diff
from hlokit.inspection.difference.wording import SIGNS, describe_change, headline
from hlokit.inspection.statistics import Stats
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.units import format_bytes, format_count, format_seconds, format_share

if TYPE_CHECKING:
    from hlokit.debug.nonfinite import NonFinite
    from hlokit.debug.precision_report import PrecisionReport

PLAIN = "#ffffff"
_KINDS = {
    "input": "#dbeafe",
    "elementwise": "#dcfce7",
    "product": "#fed7aa",
    "reduction": "#fef9c3",
    "data movement": "#f1f5f9",
    "fusion or call": "#ede9fe",
    "communication": "#fbcfe8",
}
_HEAT = ("#fff7ed", "#ffedd5", "#fed7aa", "#fdba74", "#fb923c")
_NAN = {"makes it": "#f87171", "contains it": "#fecaca", "uses the result": "#fef3c7"}
_DIFF = {
    "added": "#86efac",
    "changed": "#fcd34d",
    "has changes inside": "#bae6fd",
    "follows from a change": "#fef9c3",
}
_ERROR_FLOORS = (0, 1e-6, 1e-4, 1e-2, 1e-1)
_RANKED = 1000


class Finding(NamedTuple):
    text: str
    instruction: Instruction | None  # where to look
    figure: str = ""
    callers: tuple[Instruction, ...] = ()  # the way to it, where that is known
    details: str = ""  # of one that is not in the drawing


class Coloring(NamedTuple):
    name: str
    title: str  # of its findings
    legend: dict[str, str]  # from each meaning to its colour, the gravest first
    colors: dict[Instruction, str]
    notes: dict[Instruction, str]
    findings: list[Finding]
    shares: Mapping[Instruction, float] | None = None  # which a group adds up

    @property
    def focus(self) -> Finding | None:
        return next((each for each in self.findings if each.instruction), None)

    @property
    def marks(self) -> bool:
        """Whether its colours single out some instructions, so that their groups have them too."""
        return self.name != "kind" and self.shares is None


def by_kind(module: Module) -> Coloring:
    colors = {each: _KINDS[_kind(each)] for each in module.instructions()}
    return Coloring("kind", "", _KINDS, colors, {}, [])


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
    ranked = [each for each in found.costliest[:_RANKED] if each in shares]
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
    ranked = sorted(found.steps, key=lambda each: -shares[each])[:_RANKED]
    return _by_share("time", "Slowest", shares, ranked, notes)


def _by_share(
    name: str,
    title: str,
    shares: dict[Instruction, float],
    ranked: list[Instruction],
    notes: dict[Instruction, str],
) -> Coloring:
    """Each shade stands for a third of the next, up to the first of `ranked`."""
    top = shares[ranked[0]] if ranked else 1
    floors = [0, *(top / 3**power for power in range(len(_HEAT) - 1, 0, -1))]
    colors = {each: _HEAT[bisect.bisect(floors, share) - 1] for each, share in shares.items()}
    meanings = ["less", *(f"from {format_share(floor)}" for floor in floors[1:])]
    legend = dict(reversed(list(zip(meanings, _HEAT))))
    findings = [Finding(each.name, each, format_share(shares[each])) for each in ranked]
    return Coloring(name, title, legend, colors, notes, findings, shares)


def by_precision(module: Module, found: PrecisionReport) -> Coloring:
    if any(each.module is not module for each in found.instructions):
        raise HloError("the errors to colour by were found in another module")
    added, notes = dict[Instruction, float](), dict[Instruction, str]()
    for each, loss in found.instructions.items():
        added[each] = loss.added
        counts = {"overflow": loss.overflows, "become zero": loss.flushed}
        lines = [
            f"adds {loss.added:.1e}",
            f"error in {loss.error_in:.1e}, out {loss.error_out:.1e}",
        ]
        notes[each] = "\n".join([*lines, *(f"{n:,} elements {e}" for e, n in counts.items() if n)])
    ranked = sorted((each for each in added if added[each]), key=lambda each: -added[each])
    for place, loss in found.places.items():  # a shared computation may harm only one caller
        for caller in (call.caller for call in place.path):
            if caller not in found.instructions and loss.added > added.get(caller, 0):
                added[caller] = loss.added
                notes[caller] = f"an instruction in it adds {loss.added:.1e}"
    meanings = ["less", *(f"adds {floor:.0e} or more" for floor in _ERROR_FLOORS[1:])]
    colors = {e: _HEAT[bisect.bisect(_ERROR_FLOORS, a) - 1] for e, a in added.items() if a}
    findings = [
        Finding(each.name, each, f"{added[each]:.1e}", tuple(call.caller for call in place.path))
        for each in ranked[:_RANKED]
        for place in [found.instructions[each].worst]
    ]
    legend = dict(reversed(list(zip(meanings, _HEAT))))
    return Coloring("precision", "Most error added", legend, colors, notes, findings)


def by_nan(module: Module, found: NonFinite) -> Coloring:
    maker = found.place.instruction
    if maker.module is not module:
        raise HloError("the NaN to colour by was found in another module")
    colors: dict[Instruction, str] = {}
    for start in (*(call.caller for call in found.place.path), maker):
        reached = {start}
        for each in start._owner().instructions:
            if not reached.isdisjoint(each.operands):
                reached.add(each)
        colors |= dict.fromkeys(reached, _NAN["uses the result"])
        colors[start] = _NAN["makes it" if start is maker else "contains it"]
    head = str(found).partition("\n")[0]
    operands = [f"{each.name} = {value!s}" for each, value in zip(maker.operands, found.operands)]
    note = [head, str(found.place), *(operands if maker.op.elementwise else ())]
    finding = Finding(head, maker, callers=tuple(call.caller for call in found.place.path))
    return Coloring("nan", "First NaN", _NAN, colors, {maker: "\n".join(note)}, [finding])


def by_diff(module: Module, found: Diff) -> Coloring:
    colors: dict[Instruction, str] = {}
    notes: dict[Instruction, str] = {}
    findings = []
    for change in found.changes:
        subject = change.subject
        drawn = [
            each for each in (change, *change.consequences) if isinstance(each.new, Instruction)
        ]
        places = [each.new for each in drawn if isinstance(each.new, Instruction)]
        if any(each.module is not module for each in (*places, *change.callers)):
            raise HloError("the module to draw must be the diff's new one")
        for each, place in zip(drawn, places):
            colors[place] = _DIFF[change.kind if each is change else "follows from a change"]
            cause = change.kind if each is change else f"because {subject.name} was {change.kind}"
            notes[place] = "\n".join([cause, *each.details])
        for caller in change.callers:
            colors.setdefault(caller, _DIFF["has changes inside"])
        text = f"{SIGNS[change.kind]} {headline(subject).replace('%', '')}"
        if places and subject is places[0]:
            findings.append(Finding(text, places[0], callers=change.callers))
        else:
            near = next(iter(places or change.callers[-1:]), None)
            findings.append(
                Finding(text, near, details=describe_change(change, found.places(change)))
            )
    findings = findings or [Finding(str(found), None, details=str(found))]
    return Coloring("diff", "Changes", _DIFF, colors, notes, findings)
