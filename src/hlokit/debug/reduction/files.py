"""Reducing with a ready-made test and saving as it goes: the library's side of `hlo reduce`."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hlokit.backends.interface import Backend, RunOptions
from hlokit.debug.cure.diagnosis import Diagnosis
from hlokit.debug.disagreement import Judge
from hlokit.debug.reduction.case import freeze_arguments
from hlokit.debug.reduction.dimensions import sizes_in
from hlokit.debug.reduction.interest import SameFault, ShellTest, makes_nan
from hlokit.debug.reduction.search import Progress, reduce
from hlokit.debug.reproducer.writing import note_outcome, write_reproducer
from hlokit.errors import HloError, UsageError
from hlokit.fake_data.arguments import with_fake_constants
from hlokit.formats.atomic import StrPath, unused_name
from hlokit.formats.overwriting import refuse_overwriting
from hlokit.formats.saving import holds_data, is_script, save
from hlokit.formats.sources import as_snapshot
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.replay.comparison import Comparison
from hlokit.reports import Report, Section
from hlokit.verifier import verify

_SPARE_SECONDS = 3
_VALUES_TIMEOUT = 60.0  # for the runs that supply the values of what is cut away


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Reduction(Report):
    """The smallest case that `reduce_to_file` found, and how many tests that took."""

    best: Snapshot
    original_instructions: int
    instructions: int
    tests: int
    trial: Comparison | None = None
    """Where the output is a script, what `write_reproducer` returned."""
    output: str = ""
    diagnosis: Diagnosis | None = None
    """Of a fault of XLA's: what cures the original, and also every smaller case that was kept."""

    def _sections(self, top: int | None) -> Iterator[Section]:
        sizes = ", ".join(f"{each:,}" for each in self._sizes)
        summary = (
            f"reduced {self.original_instructions} instructions to {self.instructions} "
            f"in {self.tests} tests: {self.output}"
        )
        yield [summary, f"the sizes of dimensions that are left: {sizes}"] if sizes else summary
        if self.diagnosis:
            yield from self.diagnosis._sections(top)

    @property
    def _sizes(self) -> list[int]:
        return sizes_in(self.best.module)

    def _data(self, top: int | None) -> Any:
        keys = ("output", "original_instructions", "instructions", "tests")
        diagnosis = self.diagnosis.to_json() if self.diagnosis else {"cure": None}
        return {key: getattr(self, key) for key in keys} | {"sizes": self._sizes} | diagnosis


def reduce_to_file(
    source: Snapshot | Module | StrPath,
    output: StrPath,
    *,
    test: str | None = None,
    crash: str | None = None,
    disagree: bool = False,
    nan: bool = False,
    backend: str | Backend = "xla",
    reference: str | Backend = "builtin",
    rtol: float | None = None,
    atol: float | None = None,
    jobs: int = 1,
    max_tests: int | None = None,
    options: RunOptions | None = None,
    on_progress: Callable[[Progress], object] = lambda progress: None,
    on_test: Callable[[str], object] = lambda doing: None,
) -> Reduction:
    """Shrinks a snapshot, a module or a file as `hlo reduce` does. `output` holds the best so far.

    Give one test: `test`, a shell command that exits 0 on a candidate's path; or `crash`,
    `disagree` or `nan`, for `crashes`, `disagrees` and `makes_nan`. An empty `crash` stands for the
    original's message. For a fault of XLA's it first finds the cure, telling `on_test` of each
    step, and keeps only cases that yield to it too. Each test gets the timeout of
    `options`, or else about ten times what the original took. An output named `NAME.py` is written
    by `write_reproducer`, once the search ends or is interrupted.
    """
    if (test is not None) + (crash is not None) + disagree + nan != 1:
        raise UsageError("give one of --test, --crash, --disagree and --nan")
    original, options = as_snapshot(source), options or RunOptions()
    module, arguments = original.module, original.arguments or None
    refuse_overwriting(output, module.source.file, "what is cut away")
    verify(module, allow_mixed_precision=True)
    if options.fake_constants:
        module = with_fake_constants(module, options.seed)
    same = None
    if disagree or crash is not None:
        judge = Judge(backend, reference, options, rtol, atol, on_test)
        same = SameFault(judge, Snapshot(module, arguments), crash)
        backend, reference = same.judge.backend, same.judge.reference
    diagnosis = same.diagnosis if same else None
    if arguments and not (holds_data(output) or is_script(output)):
        freeze_arguments(module := module.clone(), arguments)
        arguments = None
    # A script takes a compile and several runs to write, which is too slow for every step.
    suffix = ".snapshot.pb" if arguments else ".hlo"
    interim = (
        unused_name(Path(output).with_suffix(".reduced"), suffix) if is_script(output) else output
    )
    shell = ShellTest(test or "", os.path.basename(interim))
    chosen: Callable[..., Any] = same or (makes_nan if nan else shell)
    latest: list[Progress] = []

    def keep(progress: Progress) -> None:
        if progress.improved:
            if interim != output:  # a temporary copy, which is nobody else's to read
                Path(interim).touch(0o600)
            save(progress.best.module if arguments is None else progress.best, interim)
        latest[:] = [progress]
        on_progress(progress)

    def script_of(case: Snapshot) -> Comparison | None:
        if not is_script(output):
            return None
        try:
            given: Any = {"rtol": rtol, "atol": atol, "options": limited, "reference": reference}
            cure = diagnosis.cure if diagnosis else None
            trial = write_reproducer(case, output, backend=backend, cure=cure, **given)
        except HloError as error:
            raise HloError(f"{error.message}; the case is in {interim} instead") from error
        os.remove(interim)
        note_outcome(output, trial, backend)
        return trial

    limited = dataclasses.replace(options, timeout=options.timeout or _VALUES_TIMEOUT)
    try:
        best = reduce(
            Snapshot(module, arguments),
            _paced(chosen, options),
            seed=options.seed,
            jobs=jobs,
            max_tests=max_tests,
            options=limited,
            on_progress=keep,
        )
    except KeyboardInterrupt:
        shell.stop()  # now, as a script takes a while
        if latest:
            script_of(latest[0].best)
        raise
    finally:
        shell.stop()
    size, (last,) = sum(map(len, original.module.computations)), latest
    return Reduction(
        best=best,
        original_instructions=size,
        instructions=last.instructions,
        tests=last.tests,
        trial=script_of(best),
        output=os.fspath(output),
        diagnosis=diagnosis,
    )


def _paced(test: Callable[..., object], options: RunOptions) -> Callable[[Snapshot], object]:
    """An error on the original is the user's to see; on a candidate it only means no. Edits
    make endless loops, so with no timeout candidates get one from the original's time."""
    later: list[RunOptions] = []

    def paced(candidate: Snapshot) -> object:
        if not later:
            start = time.monotonic()
            verdict = test(candidate, options=options)
            timeout = options.timeout or _SPARE_SECONDS + 10 * (time.monotonic() - start)
            later.append(dataclasses.replace(options, timeout=timeout))
            return verdict
        try:
            return test(candidate, options=later[0])
        except HloError:
            return False

    return paced
