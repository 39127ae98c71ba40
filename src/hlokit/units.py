"""Figures as a person reads them: bytes, seconds, counts and shares."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

_SIZE = re.compile(r"(\d{1,30}(?:\.\d+)?) *([kmgt]?)(?:i?b)?", re.I)


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} PiB"


def read_bytes(text: str) -> int | None:
    """Of a size such as "512M" or "1.5 GiB". Each prefix is a power of 1024."""
    match = _SIZE.fullmatch(text)
    return match and int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower() or " "))


def format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def format_count(count: int) -> str:
    """Such as FLOPs: to four digits, with a prefix for each power of 1000."""
    power = min((len(str(count)) - 1) // 3, 6)
    return f"{count / 1000**power:.4g} {' kMGTPE'[power]}".rstrip()


def format_share(share: float) -> str:
    """As a percentage, with three digits if it is under one."""
    if share >= 0.009995 or not share:
        return f"{share:.1%}"
    return f"{share:.{2 - math.floor(math.log10(100 * share))}%}" if share >= 1e-5 else "<0.001%"


def signed(change: int, spell: Callable[[int], str] = format_bytes) -> str:
    return f"{'+' if change > 0 else '-'}{spell(abs(change))}" if change else "0"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
