"""The sections of a memory report."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hlokit.analysis.memory import DEVICE, HOST
from hlokit.analysis.source_lines import short_line
from hlokit.errors import shorten
from hlokit.inspection.memory_use.arrays import ArrayGroup, By
from hlokit.inspection.memory_use.origins import KINDS, Kind
from hlokit.inspection.memory_use.plot import column_of, columns
from hlokit.inspection.memory_use.wording import arrays_in, padding_of, place_of
from hlokit.reports import Figure, Section, Table, styled
from hlokit.units import format_bytes, signed

if TYPE_CHECKING:
    from hlokit.inspection.memory_use.usage import Memory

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


def report(found: Memory, step: int, by: By, top: int | None) -> Iterator[Section]:
    most, groups = found.timeline[found.peak_step], found.groups(step, by)
    yield headline(found)
    yield Figure(found.to_svg, lambda width: _plot(found, step, most, width))
    yield [_position(found, step), _kinds(found, step, groups)]
    least = found.timeline[step] // 1000 if top else 0
    rows = [
        (
            format_bytes(each.bytes),
            each.kind or "mixed",
            shorten(arrays_in(each), 50),
            _from(each, by),
        )
        for each in groups[:top]
        if each.bytes >= least
    ]
    table = Table(
        ("bytes", "kind", "arrays", "from") if rows else (), rows, [0], indent=2, folds=True
    )
    rest = [array.bytes for each in groups[len(rows) :] for array in each.arrays]
    more = f"  and {format_bytes(sum(rest))} in {len(rest):,} more; --top 0 lists all"
    yield [table, more] if rest else table
    if found.kernels:
        sizes = [
            (format_bytes(each.vmem_bytes), each.kernel, each.place.source or "")
            for each in found.kernels[:top]
        ]
        title = "VMEM of the blocks and scratch of each Pallas kernel"
        yield Table(("bytes", "kernel", "from"), sizes, [0], title, total=len(found.kernels))
    yield [*_notes(found)]


def comparison(old: Memory, new: Memory, by: By, top: int | None) -> Iterator[Section]:
    most = max(each.timeline[each.peak_step] for each in (old, new))
    yield [
        f"Before: {old.module.source.file or old.module.name}",
        headline(old),
        Figure(str, lambda width: _plot(old, old.peak_step, most, width)),  # one picture has both
    ]
    yield [
        f"After: {new.module.source.file or new.module.name}",
        headline(new),
        Figure(lambda: new.to_svg(old), lambda width: _plot(new, new.peak_step, most, width)),
    ]
    before, after = ({**_parts(e, e.peak_step), "  peak": e.peak_bytes} for e in (old, new))
    totals = [
        (label, *map(format_bytes, (size, after[label])), signed(after[label] - size))
        for label, size in before.items()
        if max(size, after[label]) > most // 1000
    ]
    yield Table(("  at the peak", "before", "after", "change"), totals, [1, 2, 3], indent=2)
    changes = new.against(old, by)
    rows = [
        (
            signed(each.bytes),
            " -> ".join(str(len(side.arrays) if side else 0) for side in (each.old, each.new)),
            group.kind or "mixed",
            shorten(str(group.shape.plain), 50) if group.shape else "mixed",
            _from(group, by),
        )
        for each in changes[:top]
        if (group := each.new or each.old) and (not top or abs(each.bytes) > most // 1000)
    ]
    headings = "change", "count", "kind", "arrays", "from"
    table = Table(headings, rows, [0, 1], "", 2, len(changes), True)
    yield table if changes else "The same arrays are alive at both peaks."


def headline(found: Memory) -> str:
    name, size = shorten(found.module.name, 60), format_bytes(found.peak_bytes)
    where = "" if found.space == DEVICE else f" in {space_name(found.space)}"
    if found.basis == "estimate":
        return f"{name} needs about {size}{where} (an estimate)"
    return f"{name} needs {size}{where} (the compiler's figure)"


def _notes(found: Memory) -> Iterator[str]:
    if others := {s: size for s, size in found.spaces.items() if s != found.space and size}:
        listed = ", ".join(f"{format_bytes(size)} in {space_name(s)}" for s, size in others.items())
        yield f"Other memory spaces (see --space): {listed}."
    yield from caveats(found)


def caveats(found: Memory) -> Iterator[str]:
    """How far the figure can be trusted."""
    if (shortage := found.module.source.shortage) and shortage.needed:
        limit = f", and the limit is {format_bytes(shortage.limit)}" if shortage.limit else ""
        where = "" if shortage.space == DEVICE else f" in {space_name(shortage.space)}"
        yield f"XLA's report says that {format_bytes(shortage.needed)} is needed{where}{limit}."
    if found.module.source.is_excerpt:
        yield "This is an excerpt, so only the arrays that it names are counted."
    elif not found.module["is_scheduled"]:
        yield (
            "XLA has yet to fuse and schedule this module, so the real figure may be far from"
            " this one. Use the dump after optimizations."
        )
    elif found.basis == "estimate":
        yield "For the compiler's own figure, dump with --xla_dump_hlo_as_proto."


def _plot(found: Memory, step: int, most: int, width: int) -> Iterator[str]:
    count = min(max(width - _AXIS - 3, 20), 100)
    stacks = columns(found, count)
    for row in reversed(range(_PLOT_HEIGHT if most else 0)):
        level = (row + 0.5) * most / _PLOT_HEIGHT
        cells = (next((k for k, top in each.items() if top >= level), None) for each in stacks)
        runs = [(kind, len(list(run))) for kind, run in itertools.groupby(cells)]
        label = f"{format_bytes(most)} ┤" if row == _PLOT_HEIGHT - 1 else "│"
        yield (label.rjust(_AXIS + 2) + "".join(_ink(*each) for each in runs)).rstrip()
    mark = column_of(found, step, count)
    yield f"{'0':>{_AXIS}} └{'─' * mark}▲{'─' * (count - mark - 1)}"


def _from(group: ArrayGroup, by: By) -> str:
    if by == "scope":
        found = [group.scope or "(no scope)"]
    elif by == "line" and not group.source:
        found = ["(no line)"]
    else:
        found = [place_of(group), group.scope if group.source else ""]
    return ", ".join(shorten(each, 120) for each in (*found, padding_of(group)) if each)


def _position(found: Memory, step: int) -> str:
    place = found.place(step)
    where = short_line(place.line) if place.line else f"%{place.instruction.name}"
    at = f"the peak, step {step}" if step == found.peak_step else f"step {step}"
    return f"Alive at {at} ({shorten(where, 100)}):"


def _parts(found: Memory, step: int) -> dict[str, int]:
    lines = found.timelines
    alive = {f"{_ink(k, 1)} {KINDS[k]}": lines[k][step] if k in lines else 0 for k in KINDS}
    return {**alive, "  allocated but idle": found.peak_bytes - found.timeline[step]}


def _kinds(found: Memory, step: int, groups: Sequence[ArrayGroup]) -> Table:
    parts, whole = _parts(found, step), found.peak_bytes
    parts["  tile padding within these"] = sum(each.padding for each in groups)
    shown = {label: size for label, size in parts.items() if size and size * 1000 >= whole}
    rows = [(label, format_bytes(size), f"{size / whole:.0%}") for label, size in shown.items()]
    return Table((), rows, [1, 2], indent=2)


def _ink(kind: Kind | None, count: int) -> str:
    shade, colour = _INKS[kind]
    return styled(shade * count, colour)


def space_name(number: int) -> str:
    return f"{_SPACES[number]} S({number})" if number in _SPACES else f"S({number})"
