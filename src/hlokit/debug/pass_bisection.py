"""Finding the XLA pass that changes a module's answer, from a dump of the module after each."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.backends.interface import Backend, RunOptions
from hlokit.debug.disagreement import Judge
from hlokit.errors import HloError
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.catalog import Compilation, catalog
from hlokit.formats.dumps.choosing import one_program
from hlokit.formats.dumps.names import BEFORE
from hlokit.formats.files import blaming
from hlokit.formats.loading import load
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.comparison import Comparison
from hlokit.replay.inputs import choose_inputs
from hlokit.replay.running import run, run_devices
from hlokit.replay.sharded import join_results, split_arguments
from hlokit.reports import Lines, Report, Section

_STEP = re.compile(r"(?:\d+\.)?(module_\d+)\..*?\.(\d{4,})\.(?:(.*)\.)?after_(.+?)\.before_.*")


@dataclasses.dataclass(frozen=True, repr=False)
class FaultyPass(Report):
    """The XLA pass that first changes a module's answer, and the dumps on either side of it."""

    name: str
    pipeline: str
    before: Path  # the last dump that gives the original answer
    after: Path
    comparison: Comparison
    skipped: tuple[Path, ...]  # dumps between the two that could not be run

    def _sections(self, top: int | None) -> Iterator[Section]:
        lines = [
            f"  before  {self.before}",
            *(f"  could not be run, so may hold the fault: {path}" for path in self.skipped),
            f"  after   {self.after}",
            *str(self.comparison).split("\n"),
        ]
        yield [
            f"the answer changes after pass '{self.name}', in pipeline '{self.pipeline}'",
            Lines(lines),
        ]

    def _data(self, top: int | None) -> Any:
        return {
            "pass": self.name,
            "pipeline": self.pipeline,
            "before": str(self.before),
            "after": str(self.after),
            "skipped": list(map(str, self.skipped)),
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
    judge = Judge(backend, backend, options or RunOptions(), rtol, atol)
    if judge.options.fake_constants:
        raise HloError(
            "passes fold constants, so fake ones would differ from dump to dump: "
            "dump again with --xla_dump_large_constants"
        )
    if not (modules := pass_dumps(folder, module)):
        message = "there are no dumps of passes here: dump with --xla_dump_hlo_pass_re=.*"
        raise HloError(message, file=str(folder))
    found = []
    for compilation, dumps in modules.items():
        recorded = compilation.calls[0].read(True) if compilation.calls else None
        start = Snapshot(load(dumps[0]), recorded.arguments if recorded else None)
        chosen = choose_inputs(start, inputs, seed=judge.options.seed)
        if fault := _search(judge, start, chosen.devices[0], dumps, on_test):
            found.append(fault)
    return found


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


def _search(
    judge: Judge,
    start: Snapshot,
    arguments: Sequence[Value],
    dumps: list[Path],
    on_test: Callable[[], object],
) -> FaultyPass | None:
    def answer(module: Module) -> Value:
        """Of whole arrays, on either side of the partitioner."""
        if not is_whole(start.module) or is_whole(module) or stated_partitions(module) == 1:
            return run(module, *arguments, backend=judge.backend, options=judge.options)
        shards = split_arguments(module, arguments)
        return join_results(module, run_devices(module, shards, judge.backend, judge.options))

    expected = answer(start.module)
    runnable = list(dumps)

    def change_in(path: Path) -> Comparison | None:
        on_test()
        return judge.beyond_rounding(answer(load(path)), expected, start.module, arguments)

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
    match = _STEP.fullmatch(after.name)
    assert match
    skipped = tuple(dumps[dumps.index(before) + 1 : dumps.index(after)])
    return FaultyPass(match[4], match[3] or "", before, after, change, skipped)
