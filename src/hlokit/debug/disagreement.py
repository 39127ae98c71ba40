"""Whether a backend gets a module wrong: by more than rounding explains, or by failing on it."""

from __future__ import annotations

import functools
import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hlokit.backends.interface import Backend, RunOptions
from hlokit.errors import HloError, RunError, UsageError, XlaCrashError
from hlokit.ir.module import Module
from hlokit.ir.value import Value
from hlokit.isolation import RejectedError
from hlokit.replay.comparison import Comparison, arrays_of
from hlokit.replay.inputs import Inputs
from hlokit.replay.rounding import SELF, Rounding, coarsest_products, platform_of
from hlokit.replay.running import backend_name, backend_named
from hlokit.replay.timing import TimedRun, replay

WRONG_ANSWER = "a wrong answer"
_SPARE_SECONDS = 60
_PARTICULARS = re.compile(r"\(.*?\)|'.*?'|\S*[\d%]\S*")  # signals, names, shapes and numbers
_AT_WORK = re.compile("while (compiling|running) ")
_SOURCE_LINE = re.compile(r"\w+\.(?:cc|h):\d+")
_TELLING_WORDS = 12


@dataclass(frozen=True)
class Judge:
    backend: str | Backend = "xla"
    reference: str | Backend = "builtin"
    options: RunOptions = field(default_factory=RunOptions)
    rtol: float | None = None
    atol: float | None = None
    on_test: Callable[[str], object] = lambda doing: None


class Trial:
    """A module and its inputs, on which any number of backends are tried against the reference."""

    def __init__(self, judge: Judge, module: Module, inputs: Inputs) -> None:
        self.judge, self.module, self.inputs = judge, module, inputs
        self._options = replace(judge.options, on_finding=None)
        self._timeout = judge.options.timeout
        self._verdicts: dict[bytes, Comparison] = {}

    @functools.cached_property
    def expected(self) -> TimedRun:
        try:
            return replay(self.module, self.inputs, self.judge.reference, self._options)
        except (XlaCrashError, RejectedError) as error:
            message = f"the reference, {backend_name(self.judge.reference)}, gives no answer"
            raise RunError(f"{message}: {error.message}", file=error.file) from error

    def fault(self) -> Comparison | None:
        """What is wrong with the judge's own backend. Raises where there is no verdict."""
        if backend_named(self.judge.backend) == backend_named(self.judge.reference):
            raise UsageError(f"{SELF}: give another backend or reference")
        return self.mismatch(self._own)

    @functools.cached_property
    def _own(self) -> Comparison:
        return self.of(self.judge.backend)

    def mismatch(self, comparison: Comparison) -> Comparison | None:
        if comparison.verdict == "unjudged":
            raise RunError(str(comparison), file=self.module.source.file)
        return None if comparison.matches else comparison

    def of(self, backend: str | Backend) -> Comparison:
        """Where XLA crashes or refuses what the reference runs, that is the `problem`."""
        options, start = replace(self._options, timeout=self._timeout), time.monotonic()
        try:
            results = replay(self.module, self.inputs, backend, options).results
        except (XlaCrashError, RejectedError) as error:
            if not _AT_WORK.search(error.message):  # a worker that cannot start has seen no module
                raise
            self.expected  # noqa: B018
            return Comparison(problem=error.message)
        finally:  # without some pass, a program may never end
            self._timeout = self._timeout or _SPARE_SECONDS + 100 * (time.monotonic() - start)
        return self.compare(results)

    def passes(self, backend: str | Backend) -> bool:
        try:
            return self.of(backend).matches
        except HloError:
            return False

    def compare(self, results: Value) -> Comparison:
        """A search meets the same few answers again and again, and each is judged once."""
        digest = hashlib.sha256()
        for array in arrays_of(results):
            digest.update(repr((array.shape, array.dtype)).encode() + array.tobytes())
        if (key := digest.digest()) not in self._verdicts:
            tolerances = (self.judge.rtol, self.judge.atol)
            expected = self.expected.results
            self._verdicts[key] = self._rounding.compare(results, expected, *tolerances)
        return self._verdicts[key]

    @functools.cached_property
    def _rounding(self) -> Rounding:
        hardware = coarsest_products(map(platform_of, (self.judge.backend, self.judge.reference)))
        plain = self.expected if self.expected.backend == "builtin" else None
        return Rounding(self.module, self.inputs, self._options, hardware, plain)


def with_suspect_first(
    trial: Trial, fault: Comparison
) -> tuple[Trial, Comparison, tuple[str, ...]]:
    """Between two versions of XLA, either may be the wrong one. A note tells what the builtin
    engine says, and if that is the reference, the two change places."""
    judge = trial.judge
    sides = (judge.backend, judge.reference)
    if fault.problem or "builtin" in map(backend_name, sides):
        return trial, fault, ()
    third = Trial(replace(judge, reference="builtin"), trial.module, trial.inputs)
    right = next(filter(third.passes, sides), None)
    if right is None:
        return trial, fault, ()
    if right is judge.backend:
        swapped = replace(judge, backend=judge.reference, reference=judge.backend)
        trial = Trial(swapped, trial.module, trial.inputs)
    note = f"the builtin engine agrees with {backend_name(right)}"
    return trial, trial.fault() or fault, (note,)


def symptom(fault: Comparison) -> str | None:
    """What a smaller case has in common with this one, if it fails in the same way."""
    if fault.verdict != "mismatch":
        return None
    return gist(fault.problem) if fault.problem else WRONG_ANSWER


def gist(message: str) -> str:
    """Of a failure: the line of XLA that it names, or else its words without their particulars."""
    if line := _SOURCE_LINE.search(message):
        return line[0]
    if message.startswith("XLA crashed") and "LLVM ERROR" not in message:
        message = message.partition(":")[0]  # spoiled memory ends a process in many ways
    return " ".join(_PARTICULARS.sub("", message.partition("\n")[0]).split()[:_TELLING_WORDS])
