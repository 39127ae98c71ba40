"""Figures in columns."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from hlokit.errors import printable
from hlokit.reports.styles import unstyled


def show_table(rows: Sequence[Sequence[str]], right: Collection[int] = (), indent: int = 0) -> str:
    """The columns with the numbers `right` are set to the right. Cells may be styled."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(len(unstyled(cell)) for cell in column) for column in zip(*rows)]

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - len(unstyled(cell)))
        return gap + cell if at in right else cell + gap

    lines = ("  ".join(itertools.starmap(padded, enumerate(row))) for row in rows)
    return "\n".join((" " * indent + line).rstrip() for line in lines)
