"""What a rule finds, and how like findings are folded."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from hlokit.analysis.folding import folded
from hlokit.analysis.place import Place
from hlokit.errors import shorten
from hlokit.reports import Finding, Paragraph
from hlokit.units import counted, format_bytes, format_count, format_seconds, format_share


class LintCost(NamedTuple):
    """What a finding costs one device in one run. `share` is of the time, the peak memory or the
    instructions. `seconds` are at peak rates, and None where no chip is known."""

    of: Literal["time", "memory", "compiling"]
    share: float = 0.0
    bytes: int = 0
    seconds: float | None = None
    flops: int = 0

    def __str__(self) -> str:
        parts = []
        if self.bytes:
            parts.append(format_bytes(self.bytes) + (" moved" if self.of == "time" else ""))
        if self.flops:
            parts.append(f"{format_count(self.flops)} operations")
        if self.seconds:
            parts.append(format_seconds(self.seconds))
        if self.share:
            whole = {"time": "estimated time", "memory": "peak memory", "compiling": "instructions"}
            parts.append(f"{format_share(self.share)} of the {whole[self.of]}")
        return ", ".join(parts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LintFinding(Finding):
    """Its `place` is the line to look at, and comes first in `places`. The others are those of
    the `instructions` that have the cost."""

    places: tuple[Place, ...]
    cost: LintCost
    cause: str
    advice: str
    instructions: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """As a row of `hlo lint --json`."""
        return super().to_json() | {"source": self.place and self.place.source}

    def _paragraphs(self) -> Iterator[Paragraph]:
        yield Paragraph(f"{self.rule}: {self.message}", "bold", hang=2)
        rows = {"at": self._where(), "cost": str(self.cost), "cause": self.cause}
        for label, text in (rows | {"change": self.advice}).items():
            if text:
                yield Paragraph(f"{label:8}{text}", indent=2, hang=8)

    def _where(self) -> str:
        if not self.place:
            return ""
        first, *others = self.instructions or [self.place.instruction.name]
        names = shorten(first, 60) + (f" and {len(others):,} more" if others else "")
        scope = folded(e.scope for e in self.places if e.source == self.place.source)
        return ", ".join(filter(None, (self.place.source, shorten(scope, 80), f"%{names}")))


class Waste(NamedTuple):
    """One instruction's part in a finding. Those with one `key` are folded."""

    key: Hashable
    message: str
    cause: str
    advice: str
    cost: LintCost
    place: Place
    blamed: Place | None = None  # where the user's code asks for it, if that is elsewhere


def fold(rule: str, wastes: Iterable[Waste], least_share: float = 0.0) -> Iterator[LintFinding]:
    """The costliest of each group speaks for it."""
    groups: dict[Hashable, list[Waste]] = {}
    for each in wastes:
        groups.setdefault(each.key, []).append(each)
    for group in groups.values():
        group.sort(key=lambda each: (-each.cost.share, -each.cost.bytes))
        first, costs = group[0], [each.cost for each in group]
        cost = LintCost(
            first.cost.of,
            min(sum(each.share for each in costs), 1.0),
            sum(each.bytes for each in costs),
            None if first.cost.seconds is None else sum(each.seconds or 0 for each in costs),
            sum(each.flops for each in costs),
        )
        others = sum(each.message != first.message for each in group)
        if cost.share >= least_share:
            yield LintFinding(
                rule,
                first.message + (f" (and {counted(others, 'other')} like it)" if others else ""),
                first.blamed or first.place,
                places=tuple(dict.fromkeys(e for w in group for e in (w.blamed, w.place) if e)),
                instructions=tuple(dict.fromkeys(each.place.instruction.name for each in group)),
                cost=cost,
                cause=first.cause,
                advice=first.advice,
            )
