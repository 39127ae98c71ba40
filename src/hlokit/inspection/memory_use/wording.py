"""The words for a group of arrays, which the terminal and the picture share."""

from __future__ import annotations

from hlokit.analysis.source_lines import short_line
from hlokit.inspection.memory_use.arrays import ArrayGroup
from hlokit.ir.layout import padded_dimensions

TIMES = "\N{MULTIPLICATION SIGN}"


def arrays_in(group: ArrayGroup) -> str:
    count = len(group.arrays)
    if group.shape is None:
        return f"{count:,} arrays"
    return f"{count:,} {TIMES} {group.shape.plain}" if count > 1 else str(group.shape.plain)


def place_of(group: ArrayGroup) -> str:
    """The best name that there is for where it comes from."""
    if group.source:
        return short_line(group.source)
    if group.path:
        return group.path if group.kind in ("argument", "output") else f"copy of {group.path}"
    first, *rest = dict.fromkeys(each.instruction.name for each in group.arrays)
    return group.scope or f"%{first}{', ...' if rest else ''}"


def padding_of(group: ArrayGroup) -> str:
    """Nothing, unless tiles make it a tenth larger."""
    data = group.bytes - group.padding
    if not data or group.padding * 10 < data:
        return ""
    factor = f"padded {group.bytes / data:.1f}{TIMES}"
    if group.shape is None or (stored := padded_dimensions(group.shape)) == group.shape.dimensions:
        return factor
    return f"{factor} to [{','.join(map(str, stored))}]"
