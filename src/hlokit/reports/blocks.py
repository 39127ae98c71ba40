"""The parts of a report. Each gives its lines for a terminal of some width, and its HTML."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hlokit.errors import printable
from hlokit.reports.strict_json import strict_json
from hlokit.reports.styles import for_html, styled, unstyled

if TYPE_CHECKING:
    from hlokit.analysis.place import Place

_NARROWEST = 40
_PIPE_WIDTH = 100  # of a plot, where there is no terminal


class Paragraph(NamedTuple):
    """Prose, which only a terminal breaks into lines. `hang` indents those after the first."""

    text: str
    style: str | None = None
    indent: int = 0
    hang: int = 0

    def lines(self, width: int | None) -> Iterator[str]:
        lines = [" " * self.indent + printable(self.text)]
        if width is not None:
            lines = textwrap.wrap(
                lines[0],
                max(width, _NARROWEST),
                subsequent_indent=" " * (self.indent + self.hang),
                break_long_words=False,
                break_on_hyphens=False,
            )
        return (styled(each, self.style) for each in lines)

    def html(self) -> str:
        text = for_html(styled(printable(self.text), self.style))
        return f'<div style="margin-left:{self.indent}ch">{text}</div>'


class Lines(NamedTuple):
    """Lines that are laid out already, such as HLO. They may be `styled`."""

    texts: Sequence[str]

    def lines(self, width: int | None) -> Iterator[str]:
        return map(printable, self.texts)

    def html(self) -> str:
        text = "\n".join(map(for_html, self.lines(None)))
        return f'<pre style="font-family:monospace">{text}</pre>'


class Figure(NamedTuple):
    """A plot or a page. Whoever makes `markup` escapes the input's text in it."""

    markup: Callable[[], str]
    drawn: Callable[[int], Iterable[str]] = lambda width: ()  # in characters, for a terminal

    def lines(self, width: int | None) -> Iterator[str]:
        return map(printable, self.drawn(width or _PIPE_WIDTH))

    def html(self) -> str:
        return self.markup()


class Table(NamedTuple):
    """Cells in columns. They may be `styled`."""

    headings: Sequence[str]  # or none
    rows: Sequence[Sequence[str]]
    right: Collection[int] = ()  # the columns that are set to the right
    title: str = ""
    indent: int = 0
    total: int = 0  # how many rows there would be without `--top`
    folds: bool = False  # where a terminal is too narrow, the last cell goes below its row

    def lines(self, width: int | None) -> Iterator[str]:
        if self.title:
            yield styled(printable(self.title), "bold")
        rows = [list(map(printable, row)) for row in (self.headings, *self.rows) if row]
        widths = [max(len(unstyled(cell)) for cell in column) for column in zip(*rows)]
        margin = " " * (self.indent + (2 if self.title else 0))
        starts = [len(margin) + sum(widths[:at]) + 2 * at for at in range(len(widths))]
        is_folded = self.folds and width and rows and starts[-1] + widths[-1] > width
        for row in rows:
            cells = [self._padded(cell, at, widths[at]) for at, cell in enumerate(row)]
            yield (margin + "  ".join(cells[:-1] if is_folded else cells)).rstrip()
            if is_folded and row[-1]:
                yield from Paragraph(unstyled(row[-1]), "dim", starts[-2] + 2).lines(width)
        if self._more:
            yield f"{margin}{self._more}; --top 0 lists all"

    def html(self) -> str:
        parts = [Paragraph(self.title, "bold").html(), '<table style="margin-left:0">']
        if self.headings:
            parts.append(f"<thead>{self._html_row('th', self.headings)}</thead>")
        parts += [self._html_row("td", row) for row in self.rows]
        return "".join([*parts, "</table>", Paragraph(self._more).html()])

    @property
    def _more(self) -> str:
        left = self.total - len(self.rows)
        return f"and {left:,} more" if left > 0 else ""

    def _padded(self, cell: str, column: int, width: int) -> str:
        gap = " " * (width - len(unstyled(cell)))
        return gap + cell if column in self.right else cell + gap

    def _html_row(self, tag: str, row: Sequence[str]) -> str:
        sides = (
            "right;white-space:nowrap" if at in self.right else "left" for at in range(len(row))
        )
        cells = (
            f'<{tag} style="text-align:{side}">{for_html(printable(cell))}</{tag}>'
            for cell, side in zip(row, sides)
        )
        return f"<tr>{''.join(cells)}</tr>"


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something that a check found: the `rule`, a `message`, its `place`, and further `notes`."""

    rule: str
    message: str
    place: Place | None = None
    notes: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        """Its fields, and those that a subclass adds, as JSON data."""
        return {
            each.name: strict_json(getattr(self, each.name)) for each in dataclasses.fields(self)
        }

    def lines(self, width: int | None) -> Iterator[str]:
        """For a terminal of this width."""
        return (line for each in self._paragraphs() for line in each.lines(width))

    def html(self) -> str:
        """For a notebook."""
        return "".join(each.html() for each in self._paragraphs())

    def _paragraphs(self) -> Iterator[Paragraph]:
        yield Paragraph(f"{self.rule}: {self.message}", "bold", hang=2)
        if self.place:
            where = [str(self.place), self.place.scope, self.place.source]
            yield Paragraph(f"at {', '.join(filter(None, where))}", indent=2, hang=2)
        for note in self.notes:
            yield Paragraph(note, indent=2, hang=2)

    def __str__(self) -> str:
        return unstyled("\n".join(self.lines(None)))


Block = Paragraph | Lines | Figure | Table | Finding
