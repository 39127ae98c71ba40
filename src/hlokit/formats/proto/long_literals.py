"""The elements of literals in text protos, which have a line for each.

Protobuf's text parser is written in Python, so runs of such lines are taken out before it starts
and put into the message afterwards.
"""

from __future__ import annotations

import array
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from hlokit.formats.proto import wire
from hlokit.formats.proto.residue import messages_in
from hlokit.formats.proto.schema import Message, encode

Run = tuple[str, "array.array[Any]"]

_MARK = "hlokit_run"  # a field of our schema alone, which holds the number of a run
_INTEGER = functools.partial(int, base=0)
_ELEMENTS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "preds": ("B", ("false", "true").index),
    "s32s": ("i", _INTEGER),
    "s64s": ("q", _INTEGER),
    "u32s": ("I", _INTEGER),
    "u64s": ("Q", _INTEGER),
    "f32s": ("f", float),
    "c64s": ("f", float),
    "f64s": ("d", float),
    "c128s": ("d", float),
}
_RUN = re.compile(
    rf"^( *+({'|'.join(_ELEMENTS)}): )[-+.\w]++\r?\n(?:\1[-+.\w]++\r?\n){{0,65535}}+", re.M
)


def take_runs(text: str) -> tuple[str, list[Run]]:
    """The text with a mark in place of each run, and as many lines as before."""
    runs: list[Run] = []

    def take(match: re.Match[str]) -> str:
        code, read = _ELEMENTS[match[2]]
        try:
            elements = array.array(code, map(read, match[0].split()[1::2]))
        except (ValueError, OverflowError):
            return match[0]  # the parser knows more spellings, and says where a mistake is
        runs.append((match[2], elements))
        return f"{_MARK}: {len(runs) - 1}" + "\n" * len(elements)

    return (text if _MARK in text else _RUN.sub(take, text)), runs


def put_runs(message: Message, runs: list[Run]) -> bool:
    """False where a literal also has elements outside runs, so that their order is lost."""
    for literal in _literals(message) if runs else ():
        own = [runs[number] for number in getattr(literal, _MARK)]
        if any(getattr(literal, name) for name, _ in own):
            return False
        for name, elements in own:
            getattr(literal, name).extend(map(bool, elements) if name == "preds" else elements)
        literal.ClearField(_MARK)
    return True


def has_nan_payload(message: Message) -> bool:
    """Whether a literal has a NaN that `nan`, the only spelling there is, would change."""
    import numpy as np

    for literal in _literals(message):
        for field, _ in literal.ListFields():
            if (code := _ELEMENTS.get(field.name, "-")[0]) in "fd":
                [data] = wire.contents(wire.fields(memoryview(encode(literal))), field.number)
                nans = (elements := np.frombuffer(data, code))[np.isnan(elements)]
                if nans.tobytes() != np.full_like(nans, np.nan).tobytes():
                    return True
    return False


def _literals(message: Message) -> Iterator[Message]:
    pending = [message]
    while pending:
        message = pending.pop()
        if message.DESCRIPTOR.name == "LiteralProto":
            yield message
        for field, value in message.ListFields():
            if field.message_type and field.name != "shape":
                pending += messages_in(value)
