"""The report of `lint`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hlokit.inspection.linting.findings import LintFinding
from hlokit.reports import Report, Section
from hlokit.units import counted


@dataclass(frozen=True, repr=False)
class Lint(Report):
    """What `lint` found, the costliest first, and the rules that it could not check."""

    name: str
    chip: str | None
    findings: tuple[LintFinding, ...]
    unchecked: Mapping[str, str]  # from a rule to the reason

    _top = 12

    def _sections(self, top: int | None) -> Iterator[Section]:
        found = counted(len(self.findings), "finding") if self.findings else "no findings"
        if self.unchecked and not self.findings:
            found += " in what could be checked"
        yield f"{self.name}{f' on {self.chip}' if self.chip else ''}: {found}"
        yield from self.findings[:top]
        if more := len(self.findings) - len(self.findings[:top]):
            yield f"and {more:,} more; --top 0 lists all"
        yield [*self._gaps()]

    def _gaps(self) -> Iterator[str]:
        for reason in dict.fromkeys(self.unchecked.values()):
            rules = ", ".join(rule for rule, why in self.unchecked.items() if why == reason)
            yield f"Not checked: {rules}, because {reason}."

    def _data(self, top: int | None) -> Any:
        return {
            "module": self.name,
            "chip": self.chip,
            "findings": self.findings[:top],
            "unchecked": self.unchecked,
        }
