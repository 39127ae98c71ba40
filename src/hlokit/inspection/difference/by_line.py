"""`diff_by_line`: the findings of `diff` under their Python lines, with the change in cost."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hlokit.analysis.folding import folded
from hlokit.analysis.source_lines import file_and_line, file_name
from hlokit.formats.sources import Source, as_module
from hlokit.inspection.difference.changes import Change
from hlokit.inspection.difference.comparing import Diff, diff
from hlokit.inspection.difference.line_wording import FIGURES, describe
from hlokit.inspection.statistics import Stats, stats
from hlokit.ir.metadata import Frame
from hlokit.ir.module import Module
from hlokit.reports import Report, Section

_Work = tuple[int, ...]  # FLOPs, transcendentals, bytes moved and estimated time
_NONE = (0, 0, 0, 0)


class LineChange(NamedTuple):
    """What changed on one Python line. The costs are the new module's less the old one's."""

    source: Frame | None  # None gathers all that has no line
    scope: str  # of its findings, with `*` for the numbers of repeated layers
    changes: tuple[Change, ...]
    flops: int
    transcendentals: int
    bytes_moved: int


@dataclass(frozen=True, repr=False)
class LineDiff(Report):
    """What `diff_by_line` gives. The costs of `lines` add up to the change from `old` to `new`."""

    diff: Diff
    lines: tuple[LineChange, ...]  # the greatest change in cost first
    old: Stats
    new: Stats

    @property
    def same(self) -> bool:
        """Whether no difference was found."""
        return self.diff.same

    def _sections(self, top: int | None) -> Iterator[Section]:
        return self.diff._sections(top) if self.same else describe(self, top)

    def _data(self, top: int | None) -> Any:
        numbers = {id(each): at for at, each in enumerate(self.diff.changes)}
        lines = [
            each._asdict()
            | {
                "source": file_and_line(each.source),
                "changes": [numbers[id(e)] for e in each.changes],
            }
            for each in self.lines[:top]
        ]
        totals = {k: {"old": getattr(self.old, k), "new": getattr(self.new, k)} for k in FIGURES}
        return {**self.diff._data(None), "totals": totals, "lines": lines}


def diff_by_line(old: Source, new: Source) -> LineDiff:
    """Sums `diff` and the change in `stats` by the user's Python line, so layers fold into one."""
    old, new = as_module(old), as_module(new)
    found, before, after = diff(old, new), _Side(old), _Side(new)
    now = _new_lines(before, after)
    growth: dict[Frame | None, _Work] = dict(after.work)
    for line, work in before.work.items():
        line = line and now[line]
        growth[line] = tuple(a - b for a, b in zip(growth.get(line, _NONE), work))
    changes: dict[Frame | None, dict[int, Change]] = {}
    scopes: dict[Frame | None, list[str]] = {}
    for each in found.changes:
        for line, scope in [(e.line, e.scope) for e in found.places(each)] or [(None, "")]:
            line = (before if each.new is None else after).one_for(line)
            if each.new is None:
                line = line and now.get(line, line)
            changes.setdefault(line, {})[id(each)] = each
            scopes.setdefault(line, []).append(scope)

    def row(line: Frame | None) -> LineChange:
        scope, own = folded(filter(None, scopes.get(line, ()))), changes.get(line, {}).values()
        return LineChange(line, scope, tuple(own), *growth.get(line, _NONE)[:3])

    def weight(each: LineChange) -> tuple[float, int]:
        return abs(growth.get(each.source, _NONE)[3]), len(each.changes)

    # Costs pass from line to line with the metadata alone, which is no difference.
    costly = (line for line, work in growth.items() if any(work[:3]) and not found.same)
    rows = sorted(map(row, dict.fromkeys((*changes, *costly))), key=weight, reverse=True)
    return LineDiff(found, tuple(rows), before.stats, after.stats)


class _Side:
    def __init__(self, module: Module) -> None:
        self.stats = stats(module)
        self._first: dict[tuple[str, int], Frame] = {}
        works = self.stats._model.works(lambda visit, each: self.one_for(visit.line(each)))
        self.work: Mapping[Frame | None, _Work] = {line: row[1:] for line, row in works.items()}
        self.files: dict[str, list[Frame]] = {}  # without folders, which differ between machines
        for each in sorted(self._first.values(), key=lambda each: each.line):
            self.files.setdefault(file_name(each), []).append(each)

    def one_for(self, line: Frame | None) -> Frame | None:
        """One for a line with several functions on it, which not every version of JAX names."""
        return line and self._first.setdefault((line.file, line.line), line)


def _new_lines(before: _Side, after: _Side) -> dict[Frame, Frame]:
    """Where each old line is now. An edit moves lines, so they are aligned by what they cost."""
    files = dict(after.files)
    gone, come = before.files.keys() - files, files.keys() - before.files
    if len(gone) == len(come) == 1:  # as with `old.py` and `new.py`
        files[gone.pop()] = files[come.pop()]
    now = {}
    for name, old in before.files.items():
        new = files.get(name, [])
        numbered = {each.line: each for each in new}
        now.update({each: numbered.get(each.line, each) for each in old})
        if numbered.keys() != {each.line for each in old}:
            costs = (
                [before.work[e][:3] for e in old],
                [after.work[e][:3] for e in new],
            )
            for _, a, a_end, b, b_end in difflib.SequenceMatcher(None, *costs).get_opcodes():
                if a_end - a == b_end - b:
                    now.update(zip(old[a:a_end], new[b:b_end]))
    return now
