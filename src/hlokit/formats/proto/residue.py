"""Carrying what the IR has no place for from the proto that was read to the one that is written.

A residue is a message with every field that we understood emptied. What is left are the unknown
fields, inside the shells of the messages that held them.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from google.protobuf.message import Message as AnyMessage

from hlokit.formats.proto.schema import Message, encode


def take_residue(message: Message, understood: Container[str]) -> bytes:
    """Empties `message`. Those of its own fields that are not `understood` stay whole."""
    data = encode(message)
    message.DiscardUnknownFields()
    fields = message.ListFields()
    if message.ByteSize() == len(data) and all(field.name in understood for field, _ in fields):
        return b""
    message.ParseFromString(data)
    for field, value in message.ListFields():
        if field.name in understood:
            _hollow(message, field.name, value)
    return encode(message)


def restore_residue(message: Message, residue: bytes, understood: Container[str]) -> None:
    """What was inside a part that has since been removed, or has changed its length, is dropped."""
    if residue:
        _graft(message, type(message).FromString(residue), understood)


def messages_in(value: Any) -> list[Message]:
    """The messages that a field's value is or lists. A map has none."""
    if isinstance(value, AnyMessage):
        return [value]
    return list(value) if hasattr(value, "add") else []


def _hollow(message: Message, name: str, value: Any) -> None:
    parts = messages_in(value)
    for part in parts:
        for field, inner in part.ListFields():
            _hollow(part, field.name, inner)
    if not any(part.ByteSize() for part in parts):
        message.ClearField(name)


def _graft(message: Message, residue: Message, understood: Container[str] | None = None) -> None:
    present = {field.name: messages_in(value) for field, value in message.ListFields()}
    for field, value in residue.ListFields():
        if understood is None or field.name in understood:
            targets, shells = present.get(field.name, []), messages_in(value)
            if len(targets) == len(shells):
                for target, shell in zip(targets, shells):
                    _graft(target, shell)
            residue.ClearField(field.name)
    message.MergeFrom(residue)
