"""Finding the XLA pass that changes a module's answer, from a dump of the module after each."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.backends.interface import Backend, RunOptions
from hlokit.debug.disagreement import Judge, Trial
from hlokit.errors import HloError, shorten
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.catalog import Compilation, catalog
from hlokit.formats.dumps.choosing import one_program
from hlokit.formats.dumps.names import BEFORE
from hlokit.formats.files import blaming
from hlokit.formats.loading import load
from hlokit.formats.text.print_options import PrintOptions
from hlokit.formats.text.printer import to_text
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.replay.comparison import Comparison
from hlokit.replay.inputs import choose_inputs
from hlokit.replay.running import run_devices
from hlokit.replay.sharded import join_results, split_arguments
from hlokit.replay.timing import replay
from hlokit.reports import Lines, Report, Section

_STEP = re.compile(
    r"(?:\d+\.)?(module_\d+)\..*?\.(\d{4,})\.(?:(.*)\.)?after_(.+?)\.before_([^.]+).*"
)
_NUMBERS = r"(?<=[a-z_])(\.\d+|\.clone)+"  # in names, which a pass may give anew
_MOST_CHANGES = 8  # lines that are shown on each side
_WIDEST = 200


class Step(NamedTuple):
    """What the name of a pass's dump says."""

    pipeline: str
    name: str
    next: str

    @staticmethod
    def of_all(dumps: Sequence[Path]) -> list[Step]:
        matches = filter(None, (_STEP.fullmatch(each.name) for each in dumps))
        return [Step(each[3] or "", each[4], each[5]) for each in matches]

    @staticmethod
    def passes(steps: Sequence[Step]) -> list[str]:
        """Their names, without those of pipelines within pipelines."""
        pipelines = {"pipeline-start", *(each.pipeline for each in steps)}
        return [name for name in dict.fromkeys(x.name for x in steps) if name not in pipelines]


@dataclasses.dataclass(frozen=True, repr=False)
class FaultyPass(Report):
    """The XLA pass that first changes a module's answer, and the dumps on either side of it."""

    name: str
    pipeline: str
    before: Path  # the last dump that gives the original answer
    after: Path
    comparison: Comparison
    skipped: tuple[Path, ...]  # dumps between the two that could not be run
    changes: tuple[str, ...] = ()  # the lines that it took away, with "-", and added, with "+"
    is_kept: bool = True  # whether the dumps still exist

    def _sections(self, top: int | None) -> Iterator[Section]:
        skipped = (path if self.is_kept else Step.of_all([path])[0].name for path in self.skipped)
        lines = [f"  could not be run, so may hold the fault: {each}" for each in skipped]
        if self.is_kept:
            lines = [f"  before  {self.before}", *lines, f"  after   {self.after}"]
        for sign in "-+":
            changed = [each for each in self.changes if each.startswith(sign)]
            lines += (f"  {shorten(each, _WIDEST)}" for each in changed[:_MOST_CHANGES])
            if changed[_MOST_CHANGES:]:
                lines.append(f"  {sign} and {len(changed) - _MOST_CHANGES:,} more lines")
        if self.is_kept:
            lines += str(self.comparison).split("\n")
        yield [
            f"the answer changes after pass '{self.name}', in pipeline '{self.pipeline}'",
            Lines(lines),
        ]

    def _data(self, top: int | None) -> Any:
        return {
            "pass": self.name,
            "pipeline": self.pipeline,
            "before": str(self.before) if self.is_kept else None,
            "after": str(self.after) if self.is_kept else None,
            "skipped": [str(each) if self.is_kept else each.name for each in self.skipped],
            "changes": self.changes,
            "comparison": self.comparison,
        }


def bisect_passes(
    folder: StrPath,
    *,
    module: str | None = None,
    inputs: Sequence[StrPath] = (),
    backend: str | Backend = "builtin",
    rtol: float | None = None,
    atol: float | None = None,
    options: RunOptions | None = None,
    on_test: Callable[[], object] = lambda: None,
) -> list[FaultyPass]:
    """For each module in the folder whose answer changes, the first pass after which it does.

    The folder is dumped with `--xla_dump_hlo_pass_re=.*`. Arguments come from the files `inputs`,
    or else from the module's snapshot in the folder, or else are fake. `module` picks one, as
    `load`'s does.
    """
    judge = Judge(backend, backend, options or RunOptions(), rtol, atol, lambda _: on_test())
    trials = trials_of_passes(judge, folder, module, inputs)
    return [found for trial, dumps, _ in trials if (found := first_faulty(trial, dumps))]


def trials_of_passes(
    judge: Judge, folder: StrPath, module: str | None, inputs: Sequence[StrPath]
) -> Iterator[tuple[Trial, list[Path], Snapshot | None]]:
    """For each module: a trial of it from before the passes, their dumps, and a recorded call."""
    if judge.options.fake_constants:
        raise HloError(
            "passes fold constants, so fake ones would differ from dump to dump: "
            "dump again with --xla_dump_large_constants"
        )
    if not (modules := pass_dumps(folder, module)):
        message = "there are no dumps of passes here: dump with --xla_dump_hlo_pass_re=.*"
        raise HloError(message, file=str(folder))
    for compilation, dumps in modules.items():
        recorded = compilation.calls[0].read(True) if compilation.calls else None
        start = Snapshot(load(dumps[0]))
        if recorded:
            start.arguments, start.device_arguments = recorded.arguments, recorded.device_arguments
        chosen = choose_inputs(start, inputs, seed=judge.options.seed)
        yield Trial(judge, start.module, chosen), dumps, recorded


def pass_dumps(folder: StrPath, module: str | None) -> dict[Compilation, list[Path]]:
    """For each compilation whose passes were dumped, its files in the order of those passes."""
    with blaming(str(folder)):
        compilations = catalog(folder)
        chosen = compilations if module is None else one_program(compilations, module)[-1:]
    found = {}
    for compilation in chosen:
        files = {each.stage: Path(each.file) for each in compilation.stages}
        if steps := [path for path in files.values() if _STEP.fullmatch(path.name)]:
            found[compilation] = [files[BEFORE], *steps] if BEFORE in files else steps
    return found


def first_faulty(start: Trial, dumps: list[Path]) -> FaultyPass | None:
    """The dumps are run on the trial's reference."""
    judge, runnable = start.judge, list(dumps)
    options = dataclasses.replace(judge.options, on_finding=None)
    was_whole = is_whole(start.module)

    def change_in(path: Path) -> Comparison | None:
        judge.on_test(f"running the dump after {Step.of_all([path])[0].name}")
        module = load(path)
        if not was_whole or is_whole(module) or stated_partitions(module) == 1:
            results = replay(module, start.inputs, judge.reference, options).results
        else:
            shards = split_arguments(module, start.inputs.devices[0])
            results = [join_results(module, run_devices(module, shards, judge.reference, options))]
        return start.mismatch(start.compare(results))

    # The last dump must run: without its answer, "nothing changed" would be a guess.
    if (change := change_in(dumps[-1])) is None:
        return None
    while len(runnable) > 2:
        middle = len(runnable) // 2
        try:
            seen = change_in(runnable[middle])
        except HloError:
            del runnable[middle]
            continue
        runnable, change = (runnable[: middle + 1], seen) if seen else (runnable[middle:], change)
    before, after = runnable[0], runnable[-1]
    (step,) = Step.of_all([after])
    skipped = tuple(dumps[dumps.index(before) + 1 : dumps.index(after)])
    changes = _changes(load(before), load(after))
    return FaultyPass(step.name, step.pipeline, before, after, change, skipped, changes)


def _changes(old: Module, new: Module) -> tuple[str, ...]:
    """Shardings count only if nothing else changed, since some passes give every line one."""
    for ignored in (f"{_NUMBERS}|, (sharding|frontend_attributes)=.*", _NUMBERS):
        before, after = _lines(old, ignored), _lines(new, ignored)
        if changes := (*_beyond("-", before, after), *_beyond("+", after, before)):
            break
    return changes


def _lines(module: Module, ignored: str) -> dict[str, list[str]]:
    options = PrintOptions(print_metadata=False, print_backend_config=False)
    lines = defaultdict(list)
    for line in to_text(module, options).split("\n"):
        if line.startswith("  ") and " parameter(" not in line:
            text = line.strip().removeprefix("ROOT ")
            lines[re.sub(ignored, "", text)].append(text)
    return lines


def _beyond(sign: str, ours: dict[str, list[str]], theirs: dict[str, list[str]]) -> list[str]:
    return [f"{sign} {x}" for key, lines in ours.items() for x in lines[len(theirs.get(key, ())) :]]
