"""`replay_all`: the library's side of `hlo run`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hlokit.backends.interface import Observer, RunOptions
from hlokit.debug.nonfinite import search
from hlokit.debug.observers import Observers
from hlokit.debug.runs.outcome import Outcome
from hlokit.debug.runs.saving import check_output, save_result
from hlokit.debug.runs.summary import FEW, Runs
from hlokit.debug.tracing import FileNames, Profiler, TraceFolder, Tracer
from hlokit.errors import HloError, HloNote, HloWarning, UsageError
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.catalog import Entry
from hlokit.formats.picking import Reading
from hlokit.formats.text.literal_printer import format_value
from hlokit.replay.inputs import choose_inputs, sized_for
from hlokit.replay.replaying import replay_snapshot
from hlokit.replay.report import Remark
from hlokit.replay.running import backend_name

Around = Callable[[Runs, Outcome], contextlib.AbstractContextManager[Callable[[str], object]]]


def _quietly(runs: Runs, outcome: Outcome) -> Any:
    return contextlib.nullcontext(outcome.lines.append)


def replay_all(
    *paths: StrPath,
    check: Sequence[str] = (),
    trace: Sequence[str] = (),
    trace_to: str | None = None,
    profile: bool = False,
    full: bool = False,
    output: str | None = None,
    inputs: Sequence[StrPath] = (),
    replicas: int | None = None,
    partitions: int | None = None,
    options: RunOptions | None = None,
    reading: Reading | None = None,
    around: Around = _quietly,
    **replaying: Any,
) -> Runs:
    """Replays the modules in files, and the recorded calls in dump folders, as `hlo run` does.

    The options are the command's, and those of `replay_snapshot`. A module that fails does not stop
    the others. `around(runs, outcome)` gives a context for each replay, which takes the lines of
    `trace` and of the outfeed as they come.
    """
    given = options or RunOptions()
    is_shown = bool(full or trace or profile or replaying.get("runs", 1) > 1)
    runs, outcomes = _planned(
        paths, reading or Reading(), is_shown, bool(replaying.get("reference"))
    )
    is_builtin = backend_name(replaying.get("backend", "builtin")) == "builtin"
    if (check or trace or profile) and not is_builtin:
        raise UsageError("--check, --trace and --profile need the builtin backend")
    if output and runs.total > 1:
        raise UsageError("-o takes the result of one module")
    if trace_to and not trace:
        raise UsageError("--trace-to needs --trace")
    names = FileNames()

    def replay(entry: Entry, outcome: Outcome, say: Callable[[str], object]) -> None:
        snapshot = sized_for(entry.read(True), inputs)
        outcome.data.update(module=snapshot.module.name, call=entry.call)
        limits: Any = {name: getattr(given, name) for name in ("seed", "max_memory", "timeout")}
        chosen = choose_inputs(snapshot, inputs, replicas=replicas, partitions=partitions, **limits)
        outcome.data["inputs"] = chosen.origin
        if chosen.origin == "fake":
            message = f"the arguments are fake data (--seed {given.seed}); --inputs gives real ones"
            outcome.remarks.append(Remark(HloNote(message)))
        if output:
            check_output(output, snapshot, chosen)
        if check:
            outcome.add_check(search(snapshot, chosen, check, given), " or ".join(check))
        profiler = Profiler()
        observers: list[Observer] = [profiler] if profile else []
        if trace:
            folder = trace_to
            if folder and runs.total > 1:
                call = "" if entry.call is None else f".call{entry.call}"
                stem, count = names.take(snapshot.module.name + call)
                folder = os.path.join(folder, f"{stem}+{count}" if count else stem)
            line = TraceFolder(folder).save if folder else str
            observers.append(Tracer(snapshot.module, trace, lambda traced: say(line(traced))))
        watched = dataclasses.replace(
            given,
            observer=Observers(observers) if observers else given.observer,
            outfeed=given.outfeed or (lambda x: say(f"outfeed: {format_value(x, full=full)}")),
        )
        options = watched if is_builtin else given
        report = replay_snapshot(snapshot, inputs=chosen, options=options, **replaying)
        report.full = full
        spared = save_result(output, report) if output else None
        outcome.add_replay(report, profiler.report if profile else None, bool(spared or not output))
        outcome.remarks += [spared] if spared else []

    with _holding_back(runs):
        for outcome in outcomes:
            with around(runs, outcome) as say:
                try:
                    if outcome.entry:
                        replay(outcome.entry, outcome, say)
                except UsageError:
                    raise
                except HloError as error:
                    outcome.add_error(error)
            runs.outcomes.append(outcome)
    return runs


def _planned(
    paths: Sequence[StrPath], reading: Reading, is_shown: bool, is_compared: bool
) -> tuple[Runs, list[Outcome]]:
    outcomes: list[Outcome] = []
    files, is_timed = [os.fspath(each) for each in paths], len(paths) == 1
    for file in files:
        try:
            found, is_in_order = reading.rewriting().runs(file)
        except UsageError:
            raise
        except HloError as error:
            outcomes.append(Outcome(file))
            outcomes[-1].add_error(error)
        else:
            outcomes += (Outcome(each.file, each) for each in found)
            is_timed &= is_in_order
    entries = [each.entry for each in outcomes if each.entry]
    has_many = len(entries) > 1 and any(e.is_part or e.file not in files for e in entries)
    is_long = len(entries) > FEW or any(each.compilation.is_dumped for each in entries)
    runs = Runs(
        outcomes=[],
        total=len(outcomes),
        has_many=has_many,
        is_brief=has_many and is_long and not is_shown,
        is_compared=is_compared and len(outcomes) > 1,
        is_timed=is_timed,
    )
    return runs, outcomes


@contextlib.contextmanager
def _holding_back(runs: Runs) -> Iterator[None]:
    """Of a long list, warnings wait for the end, and Ctrl-C still gives what was found."""
    if not runs.is_brief:
        yield
        return
    with warnings.catch_warnings(record=True) as caught, contextlib.suppress(KeyboardInterrupt):
        yield
    found = (w if isinstance(w := e.message, HloWarning) else HloWarning(str(w)) for e in caught)
    runs.warnings = list({each.message: each for each in found}.values())
