"""Text protos and JSON. Both are turned into the binary form, which alone is interpreted."""

from __future__ import annotations

import json
import re
import warnings
from typing import Any

from google.protobuf import json_format, text_format

from hlokit.errors import HloWarning, ParseError, shorten, suggestion
from hlokit.formats.proto import wire
from hlokit.formats.proto.envelopes import Envelope, is_json
from hlokit.formats.proto.long_literals import has_nan_payload, put_runs, take_runs
from hlokit.formats.proto.schema import FIELD_NAMES, decode, encode, message_class
from hlokit.ir.strings import from_bytes
from hlokit.ir.value import Value

_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|#.*""")
_TEXT_NAME = re.compile(r"\b([A-Za-z_]\w*+)\s*+[:{<]")
_DEBUG_MARK = re.compile(r"\A\s*goo\.gle/\w+")  # C++ puts this before a proto in a log
_LITERAL_START = re.compile(rb"(?:\s+|#.*)*+(?:\{\s*\"|\w+\s*[:{<])")
_KNOWN = {name.replace("_", "") for name in (*FIELD_NAMES, "key")}
# It describes a compilation, by ids that do not outlive loading.
_BUFFER_ASSIGNMENT = "bufferassignment"
_MOST_NAMED = 5


def from_readable(text: str, file: str, message_name: str | None = None) -> bytes:
    """Fields that our schema lacks are skipped with a warning, since their numbers are unknown."""
    try:
        if is_json(text):
            document = json.loads(text)
            names = _json_names(document)
            message = message_class(message_name or _outermost(names), complete=True)()
            json_format.ParseDict(document, message, ignore_unknown_fields=True)
        else:
            text = _DEBUG_MARK.sub(lambda mark: re.sub(r"\S", " ", mark[0]), text)
            short, runs = take_runs(text)
            names = list(dict.fromkeys(_TEXT_NAME.findall(_STRING_OR_COMMENT.sub("", short))))
            message = message_class(message_name or _outermost(names), complete=True)()
            if not put_runs(text_format.Parse(short, message, allow_unknown_field=True), runs):
                message = text_format.Parse(text, type(message)(), allow_unknown_field=True)
    except json.JSONDecodeError as error:
        raise _located(f"bad JSON: {error.msg}", text, error.lineno, error.colno) from None
    except text_format.ParseError as error:
        reason = re.sub(r"^[0-9:]+ : (?:'.*': )?", "", str(error), flags=re.S)
        raise _located(reason, text, error.GetLine(), error.GetColumn()) from None
    except RecursionError:
        raise ParseError("messages are nested over protobuf's limit of 100 levels") from None
    except (json_format.Error, ValueError, TypeError, OverflowError) as error:
        raise ParseError(f"this is not a valid proto: {shorten(str(error), 400)}") from None
    _warn_of_unknown(names, file)
    return encode(message)


def to_readable(data: bytes, envelope: Envelope, *, as_json: bool) -> str:
    message = decode(envelope.value, data, complete=True)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        warnings.warn(HloWarning("fields that we have no names for are left out"), stacklevel=2)
    if has_nan_payload(message):
        warnings.warn(HloWarning("this format keeps no NaN's sign or payload"), stacklevel=2)
    if as_json:
        return json_format.MessageToJson(message, preserving_proto_field_name=True) + "\n"
    return text_format.MessageToString(message)


def read_literal_file(data: memoryview, file: str) -> Value:
    """A LiteralProto in any encoding."""
    from hlokit.formats.proto.literals import read_value

    if _LITERAL_START.match(data):
        data = memoryview(from_readable(from_bytes(bytes(data)), file, "LiteralProto"))
    elif data[:1] != b"\n" or len(data) < wire.read_varint(data, 1)[0]:
        raise ParseError("this is not an .npy or .npz file, nor a LiteralProto")
    return read_value(data)


def _flat(name: str) -> str:
    """What a field's two spellings in JSON have in common."""
    return name.replace("_", "").lower()


def _outermost(names: list[str]) -> str:
    present = set(map(_flat, names))
    if "hlo" in present:
        return Envelope.SNAPSHOT.value
    if "hlomodule" not in present:
        return Envelope.MODULE.value
    return (Envelope.UNOPTIMIZED if "partitions" in present else Envelope.HLO).value


def _json_names(document: Any) -> list[str]:
    names: dict[str, None] = {}
    pending = [document]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += [each for each in item if isinstance(each, dict)]
        elif isinstance(item, dict):
            for name, value in item.items():
                if _flat(name) != _BUFFER_ASSIGNMENT:
                    names[name] = None
                    # The keys of a map are data.
                    is_map = name in ("map", "sequences") and isinstance(value, dict)
                    pending += value.values() if is_map else [value]
    return list(names)


def _warn_of_unknown(names: list[str], file: str) -> None:
    unknown = []
    for name in names:
        if _flat(name) == _BUFFER_ASSIGNMENT:
            break
        if _flat(name) not in _KNOWN:
            unknown.append(name)
    if unknown:
        listed = ", ".join(shorten(name, 60) for name in unknown[:_MOST_NAMED])
        more = ", ..." * (len(unknown) > _MOST_NAMED)
        message = f"skipped unknown fields: {listed}{more}{suggestion(unknown[0], FIELD_NAMES)}"
        warnings.warn(HloWarning(message, file=file), stacklevel=2)


def _located(reason: str, text: str, line: int | None, column: int | None) -> ParseError:
    source_line = text.split("\n", line)[line - 1] if line else None
    return ParseError(shorten(reason, 400), line=line, column=column, source_line=source_line)
