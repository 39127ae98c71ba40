"""A Pygments lexer for HLO text. Other programs find it under the name `hlo`."""

from __future__ import annotations

import html
from typing import Any, ClassVar

from pygments import highlight
from pygments.formatters import TerminalFormatter
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Punctuation, String, Text, Whitespace

from hlokit.errors import shorten
from hlokit.formats.text.scanner import COMMENT, WORD
from hlokit.ir.element_type import ELEMENT_TYPES
from hlokit.ir.strings import STRING

_END = r"(?![\w.-])"
_SECTIONS = "HloModule ENTRY ROOT FileNames FunctionNames FileLocations StackFrames".split()
_MOST_LINES = 1000
_MOST_OPEN_LINES = 60


class HloLexer(RegexLexer):
    name = "HLO"
    url = "https://openxla.org/xla/operation_semantics"
    aliases = ["hlo"]  # noqa: RUF012
    filenames = ["*.hlo"]  # noqa: RUF012

    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"\s+", Whitespace),
            (COMMENT, Comment),
            (rf"{STRING}|'[^'\n]*'", String),
            (words(_SECTIONS, suffix=_END), Keyword),
            (words(list(ELEMENT_TYPES), suffix=r"(?=\[)"), Keyword.Type),
            (rf"(?:true|false|-?inf){_END}|-?nan(?:\(0x\w+\)|{_END})", Keyword.Constant),
            (rf"%{WORD}", Name.Variable),
            (rf"({WORD})(=)", bygroups(Name.Attribute, Punctuation)),  # type: ignore[no-untyped-call]
            (rf"{WORD}(?= =)", Name.Variable),
            (r"[a-z][a-z0-9-]++(?=\()", Name.Function),
            (r"[\w?]++->[\w?]+", String.Symbol),
            (WORD, Name),
            (r"-?\.?[0-9](?:[eE][+-]|_-|x-|[\w.])*+", Number),
            (r"->|[][(){}<=,:?*#.]", Punctuation),
            (r"(?s:.)", Text),
        ]
    }

    @staticmethod
    def analyse_text(text: str) -> float:
        return float(text.lstrip().startswith("HloModule "))


def as_html(summary: str, text: str) -> str:
    """A long text starts folded, and is cut short."""
    lines = text.rstrip().splitlines()
    shown = [shorten(line, 300) for line in lines[:_MOST_LINES]]
    if len(lines) > _MOST_LINES:
        shown.append(f"// {len(lines) - _MOST_LINES} more lines")
    formatter = HtmlFormatter(noclasses=True, nobackground=True, prestyles="overflow: auto")
    body = highlight("\n".join(shown), HloLexer(), formatter)
    state = " open" if len(lines) <= _MOST_OPEN_LINES else ""
    return f"<details{state}><summary>{html.escape(summary)}</summary>{body}</details>"


def highlighted(text: str) -> str:
    """In a terminal's colours, unless it is so long that Pygments would take seconds."""
    if len(text) > 2_000_000:
        return text
    return highlight(text, HloLexer(stripnl=False), TerminalFormatter())
