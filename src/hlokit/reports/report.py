"""`Report`: one description, from which come the text, the JSON and the notebook's view."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from hlokit.errors import shorten
from hlokit.reports.blocks import Block, Paragraph
from hlokit.reports.strict_json import strict_json
from hlokit.reports.styles import for_terminal, unstyled

TOP = 10
Row = TypeVar("Row")
# A string is a paragraph. Blank lines part the sections, and a list is one of several blocks.
Section = str | Block | list[str | Block]


class Report(abc.ABC):
    """What an analysis found.

    `str()` is what its command prints, `to_json()` is what `--json` prints, and a notebook shows
    its tables and plots.
    """

    _top = TOP  # rows of each ranking that its text has by default

    @abc.abstractmethod
    def _sections(self, top: int | None) -> Iterable[Section]:
        """What it says, with `[:top]` of each ranking. The first line also serves as its repr."""

    @abc.abstractmethod
    def _data(self, top: int | None) -> Any:
        """What `strict_json` turns into its JSON, with `[:top]` of each ranking."""

    def to_json(self, top: int = 0) -> Any:
        """Its exact figures as JSON data, with `top` rows of each ranking, or all for 0."""
        return strict_json(self._data(top or None))

    def to_text(
        self, top: int | None = None, *, width: int | None = None, color: bool = False
    ) -> str:
        """With `top` rows of each ranking, or all for 0, for a terminal of this `width`."""
        sections = (
            "\n".join(line for block in blocks for line in block.lines(width))
            for blocks in self._blocks(top)
        )
        text = "\n\n".join(filter(None, sections))
        return for_terminal(text) if color else unstyled(text)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        lines = (line for each in self._blocks(1) for block in each for line in block.lines(None))
        first = " ".join(unstyled(next(lines, "")).split())
        return f"<{type(self).__name__}: {shorten(first, 100)}>"

    def _repr_html_(self) -> str:
        sections = ("".join(block.html() for block in blocks) for blocks in self._blocks(None))
        body = "".join(f'<div style="margin-bottom:1em">{each}</div>' for each in sections if each)
        # These classes keep Jupyter from reading what lies between two dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def _blocks(self, top: int | None) -> Iterator[Sequence[Block]]:
        top = self._top if top is None else top
        for section in self._sections(top or None):
            blocks = section if isinstance(section, list) else [section]
            yield [Paragraph(each) if isinstance(each, str) else each for each in blocks]


class ListReport(Report, list[Row]):
    """A report that is also the list of its rows."""

    def _data(self, top: int | None) -> Any:
        return self[:top]


class Sections(Report):
    """A part of another report, for a command that prints the parts to different streams."""

    def __init__(self, sections: Iterable[Section]) -> None:
        self._parts = list(sections)

    def _sections(self, top: int | None) -> Iterable[Section]:
        return self._parts

    def _data(self, top: int | None) -> Any:
        return str(self)
