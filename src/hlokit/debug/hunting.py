"""`bisect_to_file`: the library's side of `hlo bisect`, for a module or a dump folder."""

from __future__ import annotations

import dataclasses
import importlib.util
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hlokit.analysis.platforms import CPU, written_for
from hlokit.backends.interface import Backend, RunOptions
from hlokit.backends.xla.backend import XlaBackend
from hlokit.debug.bisection import Divergence, find_divergence
from hlokit.debug.disagreement import Judge, Trial
from hlokit.debug.pass_bisection import FaultyPass, first_faulty, pass_dumps, trials_of_passes
from hlokit.debug.reproducer.writing import note_outcome, write_reproducer
from hlokit.errors import HloError, HloNote, UsageError
from hlokit.formats.atomic import StrPath, unused_name
from hlokit.formats.dumps.folders import is_folder
from hlokit.formats.loading import load
from hlokit.formats.overwriting import refuse_overwriting
from hlokit.formats.picking import Reading
from hlokit.formats.saving import holds_data, is_script, save
from hlokit.formats.sources import Source, as_snapshot
from hlokit.formats.text.print_options import PrintOptions
from hlokit.formats.text.printer import to_text
from hlokit.ir.snapshot import Snapshot
from hlokit.replay.inputs import choose_inputs, sized_for
from hlokit.replay.replaying import replay_snapshot
from hlokit.replay.rounding import platform_of
from hlokit.replay.running import backend_name, backend_named
from hlokit.reports import Finding, ListReport, Section

_CODE_ALONE = PrintOptions(print_metadata=False, print_large_constants=True)


class Bisection(ListReport[Divergence | FaultyPass | Finding]):
    """What `bisect_to_file` found. It is empty if all is well."""

    all_clear = ""

    def _sections(self, top: int | None) -> Iterator[Section]:
        for each in self:
            yield from [each] if isinstance(each, Finding) else each._sections(top)
        if not self:
            yield self.all_clear


def bisect_to_file(
    source: Source,
    output: StrPath | None = None,
    *,
    inputs: Sequence[StrPath] = (),
    backend: str | Backend = "xla",
    reference: str | Backend = "builtin",
    rtol: float | None = None,
    atol: float | None = None,
    replicas: int | None = None,
    partitions: int | None = None,
    options: RunOptions | None = None,
    reading: Reading | None = None,
    on_progress: Callable[[str], object] = lambda text: None,
) -> Bisection:
    """Does what `hlo bisect` does, and saves the first part that it finds as a snapshot or script.

    The arguments come from the array files `inputs`, or else the snapshot, or else are fake.
    `reading` picks a module from a folder. `on_progress` is told of each test.
    """
    if output and not (holds_data(output) or is_script(output)):
        raise UsageError("-o names a snapshot or a script, such as part.pb or repro.py")
    tests, reading = itertools.count(1), reading or Reading()
    options = options or RunOptions()
    judge = Judge(
        backend, reference, options, rtol, atol, lambda x: on_progress(f"test {next(tests)}: {x}")
    )
    found = Bisection()
    if isinstance(source, str | os.PathLike) and _has_passes(source, reading):
        _search_passes(found, judge, source, reading.choice.module, inputs)
    else:
        snapshot = sized_for(_read(source, reading), inputs)
        refuse_overwriting(output, snapshot.module.source.file, "what is cut away")
        limits: Any = {name: getattr(options, name) for name in ("seed", "max_memory", "timeout")}
        chosen = choose_inputs(snapshot, inputs, replicas=replicas, partitions=partitions, **limits)
        if chosen.origin == "fake":
            _note(f"the arguments are fake data (--seed {options.seed}); --inputs gives real ones")
        if divergence := find_divergence(Trial(judge, snapshot.module, chosen)):
            found.append(divergence)
        elif not inputs:
            found += _recorded_fault(judge, snapshot)
        found.all_clear = _agreement(judge)
    if output and (part := next((each for each in found if isinstance(each, Divergence)), None)):
        on_progress(f"writing {output}")
        _save(part, output, judge)
    elif output and found and is_script(output):
        _note("no script is written, since the XLA that is here does not show the fault")
    return found


def _has_passes(path: StrPath, reading: Reading) -> bool:
    name, stage, call = reading.choice
    return is_folder(path) and stage is None and call is None and bool(pass_dumps(path, name))


def _read(source: Source, reading: Reading) -> Snapshot:
    """Of a folder, the module from before XLA's passes, since afterwards their faults are in it."""
    if not isinstance(source, str | os.PathLike):
        return as_snapshot(source)
    if (early := reading.unoptimized(source)) is not reading:
        said: list[str] = []
        try:
            snapshot = dataclasses.replace(early, note=said.append).snapshot(source)
        except HloError:
            return reading.snapshot(source)
        constants = (each for each in snapshot.module.instructions() if each.opcode == "constant")
        if not any(each["literal"].is_elided for each in constants):
            for each in said:
                reading.note(each)
            return snapshot
    return reading.snapshot(source)


def _search_passes(
    found: Bisection, judge: Judge, folder: StrPath, name: str | None, inputs: Sequence[StrPath]
) -> None:
    """The dumps show no fault of code generation, so XLA runs each module too, if it is here."""
    is_complete = True
    bisected: set[str] = set()  # a program may have been compiled many times
    for trial, dumps, recorded in trials_of_passes(judge, folder, name, inputs):
        faulty = first_faulty(trial, dumps)
        divergence = None
        if (text := to_text(trial.module, _CODE_ALONE)) in bisected:
            continue
        if _can_repeat(judge, dumps[-1]):
            try:
                divergence = find_divergence(trial)
            except HloError as error:
                is_complete = False
                _note(f"'{trial.module.name}' was not checked on XLA: {error.message}")
        else:
            is_complete = False
        if faulty and divergence and divergence.diagnosis:  # which would say the same again
            diagnosis = dataclasses.replace(divergence.diagnosis, faulty_pass=None)
            divergence = dataclasses.replace(divergence, diagnosis=diagnosis)
        if divergence:
            bisected.add(text)
        found += filter(None, (faulty, divergence))
        if recorded and not (faulty or divergence or inputs):
            found += _recorded_fault(judge, recorded)
    rest = _agreement(judge) if is_complete else "code generation was not checked"
    found.all_clear = f"no pass changes the answer beyond rounding, and {rest}"


def _can_repeat(judge: Judge, last: Path) -> bool:
    backend = backend_named(judge.backend)
    if not isinstance(backend, XlaBackend):
        return backend != backend_named(judge.reference)
    is_here = backend.python or importlib.util.find_spec("jaxlib")
    return bool(is_here) and (written_for(load(last)) or CPU) is platform_of(backend)


def _recorded_fault(judge: Judge, snapshot: Snapshot) -> list[Finding]:
    if snapshot.result is None:
        return []
    given: Any = {"rtol": judge.rtol, "atol": judge.atol, "options": judge.options}
    comparison = replay_snapshot(snapshot, backend=judge.reference, **given).recorded
    if not comparison or comparison.verdict != "mismatch":
        return []
    message = (
        f"the result that was recorded for '{snapshot.module.name}' is wrong, and nothing here "
        "repeats that: bisect where it was recorded, or give that jaxlib with --python"
    )
    return [Finding("recorded", message, notes=str(comparison).split("\n"))]


def _agreement(judge: Judge) -> str:
    return (
        f"{backend_name(judge.backend)} and {backend_name(judge.reference)} agree, up to rounding"
    )


def _save(part: Divergence, output: StrPath, judge: Judge) -> None:
    sides = [judge.backend, judge.reference]
    if part.sides[0] != backend_name(judge.backend):
        sides.reverse()
    if not is_script(output):
        save(part.snapshot, output)
        python = getattr(sides[0], "python", None)
        how = f"xla --python {python}" if python else part.sides[0]
        against = " --reference builtin" if part.snapshot.result is None else ""
        _note(f"wrote {output}; `hlo run {output} --backend {how}{against}` shows the fault")
        return
    given: Any = {"rtol": judge.rtol, "atol": judge.atol, "options": judge.options}
    try:
        trial = write_reproducer(
            part.snapshot, output, backend=sides[0], reference=sides[1], cure=part.cure, **given
        )
    except HloError as error:
        save(part.snapshot, other := unused_name(Path(output).with_suffix(".bisected"), ".pb"))
        raise HloError(f"{error.message}; the case is in {other} instead") from error
    note_outcome(output, trial, sides[0])


def _note(message: str) -> None:
    warnings.warn(HloNote(message), stacklevel=3)
