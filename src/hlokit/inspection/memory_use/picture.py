"""Memory over the schedule as SVG."""

from __future__ import annotations

import html
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hlokit.errors import printable, shorten
from hlokit.inspection.memory_use.origins import KINDS, Kind
from hlokit.inspection.memory_use.plot import column_of, columns
from hlokit.inspection.memory_use.wording import arrays_in, padding_of, place_of
from hlokit.units import format_bytes

if TYPE_CHECKING:
    from hlokit.inspection.memory_use.usage import Memory

COLOURS: dict[Kind, str] = {  # which stay apart for the colour-blind
    "argument": "#4477aa",
    "constant": "#bbbbbb",
    "output": "#228833",
    "saved": "#ee7733",
    "temporary": "#88ccee",
}
_WIDTH, _LEFT, _PLOT_WIDTH, _PLOT_HEIGHT, _LINE = 900, 80, 800, 200, 20
_GROUPS_SHOWN, _LONGEST_PLACE = 6, 70


def to_svg(found: Memory, against: Memory | None) -> str:
    """Two modules are drawn one above the other, to one scale."""
    shown = {"Before: ": against, "After: ": found} if against else {"": found}
    most = max(each.peak_bytes for each in shown.values()) or 1
    parts, top = [], 0
    for label, each in shown.items():
        rows = list(_largest(each))
        parts += [f'<g transform="translate(0 {top})">', *_plot(each, label, most), *rows, "</g>"]
        top += _PLOT_HEIGHT + (len(rows) + 7) * _LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" '
            f'viewBox="0 0 {_WIDTH} {top}" font-family="sans-serif" font-size="13" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _plot(found: Memory, label: str, most: int) -> Iterator[str]:
    ceiling, floor, right = 3 * _LINE, 3 * _LINE + _PLOT_HEIGHT, _LEFT + _PLOT_WIDTH

    def y(size: float) -> str:
        return f"{floor - size / most * _PLOT_HEIGHT:.1f}"

    about = "about " if found.basis == "estimate" else ""
    title = f"{shorten(found.module.name, 60)} needs {about}{format_bytes(found.peak_bytes)}"
    yield _text(_LEFT, 24, label + title, 'font-size="16" font-weight="bold"')
    left = _LEFT
    for kind in found.timelines:
        yield _swatch(left, 46, kind) + _text(left + 16, 46, KINDS[kind])
        left += 36 + 7 * len(KINDS[kind])
    for size in range(0, most + 1, 1 << max(most.bit_length() - 3, 0)):
        yield f'<path d="M{_LEFT} {y(size)}H{right}" stroke="#ddd"/>'
        yield _text(_LEFT - 8, y(size), format_bytes(size), 'text-anchor="end" dy="4"')
    stacks = columns(found, _PLOT_WIDTH)
    for kind in reversed(list(found.timelines)):  # each covers the lower part of the one before
        outline, left = f"M{_LEFT} {floor}", _LEFT
        for height, run in itertools.groupby(y(each[kind]) for each in stacks):
            left += len(list(run))
            outline += f"V{height}H{left}"
        yield f'<path d="{outline}V{floor}Z" fill="{COLOURS[kind]}"/>'
    peak = _LEFT + column_of(found, found.peak_step, _PLOT_WIDTH)
    yield f'<path d="M{peak} {ceiling}V{floor + 6}" stroke="#222" stroke-dasharray="4 3"/>'
    steps = f"{len(found.schedule):,} steps of the schedule"
    yield _text(right, floor + 18, steps, 'text-anchor="end" fill="#666"')
    name = shorten(found.schedule[found.peak_step].name, 60)
    heading = f"Alive at the dashed line (step {found.peak_step:,}, {name})"
    yield _text(_LEFT, floor + 2 * _LINE, heading, 'font-weight="bold"')


def _largest(found: Memory) -> Iterator[str]:
    for row, group in enumerate(found.groups()[:_GROUPS_SHOWN], 6):
        y = _PLOT_HEIGHT + row * _LINE
        place = ", ".join(filter(None, (place_of(group), padding_of(group))))
        if group.source and 0 < len(group.scope) < _LONGEST_PLACE - len(place) - 2:
            place += f", {group.scope}"
        yield (
            _swatch(_LEFT, y, group.arrays[0].kind)
            + _text(_LEFT + 84, y, format_bytes(group.bytes), 'text-anchor="end"')
            + _text(_LEFT + 100, y, shorten(arrays_in(group), 28))
            + _text(_LEFT + 310, y, shorten(place, _LONGEST_PLACE))
        )


def _swatch(x: int, y: int, kind: Kind) -> str:
    return f'<rect x="{x}" y="{y - 10}" width="11" height="11" fill="{COLOURS[kind]}"/>'


def _text(x: int, y: int | str, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{html.escape(printable(text))}</text>'
