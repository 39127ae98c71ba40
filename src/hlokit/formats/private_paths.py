"""Taking the folders out of absolute paths, in what is made to be sent to others."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

_LETTERS = (
    r'[^"\\/:=*.\s\uff3c]',
    r"[:=](?![/\\])",
    r" (?![ /]|\.\.\.)",
    r"\.(?![a-z]{1,4}[ ,;:)]|\.\.)",  # a suffix ends the path
    r"\\u|\\(?!22|0[0A])[0-9A-F]{2}",  # but not a quote, a line's end or a zero byte
)
_LETTER = f"(?:{'|'.join(_LETTERS)})"
_BACKSLASH = r"(?:\\\\|\uff3c)"  # a tooltip has the wide one
_CODE = r"(?:(?!000)[0-7]{3}|(?!22|0[0A])[0-9A-F]{2})"  # of a letter, within HLO's own quotes
_NAME = rf"(?:{_LETTER}|{_BACKSLASH}{_CODE}){{1,255}}+"
_SEPARATOR = re.compile(rf"(?:/|{_BACKSLASH}(?![23][0-7]{{2}}))++")
_START = r"""(?:(?<=["\s=(\[{,:@<'`]/)|(?<=\\[nt]/)|(?<=\\22/|\\0[0A]/)|(?<=\\000/))"""
_FILE = r"(?=(?P<file>[\w.-]*))"
_DRIVE, _SLASH = r"[A-Z](?:(?<=\W.)|(?<=\\n.)):", _SEPARATOR.pattern
_WINDOWS_NAME = rf"(?:{_LETTER}|{_BACKSLASH}[23][0-7]{{2}}){{1,255}}+"
_PATHS = (
    re.compile(rf"{_DRIVE}{_SLASH}(?:{_WINDOWS_NAME}{_SLASH}){{1,99}}{_FILE}"),
    re.compile(rf"/{_START}/*+(?! )(?:{_NAME}/++){{1,99}}{_FILE}"),
)
# What is left of a path on either side of the place where a long text was cut.
_CUT = re.compile(rf"(?:/{_START}[^\s\"\\]{{0,999}})? \.\.\. (?:[^\s\"\\(=]{{0,999}}/)?")
_ENCODED_KERNEL = re.compile(r"TUzvU[\w+/=]+(?: \.\.\. [\w+/=]+)?")  # MLIR bytecode, in base64


def without_folders(document: str) -> str:
    """Each path keeps only enough to tell its file from the others.

    The document is JSON or DOT, whose strings are quoted and have their backslashes doubled.
    """
    document = _ENCODED_KERNEL.sub("(a kernel's bytecode)", document)
    if " ... " in document:
        document = _CUT.sub(" ... ", document)
    for pattern in _PATHS:
        document = _shortened(document, pattern)
    return document


def _shortened(document: str, pattern: re.Pattern[str]) -> str:
    def parts(found: re.Match[str]) -> tuple[str, ...]:
        return (*filter(None, _SEPARATOR.split(found[0])), found["file"])

    kept = _telling(set(map(parts, pattern.finditer(document))))
    return pattern.sub(lambda found: "".join(f"{x}/" for x in kept[parts(found)][:-1]), document)


def _telling(paths: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """The shortest end of each that no other has."""
    ends = {path: [path[-count:] for count in range(1, len(path) + 1)] for path in paths}
    counts = Counter(end for each in ends.values() for end in each)
    return {path: next((x for x in each if counts[x] == 1), path) for path, each in ends.items()}
