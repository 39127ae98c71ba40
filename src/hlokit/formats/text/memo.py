"""Two aids to speed that reading and printing share."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """A cache whose hits cost one subscript, and which is dropped with its owner."""

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self._compute = compute

    def __missing__(self, key: Key) -> Value:
        value = self[key] = self._compute(key)
        return value


def without_collector(work: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Pauses the garbage collector, which would search a growing module again and again."""

    @functools.wraps(work)
    def paused(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return work(*arguments, **keywords)
        finally:
            if was_enabled:
                gc.enable()

    return paused
