"""The text that a module was read from, kept so that a message can point into it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hlokit.ir.recording import Recording


class Sibling(NamedTuple):
    """A file that the compiler wrote beside a module's, as it was when that was read."""

    file: str
    content: bytes


class Shortage(NamedTuple):
    """What an out-of-memory report says of the whole, in bytes, where it says so."""

    space: int
    needed: int | None
    limit: int | None


class SourceText(NamedTuple):
    """`text` is as the user has it. A position is an offset into the text that was parsed.

    The two are the same unless `offsets` maps one to the other.
    """

    file: str | None = None
    text: str = ""
    offsets: Sequence[int] = ()
    recording: Recording | None = None  # where the file is a profile
    is_excerpt: bool = False  # the text holds only a part of a module
    buffer_report: Sibling | None = None
    unoptimized: Sibling | None = None
    device: str = ""  # as the driver calls the chip that it was compiled for
    shortage: Shortage | None = None  # where the text is an out-of-memory report

    def locate(self, position: int | None) -> dict[str, Any]:
        """The keyword arguments that make an `HloError` or `HloWarning` point at `position`."""
        return next(self.locate_each([position]))

    def locate_each(self, positions: Iterable[int | None]) -> Iterator[dict[str, Any]]:
        """As `locate`, but positions that ascend cost one pass over the text in all."""
        line, counted = 1, 0
        for position in positions:
            if position is None or not self.text:
                yield {"file": self.file}
                continue
            if self.offsets:
                position = self.offsets[min(position, len(self.offsets) - 1)]
            start = self.text.rfind("\n", 0, position) + 1
            end = self.text.find("\n", position)
            line += self.text.count("\n", counted, start) - self.text.count("\n", start, counted)
            counted = start
            yield {
                "file": self.file,
                "line": line,
                "column": position - start + 1,
                "source_line": self.text[start : end if end >= 0 else None].rstrip("\r"),
            }
