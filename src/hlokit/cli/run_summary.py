"""How `hlo run` ends for a folder: a short table by program, and the first finding."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Sequence
from typing import Any

from hlokit.cli.columns import show_table
from hlokit.cli.diagnostics import report
from hlokit.cli.output import echo, wrapped
from hlokit.errors import HloError, shorten
from hlokit.formats.dumps.catalog import Entry
from hlokit.reports import styled
from hlokit.units import counted

_ROWS = 8


@dataclasses.dataclass
class Problem:
    verdict: str  # such as "NaN", "mismatch" or "error"
    error: HloError
    details: str = ""
    is_harmless: bool = False  # it reaches no result
    is_inherited: bool = False  # it came in with an argument

    @property
    def kind(self) -> str:
        return self.verdict if self.verdict in ("error", "mismatch") else "finding"

    def show(self) -> None:
        report(self.error)
        if self.details:
            echo(self.details, err=True)


@dataclasses.dataclass
class Outcome:
    """Of running one module."""

    entry: Entry
    document: dict[str, Any]  # what --json says of it
    problems: list[Problem] = dataclasses.field(default_factory=list)
    is_fake: bool = False


def show_programs(outcomes: Sequence[Outcome]) -> None:
    """Those with a problem in the order in which it came, and then the largest others."""
    programs: dict[str, list[Outcome]] = {}
    failed = [each for each in outcomes if each.problems]
    for each in [*failed, *sorted(outcomes, key=lambda each: -each.entry.size)]:
        programs.setdefault(each.entry.compilation.program, [])
    for each in outcomes:
        programs[each.entry.compilation.program].append(each)
    rows = [
        (shorten(name, 40), f"{len(runs):,}", _verdict(runs))
        for name, runs in list(programs.items())[:_ROWS]
    ]
    if rest := [each for runs in list(programs.values())[_ROWS:] for each in runs]:
        bad = sum(bool(each.problems) for each in rest)
        others = counted(len(programs) - _ROWS, "more program")
        rows.append((others, f"{len(rest):,}", f"{bad:,} not ok" if bad else "ok"))
    echo(show_table([("module", "runs", "verdict"), *rows], [1]))


def _verdict(runs: Sequence[Outcome]) -> str:
    found: dict[str, list[Outcome]] = {}
    for each in runs:
        for problem in each.problems:
            found.setdefault(problem.verdict, []).append(each)
    said = []
    for verdict, (first, *others) in found.items():
        call = first.entry.call
        if call is None or len(runs) == 1:
            said.append(verdict + (f" in {len(others) + 1:,}" if len(runs) > 1 else ""))
        else:
            said.append(f"{verdict} in call {call}" + f" and {len(others):,} more" * bool(others))
    return "; ".join(said) or "ok"


def show_first_problems(outcomes: Sequence[Outcome], is_timed: bool) -> None:
    """The first of each kind, so that one kind cannot hide another.

    Where the times of the files cannot tell two apart, a cause goes before its effect.
    """
    found = [(each, problem) for each in outcomes for problem in each.problems]
    found.sort(key=lambda p: (p[1].is_harmless, p[0].entry.written * is_timed, p[1].is_inherited))
    for noun in ("error", "mismatch", "finding"):
        if first := next((pair for pair in found if pair[1].kind == noun), None):
            outcome, problem = first
            fake = ", on fake data" * outcome.is_fake
            heading = wrapped(f"The first {noun} is in {outcome.entry.title}{fake}:")
            echo(styled(f"\n{heading}", "bold"), err=True)
            problem.show()
            entry = outcome.entry
            alone = f" --module {entry.compilation.number}" * entry.is_part
            echo(f"To run it alone: hlo run {shlex.quote(entry.file)}{alone}", err=True)


def show_comparisons(outcomes: Sequence[Outcome], sides: dict[str, str], most: int | None) -> None:
    """A row for each module. Of more than `most`, those that agree give way."""
    shown, most = outcomes, most or len(outcomes)
    if len(outcomes) > most:
        shown = sorted(outcomes, key=lambda e: (e.document["ok"], e.document["ok"] * -e.entry.size))
    heading = ("file", "verdict", "mismatches", "absolute", "relative", "ULPs", "nearer f64")
    echo(show_table([heading, *(_row(each, sides) for each in shown[:most])]))
    if rest := shown[most:]:
        bad = sum(not each.document["ok"] for each in rest)
        echo(f"and {len(rest):,} more, of which {f'{bad:,} do not' if bad else 'all'} match")


def _row(outcome: Outcome, sides: dict[str, str]) -> tuple[str, ...]:
    document, entry = outcome.document, outcome.entry
    is_titled = entry.is_part or (entry.compilation.is_dumped and entry.call is not None)
    name = entry.title if is_titled else os.path.basename(document["file"])
    if document["error"]:
        return (name, "error", *["-"] * 4, "")
    outputs = document["reference"]["outputs"]
    largest = (
        max((each[measure]["error"] for each in outputs if each[measure]), default=0)
        for measure in ("absolute", "relative", "ulp")
    )
    verdicts = document.get("oracle", ())
    worst = max(verdicts, key=lambda v: max(v["error"], v["reference_error"]), default=None)
    match = "rounding" if any(each["rounding"] for each in outputs) else "match"
    return (
        name,
        match if document["ok"] else "MISMATCH",
        "/".join(str(sum(each[key] for each in outputs)) for key in ("mismatches", "size")),
        *(f"{error:.3g}" for error in largest),
        sides.get(worst["nearer"], worst["nearer"]) if worst else "",
    )
