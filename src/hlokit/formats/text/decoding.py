"""From a file's bytes to its text."""

from __future__ import annotations

import codecs

from hlokit.errors import ParseError
from hlokit.ir.strings import from_bytes

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes, file: str | None = None, *, partial: bool = False) -> str:
    """UTF-8, unless a byte order mark says UTF-16 or UTF-32. `partial` data may end anywhere.

    Bytes that are not UTF-8 are kept as surrogates, since XLA's strings may hold any.
    """
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None:
        is_of_old_mac = b"\n" not in data  # whose lines end with a carriage return alone
        data = data.replace(b"\r", b"\n") if is_of_old_mac else data
        return from_bytes(data.removeprefix(codecs.BOM_UTF8))
    try:
        return data.decode(encoding, "replace" if partial else "strict")
    except UnicodeDecodeError as error:
        message = f"the text starts as {encoding.upper()}, but breaks off at byte {error.start}"
        raise ParseError(message, file=file) from None
