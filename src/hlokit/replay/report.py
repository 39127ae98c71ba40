"""`ReplayReport`: a module's result, and the verdicts on it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from hlokit.analysis.paths import paths_of
from hlokit.errors import HloError, HloNote, HloWarning, shorten
from hlokit.formats.text.literal_printer import LARGE, format_value
from hlokit.ir.module import Module
from hlokit.ir.value import Value, shape_of
from hlokit.replay import unwritten
from hlokit.replay.comparison import Comparison, arrays_of, output_name
from hlokit.replay.oracle import OracleVerdict
from hlokit.replay.timing import TimedRun
from hlokit.reports import Finding, Lines, Report, Section

_LONGEST = 20_000  # characters about one comparison


class Remark(NamedTuple):
    """What a command says beside a result, on standard error."""

    said: HloError | HloWarning
    verdict: str = ""  # of a fault, such as "NaN", "mismatch" or "error"
    details: str = ""
    is_harmless: bool = False  # it reaches no result
    is_inherited: bool = False  # it came in with an argument

    def __str__(self) -> str:
        return f"{self.said}\n{self.details}".rstrip()


@dataclasses.dataclass(kw_only=True, repr=False)
class ReplayReport(Report):
    """What `replay_snapshot` found. A comparison that was not asked for is None."""

    module: Module
    arguments: list[tuple[Value, ...]]  # of each device
    origin: Literal["files", "snapshot", "fake", "none"]  # of the arguments
    run: TimedRun
    recorded: Comparison | None = None  # with the snapshot's own result
    reference_run: TimedRun | None = None
    reference: Comparison | None = None
    oracle: list[OracleVerdict] | None = None
    error: HloError | None = None  # what stopped the reference or the oracle
    findings: list[Finding] = dataclasses.field(default_factory=list)
    """Faults that the run itself showed, such as a result that is wrongly declared replicated."""
    is_flushed: bool = False
    """Whether it took flushing subnormals, as the recording platform does, to match the record."""
    full: bool = False
    """Whether its text and JSON have all of a large array."""

    @property
    def ok(self) -> bool | None:
        """Whether every comparison that was asked for was made and matched, with no fault.
        None for a recorded call that has no result to check."""
        made = [each for each in (self.recorded, self.reference) if each]
        faults = [each for each in self.findings if each.rule != unwritten.RULE]
        if self.error or faults or not all(each.matches for each in made):
            return False
        return True if made or self.origin != "snapshot" else None

    @property
    def _sides(self) -> tuple[str, str]:
        other = self.reference_run.backend if self.reference_run else "the recorded result"
        return self.run.backend, other

    def nearer(self, verdict: OracleVerdict) -> str:
        """The name of the side that is nearer the run in f64."""
        return dict(zip(("backend", "reference"), self._sides)).get(verdict.nearer, "neither")

    def lines(self, with_values: bool = True) -> Iterator[str]:
        """What the command prints on standard output: the result, or how two backends compare."""
        backend, other = self._sides
        if comparison := self.reference:
            yield comparison.problem or "\n".join(map(str, comparison.outputs))
        elif with_values:
            for device, result in enumerate(self.run.results):
                label = f"device {device}: " if len(self.run.results) > 1 else ""
                yield label + format_value(result, full=self.full)
        for each in self.oracle or ():
            if math.isnan(each.error + each.reference_error):
                yield f"{output_name(each.output, each.path)}: no element is finite in f64 either"
                continue
            yield (
                f"{output_name(each.output, each.path)}: {self.nearer(each)} is nearer the f64 "
                f"result (relative error {each.error:.2g} on {backend}, "
                f"{each.reference_error:.2g} {'on' if comparison else 'in'} {other})"
            )
        if comparison and comparison.verdict != "unjudged":
            verdict = f"agree{comparison.caveats}" if comparison.matches else "DISAGREE"
            yield f"{backend} and {other} {verdict}"

    def remarks(self) -> Iterator[Remark]:
        """What the command prints on standard error: timings, the verdict on a recorded result,
        and faults."""
        file = self.module.source.file
        for each in filter(None, (self.run, self.reference_run)):
            if len(each.run_seconds) > 1 or each.backend.startswith(("xla", "jaxlib")):
                yield Remark(HloNote(str(each)))
        for finding in self.findings:
            details = str(finding).partition("\n")[2]
            if finding.rule == unwritten.RULE:  # which a kernel may mean, as for padding
                yield Remark(HloWarning(finding.message, file=file), details=details)
            else:
                yield Remark(HloError(finding.message, file=file), finding.rule, details)
        if self.is_flushed:
            yield Remark(HloNote("subnormal numbers are flushed to zero, as when it was recorded"))
        if (recorded := self.recorded) and recorded.matches:
            note = HloNote(f"the result matches the recorded one{recorded.caveats}")
            yield Remark(note, details="\n".join(recorded.noisy_outputs()))
        elif recorded and recorded.verdict == "mismatch":
            error = HloError("the result differs from the recorded one", file=file)
            yield Remark(error, "mismatch", shorten(str(recorded), _LONGEST))
        elif self.ok is None:
            yield Remark(HloNote("the snapshot has no result, so this one is not checked"))
        for comparison in filter(None, (self.recorded, self.reference)):
            if comparison.verdict == "unjudged":
                message = f"the result could not be judged: {comparison.unchecked}"
                yield Remark(HloError(message, file=file), "not judged")
        if self.error:
            yield Remark(self.error, "error")

    def disagreement(self) -> Remark | None:
        """For a summary, which leaves out the `lines` that tell of it."""
        if not self.reference or self.reference.verdict != "mismatch":
            return None
        error = HloError(" and ".join(self._sides) + " disagree", file=self.module.source.file)
        return Remark(error, "mismatch", shorten(str(self.reference), _LONGEST))

    def _sections(self, top: int | None) -> Iterator[Section]:
        yield Lines("\n".join([*self.lines(), *map(str, self.remarks())]).split("\n"))

    def _data(self, top: int | None) -> Any:
        outputs = [
            {
                "device": device,
                "path": path,
                "shape": str(shape_of(array)),
                "values": array if self.full or array.size <= LARGE else None,
            }
            for device, result in enumerate(self.run.results)
            for array, path in zip(arrays_of(result), paths_of(self.module).outputs)
        ]
        oracle = [{**each._asdict(), "nearer": each.nearer} for each in self.oracle or ()]
        made = {"recorded": self.recorded, "reference": self.reference, "oracle": oracle or None}
        return {
            "file": self.module.source.file,
            "module": self.module.name,
            "ok": self.ok,
            "error": self.error and self.error.message,
            "inputs": self.origin,
            "compile_seconds": self.run.compile_seconds,
            "run_seconds": self.run.run_seconds,
            "outputs": outputs,
            "findings": self.findings,
            **{key: value for key, value in made.items() if value is not None},
        }
