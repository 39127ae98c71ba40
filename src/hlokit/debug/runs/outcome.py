"""What came of replaying one module among many."""

from __future__ import annotations

import dataclasses
from typing import Any

from hlokit.debug.nonfinite import NonFinite
from hlokit.debug.tracing import Profile
from hlokit.errors import HloError, HloNote
from hlokit.formats.dumps.catalog import Entry
from hlokit.formats.files import display_name
from hlokit.replay.comparison import Comparison
from hlokit.replay.report import Remark, ReplayReport


@dataclasses.dataclass
class Outcome:
    """One module of a `Runs`. It keeps the verdicts, and lets the arrays go."""

    file: str
    entry: Entry | None = None  # None for a file that could not be read
    lines: list[str] = dataclasses.field(default_factory=list)  # for standard output
    remarks: list[Remark] = dataclasses.field(default_factory=list)  # for standard error
    recorded: Comparison | None = None
    reference: Comparison | None = None
    nonfinite: NonFinite | None = None
    nearer: str = ""  # which side is nearer the run in f64, where they are furthest from it
    disagreement: Remark | None = None
    data: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def faults(self) -> list[Remark]:
        """Its errors, mismatches and findings."""
        return [each for each in (*self.remarks, self.disagreement) if each and each.verdict]

    @property
    def passed(self) -> str:
        """What can be said of it if it has no fault."""
        if self.recorded or self.reference:
            return "ok"
        return "none found" if "check" in self.data else "not checked"

    def to_json(self) -> dict[str, Any]:
        """What `hlo run --json` says of it."""
        ok = False if self.faults else self.data.get("ok")
        return {"file": self.file, "error": None} | self.data | {"file": self.file, "ok": ok}

    def add_error(self, error: HloError) -> None:
        """Records what stopped it."""
        error.file = error.file or self.file
        is_own = error.file in (self.file, display_name(self.file))
        self.data["error"] = error.message if is_own else f"{error.file}: {error.message}"
        self.remarks.append(Remark(error.with_traceback(None), "error"))

    def add_check(self, found: NonFinite | None, kinds: str) -> None:
        """Records what the search for NaNs or infinities gave."""
        self.nonfinite, self.data["check"] = found, found and found.to_json()
        if found is None:
            self.remarks.append(Remark(HloNote(f"no instruction makes {kinds}")))
            return
        verdict = "NaN" if found.kind == "nan" else "infinity"
        self.remarks.append(
            Remark(
                HloError(found.message, **found.place.instruction.locate()),
                verdict if found.reaches_result else f"{verdict} (discarded)",
                str(found).partition("\n")[2],
                is_harmless=not found.reaches_result,
                is_inherited=found.is_inherited,
            )
        )

    def add_replay(self, report: ReplayReport, profile: Profile | None, with_values: bool) -> None:
        """Records the verdicts on its result."""
        self.recorded, self.reference = report.recorded, report.reference
        self.data = report.to_json() | self.data
        self.remarks += report.remarks()
        self.disagreement = report.disagreement()
        if profile is not None:
            self.lines.append(str(profile))
            self.data["profile"] = profile.to_json()
        self.lines += report.lines(with_values and profile is None)
        if report.oracle:
            worst = max(report.oracle, key=lambda each: max(each.error, each.reference_error))
            self.nearer = report.nearer(worst)
