"""How the differences by line read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from hlokit.analysis.folding import unnumbered
from hlokit.analysis.source_lines import short_line
from hlokit.errors import shorten
from hlokit.inspection.difference.changes import Change
from hlokit.inspection.difference.wording import SIGNS, coloured
from hlokit.inspection.memory_use.wording import TIMES
from hlokit.ir.instruction import Instruction
from hlokit.reports import Lines, Section, Table
from hlokit.units import counted, format_bytes, format_count, signed

if TYPE_CHECKING:
    from hlokit.inspection.difference.by_line import LineChange, LineDiff

_FINDINGS_SHOWN, _WIDTH = 3, 78
FIGURES: dict[str, tuple[str, Callable[[int], str]]] = {
    "flops": ("FLOPs", format_count),
    "transcendentals": ("transcendentals", format_count),
    "bytes_moved": ("bytes moved", format_bytes),
    "peak_memory": ("peak memory", format_bytes),
}


def describe(found: LineDiff, top: int | None) -> Iterator[Section]:
    rows = []
    for key, (label, spell) in FIGURES.items():
        old, new = getattr(found.old, key), getattr(found.new, key)
        rows.append((label, spell(old), spell(new), signed(new - old, spell)))
    yield Table(("", "old", "new", "change"), rows, [1, 2, 3], indent=2)
    yield from (Lines(list(_line(each))) for each in found.lines[:top])
    count, lines = len(found.diff.changes), len(found.lines)
    rest = f"; --top 0 shows the other {lines - top:,}" if top and lines > top else ""
    yield f"{counted(count, 'finding')} on {counted(lines, 'line')}{rest}"


def _line(line: LineChange) -> Iterator[str]:
    place = short_line(line.source) if line.source else "(no line)"
    yield f"{place}, {line.scope}" if line.scope and line.source else place
    costs = [
        f"{signed(growth, spell)} {label.removeprefix('bytes ')}"
        for key, (label, spell) in FIGURES.items()
        if (growth := getattr(line, key, 0))
    ]
    yield f"  {', '.join(costs) or 'the same cost'}"
    alike: dict[tuple[str, ...], list[Change]] = {}
    for each in line.changes:
        aspects = (unnumbered(detail.partition(":")[0]) for detail in each.details)
        alike.setdefault((each.kind, _noun(each), *aspects), []).append(each)
    groups = sorted(alike.values(), key=lambda each: (_is_free(each[0]), -len(each)))
    shown = groups if len(groups) <= _FINDINGS_SHOWN + 1 else groups[:_FINDINGS_SHOWN]
    yield from (f"  {coloured(each[0], _findings(each))}" for each in shown)
    if left := sum(map(len, groups[len(shown) :])):
        yield f"    and {left:,} more"


def _is_free(change: Change) -> bool:
    """Parameters and tuples come and go with the instructions that do the work."""
    return isinstance(change.subject, Instruction) and change.subject.op.free


def _noun(change: Change) -> str:
    part = change.subject
    return part.opcode if isinstance(part, Instruction) else type(part).__name__.lower()


def _findings(alike: Sequence[Change]) -> str:
    """Says of them only what holds for all."""
    first = alike[0]
    times = f"{len(alike):,} {TIMES} " if len(alike) > 1 else ""
    said = f"{SIGNS[first.kind]} {times}{_noun(first)}"
    shapes = {e.subject.shape.plain for e in alike if isinstance(e.subject, Instruction)}
    if len(shapes) == 1 and (shape := shapes.pop()).is_array:
        said += f" {shape}"
    details = list(zip(*(change.details for change in alike)))
    whole = ", ".join([said, *(each[0] for each in details)])
    if len(whole) <= _WIDTH and all(len(set(each)) == 1 for each in details):
        return whole
    aspects = dict.fromkeys(each[0].partition(":")[0] for each in details)
    return shorten(f"{said}, in {', '.join(aspects)}" if aspects else said, _WIDTH - 5)
