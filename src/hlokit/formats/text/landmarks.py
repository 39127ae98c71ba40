"""The places in any text where a piece of HLO starts, and where reading can therefore resume."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from hlokit.formats.text.scanner import WORD
from hlokit.ir.element_type import ELEMENT_TYPES
from hlokit.ir.strings import STRING
from hlokit.ops import OPS

ARRAY_START = rf"(?:{'|'.join(ELEMENT_TYPES)})\["
_SHAPE = rf"(?:b?\([( ]*+)?(?:{ARRAY_START}|(?<=\()\)[ ,)][ (a-z)])"
ELIDED = r"(?:\.{3,9}|…)"
_NAME = rf"%?{WORD}"
_ROOT = r"(?:ROOT[^\S\n]++)"
_GAP = r"[^\S\n]*+"
_LANDMARK = re.compile(
    # These are passed over, with whatever they hold.
    rf'(?<!\S)(?://.*+|/\*(?:[^*/]++|\*(?!/)|/(?!\*))*+\*/)|=(?="[^"\n]*+"){STRING}'
    r"|(?<![\w.%=-])(?:"
    rf"(?P<header>HloModule[^\S\n]++{_NAME}(?=:?{_GAP}(?:$|[,/.…]|ENTRY\s)))"
    rf"|(?P<heading>ENTRY[^\S\n]++{_NAME}(?={_GAP}[({{]|\s*+\{{)"
    rf"|{_NAME}{_GAP}(?=\((?:\) ?->{_GAP}{_SHAPE}|{WORD}: ?{_SHAPE})))"
    rf"|(?P<block>{_NAME}{_GAP}\{{(?=\s*+(?://.*+\s*+)*+{_ROOT}?{_NAME}{_GAP}={_GAP}{_SHAPE}))"
    rf"|(?P<shaped>{_ROOT}?{_NAME}(?:[^\S\n]++=\s*+(?={_SHAPE}|\(?{ELIDED}\)? [a-z-]++\()"
    rf"|=(?={ARRAY_START}[^\s=]*+ (?P<tight>[a-z-]++)\()))"
    rf"|(?P<bare>{_ROOT}?(?P<name>{_NAME}) = (?P<opcode>[a-z][a-z0-9-]*+)\()"
    # As XLA prints an instruction in its canonical form, after a colon or on a line of its own.
    rf")|(?:(?<=: )|^{_GAP})"
    rf"(?P<nameless>\(*+{ARRAY_START}(?:\S*, ){{0,30}}+\S*+ (?P<of>[a-z-]++)\()"
    rf"|^{_GAP}(?P<line>ROOT\b|{_NAME}[^\S\n]++(?:=|{ARRAY_START}))",
    re.M,
)
_NAMED_BY_XLA = re.compile(r"%|.*\.[0-9]")


class Landmark(NamedTuple):
    """`kind` is header, heading, instruction, or "doubtful": an instruction if in a computation."""

    kind: str
    position: int


def landmarks(text: str) -> Iterator[Landmark]:
    at = 0
    while match := _LANDMARK.search(text, at):
        at, kind = match.end(), match.lastgroup
        if kind == "line":  # which is the last resort, though it starts at the indentation
            match = _LANDMARK.match(text, match.start(kind)) or match
            at, kind = match.end(), match.lastgroup
        opcode = match["opcode"] or match["tight"] or match["of"]
        if kind is None or (opcode and not _is_opcode(opcode)):
            if not (kind and _starts_line(text, match.start())):
                continue
            yield Landmark("doubtful", match.start(kind))
        elif kind == "bare" and _NAMED_BY_XLA.match(match["name"]):
            yield Landmark("instruction", match.start())
        else:  # `x = reshape(y)` is also Python
            yield Landmark(_KINDS[kind], match.start(kind))


_KINDS = {
    "header": "header",
    "heading": "heading",
    "block": "heading",
    "shaped": "instruction",
    "nameless": "instruction",
    "bare": "doubtful",
    "line": "doubtful",
}


def _is_opcode(word: str) -> bool:
    return word in OPS or word.rpartition("-")[0] in OPS


def _starts_line(text: str, at: int) -> bool:
    return not text[max(at - 200, 0) : at].rpartition("\n")[2].strip()
