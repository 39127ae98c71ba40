"""Colour and weight inside a string, which no input can imitate."""

from __future__ import annotations

import html
import os
import re

from hlokit.errors import printable_lines

# Each has its code on a terminal, and CSS that suits light and dark pages.
_STYLES = {
    "bold": (1, "font-weight:bold"),
    "dim": (2, "opacity:.7"),
    "red": (31, "color:#d64545"),
    "green": (32, "color:#2e9e5b"),
    "yellow": (33, "color:#c08a00"),
    "blue": (34, "color:#3b7dd8"),
    "cyan": (36, "color:#1b9aaa"),
    "white": (37, "color:#999"),
}
_MARK = os.urandom(6).hex()  # input cannot hold it, so only we can start a style
_MARKED = re.compile(rf"{_MARK}(\w*);")


def styled(text: str, *styles: str | None) -> str:
    """For lines and cells. A style is "bold", "dim" or a colour's name."""
    for style in filter(None, styles):
        text = f"{_MARK}{style};{text}{_MARK};"
    return text


def unstyled(text: str) -> str:
    return _MARKED.sub("", text)


def for_terminal(text: str) -> str:
    """With our styles as escape sequences, and whatever else would drive it spelled out."""
    return _MARKED.sub(
        lambda found: f"\x1b[{_STYLES[found[1]][0] if found[1] else 0}m", printable_lines(text)
    )


def for_html(text: str) -> str:
    return _MARKED.sub(
        lambda found: f'<span style="{_STYLES[found[1]][1]}">' if found[1] else "</span>",
        html.escape(printable_lines(text)),
    )
