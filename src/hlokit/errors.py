"""`HloError` and its kinds. Every failure that input can cause is one of these."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

_EXCERPT_WIDTH = 120
_MESSAGE_WIDTH = 2000


class _Diagnostic(Exception):
    """A message, with the place that it is about. Lines and columns count from 1."""

    severity = "error"

    def __init__(
        self,
        message: str,
        *,
        file: str | None = None,
        line: int | None = None,
        column: int | None = None,
        source_line: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.file = file
        self.line = line
        self.column = column
        self.source_line = source_line

    def to_json(self) -> dict[str, Any]:
        """Its message and place as JSON data, as every command gives an error under `--json`."""
        return {name: getattr(self, name) for name in ("message", "file", "line", "column")}

    def __str__(self) -> str:
        """`file:line:column: error: message`, then the source line with a caret."""
        file = self.file or ("<text>" if self.line else None)
        place = "".join(f"{part}:" for part in (file, self.line, self.column) if part)
        head = f"{place} {self.severity}: {shorten(self.message, _MESSAGE_WIDTH)}".lstrip()
        head = printable_lines(head)
        if self.source_line is None:
            return head
        return f"{head}\n{_excerpt(self.source_line, self.column)}"


class HloError(_Diagnostic):
    """The base of every error that input or a wrong request can cause.

    It has a `message`, and a `file`, `line` and `column` where those are known.
    """


class ParseError(HloError):
    """The input is not well-formed text, proto or array data."""

    others: Sequence[ParseError] = ()

    @property
    def errors(self) -> list[ParseError]:
        """Every syntax error that was found in the text, starting with this one."""
        return [self, *self.others]


class VerifyError(HloError):
    """A module breaks a rule of HLO. `errors` holds every breach found, this one first."""

    rule: str = ""
    instruction: str | None = None
    computation: str | None = None
    expected: str | None = None
    actual: str | None = None
    python_source: str | None = None  # the user's line that made the instruction, as `file:line`
    others: Sequence[VerifyError] = ()

    @property
    def errors(self) -> list[VerifyError]:
        """Every error that was found in the module, starting with this one."""
        return [self, *self.others]


class UsageError(HloError):
    """The request is wrong, whatever the input holds. A command then exits with 2."""


class EditError(HloError):
    """An edit was refused, and changed nothing."""


class RunError(HloError):
    """A module could not be run, or stopped before its result."""


class RunTimeoutError(RunError):
    """The run was still going at its timeout."""


class XlaCrashError(RunError):
    """XLA took its process down. `log` is the end of what it wrote to standard error."""

    log: str = ""


class HloWarning(_Diagnostic, UserWarning):
    """A warning that the work went on, but that its result may not be what you expect."""

    severity = "warning"


class HloNote(HloWarning):
    """Something worth knowing, which cannot change the result."""

    severity = "note"


def shorten(text: str, width: int = 200) -> str:
    """`text` with its middle left out where it is longer than `width`."""
    return text if len(text) <= width else f"{text[: width * 3 // 4]} ... {text[-width // 4 :]}"


def printable(text: str) -> str:
    """`text` with escapes in place of what would drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    """As `printable`, but it keeps line breaks and tabs."""
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A clause that names the nearest of `known`, or nothing where none is near."""
    import difflib

    near = difflib.get_close_matches(name[:100], known, n=1)
    return f"; did you mean '{near[0]}'?" if near else ""


def _excerpt(line: str, column: int | None) -> str:
    at = (column or 1) - 1
    start = max(0, min(at - _EXCERPT_WIDTH // 2, len(line) - _EXCERPT_WIDTH))
    lead = "..." if start else ""
    tail = "..." if start + _EXCERPT_WIDTH < len(line) else ""
    # Control characters would move the caret, or drive the terminal.
    shown = "".join(c if c.isprintable() else " " for c in line[start : start + _EXCERPT_WIDTH])
    text = f"  {lead}{shown}{tail}".rstrip()
    return f"{text}\n  {' ' * (len(lead) + at - start)}^" if column else text
