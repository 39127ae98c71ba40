"""Reading metadata, the stack-frame tables, and other `{name=value ...}` records."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from hlokit.errors import shorten, suggestion
from hlokit.formats.text.scanner import WORD, Scanner
from hlokit.formats.text.shape_printer import braced
from hlokit.ir.metadata import FileLocation, Metadata, StackFrame, StackFrameIndex
from hlokit.ir.strings import STRING, quote, unquote

Reader = Callable[[Scanner], Any]

_STRINGS = "op_type op_name source_file deduplicated_name scheduling_name metadata_payload"
_NUMBERS = "source_line source_end_line source_column source_end_column stack_frame_id"
_FIELD = (
    rf'(?:{_STRINGS.replace(" ", "|")})="[^"]*+(?<!\\)"'
    rf"|(?:{_NUMBERS.replace(' ', '|')})=[0-9]{{1,9}}+"
)
PLAIN_METADATA = rf"(?:(?:{_FIELD})(?: |(?=\}})))*+"
"""The inside of metadata as XLA prints it, which needs no closer look."""

_PLAIN = re.compile(rf"\{{({PLAIN_METADATA})\}}")
_ATOM = re.compile(rf"{STRING}|{WORD}|-?[0-9][\w.+-]*")
_REAL = re.compile(r"-?(?:[0-9]+\.?[0-9]*(?:e[+-]?[0-9]+)?|inf|nan)")
_ROW = re.compile(r"[0-9]+")


def read_record(
    scanner: Scanner,
    readers: Mapping[str, Reader],
    what: str,
    required: Collection[str] = (),
    other: Reader | None = None,
) -> dict[str, Any]:
    """`{name=value ...}`, commas optional. `other` reads the fields that `readers` lacks."""
    opening = scanner.at
    scanner.expect("{", f"to start {what}")
    fields: dict[str, Any] = {}
    while not scanner.eat("}"):
        start = scanner.at
        name = scanner.key()
        if name in fields:
            raise scanner.error(f"'{name}' is given twice", start)
        if not (read := readers.get(name, other)):
            hint = suggestion(name, readers) or f"; it has {', '.join(readers)}"
            raise scanner.error(f"{what} has no field '{shorten(name)}'{hint}", start)
        fields[name] = read(scanner)
        scanner.eat(",")
    if missing := [name for name in required if name not in fields]:
        raise scanner.error(f"{what} needs {missing[0]}=", opening)
    return fields


def read_metadata(
    scanner: Scanner, *, lenient: bool = False, also: Collection[str] = ()
) -> Metadata:
    """`also` are further fields to accept; `lenient` accepts any."""
    if match := scanner.maybe(_PLAIN):
        return Metadata(match[1])
    readers = _METADATA_FIELDS | dict.fromkeys(also, _any_field)
    fields = read_record(scanner, readers, "metadata", other=_any_field if lenient else None)
    return Metadata(" ".join(f"{name}={text}" for name, text in fields.items()))


def _string_field(scanner: Scanner) -> str:
    start = scanner.at
    text = scanner.quoted()
    if "\n" in text and not scanner.sees(("}", ",", *_METADATA_FIELDS)):
        raise scanner.error("this string is not closed on its line", start)
    return text if text[0] == '"' else quote(unquote(text))


def _list_field(scanner: Scanner) -> str:
    return braced(scanner.integers())


def _any_field(scanner: Scanner) -> str:
    return _list_field(scanner) if scanner.sees("{") else scanner.take(_ATOM, "a value")[0]


_METADATA_FIELDS: dict[str, Reader] = {
    **dict.fromkeys(_STRINGS.split(), _string_field),
    **dict.fromkeys(_NUMBERS.split(), Scanner.integer),
    "profile_type": _list_field,
    "scheduler_cost_us": lambda scanner: scanner.take(_REAL, "a number")[0],
    "scheduler_cost_source": _string_field,
}


def read_stack_frames(scanner: Scanner) -> StackFrameIndex:
    """The tables after the header, if they are there."""
    if not scanner.eat_word("FileNames"):
        return StackFrameIndex()
    files = _rows(scanner, Scanner.string)
    scanner.expect("FunctionNames")
    functions = _rows(scanner, Scanner.string)
    scanner.expect("FileLocations")
    locations = _rows(scanner, _numbers(FileLocation._fields, 2))
    scanner.expect("StackFrames")
    frames = _rows(scanner, _numbers(StackFrame._fields, 2))
    return StackFrameIndex(
        files,
        functions,
        tuple(FileLocation(*row) for row in locations),
        tuple(StackFrame(location, parent - 1) for location, parent in frames),
    )


def _rows(scanner: Scanner, read: Reader) -> tuple[Any, ...]:
    rows = []
    while scanner.maybe(_ROW):
        rows.append(read(scanner))
    return tuple(rows)


def _numbers(names: tuple[str, ...], required: int) -> Reader:
    """A reader of the numbers in a row, in the order of `names`."""
    plain = re.compile(rf"\{{{' '.join(f'{name}=([0-9]{{1,9}})' for name in names)}\}}")
    readers = dict.fromkeys(names, Scanner.integer)

    def read(scanner: Scanner) -> list[int]:
        if match := scanner.maybe(plain):
            return list(map(int, match.groups()))
        fields = read_record(scanner, readers, "a row of this table", names[:required])
        return [fields.get(name, 0) for name in names]

    return read
