"""Finding the HLO in text that was pasted from a log, a chat or a Python prompt.

What is not HLO is overwritten with spaces, so that every position stays where the user has it.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence

from hlokit.formats.text.scanner import SPACE, WORD
from hlokit.ir.strings import from_bytes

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
_HEADER = re.compile(rf"\bHloModule[^\S\n]+%?{WORD}:?(?=,|[^\S\n]*(?:\n|//|ENTRY\b))")
_COMPUTATION = re.compile(rf"^[^\S\n]*(?:ENTRY |%?{WORD} (?:\([^\n]*)?\{{\s*$)", re.M)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_LONGEST_PREFIX = 200
_VISIBLE = re.compile(r"[^\n]+")


def clean(text: str) -> tuple[str, Sequence[int]]:
    """The text to parse, and unless its positions are those of `text`, where each one is there."""
    if text.startswith("\ufeff"):
        text = f" {text[1:]}"
    text, offsets = _uncolour(text) if "\x1b[" in text else _unquote(text)
    for step in (_unfence, _unlog, _unprefix, _untitle):
        if _STARTS_AS_HLO.match(text):
            break
        text = step(text)
    return text, offsets


def _blank(text: str) -> str:
    return _VISIBLE.sub(lambda match: " " * len(match[0]), text)


def _uncolour(text: str) -> tuple[str, Sequence[int]]:
    """A terminal's colours change within tokens, so they are cut out and not blanked."""
    offsets, at = array("q"), 0
    for code in _COLOUR.finditer(text):
        offsets.extend(range(at, code.start()))
        at = code.end()
    offsets.extend(range(at, len(text) + 1))
    return _COLOUR.sub("", text), offsets


def _unquote(text: str) -> tuple[str, Sequence[int]]:
    if not (whole := _REPR.fullmatch(text)):
        return text, ()
    pieces, offsets = [], array("q")
    at, end = whole.span(2)
    for escape in _ESCAPE.finditer(text, at, end):
        if escape[0][1] == "x":
            data = bytes.fromhex(escape[0].replace("\\x", ""))
            is_bytes = text[whole.start(1) - 1] == "b"
            meaning = from_bytes(data) if is_bytes else data.decode("latin-1")
        else:
            meaning = _ESCAPED.get(escape[0][1]) or chr(int(escape[0][2:], 16))
        pieces += [text[at : escape.start()], meaning]
        offsets.extend(range(at, escape.start() + len(meaning)))
        at = escape.end()
    offsets.extend(range(at, end + 1))
    return "".join([*pieces, text[at:end]]), offsets


def _unfence(text: str) -> str:
    """The first Markdown block or triple-quoted string that holds HLO."""
    blocks = list(_FENCED.finditer(text))
    for find in (_HEADER.search, _COMPUTATION.search, _STARTS_AS_HLO.match):
        for block in blocks:
            if find(block[3]):
                return _blank(text[: block.start(3)]) + block[3]
    return text


def _unlog(text: str) -> str:
    """Without log prefixes, and without the lines that another place in the program logged."""
    lines = text.split("\n")
    prefixes = [_LOG_PREFIX.match(line) for line in lines]
    if not any(prefixes):
        return text
    messages = [line[prefix.end() if prefix else 0 :] for line, prefix in zip(lines, prefixes)]
    joined = "\n".join(messages)
    start = _HEADER.search(joined) or _COMPUTATION.search(joined)
    first = prefixes[joined.count("\n", 0, start.start() if start else 0)]
    logger = first and first[1]
    kept = (m if not prefix or prefix[1] == logger else "" for m, prefix in zip(messages, prefixes))
    return "\n".join(message.rjust(len(line)) for message, line in zip(kept, lines))


def _unprefix(text: str) -> str:
    """Without what stands before the header, if but for its numbers it starts the next line too."""
    if not (header := _HEADER.search(text)):
        return text
    lead = text[text.rfind("\n", 0, header.start()) + 1 : header.start()].strip()
    if not 0 < len(lead) <= _LONGEST_PREFIX:
        return text
    pattern = "[0-9]++".join(map(re.escape, re.split("[0-9]+", lead)))
    prefix = re.compile(rf"^ *+{pattern}", re.M)
    if not prefix.match(text, text.find("\n", header.end()) + 1):
        return text
    return prefix.sub(lambda match: _blank(match[0]), text)


def _untitle(text: str) -> str:
    """Without the text above the module, and then also without plain words below it."""
    start = _HEADER.search(text)
    if not start:
        start = _COMPUTATION.search(text)
        # With no header to go by, what looks like a damaged computation is not a title.
        if not start or re.search(r"[{}]| = ", text[: start.start()]):
            return text
    module = text[start.start() :]
    end = module.find("\n", module.rfind("}"))
    if end > 0 and "ENTRY" in module[:end] and not re.search("[{%=]", module[end:]):
        module = module[:end]
    return _blank(text[: start.start()]) + module
