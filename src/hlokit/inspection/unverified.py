"""Verifying takes longer than counting, so it is left until something does not fit."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from hlokit.ir.module import Module
from hlokit.ir.symbolic import require_sizes

_TRIPPING = (LookupError, AttributeError, TypeError, ValueError, ZeroDivisionError, StopIteration)


@contextlib.contextmanager
def unverified(module: Module) -> Iterator[None]:
    """Where the work trips over a broken module, raises the verifier's error. Where the module is
    sound the fault is ours, and the exception stays as it is."""
    require_sizes(module)
    try:
        yield
    except _TRIPPING:
        from hlokit.verifier import verify

        verify(module, allow_mixed_precision=True)
        raise
