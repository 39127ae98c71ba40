"""Single fields of a FlatBuffer's root table. Damaged data raises `struct.error`."""

from __future__ import annotations

import struct

from hlokit.formats.files import Content


def field_at(data: Content, number: int) -> int | None:
    """Where the field is, or None if it was left out."""
    (table,) = struct.unpack_from("<I", data)
    offsets = table - struct.unpack_from("<i", data, table)[0]
    (size,) = struct.unpack_from("<H", data, offsets)
    slot = 4 + 2 * number
    offset: int = struct.unpack_from("<H", data, offsets + slot)[0] if slot < size else 0
    return table + offset if offset else None


def vector_at(data: Content, number: int) -> tuple[int, int]:
    """Where the elements of a vector start, and how many there are."""
    if (field := field_at(data, number)) is None:
        return 0, 0
    vector = field + struct.unpack_from("<I", data, field)[0]
    return vector + 4, struct.unpack_from("<I", data, vector)[0]
