"""Unique names, in XLA's style: `add`, `add.1`, `add.2`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from hlokit.ir.element_type import ELEMENT_TYPES

_SUFFIX = re.compile(r"\.[0-9]+$")
_FORBIDDEN = re.compile(r"[^\w.-]|^[^A-Za-z_]", re.ASCII)
# XLA's lexer takes these for something other than a name.
_RESERVED = {*ELEMENT_TYPES, "ROOT", "ENTRY", "HloModule", "true", "false", "inf", "nan"} - {
    "tuple"
}


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """`wanted` if it is a free and valid name, or else the nearest that is."""
        name = _FORBIDDEN.sub("_", wanted) or "_"
        if name in self._taken or name in _RESERVED:
            stem = _SUFFIX.sub("", name)
            count = self._counts.get(stem, 0) + 1
            while (name := f"{stem}.{count}") in self._taken:
                count += 1
            self._counts[stem] = count
        self._taken.add(name)
        return name
