"""Sparing the work on a large module the garbage collector's searches."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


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
