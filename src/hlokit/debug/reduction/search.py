"""The reducer's search: each strategy on large chunks of its sites, then on smaller ones."""

from __future__ import annotations

import hashlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from hlokit.backends.interface import RunOptions
from hlokit.debug.cutting import needs_devices, on_one_device
from hlokit.debug.reduction.case import Case
from hlokit.debug.reduction.dimensions import sizes_in
from hlokit.debug.reduction.strategies import STRATEGIES, Strategy, resizing
from hlokit.errors import HloError
from hlokit.formats.sources import Source, as_snapshot
from hlokit.formats.text.printer import to_text
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.passes.dce import dce
from hlokit.replay.comparison import arrays_of
from hlokit.verifier import verify

Subject = TypeVar("Subject", Module, Snapshot)
_UNITS = (1, 2, 8)  # a fault may need a size to be a multiple of one of these


class Progress(NamedTuple):
    best: Any  # a Module or a Snapshot, as `reduce` was given
    improved: bool  # whether `best` is new
    instructions: int
    tests: int
    strategy: str


def reduce(
    subject: Subject | Source,
    is_interesting: Callable[[Subject], object],
    *,
    seed: int = 0,
    jobs: int = 1,
    max_tests: int | None = None,
    options: RunOptions | None = None,
    on_progress: Callable[[Progress], object] = lambda progress: None,
) -> Subject:
    """The smallest module found that is still interesting; a snapshot keeps arguments that fit.

    Any source but a module is taken as a snapshot.
    `is_interesting` sees only valid modules, from `jobs` threads at once. The result depends on
    the seed and not on `jobs`. `options` are for the builtin engine, which supplies the values
    of what is cut away.
    """
    options = options or RunOptions(timeout=60)
    subject = subject if isinstance(subject, Module) else as_snapshot(subject)
    module = subject.module if isinstance(subject, Snapshot) else subject
    verify(module, allow_mixed_precision=True)

    def present(case: Case) -> Any:
        return (
            Snapshot(case.module, case.arguments) if isinstance(subject, Snapshot) else case.module
        )

    case = Case(
        module.clone(), subject.arguments if isinstance(subject, Snapshot) else None, options
    )
    if not is_interesting(present(case)):
        raise HloError(
            "the original is not interesting, so there is nothing to reduce",
            file=module.source.file,
        )

    def announce(search: _Search, improved: bool, strategy: str) -> None:
        size = sum(map(len, search.best.module.computations))
        on_progress(Progress(present(search.best), improved, size, search.tests, strategy))

    pool = ThreadPoolExecutor(jobs)
    try:
        search = _Search(
            case, lambda each: is_interesting(present(each)), announce, pool, jobs, seed, max_tests
        )
        announce(search, True, "")
        while any([search.apply(each) for each in STRATEGIES]) or search.least_sizes():  # noqa: C419
            pass
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C is prompt
    best: Subject = present(search.best)
    return best


class _Search:
    def __init__(
        self,
        case: Case,
        test: Callable[[Case], object],
        announce: Callable[[_Search, bool, str], None],
        pool: Executor,
        jobs: int,
        seed: int,
        max_tests: int | None,
    ) -> None:
        self.best = case
        self.tests = 1
        self._test = test
        self._announce = announce
        self._pool = pool
        self._jobs = jobs
        self._random = random.Random(seed)
        self._max_tests = max_tests
        self._dull: set[bytes] = set()

    def apply(self, strategy: Strategy) -> bool:
        """Whether the strategy made the best case smaller."""
        start = self.best
        sites = strategy.sites(start)
        size = len(sites)
        while size and self._budget():
            chunks = [sites[at : at + size] for at in range(0, len(sites), size)]
            self._random.shuffle(chunks)
            if self._take_first(strategy, chunks):
                sites = strategy.sites(self.best)
                size = min(size, len(sites))
            else:
                size = (size + 1) // 2 if size > 1 else 0
        return self.best is not start

    def least_sizes(self) -> bool:
        """Halving leaves each size at up to twice the least at which the fault starts."""
        start = self.best
        for size in sizes_in(start.module):
            for unit in _UNITS:
                if size % unit == 0 and size > unit and self._resize(size, size - unit):
                    dull, least = size // 2 // unit, size // unit - 1
                    while least - dull > 1:
                        middle = (dull + least) // 2
                        if self._resize(least * unit, middle * unit):
                            least = middle
                        else:
                            dull = middle
                    break
        return self.best is not start

    def _resize(self, size: int, smaller: int) -> bool:
        strategies = (resizing(size, smaller, with_multiples=each) for each in (False, True))
        return any(self._take_first(each, [[None]]) for each in strategies)

    def _budget(self) -> int:
        return (
            self._jobs
            if self._max_tests is None
            else max(0, min(self._jobs, self._max_tests - self.tests))
        )

    def _take_first(self, strategy: Strategy, chunks: Sequence[Sequence[Any]]) -> bool:
        candidates = self._candidates(strategy, chunks)
        while batch := list(itertools.islice(candidates, self._budget())):
            verdicts = list(self._pool.map(self._test, (case for _, case in batch)))
            self.tests += len(batch)
            self._dull.update(key for (key, _), verdict in zip(batch, verdicts) if not verdict)
            winner = next((case for (_, case), verdict in zip(batch, verdicts) if verdict), None)
            self.best = winner or self.best
            self._announce(self, winner is not None, strategy.name)
            if winner:
                return True
        return False

    def _candidates(
        self, strategy: Strategy, chunks: Sequence[Sequence[Any]]
    ) -> Iterator[tuple[bytes, Case]]:
        for chunk in chunks:
            try:
                case = strategy.apply(self.best, chunk)
                if case is self.best:
                    continue
                _tidy(case)
                if case.cost >= self.best.cost:
                    continue
                verify(case.module, allow_mixed_precision=True)
            except HloError:
                continue
            digest = hashlib.sha256(to_text(case.module).encode(errors="surrogateescape"))
            for array in arrays_of(case.arguments or ()):
                digest.update(array.tobytes())
            if digest.digest() not in self._dull:
                yield digest.digest(), case


def _tidy(case: Case) -> None:
    """Drops dead code and the entry's unused parameters, and devices that have nothing to share."""
    dce(case.module)
    if not needs_devices(case.module):
        on_one_device(case.module)
    entry = case.module.entry
    for parameter in reversed(entry.parameters):
        if not (parameter.users or parameter.control_successors or parameter is entry.root):
            number = parameter["number"]
            entry.remove(parameter)
            case.module.forget_signature()
            if case.arguments is not None:
                case.arguments = case.arguments[:number] + case.arguments[number + 1 :]
