"""`replay_snapshot`: running a module and judging its result."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Literal

from hlokit.analysis.platforms import Platform, recorded_on
from hlokit.backends.interface import Backend, RunOptions
from hlokit.custom_calls.mosaic import is_kernel
from hlokit.errors import HloError
from hlokit.formats.atomic import StrPath
from hlokit.formats.sources import Source, as_snapshot
from hlokit.ir.module import Module
from hlokit.ir.value import Value
from hlokit.replay import unwritten
from hlokit.replay.comparison import Worst, arrays_of
from hlokit.replay.inputs import Inputs, choose_inputs, sized_for
from hlokit.replay.oracle import emulating, judge, run_widened, settled_copy
from hlokit.replay.report import ReplayReport
from hlokit.replay.rounding import SELF, Rounding, coarsest_products, platform_of
from hlokit.replay.running import backend_named
from hlokit.replay.timing import replay
from hlokit.reports import Finding


def replay_snapshot(
    source: Source,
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
    tolerance is given, each element may differ as far as its own rounding explains.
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
        limits = {"max_memory": options.max_memory, "timeout": options.timeout}
        inputs = choose_inputs(snapshot, inputs, seed=options.seed, **limits)  # type: ignore[arg-type]
    module = snapshot.module
    recorded = snapshot.result if inputs.origin in ("snapshot", "none") else None
    if oracle and not reference and recorded is None:
        raise HloError(
            "the oracle needs a reference, or a result that was recorded with these arguments",
            file=module.source.file,
        )
    findings: list[Finding] = []
    watched = dataclasses.replace(options, on_finding=options.on_finding and findings.append)
    ours = replay(emulating(module, emulate, options), inputs, backend, watched, runs)
    if emulate and any(map(is_kernel, module.instructions())):  # which emulating has opened
        replay(module, inputs, "builtin", dataclasses.replace(watched, observer=None, outfeed=None))
    findings = list({str(each): each for each in findings}.values())  # each run finds the same
    report = ReplayReport(
        module=module, arguments=inputs.devices, origin=inputs.origin, run=ours, findings=findings
    )
    options = dataclasses.replace(options, observer=None, outfeed=None, on_finding=None)
    plain = ours if ours.backend == "builtin" and not emulate else None

    def rounding(other: Platform | None) -> Rounding:
        hardware = coarsest_products([platform_of(backend), other], emulate)
        is_unwritten = any(each.rule == unwritten.RULE for each in findings)
        return Rounding(module, inputs, options, hardware, plain, is_unwritten)

    if recorded is not None:
        platform = recorded_on(snapshot)
        report.recorded = rounding(platform).compare(ours.results[0], recorded, rtol, atol)
        if plain and platform and report.recorded.verdict == "mismatch":
            _try_flushed(report, recorded, platform, inputs, backend, options, (rtol, atol))
    other, comparison = recorded, report.recorded
    try:
        if reference:
            theirs = report.reference_run = replay(module, inputs, reference, options, runs)
            plain = plain or (theirs if theirs.backend == "builtin" else None)
            other = theirs.results
            comparison = rounding(platform_of(reference)).compare(ours.results, other, rtol, atol)
            if not emulate and backend_named(backend) == backend_named(reference):
                comparison = dataclasses.replace(comparison, unchecked=SELF)
            report.reference = comparison
        if oracle and comparison and not comparison.problem:
            verdicts = judge(report.run.results, other, run_widened(module, inputs, options))
            report.oracle = [v._replace(path=x.path) for v, x in zip(verdicts, comparison.outputs)]
    except HloError as error:
        report.error = error
    return report


def _try_flushed(
    report: ReplayReport,
    recorded: Value,
    platform: Platform,
    inputs: Inputs,
    backend: str | Backend,
    options: RunOptions,
    tolerances: tuple[float | None, float | None],
) -> None:
    """The engine keeps subnormals, and flushing them is slow, so that is only a second try."""
    from hlokit.passes.flushing import flush_subnormals

    try:
        flushed: Module = settled_copy(report.module, options)
        if not flush_subnormals(flushed, platform):
            return
        run = replay(flushed, inputs, backend, options)
    except HloError:
        return
    assert report.recorded
    arrays = arrays_of(run.results)
    wrong = ((each.first, arrays[each.output]) for each in report.recorded.outputs if each.first)
    if not any(_is_nearer(array[first.element].item(), first) for first, array in wrong):
        return
    rounding = Rounding(flushed, inputs, options, platform.emulate, run)
    comparison = rounding.compare(run.results[0], recorded, *tolerances)
    if comparison.verdict != "mismatch":
        report.run, report.recorded, report.is_flushed = run, comparison, True


def _is_nearer(value: complex, wrong: Worst) -> bool:
    expected = wrong.expected
    is_same = value == expected or (value != value and expected != expected)
    return is_same or 2 * abs(value - expected) < wrong.error
