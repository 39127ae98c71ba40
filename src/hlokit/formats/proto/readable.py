"""Text protos and JSON. Both are turned into the binary form, which alone is interpreted."""

from __future__ import annotations

import functools
import json
import re
import warnings
from collections.abc import Container
from typing import Any

from google.protobuf import json_format, text_format

from hlokit.errors import HloWarning, ParseError, shorten, suggestion
from hlokit.formats.proto.envelopes import Envelope, is_json
from hlokit.formats.proto.long_literals import has_nan_payload, put_runs, take_runs
from hlokit.formats.proto.schema import Message, decode, encode, message_class
from hlokit.ir.strings import from_bytes
from hlokit.ir.value import Value

Unknown = dict[str, Any]  # each name that our schema lacks, with the type of its message

_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|#.*""")
_NAME_OR_BRACE = re.compile(r"\b[A-Za-z_]\w*+(?=\s*+[:{<])|[{}<>]")
_DEBUG_MARK = re.compile(r"\A\s*goo\.gle/\w+")  # C++ puts this before a proto in a log
_READABLE_LITERAL = re.compile(rb"(?:\s+|#.*)*+(?:\{\s*\"|\w+\s*[:{<]\s*[\w{#-])")
_MOST_NAMED = 5
# The first of these fields that a file has tells its message.
_MARKS = {
    "hlo": Envelope.SNAPSHOT,
    "partitions": Envelope.UNOPTIMIZED,
    "hlo_module": Envelope.HLO,
    "hloModule": Envelope.HLO,
}


def from_readable(text: str, file: str, message_name: str | None = None) -> bytes:
    """Fields that our schema lacks are skipped with a warning, since their numbers are unknown."""
    try:
        message, unknown = (_from_json if is_json(text) else _from_text)(text, message_name)
    except json.JSONDecodeError as error:
        raise _located(f"bad JSON: {error.msg}", text, error.lineno, error.colno) from None
    except text_format.ParseError as error:
        reason = re.sub(r"^[0-9:]+ : (?:'.*': )?", "", str(error), flags=re.S)
        raise _located(reason, text, error.GetLine(), error.GetColumn()) from None
    except RecursionError:
        raise ParseError("messages are nested over protobuf's limit of 100 levels") from None
    # The library lets a SystemError out on a name that is not UTF-8.
    except (json_format.Error, ValueError, TypeError, OverflowError, SystemError) as error:
        raise ParseError(f"this is not a valid proto: {shorten(str(error), 400)}") from None
    if names := list(unknown):
        listed = ", ".join(shorten(name, 60) for name in names[:_MOST_NAMED])
        more = ", ..." if len(names) > _MOST_NAMED else ""
        hint = suggestion(names[0], unknown[names[0]].fields_by_name)
        note = f"skipped unknown fields: {listed}{more}{hint}"
        warnings.warn(HloWarning(note, file=file), stacklevel=2)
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

    if _READABLE_LITERAL.match(data):
        data = memoryview(from_readable(from_bytes(bytes(data)), file, "LiteralProto"))
    elif bytes(data[:1]) != b"\n":  # the tag of its shape
        raise ParseError(
            "this is not an .npy, .npz or safetensors file, a LiteralProto or a snapshot"
        )
    return read_value(data)


def _new_message(name: str | None, field_names: Container[str]) -> Message:
    envelope = next((_MARKS[mark] for mark in _MARKS if mark in field_names), Envelope.MODULE)
    return message_class(name or envelope.value, complete=True)()


@functools.cache
def _members(descriptor: Any) -> dict[str, Any]:
    """Each field, by either spelling of its name."""
    return {name: field for field in descriptor.fields for name in (field.name, field.json_name)}


def _from_text(text: str, message_name: str | None) -> tuple[Message, Unknown]:
    text = _DEBUG_MARK.sub(lambda mark: re.sub(r"\S", " ", mark[0]), text)
    short, runs = take_runs(text)
    tokens = _NAME_OR_BRACE.findall(_STRING_OR_COMMENT.sub("", short))
    message = _new_message(message_name, tokens)
    if not put_runs(text_format.Parse(short, message, allow_unknown_field=True), runs):
        message = text_format.Parse(text, type(message)(), allow_unknown_field=True)
    unknown: Unknown = {}
    # Which message we are in, and which one a brace would open. None is one that is skipped.
    stack, opening = [message.DESCRIPTOR], None
    for token in tokens:
        if token in "{<":
            stack.append(opening)
        elif token in "}>":
            opening = stack.pop() if len(stack) > 1 else None
        elif stack[-1] is not None:
            opening = getattr(_members(stack[-1]).get(token), "message_type", None)
            if token not in stack[-1].fields_by_name:
                unknown[token] = stack[-1]
    return message, unknown


def _from_json(text: str, message_name: str | None) -> tuple[Message, Unknown]:
    """We drop unknown fields ourselves: asked to, the library also drops unknown enum values."""
    document = json.loads(text, parse_float=_json_float)
    message = _new_message(message_name, document)
    unknown: Unknown = {}
    pending = [(document, message.DESCRIPTOR)]
    while pending:
        item, descriptor = pending.pop()
        members = _members(descriptor)
        if isinstance(item, list):
            pending += [(each, descriptor) for each in item]
        elif isinstance(item, dict) and not descriptor.GetOptions().map_entry:
            for name in [name for name in item if name not in members]:
                unknown[name] = descriptor
                del item[name]
            for name, value in item.items():
                if (field := members[name]).message_type:
                    pending.append((value, field.message_type))
                elif field.type == field.TYPE_BYTES and isinstance(value, str):
                    # The library's decoder is for this alphabet, and in Python 3.15 it says so.
                    item[name] = value.replace("+", "-").replace("/", "_")
    return json_format.ParseDict(document, message), unknown


def _json_float(text: str) -> float | str:
    """The library refuses the largest f32 as it prints it, which is rounded up, unless quoted."""
    return text if 3.4e38 < abs(number := float(text)) < 3.4028236e38 else number


def _located(reason: str, text: str, line: int | None, column: int | None) -> ParseError:
    source_line = text.split("\n", line)[line - 1] if line else None
    return ParseError(shorten(reason, 400), line=line, column=column, source_line=source_line)
