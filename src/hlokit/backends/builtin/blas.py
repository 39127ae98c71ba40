"""Capping the threads of NumPy's BLAS, which has one setting for the whole process."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_LOCK = threading.Lock()
_LIMITS: list[Any] = []  # one for each run in progress that has set a count


@functools.cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Runs may end in any order, so the last to end restores what the first found."""
    with _LOCK:
        _LIMITS.append(_controller().limit(limits=count, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _LIMITS.pop().restore_original_limits()
