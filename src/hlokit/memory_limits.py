"""Refusing work that cannot fit in memory, before any of it is allocated."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from hlokit.errors import RunError
from hlokit.units import format_bytes

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit(max_memory: int | None) -> int:
    """`max_memory`, or else the least that the machine, container and process allow."""
    if max_memory is not None:
        return max_memory
    limits = [sys.maxsize]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += [
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)
        ]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            limits.append(int(file.read()))
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: int, max_memory: int | None, what: str, **place: Any) -> None:
    if needed > (limit := memory_limit(max_memory)):
        allowed = "available" if max_memory is None else "allowed"
        raise RunError(
            f"not enough memory: {what} would take {format_bytes(needed)}, "
            f"and {format_bytes(limit)} is {allowed}",
            **place,
        )
