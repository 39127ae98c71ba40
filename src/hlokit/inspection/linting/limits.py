"""The user's limits on memory and on collectives. One that cannot be checked does not pass."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.errors import shorten
from hlokit.inspection.communication import collectives
from hlokit.inspection.linting.findings import LintCost, LintFinding
from hlokit.inspection.linting.subject import Subject
from hlokit.inspection.memory_use.usage import memory
from hlokit.inspection.memory_use.wording import arrays_in, place_of
from hlokit.units import format_bytes

_PARTIAL = "this is only a part of a module"


def _memory(subject: Subject, limit: int, reason: str) -> Iterator[LintFinding]:
    module = subject.latest.module
    if module.source.is_excerpt or not subject.optimized:
        yield _unchecked("max-memory", limit, reason or _PARTIAL)
        return
    used = memory(module, 0)
    if used.peak_bytes > limit:
        about = "about " if used.basis == "estimate" else ""
        largest = (
            f"{format_bytes(each.bytes)} in {arrays_in(each)} from {shorten(place_of(each), 80)}"
            for each in used.groups()[:3]
        )
        place = used.place(used.peak_step)
        yield LintFinding(
            "max-memory",
            f"the step needs {about}{format_bytes(used.peak_bytes)}, over the limit of "
            f"{format_bytes(limit)}",
            place,
            places=(place,),
            cost=LintCost("memory", 1 - limit / used.peak_bytes, used.peak_bytes - limit),
            cause=f"alive at the peak are {'; '.join(largest)}",
            advice="shard, donate or recompute these; hlo memory lists all",
        )


def _collectives(subject: Subject, limit: int, reason: str) -> Iterator[LintFinding]:
    module = subject.latest.module
    found = [] if is_whole(module) else collectives(module)
    if module.source.is_excerpt or not (subject.optimized or found):
        reason = reason or _PARTIAL
        yield _unchecked("max-collective", limit, f"its collectives are not known yet: {reason}")
    for each in (each for each in found if each.bytes_each > limit):
        across = ", ".join(each.axes) or f"{each.group_size} devices"
        needs = f"%{shorten(each.needed_by.name, 60)}" if each.needed_by else "the result"
        yield LintFinding(
            "max-collective",
            f"{each.opcode} of {format_bytes(each.bytes_each)} is over the limit of "
            f"{format_bytes(limit)}",
            each.places[0],
            places=each.places,
            cost=LintCost("time", bytes=each.bytes),
            cause=f"{needs} needs {shorten(', '.join(map(str, each.shapes)), 80)} across {across}",
            advice="shard its operands so that less has to move; hlo collectives lists all",
        )


def _unchecked(rule: str, limit: int, reason: str) -> LintFinding:
    return LintFinding(
        rule,
        f"the limit of {format_bytes(limit)} could not be checked",
        places=(),
        cost=LintCost("time"),
        cause=reason,
        advice="give the whole module after optimization, or a chip whose compiler is installed",
    )


LIMITS = {"max-memory": _memory, "max-collective": _collectives}
