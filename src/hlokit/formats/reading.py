"""The modules in one file, whose format is told by its content."""

from __future__ import annotations

import contextlib
import functools
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hlokit.errors import ParseError
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.siblings import read_siblings
from hlokit.formats.files import Content, blaming, display_name, read_content, read_start
from hlokit.formats.flat_buffers import vector_at
from hlokit.formats.proto.envelopes import (
    Envelope,
    identify,
    is_json,
    is_text_proto,
    module_name,
)
from hlokit.formats.proto.profiles import is_profile, programs_in
from hlokit.formats.proto.records import is_record, split_records
from hlokit.formats.text.decoding import decode
from hlokit.formats.text.parser import parse_span
from hlokit.formats.text.pasted import bytes_in_repr, is_mlir, unquote
from hlokit.formats.text.several import spans_of_modules
from hlokit.ir.recording import Recording
from hlokit.ir.snapshot import Snapshot

RECORDS_PREFIX = "recordio_hlo_proto:"
RIEGELI = "Riegeli dumps cannot be read: dump again without --xla_dump_hlo_as_riegeli"

_START_SIZE = 1 << 16
_MLIR_BYTECODE = b"ML\xefR"
_EXPORTED_PROGRAM = 13  # the number of its field
_HLO_TEXT = re.compile(r"(?:\s+|//.*)*+HloModule\s")
_HLO_INSIDE = re.compile(r"\bHloModule \S|^ENTRY ", re.M)
_BYTES_REPR = re.compile(r"""\s*(?:Out\[\d+\]:\s*)?b["']""")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NAME = re.compile(r"\bHloModule\s+%?([\w.-]+)|\bmodule\s+@([\w.-]+)")
_NAMED_AS_HLO = re.compile(
    r"(?:\.hlo|_optimizations\.txt|(?:\.hlo|\.xplane|snapshot(?:\.-?\d+)?)\.pb)\Z"
)
_RIEGELI = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
_FOREIGN = {
    b"\x93NUMPY": "a NumPy array",
    b"PK\x03\x04": "a zip or .npz archive",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x7fELF": "an object file or a program",
}


class Part(NamedTuple):
    """A module in a file, found but not yet read."""

    name: str  # empty where only reading would tell
    read: Callable[[bool], Snapshot]  # with its arguments and result, or without
    size: int  # in bytes
    envelope: Envelope | None = None
    program_id: int | None = None  # in a profile
    recording: Callable[[], Recording | None] = lambda: None


def parts_of(path: StrPath, legacy: bool = False, lenient: bool = False) -> list[Part]:
    wants_records = isinstance(path, str) and path.startswith(RECORDS_PREFIX)
    if wants_records:
        path = str(path).removeprefix(RECORDS_PREFIX)
    file = display_name(path)

    def with_siblings(part: Part) -> Part:
        def read(with_data: bool) -> Snapshot:
            snapshot = part.read(with_data)
            read_siblings(snapshot.module, Path(path))
            return snapshot

        return part._replace(read=read)

    with blaming(file):
        parts = parts_in(read_content(path), file, legacy, lenient, wants_records=wants_records)
    return parts if path == "-" or len(parts) != 1 else [with_siblings(parts[0])]


def parts_in(
    content: Content, file: str, legacy: bool, lenient: bool, *, wants_records: bool = False
) -> list[Part]:
    def proto(data: memoryview) -> Part:
        def read(with_data: bool) -> Snapshot:
            from hlokit.formats.proto.snapshots import read_snapshot

            return read_snapshot(data, file, legacy=legacy, lenient=lenient, with_data=with_data)

        envelope = identify(data)
        return Part(module_name(data, envelope), blaming(file)(read), len(data), envelope)

    def written(text: str, span: range) -> Part:
        def read(_: bool) -> Snapshot:
            return Snapshot(parse_span(text, span, legacy, lenient, file))

        named = _NAME.search(text, span.start, span.stop)
        return Part(named[1] or named[2] if named else "", blaming(file)(read), len(span))

    with blaming(file):
        content = _unquoted(content, file)
        view = memoryview(content)
        if is_record(view):
            return list(map(proto, split_records(view)))
        if wants_records:
            raise ParseError("this is not a TFRecord file, or it holds no records")
        if identify(view):
            return [proto(view)]
        if is_profile(view):
            recordings = functools.cache(functools.partial(_recordings, view, file))
            return [_timed(proto(data), number, recordings) for number, data in programs_in(view)]
        if bytecode := _mlir_bytecode(content):
            return [Part("", blaming(file)(lambda _: _from_stablehlo(bytecode, file)), 0)]
        text = _as_text(content, file)
        del content, view  # a large dump is not held twice while it is parsed
        inside, offsets = unquote(text)
        if offsets and inside.count("HloModule") > 1 and len(spans_of_modules(inside)) > 1:
            text = inside  # the repr of one module is unquoted later, which keeps its positions
        is_json_log = is_json(text) and '"computations"' not in text and "]{" in text
        if is_mlir(text) or is_json_log or not (is_json(text) or is_text_proto(text)):
            return [written(text, span) for span in spans_of_modules(text)]
        from hlokit.formats.proto.readable import from_readable

        return [proto(memoryview(from_readable(text, file)))]


def _recordings(profile: memoryview, file: str) -> dict[int, Recording]:
    from hlokit.formats.proto.profile_events import recordings_in

    with blaming(file):
        return recordings_in(profile)


def _timed(part: Part, number: int, recordings: Callable[[], dict[int, Recording]]) -> Part:
    def read(with_data: bool) -> Snapshot:
        snapshot = part.read(with_data)
        module = snapshot.module
        module.source = module.source._replace(recording=recordings().get(number))
        return snapshot

    return part._replace(read=read, program_id=number, recording=lambda: recordings().get(number))


def _mlir_bytecode(content: Content) -> bytes | None:
    """The whole file, or the program in the FlatBuffer of JAX's `Exported.serialize`."""
    if content[:4] == _MLIR_BYTECODE:
        return content[:]
    with contextlib.suppress(struct.error):
        start, size = vector_at(content, _EXPORTED_PROGRAM)
        if content[start : start + 4] == _MLIR_BYTECODE:
            return content[start : start + size]
    return None


def _from_stablehlo(data: bytes, file: str) -> Snapshot:
    from hlokit.formats.stablehlo import from_stablehlo

    return Snapshot(from_stablehlo(data, file))


def _unquoted(content: Content, file: str) -> Content:
    """The bytes that a Python `repr` spells, unless they are text, which keeps its positions."""
    if _BYTES_REPR.match(decode(content[:100], partial=True)):
        data = bytes_in_repr(decode(content[:], file))
        if data and _is_binary(decode(data[:_START_SIZE], partial=True)):
            return data
    return content


def _as_text(content: Content, file: str) -> str:
    start = content[:_START_SIZE]
    if not start:
        raise ParseError("the file is empty")
    if start.startswith(_RIEGELI):
        raise ParseError(RIEGELI)
    if _is_binary(decode(start, partial=True)):
        for magic, what in _FOREIGN.items():
            if start.startswith(magic):
                raise ParseError(f"this is not HLO: the file is {what}")
        raise ParseError(
            "this is not HLO, or it is truncated: the file is neither text nor an HloModuleProto, "
            "HloProto, HloSnapshot or HloUnoptimizedSnapshot (UTF-16 text needs a byte order mark)"
        )
    return decode(content[:], file)


def _is_binary(start: str) -> bool:
    """A stray control character does not make text binary: the parser can point at it."""
    return len(_CONTROL.findall(start)) > len(start) // 50


def holds_hlo(path: Path) -> bool:
    if not path.is_file():
        return False
    name = path.name.removesuffix(".gz")
    # What is named as HLO and is damaged should be reported, not passed over.
    if _NAMED_AS_HLO.search(name):
        return True
    try:
        start = read_start(path, _START_SIZE)
    except OSError:
        return False
    view = memoryview(start)
    if identify(view[12:] if is_record(view) else view) or is_profile(view):
        return True
    if _is_binary(text := decode(start, partial=True)):
        return False
    if is_json(text):
        return '"opcode"' in text and '"computations"' in text
    inside = name.endswith(".txt") and _HLO_INSIDE.search(text, 0, 1000)
    return bool(inside or _HLO_TEXT.match(text) or is_text_proto(text))
