"""Finding the HLO in text that was pasted from a log, a chat or a Python prompt.

What is not HLO is overwritten with spaces, so that every position stays where the user has it.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence

from hlokit.formats.text.scanner import SPACE, WORD
from hlokit.ir.strings import from_bytes, to_bytes

_STARTS_AS_HLO = re.compile(
    rf"{SPACE}(?:HloModule\s+%?{WORD}(?!:? +[A-Za-z]+ [a-z])|ENTRY\s|ROOT\s|FileNames\s"
    rf"|%?{WORD}{SPACE}(?:\{{\s*[%/A-Za-z_}}]|\((?:\)|{WORD}:)|=\s*(?!r[\"'])[(a-z]))"
)
_REPR = re.compile(r"""\s*(?:Out\[\d+\]:\s*)?b?(["'])(?!\1)(?=[^\n]*\\n)([^\n]*)\1\s*""")
_ESCAPE = re.compile(r"""(?:\\x[0-9a-f]{2})+|\\(?:u(?!d[89a-f])[0-9a-f]{4}|[nrt\\'"])""")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_FENCED = re.compile(r"""(?:^[ \t]*(```|~~~)[^\n]*|(\"\"\"|''')\\?)(?s:(.*?))(?:\1|\2|\Z)""", re.M)
_LOG_PREFIX = re.compile(
    r"^(?:\d{4}-\d\d-\d\d[ T][\d:.]+Z?:? +(?:[IWEF] )?|[IWEF]\d{4,8} [\d:.]+ +\d+ )"
    r"(?:([\w./+-]+:\d+)\] ?)?|^(?:> ?)+",
    re.M,
)
HEADER = re.compile(rf"\bHloModule[^\S\n]+%?{WORD}:?(?=,|[^\S\n]*(?:\n|//|ENTRY\b))")
COMPUTATION = re.compile(rf"^[^\S\n]*(?:ENTRY |%?{WORD} (?:\([^\n]*)?\{{\s*$)", re.M)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_LONGEST_PREFIX = 200
_VISIBLE = re.compile(r"[^\n]+")
_STATEMENT = (
    rf"(?:ROOT\s|ENTRY\s|%?{WORD}\s*+(?:=\s*+\(*+\w++\[[^]\n]*+\]\S*+\s+[a-z-]+\(|=\s*+\(\w+\["
    rf"|\{{\s*+(?:ROOT\s|%?{WORD}\s*=)|\(\s*+(?:%?{WORD}\s*+:?\s*+(?:\(|\w+\[)|\)\s*+->)))"
)
_GOES_ON = re.compile(rf"[{{}},%]|/\*|HloModule\s|{WORD}\s*\{{|{_STATEMENT}")
_MORE_HLO = re.compile(rf"^[^\S\n]*+(?:\}}[ \r]*$|{_STATEMENT})", re.M)
_MLIR_TEXT = re.compile(
    r"(?:\s+|//.*|```\w*)*+"
    r'(?:[#!][\w.]+ = |"?(?:builtin\.module|func\.func)\b|module\s+(?:@|attributes\b)'
    r'|module\s*\{(?:\s+|//.*)*+"?\w+\.[a-z_]+(?:"|\s+[@a-z]))'
)


def is_mlir(text: str) -> bool:
    return bool(_MLIR_TEXT.match(text))


def starts_as_hlo(text: str) -> bool:
    return bool(_STARTS_AS_HLO.match(text))


def is_fenced(text: str) -> bool:
    """Whether the module to read is the one in the first Markdown block or Python string."""
    return not starts_as_hlo(text) and any(HEADER.search(e[3]) for e in _FENCED.finditer(text))


def is_prose(text: str, at: int, *, is_complete: bool) -> bool:
    """Whether what follows a computation can be left unread.

    Before the module `is_complete`, with an ENTRY and its ROOT, more HLO might change its meaning.
    """
    if _GOES_ON.match(text, at) or HEADER.search(text, at):
        return False
    return is_complete or not _MORE_HLO.search(text, at)


def bytes_in_repr(text: str) -> bytes | None:
    if not ((whole := _REPR.fullmatch(text)) and text[: whole.start(1)].endswith("b")):
        return None
    return to_bytes(_ESCAPE.sub(lambda escape: _meaning(escape[0], is_bytes=True), whole[2]))


def unwrap(text: str) -> tuple[str, Sequence[int]]:
    """The text without escapes, and unless its positions are the same, where each one was."""
    if text.startswith("\ufeff"):
        text = f" {text[1:]}"
    return _uncolour(text) if "\x1b[" in text else unquote(text)


def clean(text: str) -> str:
    for step in (_unfence, _unlog, _unprefix, _untitle):
        if _STARTS_AS_HLO.match(text):
            break
        text = step(text)
    return text


def blank(text: str) -> str:
    return _VISIBLE.sub(lambda match: " " * len(match[0]), text)


def _uncolour(text: str) -> tuple[str, Sequence[int]]:
    """A terminal's colours change within tokens, so they are cut out and not blanked."""
    offsets, at = array("q"), 0
    for code in _COLOUR.finditer(text):
        offsets.extend(range(at, code.start()))
        at = code.end()
    offsets.extend(range(at, len(text) + 1))
    return _COLOUR.sub("", text), offsets


def unquote(text: str) -> tuple[str, Sequence[int]]:
    if not (whole := _REPR.fullmatch(text)):
        return text, ()
    pieces, offsets = [], array("q")
    at, end = whole.span(2)
    for escape in _ESCAPE.finditer(text, at, end):
        meaning = _meaning(escape[0], is_bytes=text[whole.start(1) - 1] == "b")
        pieces += [text[at : escape.start()], meaning]
        offsets.extend(range(at, escape.start() + len(meaning)))
        at = escape.end()
    offsets.extend(range(at, end + 1))
    return "".join([*pieces, text[at:end]]), offsets


def _meaning(escape: str, *, is_bytes: bool) -> str:
    if escape[1] != "x":
        return _ESCAPED.get(escape[1]) or chr(int(escape[2:], 16))
    data = bytes.fromhex(escape.replace("\\x", ""))
    return from_bytes(data) if is_bytes else data.decode("latin-1")


def _unfence(text: str) -> str:
    """The first Markdown block or triple-quoted string that holds HLO."""
    blocks = list(_FENCED.finditer(text))
    for find in (HEADER.search, COMPUTATION.search, _STARTS_AS_HLO.match):
        for block in blocks:
            if find(block[3]):
                return blank(text[: block.start(3)]) + block[3]
    return text


def _unlog(text: str) -> str:
    """Without log prefixes, and without the lines that another place in the program logged."""
    lines = text.split("\n")
    prefixes = [_LOG_PREFIX.match(line) for line in lines]
    if not any(prefixes):
        return text
    messages = [line[prefix.end() if prefix else 0 :] for line, prefix in zip(lines, prefixes)]
    joined = "\n".join(messages)
    start = HEADER.search(joined) or COMPUTATION.search(joined)
    first = prefixes[joined.count("\n", 0, start.start() if start else 0)]
    logger = first and first[1]
    kept = (m if not prefix or prefix[1] == logger else "" for m, prefix in zip(messages, prefixes))
    return "\n".join(message.rjust(len(line)) for message, line in zip(kept, lines))


def _unprefix(text: str) -> str:
    """Without what stands before the header, if but for its numbers it starts the next line too."""
    if not (header := HEADER.search(text)):
        return text
    lead = text[text.rfind("\n", 0, header.start()) + 1 : header.start()].strip()
    if not 0 < len(lead) <= _LONGEST_PREFIX:
        return text
    pattern = "[0-9]++".join(map(re.escape, re.split("[0-9]+", lead)))
    prefix = re.compile(rf"^ *+{pattern}", re.M)
    if not prefix.match(text, text.find("\n", header.end()) + 1):
        return text
    return prefix.sub(lambda match: blank(match[0]), text)


def _untitle(text: str) -> str:
    """Without the text above the module."""
    start = HEADER.search(text)
    if not start:
        start = COMPUTATION.search(text)
        # With no header to go by, what looks like a damaged computation is not a title.
        if not start or re.search(r"[{}]| = ", text[: start.start()]):
            return text
    return blank(text[: start.start()]) + text[start.start() :]
