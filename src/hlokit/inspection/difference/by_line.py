"""`diff_by_line`: the findings of `diff` under their Python lines, with the change in cost."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hlokit.analysis.folding import folded
from hlokit.analysis.scopes import module_scopes
from hlokit.analysis.source_lines import SourceLines, file_name
from hlokit.inspection.difference.changes import Change
from hlokit.inspection.difference.comparing import Diff, diff
from hlokit.inspection.statistics import Stats, stats, summed
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.module import Module

_Work = tuple[int, ...]  # FLOPs, transcendentals and bytes moved
_NONE = (0, 0, 0)


class LineChange(NamedTuple):
    """What changed on one Python line. The costs are the new module's less the old one's."""

    source: Frame | None  # None gathers all that has no line
    scope: str  # of its findings, with `*` for the numbers of repeated layers
    changes: tuple[Change, ...]
    flops: int
    transcendentals: int
    bytes_moved: int


@dataclass(frozen=True, repr=False)
class LineDiff:
    """What `diff_by_line` gives. The costs of `lines` add up to the change from `old` to `new`."""

    diff: Diff
    lines: tuple[LineChange, ...]  # the greatest change in cost first
    old: Stats
    new: Stats

    def __repr__(self) -> str:
        return f"<LineDiff of {len(self.diff.changes)} findings on {len(self.lines)} lines>"


def diff_by_line(old: Module, new: Module) -> LineDiff:
    """Sums `diff` and the change in `stats` by the user's Python line, so layers fold into one."""
    found, before, after = diff(old, new), _Side(old), _Side(new)
    now = _new_lines(before, after)
    growth: dict[Frame | None, _Work] = dict(after.work)
    for line, work in before.work.items():
        line = line and now[line]
        growth[line] = tuple(a - b for a, b in zip(growth.get(line, _NONE), work))
    changes: dict[Frame | None, list[Change]] = {}
    for each in found.changes:
        line = (before if each.new is None else after).line_of(each)
        if each.new is None:
            line = line and now.get(line, line)
        changes.setdefault(line, []).append(each)
    scopes = {**module_scopes(old), **module_scopes(new)} if changes else {}

    def row(line: Frame | None) -> LineChange:
        own = tuple(changes.get(line, ()))
        named = (str(scopes[e.subject]) for e in own if isinstance(e.subject, Instruction))
        return LineChange(line, folded(filter(None, named)), own, *growth.get(line, _NONE))

    arithmetic = max(e.stats.flops + e.stats.transcendentals for e in (before, after)) or 1
    moved = max(before.stats.bytes_moved, after.stats.bytes_moved) or 1

    def weight(each: LineChange) -> tuple[float, int]:
        share = (abs(each.flops) + abs(each.transcendentals)) / arithmetic
        return share + abs(each.bytes_moved) / moved, len(each.changes)

    # Costs pass from line to line with the metadata alone, which is no difference.
    costly = (line for line, work in growth.items() if any(work) and not found.same)
    rows = sorted(map(row, dict.fromkeys((*changes, *costly))), key=weight, reverse=True)
    return LineDiff(found, tuple(rows), before.stats, after.stats)


class _Side:
    def __init__(self, module: Module) -> None:
        self.stats = found = stats(module)
        self._lines = SourceLines()
        self._first: dict[tuple[str, int], Frame] = {}
        lines = {line: cost[1:4] for line, cost in summed(found.costs, self._line).items()}
        whole = found.flops, found.transcendentals, found.bytes_moved
        rest = tuple(a - sum(b) for a, *b in zip(whole, *lines.values()))
        self.work: Mapping[Frame | None, _Work] = {**dict(lines.items()), None: rest}
        self.files: dict[str, list[Frame]] = {}  # without folders, which differ between machines
        for each in sorted(self._first.values(), key=lambda each: each.line):
            self.files.setdefault(file_name(each), []).append(each)

    def _line(self, instruction: Instruction) -> Frame | None:
        """One for a line with several functions on it, which not every version of JAX names."""
        line = self._lines(instruction)
        return line and self._first.setdefault((line.file, line.line), line)

    def line_of(self, change: Change) -> Frame | None:
        parts = (change.subject, *reversed(change.callers))
        lines = (self._line(each) for each in parts if isinstance(each, Instruction))
        return next(filter(None, lines), None)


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
                [before.work.get(e, e.line) for e in old],
                [after.work.get(e, e.line) for e in new],
            )
            for _, a, a_end, b, b_end in difflib.SequenceMatcher(None, *costs).get_opcodes():
                if a_end - a == b_end - b:
                    now.update(zip(old[a:a_end], new[b:b_end]))
    return now
