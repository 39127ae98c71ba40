"""Replaying a module and judging its result: the library's side of `hlo run`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Literal

from hlokit.backends.interface import Backend, RunOptions
from hlokit.errors import HloError
from hlokit.formats.atomic import StrPath
from hlokit.formats.sources import as_snapshot
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.comparison import Comparison
from hlokit.replay.inputs import Inputs, choose_inputs, sized_for
from hlokit.replay.oracle import OracleVerdict, emulating, judge
from hlokit.replay.rounding import Rounding
from hlokit.replay.timing import TimedRun, replay


@dataclasses.dataclass(kw_only=True)
class ReplayReport:
    """What `replay_snapshot` found. A comparison that was not made is None."""

    module: Module
    arguments: list[tuple[Value, ...]]  # of each device
    origin: Literal["files", "snapshot", "fake", "none"]  # of the arguments
    run: TimedRun
    recorded: Comparison | None = None  # with the snapshot's own result
    reference_run: TimedRun | None = None
    reference: Comparison | None = None
    oracle: list[OracleVerdict] | None = None
    error: HloError | None = None  # what stopped the reference or the oracle

    @property
    def ok(self) -> bool:
        """Whether every comparison that was asked for was made, and matched."""
        made = filter(None, (self.recorded, self.reference))
        return self.error is None and all(each.matches for each in made)


def replay_snapshot(
    source: Snapshot | Module | StrPath,
    *,
    inputs: StrPath | Sequence[StrPath] | Inputs = (),
    backend: str | Backend = "builtin",
    reference: str | Backend | None = None,
    oracle: Literal["f64"] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    runs: int = 1,
    options: RunOptions | None = None,
    emulate: Literal["tpu", "tf32"] | None = None,
) -> ReplayReport:
    """Runs a snapshot, a module or a file as `hlo run` does, and compares the result.

    The arguments come from the array files `inputs`, or else the snapshot, or else are fake. The
    result is compared with the recorded one, and with that of the backend `reference`. Unless a
    tolerance is given, a difference that rounding explains is marked so, and counts as a match.
    `oracle` says whether the result or the reference's is nearer a run in f64, or with no
    reference, the result or the recorded one. Only `backend` rounds its products as `emulate` says,
    and gets the observer and the outfeed of `options`. An error in its run is raised; a later one
    is kept in the report.
    """
    if runs < 1:
        raise HloError("there must be at least one run")
    if oracle and oracle != "f64":
        raise HloError("the only oracle is 'f64'")
    snapshot, options = as_snapshot(source), options or RunOptions()
    if not isinstance(inputs, Inputs):
        snapshot = sized_for(snapshot, inputs)
        inputs = choose_inputs(
            snapshot,
            inputs,
            seed=options.seed,
            max_memory=options.max_memory,
            timeout=options.timeout,
        )
    module = snapshot.module
    recorded = snapshot.result if inputs.origin in ("snapshot", "none") else None
    if oracle and not reference and recorded is None:
        raise HloError(
            "the oracle needs a reference, or a result that was recorded with these arguments",
            file=module.source.file,
        )
    emulated = emulating(module, emulate, options)
    ours = replay(emulated, inputs, backend, options, runs)
    report = ReplayReport(module=module, arguments=inputs.devices, origin=inputs.origin, run=ours)
    options = dataclasses.replace(options, observer=None, outfeed=None)
    rounding = Rounding(module, inputs, options, emulated)
    if recorded is not None:
        report.recorded = rounding.compare(ours.results[0], recorded, rtol=rtol, atol=atol)
    other, comparison = recorded, report.recorded
    try:
        if reference:
            report.reference_run = replay(module, inputs, reference, options, runs)
            other = report.reference_run.results
            comparison = rounding.compare(ours.results, other, rtol=rtol, atol=atol)
            report.reference = comparison
        if oracle and comparison and not comparison.problem:
            verdicts = zip(judge(ours.results, other, rounding.truth), comparison.outputs)
            report.oracle = [each._replace(path=output.path) for each, output in verdicts]
    except HloError as error:
        report.error = error
    return report
