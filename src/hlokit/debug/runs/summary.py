"""`Runs`: a table of many modules' verdicts, and the first fault of each kind."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from hlokit.debug.runs.outcome import Outcome
from hlokit.errors import HloNote, HloWarning, shorten
from hlokit.formats.dumps.catalog import Entry
from hlokit.replay.report import Remark
from hlokit.reports import Lines, Paragraph, Report, Section, Table
from hlokit.units import counted

FEW = 20  # modules, of which each is shown
_PROGRAMS = 8


@dataclasses.dataclass(kw_only=True, repr=False)
class Runs(Report):
    """What `replay_all` found, with an outcome for each module in the order of running."""

    outcomes: list[Outcome]
    total: int  # which is more than there are outcomes, after an interruption
    has_many: bool  # from a folder, or a file of several
    is_brief: bool  # nothing is said of each
    is_compared: bool  # with a reference, in a table
    is_timed: bool  # the times of the files tell the order of the calls
    warnings: list[HloWarning] = dataclasses.field(default_factory=list)  # held back, if brief

    @property
    def ok(self) -> bool:
        """Whether all ran, with no error, mismatch or finding. Not all need have been checked."""
        return len(self.outcomes) == self.total and not any(each.faults for each in self.outcomes)

    def heading(self, entry: Entry) -> list[str]:
        """What stands above a module's own lines, if anything."""
        if self.total == 1 or self.is_brief or self.is_compared:
            return []
        return [f"== {entry.file}, {entry.title}" if entry.is_part else f"== {entry.file}"]

    def shown(self, outcome: Outcome) -> tuple[list[str], list[Remark]]:
        """What is said of one module, on standard output and on standard error."""
        if self.is_brief and outcome.entry:
            return [], []
        if self.is_compared:
            return [], [each for each in outcome.remarks if each.verdict]
        return outcome.lines, outcome.remarks

    def table(self) -> Table | None:
        """A row for each comparison or program."""
        ran = [(each.entry, each) for each in self.outcomes if each.entry]
        if self.is_compared:
            return _comparisons(ran, FEW if self.is_brief else len(ran))
        return _programs(ran) if self.has_many else None

    def closing(self) -> Iterator[Section]:
        """What follows the table, on standard error."""
        notes = list(map(str, self.warnings[:1]))
        if more := len(self.warnings[1:]):
            notes.append(f"note: {counted(more, 'more warning')}; --full shows all")
        fake = sum(each.data.get("inputs") == "fake" for each in self.outcomes)
        if fake and self.is_brief:
            hint = "--xla_dump_hlo_snapshots records real ones"
            notes.append(f"note: the arguments of {counted(fake, 'module')} are fake data; {hint}")
        if len(self.outcomes) < self.total:
            notes.append(
                str(HloNote(f"interrupted after {len(self.outcomes):,} of {self.total:,}"))
            )
        yield Lines("\n".join(notes).splitlines())
        if self.is_brief or (self.has_many and not self.is_compared):
            yield from self._first_faults()

    def _first_faults(self) -> Iterator[Section]:
        """One of each kind, so that none can hide another.

        Where the times of the files cannot tell two apart, a cause goes before its effect.
        """
        found = [(x.entry, x, fault) for x in self.outcomes if x.entry for fault in x.faults]
        found.sort(
            key=lambda e: (e[2].is_harmless, self.is_timed and e[0].written, e[2].is_inherited)
        )
        kinds = {"error": "error", "mismatch": "mismatch", "not judged": "result not judged"}
        for noun in ("error", "mismatch", "finding", "result not judged"):
            fitting = (each for each in found if kinds.get(each[2].verdict, "finding") == noun)
            if first := next(fitting, None):
                entry, outcome, fault = first
                fake = ", on fake data" if outcome.data.get("inputs") == "fake" else ""
                alone = f" --module {entry.compilation.number}" if entry.is_part else ""
                command = f"To run it alone: hlo run {shlex.quote(entry.file)}{alone}"
                yield [
                    Paragraph(f"The first {noun} is in {entry.title}{fake}:", "bold"),
                    Lines([*str(fault).split("\n"), command]),
                ]

    def _sections(self, top: int | None) -> Iterator[Section]:
        told: list[str] = []
        for each in self.outcomes:
            lines, remarks = self.shown(each)
            told += [*(self.heading(each.entry) if each.entry else ()), *lines, *map(str, remarks)]
        yield Lines("\n".join(told).splitlines())
        if table := self.table():
            yield table
        yield from self.closing()

    def _data(self, top: int | None) -> Any:
        return self.outcomes


def _programs(ran: Sequence[tuple[Entry, Outcome]]) -> Table:
    """Those with a fault in the order in which it came, and then the largest others."""
    ranked = [*(each for each in ran if each[1].faults), *sorted(ran, key=lambda e: -e[0].size)]
    programs: dict[str, list[tuple[Entry, Outcome]]] = {
        entry.compilation.program: [] for entry, _ in ranked
    }
    for each in ran:
        programs[each[0].compilation.program].append(each)
    rows = [
        (shorten(name, 40), f"{len(runs):,}", _verdict(runs))
        for name, runs in list(programs.items())[:_PROGRAMS]
    ]
    if rest := [each for runs in list(programs.values())[_PROGRAMS:] for each in runs]:
        bad = sum(bool(outcome.faults) for _, outcome in rest)
        others = counted(len(programs) - _PROGRAMS, "more program")
        rows.append((others, f"{len(rest):,}", f"{bad:,} not ok" if bad else _verdict(rest)))
    return Table(("module", "runs", "verdict"), rows, right={1})


def _verdict(runs: Sequence[tuple[Entry, Outcome]]) -> str:
    calls: dict[str, list[int | None]] = {}
    for entry, outcome in runs:
        for fault in outcome.faults:
            calls.setdefault(fault.verdict, []).append(entry.call)
    said = []
    for verdict, (first, *others) in calls.items():
        if len(runs) == 1:
            said.append(verdict)
        elif first is None:
            said.append(f"{verdict} in {len(others) + 1:,}")
        else:
            more = f" and {len(others):,} more" if others else ""
            said.append(f"{verdict} in call {first}{more}")
    return "; ".join(said) or " or ".join(dict.fromkeys(outcome.passed for _, outcome in runs))


def _comparisons(ran: Sequence[tuple[Entry, Outcome]], most: int) -> Table:
    """A row for each module. Of more than `most`, those that agree give way."""
    if len(ran) > most:
        ran = sorted(ran, key=lambda each: 0 if each[1].faults else 1 / (1 + each[0].size))
    rows = [_row(*each) for each in ran[:most]]
    if rest := ran[most:]:
        bad = sum(bool(outcome.faults) for _, outcome in rest)
        rows.append((f"{len(rest):,} more", f"{bad:,} not ok" if bad else "match", *[""] * 5))
    return Table(
        ("file", "verdict", "mismatches", "absolute", "relative", "ULPs", "nearer f64"), rows
    )


def _row(entry: Entry, outcome: Outcome) -> tuple[str, ...]:
    is_titled = entry.is_part or (entry.compilation.is_dumped and entry.call is not None)
    name = entry.title if is_titled else os.path.basename(entry.file)
    if not outcome.reference:
        return (name, "error", *["-"] * 4, "")
    outputs = outcome.reference.outputs
    measures = ([each.absolute, each.relative, each.ulp] for each in outputs)
    largest = [max((x.error for x in column if x), default=0) for column in zip(*measures)]
    faults = ("MISMATCH" if x.verdict == "mismatch" else x.verdict for x in outcome.faults)
    return (
        name,
        ", ".join(dict.fromkeys(faults)) or outcome.reference.verdict,
        f"{sum(each.mismatches for each in outputs)}/{sum(each.size for each in outputs)}",
        *(f"{error:.3g}" for error in largest or [0] * 3),
        outcome.nearer,
    )
