"""How `hlo memory` looks in a terminal."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hlokit.analysis.memory import DEVICE, HOST
from hlokit.analysis.source_lines import SourceLines, short_line
from hlokit.cli.columns import show_table
from hlokit.cli.output import wrapped
from hlokit.errors import printable, shorten
from hlokit.inspection.memory_use.arrays import ArrayGroup, By
from hlokit.inspection.memory_use.origins import KINDS, Kind
from hlokit.inspection.memory_use.plot import column_of, columns
from hlokit.inspection.memory_use.usage import Memory
from hlokit.inspection.memory_use.wording import arrays_in, padding_of, place_of
from hlokit.reports import styled
from hlokit.units import counted, format_bytes, signed

# Each kind has a shade of its own, so that a plot needs no colour.
_INKS: dict[Kind | None, tuple[str, str | None]] = {
    "argument": ("█", "blue"),
    "constant": ("▚", "white"),
    "output": ("▓", "green"),
    "saved": ("▒", "yellow"),
    "temporary": ("░", "cyan"),
    None: (" ", None),
}
_SPACES = {DEVICE: "main memory", 1: "VMEM", HOST: "host"}
_PLOT_HEIGHT, _AXIS = 6, 10


class Screen(NamedTuple):
    width: int
    by: By
    rows: int | None
    space: int

    def report(self, found: Memory, step: int) -> str:
        groups = found.groups(step, self.by)
        least = found.timeline[step] // 1000 if self.rows else 0
        rows = [((format_bytes(g.bytes),), g) for g in groups[: self.rows] if g.bytes >= least]
        rest = groups[len(rows) :]
        count, size = sum(len(each.arrays) for each in rest), sum(each.bytes for each in rest)
        more = [f"  and {format_bytes(size)} in {count:,} more; --top 0 lists all"] if rest else []
        return _paragraphs(
            [wrapped(self._headline(found), 0, 0, width=self.width)],
            self._plot(found, step, found.timeline[found.peak_step]),
            [wrapped(_position(found, step), 0, 0, width=self.width), _kinds(found, step, groups)],
            [*self._groups(("bytes",), rows), *more],
            (wrapped(each, 0, 0, width=self.width) for each in self._notes(found)),
        )

    def comparison(self, old: Memory, new: Memory, old_name: str, new_name: str) -> str:
        most = max(each.timeline[each.peak_step] for each in (old, new))
        plots = (
            [
                wrapped(name, 0, 0, width=self.width),
                wrapped(self._headline(each), 0, 0, width=self.width),
                *self._plot(each, each.peak_step, most),
            ]
            for each, name in ((old, f"Before: {old_name}"), (new, f"After: {new_name}"))
        )
        before, after = ({**_parts(e, e.peak_step), "  peak": e.peak_bytes} for e in (old, new))
        totals = [
            (label, *map(format_bytes, (size, after[label])), signed(after[label] - size))
            for label, size in before.items()
            if max(size, after[label]) > most // 1000
        ]
        changes = new.against(old, self.by)
        rows = [
            ((signed(each.bytes), f"{_count(each.old)} -> {_count(each.new)}"), group)
            for each in changes[: self.rows]
            if (group := each.new or each.old) and (not self.rows or abs(each.bytes) > most // 1000)
        ]
        left = len(changes) - len(rows)
        more = [f"  and {counted(left, 'smaller change')}; --top 0 lists all"] * bool(left)
        return _paragraphs(
            *plots,
            [show_table([("  at the peak", "before", "after", "change"), *totals], [1, 2, 3], 2)],
            [*self._groups(("change", "count"), rows), *more]
            or ["The same arrays are alive at both peaks."],
        )

    def _headline(self, found: Memory) -> str:
        name, size = shorten(found.module.name, 60), format_bytes(found.peak_bytes)
        where = f" in {_space(self.space)}" * (self.space != DEVICE)
        if found.basis == "estimate":
            return f"{name} needs about {size}{where} (an estimate)"
        return f"{name} needs {size}{where} (the compiler's figure)"

    def _notes(self, found: Memory) -> Iterator[str]:
        others = {s: size for s, size in found.spaces.items() if s != self.space and size}
        if others:
            listed = ", ".join(f"{format_bytes(size)} in {_space(s)}" for s, size in others.items())
            yield f"Other memory spaces (see --space): {listed}."
        if found.module.source.is_excerpt:
            yield "This is an excerpt, so only the arrays that it names are counted."
        elif not found.module["is_scheduled"]:
            yield (
                "XLA has yet to fuse and schedule this module, so the real figure may be far from"
                " this one. Use the dump after optimizations."
            )
        elif found.basis == "estimate":
            yield "For the compiler's own figure, dump with --xla_dump_hlo_as_proto."

    def _plot(self, found: Memory, step: int, most: int) -> Iterator[str]:
        count = min(max(self.width - _AXIS - 3, 20), 100)
        stacks = columns(found, count)
        for row in reversed(range(_PLOT_HEIGHT if most else 0)):
            level = (row + 0.5) * most / _PLOT_HEIGHT
            cells = (next((k for k, top in each.items() if top >= level), None) for each in stacks)
            runs = [(kind, len(list(run))) for kind, run in itertools.groupby(cells)]
            label = f"{format_bytes(most)} ┤" if row == _PLOT_HEIGHT - 1 else "│"
            yield (label.rjust(_AXIS + 2) + "".join(_ink(*each) for each in runs)).rstrip()
        mark = column_of(found, step, count)
        yield f"{'0':>{_AXIS}} └{'─' * mark}▲{'─' * (count - mark - 1)}"

    def _groups(
        self, headings: tuple[str, ...], rows: Sequence[tuple[tuple[str, ...], ArrayGroup]]
    ) -> Iterator[str]:
        """Where groups come from is a column if there is room, and otherwise goes below each."""
        if not rows:
            return
        is_counted = len(headings) > 1  # already
        cells = [
            (*figures, group.kind or "mixed", _arrays(group, is_counted), "")
            for figures, group in rows
        ]
        table = show_table([(*headings, "kind", "arrays", ""), *cells], range(len(headings)), 2)
        heading, *starts = table.split("\n")
        indent = max(map(len, (heading, *starts))) + 2
        abouts = [list(map(printable, self._about(group))) for _, group in rows]
        is_beside = all(indent + len(each) <= self.width for about in abouts for each in about)
        yield f"{heading:{indent}}from" if is_beside else heading
        margin = indent if is_beside else heading.index("kind") + 2
        for start, about in zip(starts, abouts):
            is_short = margin + len(", ".join(about)) <= self.width
            lines = [", ".join(about)] if is_short else about
            yield f"{start:{indent}}{lines.pop(0)}" if is_beside else start
            yield from (" " * margin + each for each in lines)

    def _about(self, group: ArrayGroup) -> list[str]:
        if self.by == "scope":
            found = [group.scope or "(no scope)"]
        elif self.by == "line" and not group.source:
            found = ["(no line)"]
        else:
            found = [place_of(group), group.scope if group.source else ""]
        return [shorten(each, 120) for each in (*found, padding_of(group)) if each]


def _position(found: Memory, step: int) -> str:
    instruction = found.schedule[step]
    line = SourceLines()(instruction)
    where = short_line(line) if line else f"%{instruction.name}"
    at = f"the peak, step {step}" if step == found.peak_step else f"step {step}"
    return f"Alive at {at} ({shorten(where, 100)}):"


def _parts(found: Memory, step: int) -> dict[str, int]:
    lines = found.timelines
    alive = {f"{_ink(k, 1)} {KINDS[k]}": lines[k][step] if k in lines else 0 for k in KINDS}
    return {**alive, "  allocated but idle": found.peak_bytes - found.timeline[step]}


def _kinds(found: Memory, step: int, groups: Sequence[ArrayGroup]) -> str:
    parts, whole = _parts(found, step), found.peak_bytes
    parts["  tile padding within these"] = sum(each.padding for each in groups)
    shown = {label: size for label, size in parts.items() if size and size * 1000 >= whole}
    rows = [(label, format_bytes(size), f"{size / whole:.0%}") for label, size in shown.items()]
    return show_table(rows, [1, 2], 2)


def _arrays(group: ArrayGroup, is_counted: bool) -> str:
    if is_counted:
        return shorten(str(group.shape.plain), 50) if group.shape else "mixed"
    return shorten(arrays_in(group), 50)


def _paragraphs(*paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, ("\n".join(filter(None, each)) for each in paragraphs)))


def _ink(kind: Kind | None, count: int) -> str:
    shade, colour = _INKS[kind]
    return styled(shade * count, colour)


def _space(number: int) -> str:
    return f"{_SPACES[number]} S({number})" if number in _SPACES else f"S({number})"


def _count(group: ArrayGroup | None) -> int:
    return len(group.arrays) if group else 0
