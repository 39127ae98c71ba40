"""The table of attributes and types in MLIR's bytecode, as Python values.

Those of the builtin dialect have a binary form. All others are text, and stay so.
"""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Sequence
from typing import Any

from hlokit.custom_calls.mosaic.code import Dense, Location, Type
from hlokit.custom_calls.mosaic.cursor import Cursor
from hlokit.ir.element_type import ELEMENT_TYPES, ElementType
from hlokit.ir.metadata import Frame
from hlokit.ir.strings import from_bytes

_MOST_NESTING = 100
_FLOATS = {3: "bf16", 4: "f16", 5: "f32", 6: "f64"} | dict(
    enumerate(
        (
            *("f8E5M2", "f8E4M3", "f8E4M3FN", "f8E5M2FNUZ", "f8E4M3FNUZ", "f8E4M3B11FNUZ"),
            *("f8E3M4", "f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E8M0FNU"),
        ),
        start=22,
    )
)
_ARRAY_CODES = {8: "b", 16: "h", 32: "i", 64: "q"}
_WORD = re.compile(r"<\s*(\w+)")


def keyword(attribute: str) -> str:
    """Of an enum: `vmem`, for `#tpu.memory_space<vmem>`."""
    match = _WORD.search(attribute)
    return match[1] if match else ""


def integer_lists(attribute: str) -> list[tuple[int, ...]]:
    """The parts of an attribute such as `#tpu.window<1, [2, 3], []>`: (1,), (2, 3) and ()."""
    parts = re.findall(r"\[[^\[\]]*\]|-?\d+", attribute.partition("<")[2])
    return [tuple(map(int, re.findall(r"-?\d+", part))) for part in parts]


class Attributes:
    """Each entry is decoded when it is first asked for."""

    def __init__(
        self, sizes: Cursor, data: Cursor, strings: Sequence[str], dialects: Sequence[str]
    ) -> None:
        self._strings, self._depth = strings, 0
        attribute_count, type_count = sizes.number(), sizes.number()
        entries: list[bytes | str] = []
        while len(entries) < attribute_count + type_count:
            dialect = dialects[sizes.number()]
            for _ in range(sizes.number()):
                size, is_binary = sizes.flagged()
                content = data.take(size)
                if not is_binary:
                    entries.append(from_bytes(content[:-1]))
                else:
                    entries.append(content if dialect == "builtin" else f"#{dialect}")
        self._attributes, self._types = entries[:attribute_count], entries[attribute_count:]
        self.attribute = functools.cache(self._attribute)
        self.type = functools.cache(self._type)

    def location(self, number: int) -> Location:
        found = self.attribute(number)
        return found if isinstance(found, Location) else Location()

    def _attribute(self, number: int) -> Any:
        entry = self._attributes[number]
        return entry if isinstance(entry, str) else self._nested(self._builtin_attribute, entry)

    def _type(self, number: int) -> Type:
        entry = self._types[number]
        return _named(entry) if isinstance(entry, str) else self._nested(self._builtin_type, entry)

    def _nested(self, decode: Any, entry: bytes) -> Any:
        if self._depth > _MOST_NESTING:
            raise ValueError("its attributes are nested too deeply")
        self._depth += 1
        decoded = decode(Cursor(entry))
        self._depth -= 1
        return decoded

    def _text(self, number: int) -> str:
        if not isinstance(text := self.attribute(number), str):
            raise ValueError("a name in its bytecode is not a string")
        return text

    def _builtin_attribute(self, entry: Cursor) -> Any:
        match code := entry.number():
            case 0:
                return [self.attribute(each) for each in entry.numbers()]
            case 1:
                pairs = [(entry.number(), entry.number()) for _ in range(entry.number())]
                return {self._text(key): self.attribute(value) for key, value in pairs}
            case 2 | 3:
                return self._strings[entry.number()]
            case 4:  # the name of a function
                return self._text(entry.number())
            case 6:
                return self.type(entry.number())
            case 7:  # a flag
                return True
            case 8 | 9:
                return _scalar(self.type(entry.number()), entry)
            case 17:
                element, count = self.type(entry.number()), entry.number()
                return _integers(element, count, entry.blob())
            case 18:
                return Dense(self.type(entry.number()), entry.blob())
            case 10 | 11 | 12 | 13 | 14 | 15 | 22:
                return self._location(code, entry)
        return "#builtin"  # such as an affine map, on which nothing here depends

    def _location(self, code: int, entry: Cursor) -> Location:
        if code == 10:  # a callee and its caller, which leads on through the whole Python stack
            callee = self.location(entry.number())
            if callee.frame:
                return callee
            caller = self.location(entry.number())
            return Location(caller.frame, caller.name or callee.name)
        if code in (11, 22):
            file = self._text(entry.number())
            line, *_ = [entry.number()] if code == 11 else [*entry.numbers(), 0]
            return Location(Frame(file, "", line))
        if code in (12, 13):  # several, fused
            return next((each for each in map(self.location, entry.numbers()) if each.frame), _NONE)
        if code == 14:  # the name nearest to a line is its function's
            name, inner = self._text(entry.number()), self.location(entry.number())
            if inner.frame and not inner.frame.function:
                return Location(inner.frame._replace(function=name))
            return Location(inner.frame, inner.name or name)
        return _NONE

    def _builtin_type(self, entry: Cursor) -> Type:
        match code := entry.number():
            case 0:
                bits = entry.number() >> 2
                element = ElementType.PRED if bits == 1 else ELEMENT_TYPES.get(f"s{bits}")
                return Type(f"i{bits}", element or ElementType.INVALID)
            case 1:
                return Type("index", ElementType.S32)
            case 10:
                return self._array(entry, "vmem")
            case 11:
                return self._array(entry, keyword(self._text(entry.number())))
            case 13 | 19:
                return self._array(entry, None)
        return _named(_FLOATS.get(code, f"builtin.{code}"))

    def _array(self, entry: Cursor, space: str | None) -> Type:
        dimensions = tuple(max(entry.signed(), -1) for _ in range(entry.number()))
        return self.type(entry.number())._replace(dimensions=dimensions, space=space)


_NONE = Location()


def _named(name: str) -> Type:
    if name.endswith("semaphore"):  # which counts
        return Type(name.rpartition(".")[2], ElementType.S32)
    return Type(name, ELEMENT_TYPES.get(name.lower(), ElementType.INVALID))


def _scalar(type_: Type, entry: Cursor) -> int | Dense:
    """An integer, or the bits of a float."""
    element = type_.element
    bits = 64 if type_.name == "index" else element.bits
    if not bits or element.is_complex:
        raise NotImplementedError(f"it has a constant of type {type_.name}")
    raw = (entry.byte() if bits <= 8 else entry.signed()) % (1 << bits)
    if element.is_float:
        return Dense(type_, raw.to_bytes(element.itemsize, "little"))
    return raw - (1 << bits) if raw >> (bits - 1) else raw


def _integers(element: Type, count: int, data: bytes) -> tuple[int, ...]:
    code = _ARRAY_CODES.get(element.element.bits)
    if code is None or len(data) != count * element.element.itemsize:
        raise ValueError(f"an array of {element.name} has the wrong size")
    return struct.unpack(f"<{count}{code}", data)
