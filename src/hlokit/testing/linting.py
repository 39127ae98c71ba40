"""`lint` as an assertion."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from hlokit.errors import HloWarning
from hlokit.formats.sources import Source
from hlokit.inspection.linting.running import lint

__tracebackhide__ = __unittest = True


def assert_lint_free(
    source: Source,
    chip: str | None = None,
    max_memory: int | str | None = None,
    max_collective: int | str | None = None,
    *,
    ignore: str | Iterable[str] = (),
) -> None:
    """Fails with the findings of `hlokit.inspection.lint`, if there are any.

    A limit that cannot be checked fails too. A rule that cannot be checked gives a warning,
    unless it is ignored.
    """
    found = lint(source, chip, max_memory, max_collective, ignore=ignore)
    if found.findings:
        raise AssertionError(found.to_text(0))
    for gap in found._gaps():
        warnings.warn(HloWarning(gap), stacklevel=2)
