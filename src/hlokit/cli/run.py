"""`hlo run`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import click

from hlokit.backends.interface import Observer
from hlokit.cli import results, run_summary
from hlokit.cli.diagnostics import note, report
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import echo, echo_json, status_line
from hlokit.cli.progress_bar import progress_bar
from hlokit.cli.run_summary import Outcome, Problem
from hlokit.cli.running import (
    BACKEND,
    COUNT,
    Settings,
    emulate_option,
    running_options,
    tolerance_options,
)
from hlokit.debug.nonfinite import KINDS, NonFinite, search
from hlokit.debug.observers import Observers
from hlokit.debug.tracing import FileNames, Profiler, TraceFolder, Tracer
from hlokit.errors import HloError, HloWarning, shorten
from hlokit.formats.arrays import save_arrays
from hlokit.formats.dumps.catalog import Entry
from hlokit.formats.files import display_name
from hlokit.formats.overwriting import overwrites, refuse_overwriting
from hlokit.formats.saving import has_data, holds_data, named_format, save
from hlokit.formats.text.literal_printer import format_value
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.comparison import Comparison, output_name
from hlokit.replay.inputs import Inputs
from hlokit.replay.report import ReplayReport, replay_snapshot
from hlokit.replay.timing import TimedRun
from hlokit.units import counted

_Document = dict[str, Any]  # what --json says of one module
_FEW = 20  # modules, of which each is shown


def _checks(text: str) -> tuple[str, ...]:
    if not KINDS.keys() >= set(kinds := tuple(text.split(","))):
        raise click.BadParameter("give nan, inf or nan,inf")
    return kinds


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    help="Write the result as .npz or .npy, or a snapshot as .pb.",
)
@click.option("--full", is_flag=True, help="Do not abbreviate large arrays.")
@click.option("--json", "as_json", is_flag=True, help="Report as JSON, for scripts.")
@click.option("--runs", type=COUNT, metavar="N", help="Run N times, and show timings.")
@click.option("--backend", type=BACKEND, default="builtin", help="What runs the module.")
@click.option("--reference", type=BACKEND, help="Run on this backend too, and compare.")
@click.option("--oracle", type=click.Choice(["f64"]), help="Say which side is nearer a run in f64.")
@emulate_option
@tolerance_options
@click.option("--check", type=_checks, metavar="nan,inf", help="Find where the first one is made.")
@click.option(
    "--trace",
    multiple=True,
    metavar="PATTERN",
    help="Show values whose name, opcode or op_name fits this glob.",
)
@click.option("--trace-to", type=click.Path(file_okay=False), help="Save traced values here.")
@click.option("--profile", is_flag=True, help="List time by instruction.")
@running_options
@click.option(
    "--coordinator", metavar="HOST:PORT", help="Join other processes, with --backend xla."
)
@click.option("--num-processes", type=COUNT, metavar="N", help="How many take part.")
@click.option(
    "--process-id", type=click.IntRange(min=0), metavar="I", help="Which of them this is."
)
@reading_options
def command(files: tuple[str, ...], reading: Reading, **given: Any) -> None:
    """Run modules, and compare with a recorded result or with another backend.

    FILES are HLO in any format, dump folders, or - for standard input. Arguments come from
    --inputs, or else the snapshot, or else are fake. Exits 1 on an error, a mismatch or a finding.

    Of a dump it runs the recorded calls in order, and shows a table and the first finding.
    """
    entries: list[Entry] = []
    unread: list[_Document] = []
    is_timed = len(files) == 1
    for path in files:
        try:
            found, is_in_order = reading.rewriting().runs(path)
        except HloError as error:
            report(error)
            unread.append({"file": path, "ok": False, "error": error.message})
        else:
            entries += found
            is_timed &= is_in_order
    has_many = len(entries) > 1 and any(e.is_part or e.file not in files for e in entries)
    is_dump = any(each.compilation.is_dumped for each in entries)
    is_shown = any(given[name] for name in ("full", "runs", "trace", "profile"))
    request = _Request(
        **given,
        several=len(entries) + len(unread) > 1,
        is_brief=has_many and (is_dump or len(entries) > _FEW) and not is_shown,
    )
    request.check_usage()
    outcomes = request.replay_each(entries)
    documents = [*unread, *(each.document for each in outcomes)]
    if request.as_json:
        places = {path: at for at, path in enumerate(files)}
        echo_json(
            sorted(documents, key=lambda e: places.get(e["file"], 0)) if unread else documents
        )
    elif request.as_table:
        run_summary.show_comparisons(outcomes, request.sides, _FEW if request.is_brief else None)
    elif has_many:
        request.say("")
        run_summary.show_programs(outcomes)
    if request.is_brief or (has_many and not request.quiet):
        run_summary.show_first_problems(outcomes, is_timed)
    if len(outcomes) < len(entries):
        note(f"interrupted after {len(outcomes):,} of {len(entries):,}")
    if len(outcomes) < len(entries) or not all(each["ok"] for each in documents):
        raise SystemExit(1)


@dataclasses.dataclass(frozen=True)
class _Request:
    settings: Settings
    several: bool
    is_brief: bool  # nothing is said of a module until all have run
    output: str | None
    full: bool
    as_json: bool
    runs: int | None
    backend: str
    reference: str | None
    oracle: Literal["f64"] | None
    emulate: Literal["tpu", "tf32"] | None
    rtol: float | None
    atol: float | None
    check: tuple[str, ...] | None
    trace: tuple[str, ...]
    trace_to: str | None
    profile: bool
    coordinator: str | None
    num_processes: int | None
    process_id: int | None
    folders: FileNames = dataclasses.field(default_factory=FileNames)  # for --trace-to

    @property
    def as_table(self) -> bool:
        return self.several and self.reference is not None

    @property
    def quiet(self) -> bool:
        return self.as_json or self.as_table or self.is_brief

    @property
    def sides(self) -> dict[str, str]:
        return {"backend": self.backend, "reference": self.reference or "the recorded result"}

    def check_usage(self) -> None:
        joining = [
            each is not None for each in (self.coordinator, self.num_processes, self.process_id)
        ]
        watching = self.check or self.trace or self.profile
        mistakes = {
            "-o takes the result of one module": self.output and self.several,
            "-o names a .npz, .npy or snapshot (.pb, .pbtxt, .json) file": self.output
            and not (holds_data(self.output) or self.output.endswith((".npz", ".npy"))),
            "an unoptimized snapshot has no place for the result: name a .snapshot.pb file": (
                self.output and named_format(self.output) == "unoptimized-snapshot"
            ),
            "--trace-to needs --trace": self.trace_to and not self.trace,
            "--check, --trace and --profile need the builtin backend": watching
            and self.backend != "builtin",
            "--coordinator, --num-processes and --process-id go together, with --backend xla": any(
                joining
            )
            and not (all(joining) and self.backend == "xla"),
            "--platform needs --backend xla or --reference xla": self.settings.platform != "cpu"
            and "xla" not in (self.backend, self.reference),
        }
        for message, made in mistakes.items():
            if made:
                raise click.UsageError(message)

    def say(self, text: str) -> None:
        if not self.quiet:
            echo(text)

    def replay_each(self, entries: Sequence[Entry]) -> list[Outcome]:
        if not self.is_brief:
            return list(map(self._replay, entries))
        outcomes: list[Outcome] = []
        with (
            warnings.catch_warnings(record=True) as caught,
            status_line() as show,
            contextlib.suppress(KeyboardInterrupt),  # what was found by then is still shown
        ):
            first = ""
            for entry in entries:
                show(f"{len(outcomes) + 1:,} of {len(entries):,}: {entry.title}{first}")
                outcomes.append(outcome := self._replay(entry))
                if outcome.problems and not first:
                    first = f" ({outcome.problems[0].verdict} in {entry.title}; Ctrl-C shows it)"
        found = (
            w if isinstance(w := e.message, HloWarning) else HloWarning(str(w)) for e in caught
        )
        distinct = list({each.message: each for each in found}.values())
        for each in distinct[:1]:
            report(each)
        if distinct[1:]:
            note(f"{counted(len(distinct) - 1, 'more warning')}; --full shows all")
        if fake := sum(each.is_fake for each in outcomes):
            hint = "--xla_dump_hlo_snapshots records real ones"
            note(f"the arguments of {counted(fake, 'module')} are fake data; {hint}")
        return outcomes

    def _replay(self, entry: Entry) -> Outcome:
        outcome = Outcome(entry, {"file": entry.file, "ok": True, "error": None})
        document = outcome.document
        try:
            snapshot = entry.read(True)
            document.update(module=snapshot.module.name, call=entry.call)
            if self.several:
                self.say(f"== {entry.file}" + f", {entry.title}" * entry.is_part)
            self._show(self._run(snapshot, outcome), outcome)
        except HloError as error:
            error.file = error.file or entry.file
            is_own = error.file in (entry.file, display_name(entry.file))
            document["error"] = error.message if is_own else f"{error.file}: {error.message}"
            self._complain(outcome, Problem("error", error.with_traceback(None)))
        return outcome

    def _complain(self, outcome: Outcome, problem: Problem) -> None:
        outcome.document["ok"] = False
        outcome.problems.append(problem)
        if not self.is_brief:
            problem.show()

    def _run(self, snapshot: Snapshot, outcome: Outcome) -> ReplayReport:
        settings, document = self.settings, outcome.document
        inputs = settings.inputs_for(snapshot, quiet=self.as_table or self.is_brief)
        module = snapshot.module
        outcome.is_fake = inputs.origin == "fake"
        if self.output:
            _check_output(self.output, snapshot, inputs)
        profiler = Profiler() if self.profile else None
        folder = self._trace_folder(outcome.entry, module.name)
        line = TraceFolder(folder).save if folder else str
        tracer = self.trace and Tracer(module, self.trace, lambda x: echo(line(x), err=self.quiet))
        joining = ("coordinator", "num_processes", "process_id") if self.coordinator else ()
        options = settings.options
        if self.check:
            self._show_finding(search(snapshot, inputs, self.check, options), outcome)
        with contextlib.nullcontext() if self.is_brief or tracer else progress_bar(module):
            if self.backend == "builtin":
                members: list[Observer] = [each for each in (tracer, profiler) if each]
                observer = Observers(members) if members else None
                options = dataclasses.replace(options, observer=observer, outfeed=self._outfeed)
            replayed = replay_snapshot(
                snapshot,
                inputs=inputs,
                backend=settings.backend(self.backend, **{n: vars(self)[n] for n in joining}),
                reference=self.reference and settings.backend(self.reference),
                oracle=self.oracle,
                emulate=self.emulate,
                rtol=self.rtol,
                atol=self.atol,
                runs=self.runs or 1,
                options=options,
            )
        document["ok"] &= replayed.ok
        if profiler:
            self.say(str(profiler.report))
            document["profile"] = profiler.report.to_json()
        return replayed

    def _trace_folder(self, entry: Entry, name: str) -> str | None:
        if not (self.trace_to and self.several):
            return self.trace_to
        stem, count = self.folders.take(name + ("" if entry.call is None else f".call{entry.call}"))
        return os.path.join(self.trace_to, f"{stem}+{count}" if count else stem)

    def _outfeed(self, value: Value) -> None:
        if not self.is_brief:
            echo(f"outfeed: {format_value(value, full=self.full)}", err=self.quiet)

    def _show_timing(self, backend: str, outcome: TimedRun) -> None:
        if (self.runs or backend == "xla") and not self.quiet:
            note(results.show_timing(backend, outcome))

    def _show_finding(self, found: NonFinite | None, outcome: Outcome) -> None:
        document = outcome.document
        document["check"] = None
        if found is None:
            if not self.is_brief:
                note(f"no instruction makes {' or '.join(self.check or ())}")
            return
        headline, _, details = str(found).partition("\n")
        maker = found.place.instruction
        problem = Problem(
            ("NaN" if found.kind == "nan" else "infinity")
            + " (discarded)" * (not found.reaches_result),
            HloError(headline, **maker.locate()),
            details,
            is_harmless=not found.reaches_result,
            is_inherited=maker.opcode == "parameter",
        )
        self._complain(outcome, problem)
        document["check"] = found.to_json()

    def _show(self, replayed: ReplayReport, outcome: Outcome) -> None:
        document = outcome.document
        self._show_timing(self.backend, replayed.run)
        if self.as_json:
            document["inputs"] = replayed.origin
            document.update(results.outcome_json(replayed.run, replayed.module, full=self.full))
        differs = replayed.recorded and not replayed.recorded.matches
        is_spared = differs and overwrites(self.output, outcome.entry.file)
        if is_spared:
            note(f"{self.output} keeps its recorded result: name another file with -o for this one")
        if self.output and not is_spared:
            _write(self.output, replayed)
        elif not (self.quiet or self.reference or self.profile):
            for device, result in enumerate(replayed.run.results):
                label = f"device {device}: " if len(replayed.run.results) > 1 else ""
                echo(label + format_value(result, full=self.full))
        if recorded := replayed.recorded:
            document["recorded"] = results.comparison_json(recorded)
            if not recorded.matches:
                error = HloError("the result differs from the recorded one", file=document["file"])
                self._complain(outcome, Problem("mismatch", error, shorten(str(recorded), 20_000)))
            elif not self.quiet:
                note(f"the result matches the recorded one{_apart_from_rounding(recorded)}")
                if any(each.rounding for each in recorded.outputs):
                    echo(shorten(str(recorded), 20_000), err=True)
            if not self.reference:
                self._show_oracle(replayed, document)
        if self.reference and replayed.reference_run and (comparison := replayed.reference):
            self._show_timing(self.reference, replayed.reference_run)
            document["reference"] = results.comparison_json(comparison)
            if not comparison.matches:
                error = HloError(
                    f"{self.backend} and {self.reference} disagree", file=document["file"]
                )
                outcome.problems.append(
                    Problem("mismatch", error, shorten(str(comparison), 20_000))
                )
            self.say(comparison.problem or "\n".join(map(str, comparison.outputs)))
            self._show_oracle(replayed, document)
            verdict = f"agree{_apart_from_rounding(comparison)}"
            self.say(
                f"{self.backend} and {self.reference} "
                + (verdict if comparison.matches else "DISAGREE")
            )
        if replayed.error:
            raise replayed.error

    def _show_oracle(self, replayed: ReplayReport, document: _Document) -> None:
        if (verdicts := replayed.oracle) is not None:
            document["oracle"] = [{**v._asdict(), "nearer": v.nearer} for v in verdicts]
        other = f"on {self.reference}" if self.reference else "in the recorded result"
        for each in verdicts or ():
            side = self.sides.get(each.nearer, each.nearer)
            self.say(
                f"{output_name(each.output, each.path)}: {side} "
                f"is nearer the f64 result (relative error {each.error:.2g} on {self.backend}, "
                f"{each.reference_error:.2g} {other})"
            )


def _apart_from_rounding(comparison: Comparison) -> str:
    return ", apart from rounding" if any(each.rounding for each in comparison.outputs) else ""


def _check_output(path: str, snapshot: Snapshot, inputs: Inputs) -> None:
    """Before the run, whose result would otherwise be lost."""
    is_several = len(inputs.devices) > 1
    if is_several and holds_data(path):
        raise HloError("a snapshot holds the result of one device only: write an .npz file")
    if path.endswith(".npy") and (is_several or snapshot.module.entry.root.shape.is_tuple):
        raise HloError("an .npy file holds one array, and this is a tuple: use .npz", file=path)
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise HloError("there is no such folder", file=path)
    if inputs.origin == "files" and has_data(snapshot):
        refuse_overwriting(path, snapshot.module.source.file, "its recorded data")


def _write(path: str, replayed: ReplayReport) -> None:
    first, *others = replayed.run.results
    if path.endswith((".npz", ".npy")):
        save_arrays(path, (first, *others) if others else first)
    else:
        save(Snapshot(replayed.module, replayed.arguments[0], first), path)
