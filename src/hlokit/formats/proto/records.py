"""TFRecord files: each record is a length, its checksum, the data, and the data's checksum."""

from __future__ import annotations

import struct

from hlokit.errors import ParseError

_HEADER = struct.Struct("<QI")
_TRAILER_SIZE = 4


def is_record(data: memoryview) -> bool:
    return len(data) >= _HEADER.size and _HEADER.unpack_from(data)[1] == _checksum(data[:8])


def split_records(data: memoryview) -> list[memoryview]:
    """Only the lengths are checked: the compression around the file has checked the data."""
    records: list[memoryview] = []
    while data:
        end = _HEADER.size + int.from_bytes(data[:8], "little")
        if not is_record(data) or end + _TRAILER_SIZE > len(data):
            raise ParseError(f"TFRecord {len(records)} is truncated or damaged")
        records.append(data[_HEADER.size : end])
        data = data[end + _TRAILER_SIZE :]
    return records


def _checksum(data: memoryview) -> int:
    """CRC-32C, rotated and offset as TFRecord stores it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
