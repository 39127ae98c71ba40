"""Colouring by what a report found. The places are the report's, so the two say the same."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from hlokit.analysis.place import Place
from hlokit.analysis.source_lines import in_library, short_line
from hlokit.errors import HloError, shorten
from hlokit.inspection.difference.changes import Change
from hlokit.inspection.difference.comparing import Diff
from hlokit.inspection.difference.wording import SIGNS, describe_change, headline
from hlokit.inspection.drawing.coloring import (
    HEAT,
    MOST_RANKED,
    Coloring,
    Listed,
    Marker,
    Measure,
    callers_of,
    way_to,
)
from hlokit.inspection.linting.report import Lint
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.units import counted

if TYPE_CHECKING:
    from hlokit.debug.divergence.report import Parting, Spot
    from hlokit.debug.nonfinite import NonFinite
    from hlokit.debug.precision_report import PrecisionLoss, PrecisionReport

_NAN = {"makes it": "#f87171", "contains it": "#fecaca", "uses the result": "#fef3c7"}
_DIFF = {
    "added": "#86efac",
    "changed": "#fcd34d",
    "has changes inside": "#bae6fd",
    "follows from a change": "#fef9c3",
}
_PARTING = {
    "first to differ": "#f87171",
    "contains it": "#fecaca",
    "the gap grows": "#fdba74",
    "uses the result": "#fef3c7",
    "last to agree": "#86efac",
}
_LINT = {"is found": "#fcd34d", "has findings inside": "#fef3c7"}
_CALLING_LINES = 3
_ERROR_FLOORS = {f"adds {floor:.0e} or more": floor for floor in (1e-1, 1e-2, 1e-4, 1e-6)}
_ERRORS = dict(zip([*_ERROR_FLOORS, "less"], reversed(HEAT)))


def by_nan(module: Module, found: NonFinite) -> Coloring:
    place, marker = found.place, Marker(_NAN)
    _require_within(module, [place], "the NaN to colour by was found in another module")
    maker = place.instruction
    operands = [f"{each.name} = {value!s}" for each, value in zip(maker.operands, found.operands)]
    lines = dict.fromkeys(short_line(each) for each in place.stack if not in_library(each))
    note = [found.message, *found.notes, *(operands if maker.op.elementwise else ()), str(place)]
    note += (f"called from {each}" for each in list(lines)[1 : _CALLING_LINES + 1])
    marker.mark(place, "makes it", "\n".join(note))
    marker.mark_callers(place, "contains it")
    _mark_users(marker, place, "uses the result")
    return marker.coloring("nan", "First NaN", [Listed(found.kind, found.message, place)])


def _mark_users(marker: Marker, place: Place, meaning: str) -> None:
    for start in (*callers_of(place), place):
        reached = {start.instruction}
        for each in start.instruction._owner().instructions:
            if not reached.isdisjoint(each.operands):
                reached.add(each)
                marker.mark(Place(each, start.path), meaning)


def by_precision(module: Module, found: PrecisionReport) -> Coloring:
    _require_within(module, found.places, "the errors to colour by were found in another module")
    ranked = sorted(found.places.items(), key=lambda pair: -pair[1].added)
    marker = Marker(_ERRORS)
    inside: dict[Instruction, float] = {}  # the most that it adds, or that one in it does
    for place, loss in ranked:
        if loss.added or loss.overflows or loss.flushed:
            meaning = _error_meaning(loss.added)
            marker.mark(place, meaning, _describe_loss(loss))
            marker.mark_callers(place, meaning, f"an instruction in it adds {loss.added:.1e}")
            for each in way_to(place):
                inside.setdefault(each, loss.added)
    within: dict[str, float] = {}  # the worst row of the report in each scope
    for row in found.scopes if found.by == "scope" else ():
        for outer in itertools.accumulate(row.scope.split("/"), "{}/{}".format):
            within.setdefault(outer, row.added)

    def measure(members: Sequence[Instruction], scopes: Collection[str]) -> Measure:
        rows = [within[each] for each in scopes if each in within]
        added = max(rows or (inside.get(each, 0) for each in members))
        if not added:
            return Measure(0, "")
        return Measure(min(added, 1e30), f"{added:.1e}", _ERRORS[_error_meaning(added)])

    findings = [
        Listed("", place.instruction.name, place, figure=f"{loss.added:.1e}")
        for place, loss in ranked[:MOST_RANKED]
        if loss.added
    ]
    return marker.coloring("precision", "Most error added", findings, measure)


def _error_meaning(added: float) -> str:
    return next((meaning for meaning, floor in _ERROR_FLOORS.items() if added >= floor), "less")


def _describe_loss(loss: PrecisionLoss) -> str:
    lines = [f"adds {loss.added:.1e}", f"error in {loss.error_in:.1e}, out {loss.error_out:.1e}"]
    counts = {"overflow": loss.overflows, "become zero": loss.flushed}
    return "\n".join([*lines, *(f"{n:,} elements {fate}" for fate, n in counts.items() if n)])


def by_diff(module: Module, found: Diff) -> Coloring:
    marker, findings, sites = Marker(_DIFF), [], []
    for change in found.changes:
        own = found.places(change) if change.new else []
        callers = [Place(path[-1].caller, path[:-1]) for path in found.paths(change) if path]
        following = [(e, p) for e in change.consequences if e.new for p in found.places(e)]
        shown = [*own, *(place for _, place in following), *callers]
        _require_within(module, shown, "the module to draw must be the diff's new one")
        for place in own:
            marker.mark(place, change.kind, "\n".join([change.kind, *change.details]))
        for place in callers:
            marker.mark(place, "has changes inside")
            marker.mark_callers(place, "has changes inside")
        cause = f"because {change.subject.name} was {change.kind}"
        for each, place in following:
            marker.mark(place, "follows from a change", "\n".join([cause, *each.details]))
            marker.mark_callers(place, "follows from a change")
        findings.append(_listed_change(change, found.places(change), next(iter(shown), None)))
        sites.append(own or callers or shown[:1])
    findings = findings or [Listed("", str(found), notes=[str(found)])]
    return marker.coloring("diff", "Changes", findings, _counting(marker, sites, "change"))


def _listed_change(change: Change, places: list[Place], near: Place | None) -> Listed:
    subject = change.subject
    is_drawn = near and near.instruction is subject
    line = next(filter(None, (each.line for each in places)), None)
    kind = subject.opcode if isinstance(subject, Instruction) else type(subject).__name__.lower()
    return Listed(
        change.kind,
        f"{SIGNS[change.kind]} {headline(subject).replace('%', '')}",
        near,
        () if is_drawn else [describe_change(change, places)],
        where=_scopes(places),
        group=short_line(line) if line else kind,
    )


def by_lint(module: Module, found: Lint) -> Coloring:
    """A finding in the same program at another stage is listed, but has no box."""
    marker, findings, sites = Marker(_LINT), [], []
    notes: dict[Place, list[str]] = defaultdict(list)
    for each in found.findings:
        rows = {
            each.rule: each.message,
            "cost": each.cost,
            "cause": each.cause,
            "change": each.advice,
        }
        note = "\n".join(f"{label}: {text}" for label, text in rows.items() if str(text))
        places = [place for place in each.places if place.instruction.module is module]
        for place in places:
            notes[place].append(note)
        where = ", ".join(filter(None, [each.place and each.place.source, _scopes(each.places)]))
        near, details = (places[0], ()) if places else (None, [note])
        findings.append(
            Listed(each.rule, each.message, near, details, str(each.cost), where, each.rule)
        )
        sites.append(places)
    for place, texts in notes.items():
        marker.mark(place, "is found", "\n\n".join(texts))
        marker.mark_callers(place, "has findings inside")
    remark = " ".join([*(() if findings else ["No findings."]), *found._gaps()])
    coloring = marker.coloring("lint", "Lint", findings, _counting(marker, sites, "finding"))
    return coloring._replace(remark=remark)


def by_parting(module: Module, found: Parting) -> Coloring:
    """The module may be either side. Each note names the value's twin on the other."""
    differs = [*([f"It differs {found.gap}."] if found.gap else []), *found.causes]
    pairs = [
        ("first to differ", found.first, differs),
        ("last to agree", found.last, []),
        *(("the gap grows", each, [f"to {each.gap:.1e}"]) for each in found.growth),
    ]
    rows = [(meaning, (pair.a, pair.b), lines) for meaning, pair, lines in pairs if pair]
    side = _side_of(module, [spots for _, spots, _ in rows])
    marker, findings = Marker(_PARTING), []
    for meaning, spots, lines in rows:
        both = [
            f"{name}: {', '.join(filter(None, e.cells()))}" for name, e in zip("AB", spots) if e
        ]
        note = "\n".join([meaning, *lines, *both])
        spot = None if side is None else spots[side]
        if (place := _twin(spot.place, module) if spot and spot.place else None) is None:
            findings.append(Listed("", meaning, notes=[note]))
            continue
        marker.mark(place, meaning, note)
        marker.mark_callers(place, "contains it" if meaning == "first to differ" else meaning)
        if meaning == "first to differ":
            _mark_users(marker, place, "uses the result")
        findings.append(Listed("", place.instruction.name, place, figure=meaning))
    remark = " ".join([f"{found._headline()}.", *found.notes])
    return marker.coloring("diverge", "Where they part", findings)._replace(remark=remark)


def _side_of(module: Module, pairs: Sequence[tuple[Spot | None, Spot | None]]) -> int | None:
    """0 for A and 1 for B. None if the report names no value of this module."""
    sides = [
        {spot.place.instruction.module for pair in pairs if (spot := pair[at]) and spot.place}
        for at in (0, 1)
    ]
    # A module with library calls runs as a copy, which has the same source.
    copies = [any(each and each.source is module.source for each in side) for side in sides]
    found = [at for at in (1, 0) if module in sides[at]] or [at for at in (1, 0) if copies[at]]
    if not found and all(sides):
        raise HloError("the module to draw must be one of the two that diverge compared")
    return found[0] if found else None


def _twin(place: Place, module: Module) -> Place | None:
    """Or else its nearest caller's, where the run had a library call written out."""
    for each in (place, *reversed(callers_of(place))):
        with contextlib.suppress(HloError):
            return each.within(module)
    return None


def _scopes(places: Iterable[Place]) -> str:
    return shorten(", ".join(dict.fromkeys(filter(None, (each.scope for each in places)))), 400)


def _counting(
    marker: Marker, sites: Sequence[Sequence[Place]], noun: str
) -> Callable[[Sequence[Instruction], Collection[str]], Measure]:
    """A layer says how many findings are in it. `sites` has the places of each."""
    inside: dict[Instruction, set[int]] = defaultdict(set)
    for number, places in enumerate(sites):
        for each in itertools.chain.from_iterable(map(way_to, places)):
            inside[each].add(number)

    def measure(members: Sequence[Instruction], _: Collection[str]) -> Measure:
        count = len({number for each in members for number in inside.get(each, ())})
        return Measure(count, counted(count, noun) if count else "", marker.gravest(members))

    return measure


def _require_within(module: Module, places: Iterable[Place], complaint: str) -> None:
    if any(each.instruction.module is not module for each in places):
        raise HloError(complaint)
