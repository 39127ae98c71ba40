"""The numbers and byte strings that MLIR's bytecode is made of."""

from __future__ import annotations


class Cursor:
    """Raises `ValueError` at the end of the data."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    @property
    def is_done(self) -> bool:
        return self.at >= len(self.data)

    def take(self, count: int) -> bytes:
        if self.at + count > len(self.data):
            raise ValueError("its bytecode is cut short")
        self.at += count
        return self.data[self.at - count : self.at]

    def byte(self) -> int:
        return self.take(1)[0]

    def number(self) -> int:
        """The first byte has a zero at its low end for each byte that follows."""
        if (first := self.byte()) & 1:
            return first >> 1
        if not first:
            return int.from_bytes(self.take(8), "little")
        length = (first & -first).bit_length()
        return (int.from_bytes(self.take(length - 1), "little") << 8 | first) >> length

    def signed(self) -> int:
        half, is_negative = self.flagged()
        return ~half if is_negative else half

    def flagged(self) -> tuple[int, bool]:
        """A number, and the flag in its lowest bit."""
        number = self.number()
        return number >> 1, bool(number & 1)

    def numbers(self) -> list[int]:
        return [self.number() for _ in range(self.number())]

    def blob(self) -> bytes:
        return self.take(self.number())
