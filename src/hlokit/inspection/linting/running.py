"""Running the rules and the limits."""

from __future__ import annotations

import re
from collections.abc import Iterable

from hlokit.analysis.place import Place
from hlokit.errors import UsageError, suggestion
from hlokit.formats.sources import Source
from hlokit.inspection.linting import limits
from hlokit.inspection.linting.findings import LintFinding, fold
from hlokit.inspection.linting.report import Lint
from hlokit.inspection.linting.rules import RULES
from hlokit.inspection.linting.stages import subject_of
from hlokit.inspection.unverified import unverified
from hlokit.units import read_bytes

_LINE = re.compile(r"(?:.*[/\\])?([^/\\]+:\d+)")


def lint(
    source: Source,
    chip: str | None = None,
    max_memory: int | str | None = None,
    max_collective: int | str | None = None,
    *,
    ignore: str | Iterable[str] = (),
) -> Lint:
    """Finds what makes a step slow or large, with the line, the cause and what to change.

    A module from before optimization is compiled for `chip`, such as "h100" or "cpu", where that
    compiler is installed. With no chip, JAX's `Lowered` is compiled for its own devices.
    The limits are bytes, or sizes such as "16G", on one device's peak memory and on each
    collective. One that cannot be checked is a finding too. `ignore` has rules, and lines such as
    "model.py:12".
    """
    rules, lines = _ignored([ignore] if isinstance(ignore, str) else ignore)
    sizes = {"max-memory": _size(max_memory), "max-collective": _size(max_collective)}
    subject, reason = subject_of(source, chip)
    found: list[LintFinding] = []
    over: list[LintFinding] = []
    unchecked = {}
    with unverified(subject.latest.module), unverified(subject.earliest.module):
        for name, rule in RULES.items():
            if name in rules:
                continue
            if obstacle := rule.obstacle(subject, reason):
                unchecked[name] = obstacle
            else:
                kept = (e for e in rule.find(subject) if not _is_at(lines, e.place, e.blamed))
                found += fold(name, kept, rule.least_share)
        for name, size in sizes.items():
            if size is not None and name not in rules:
                over += limits.LIMITS[name](subject, size, reason)
    found.sort(key=lambda each: (each.cost.of == "compiling", -each.cost.share, -each.cost.bytes))
    # The peak is the whole step's, so no line excuses it.
    over = [each for each in over if each.rule == "max-memory" or not _is_at(lines, each.place)]
    known = subject.latest.chip
    return Lint(
        subject.earliest.module.name, known.name if known else chip, (*over, *found), unchecked
    )


def _is_at(lines: set[str], *places: Place | None) -> bool:
    return bool(lines) and any(each and each.source in lines for each in places)


def _ignored(given: Iterable[str]) -> tuple[set[str], set[str]]:
    rules, lines, known = set(), set(), [*RULES, *limits.LIMITS]
    for each in given:
        if line := _LINE.fullmatch(each):
            lines.add(line[1])
        elif each in known:
            rules.add(each)
        else:
            hint = suggestion(each, known)
            raise UsageError(f"'{each}' is neither a rule nor a line such as model.py:12{hint}")
    return rules, lines


def _size(given: int | str | None) -> int | None:
    if given is None:
        return None
    size = read_bytes(given) if isinstance(given, str) else given
    if size is None or not size >= 0:
        raise UsageError(f"'{given}' is not a size, such as 512M or 4G")
    return size
