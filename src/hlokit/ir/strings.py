"""C-style escapes, as HLO's quoted strings have them.

XLA's strings are bytes. Here they are `str`, decoded as UTF-8 with `surrogateescape`.
"""

from __future__ import annotations

import re

STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'  # as a pattern
_NAMED = {b"a": 7, b"b": 8, b"f": 12, b"n": 10, b"r": 13, b"t": 9, b"v": 11}
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))", re.S)
_SPELLINGS = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256))} | {
    ord(raw): f"\\{letter}" for raw, letter in zip("\n\r\t\"'\\", "nrt\"'\\")
}


def to_bytes(string: str) -> bytes:
    return string.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def quote(string: str) -> str:
    return f'"{to_bytes(string).decode("latin-1").translate(_SPELLINGS)}"'


def unquote(quoted: str) -> str:
    body = quoted[1:-1]
    return from_bytes(_ESCAPE.sub(_unescape, to_bytes(body))) if "\\" in body else body


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, letter = match.groups()
    if code_point:
        return chr(int(code_point, 16)).encode("utf-8", "replace")
    if letter:
        return bytes([_NAMED.get(letter, letter[0])])
    return bytes([int(octal, 8) & 255 if octal else int(hexadecimal, 16)])
