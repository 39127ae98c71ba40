"""Verifying takes longer than counting, so it is left until something does not fit."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from hlokit.errors import HloError
from hlokit.ir.gaps import incomplete
from hlokit.ir.module import Module
from hlokit.ir.symbolic import require_sizes
from hlokit.ops.registry import unknown_op

INCOMPLETE = " (incomplete)"

_TRIPPING = (LookupError, AttributeError, TypeError, ValueError, ZeroDivisionError, StopIteration)


@contextlib.contextmanager
def unverified(module: Module, failure: str) -> Iterator[None]:
    """Where the work trips over the module, raises the verifier's error, or else `failure`."""
    require_sizes(module)
    try:
        with _incomplete_as_unknown(module):
            yield
    except _TRIPPING as error:
        from hlokit.verifier import verify

        verify(module, allow_mixed_precision=True)
        raise HloError(f"{failure}: {error}", file=module.source.file) from error


@contextlib.contextmanager
def _incomplete_as_unknown(module: Module) -> Iterator[None]:
    """Analyses rely on each op's rules. What an excerpt has only a part of need not obey them, so
    for the while it is an unknown op, which reads its operands and makes its result.

    Its op is swapped in place, so that results speak of the module's own instructions.
    """
    ops = {each: each.op for each in incomplete(module)}
    for each, op in ops.items():
        each.op = unknown_op(op.opcode + INCOMPLETE)
    try:
        yield
    finally:
        for each, op in ops.items():
            each.op = op
