"""The judge: whether rounding explains a difference between two results of one module.

The module is run again with random errors wherever it rounds, and each element is held against what
those runs do to it. The runs stop as soon as all is explained, so a healthy result needs few.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

from hlokit.analysis.paths import paths_of
from hlokit.analysis.platforms import Platform, platform_named
from hlokit.backends.interface import Backend, RunOptions
from hlokit.custom_calls.functions import supplied_targets
from hlokit.errors import HloError
from hlokit.ir.element_type import ElementType
from hlokit.ir.module import Module
from hlokit.ir.value import Array, Value, shape_of
from hlokit.replay.comparison import (
    Comparison,
    OutputComparison,
    arrays_of,
    compare_arrays,
    difference,
    same,
    worst_at,
)
from hlokit.replay.inputs import Inputs
from hlokit.replay.oracle import settled_copy
from hlokit.replay.shaking import Shaker
from hlokit.replay.spread import Spread
from hlokit.replay.timing import TimedRun, replay
from hlokit.replay.unwritten import UnwrittenMemory

SELF = "a backend was compared with itself"
CHAOS = "rounding leaves it no right digit"
_FINE = 1e-6  # a step under this is f32's or f64's
_SEEDS = 12  # so that few elements, even of coin flips, come out the same with all
_NEARLY_ALL = 0.75  # of a result that is all noise, some elements look right by luck
_FEW_ULPS = 4  # of f32 or f64, which need no run to explain them
_PATIENCE = 12  # runs that explain nothing more, before a difference is a fault
_MOST_RUNS = 96
_QUIET_RUNS = 6  # after which the errors grow, to find the elements that seldom jump
_LOUDER = 1.8
_LEAST_SECONDS = 10


class Rounding:
    """Judges results that `module` gave for `inputs`.

    `hardware` is how either side rounded its products, as `emulate_products` takes it. `plain` is
    the builtin engine's run, if the caller has it. `is_unwritten` says that a result is known to
    depend on memory that a kernel never wrote, so that even equal elements may prove nothing.
    `narrowed` is as `Shaker` takes it.
    """

    def __init__(
        self,
        module: Module,
        inputs: Inputs,
        options: RunOptions,
        hardware: str | None = None,
        plain: TimedRun | None = None,
        is_unwritten: bool = False,
        narrowed: Container[ElementType] = (),
    ) -> None:
        self._module, self._inputs, self._hardware = module, inputs, hardware
        self._options = dataclasses.replace(options, observer=None, outfeed=None, on_finding=None)
        self._plain, self._is_unwritten, self._narrowed = plain, is_unwritten, narrowed

    def compare(
        self,
        actual: Value,
        expected: Value,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Comparison:
        """The verdict. If a tolerance is given, the tolerances alone decide, as in `compare`."""
        ours, theirs = arrays_of(actual), arrays_of(expected)
        is_given = rtol is not None or atol is not None
        tolerances = (rtol, atol) if is_given else (0, 0)
        comparison = compare_arrays(ours, theirs, paths_of(self._module).outputs, *tolerances)
        floats = [e for e, x in zip(comparison.outputs, theirs) if shape_of(x).element_type.step]
        if _is_lost([x if x.unjudged == x.size else x._replace(unjudged=0) for x in floats]):
            comparison = dataclasses.replace(comparison, unchecked="it is NaN on both sides")
        if comparison.unchecked and comparison.verdict != "mismatch":
            return comparison
        all_nan = comparison.unchecked
        if comparison.problem or (comparison.matches and not self._is_unwritten):
            return comparison
        try:
            with np.errstate(all="ignore"):
                comparison, ours = self._without_chance(comparison, ours, theirs, tolerances)
                if not (is_given or comparison.unchecked):
                    comparison = self._judged(comparison.outputs, ours, theirs)
                return dataclasses.replace(comparison, unchecked=all_nan or comparison.unchecked)
        except (HloError, MemoryError) as error:
            reason = error.message if isinstance(error, HloError) else "out of memory"
        outputs = tuple(map(_without_judge, comparison.outputs, ours, theirs))
        return Comparison(outputs, unchecked=f"a run to measure rounding failed: {reason}")

    def tolerances(self, actual: Value, expected: Value, verdict: Comparison) -> list[Array]:
        """How far each element may be from `expected`, for a script that has no judge to ask.

        They pass what the `verdict` on `actual` passed, and fail what it failed.
        """
        pairs = list(zip(arrays_of(actual), arrays_of(expected)))
        spreads = [self._spread(at, *pair) for at, pair in enumerate(pairs)]
        with np.errstate(all="ignore"):
            for sample, louder in itertools.islice(self._samples(only_sums=False), _PATIENCE):
                for spread, array in zip(spreads, sample):
                    spread.add(array, louder)
            return [spread.tolerance(output) for spread, output in zip(spreads, verdict.outputs)]

    def _without_chance(
        self,
        comparison: Comparison,
        ours: list[Array],
        theirs: list[Array],
        tolerances: tuple[float | None, float | None],
    ) -> tuple[Comparison, list[Array]]:
        """Sets aside the elements that hang on the seed, as those of `rng` and of stubs do, or on
        memory that a kernel never wrote."""
        opcodes = {each.opcode for each in self._module.instructions()}
        is_stubbed = self._options.stub_custom_calls and "custom-call" in opcodes
        is_drawn = is_stubbed or opcodes & {"rng", "rng-get-and-update-state"}
        inputs = self._inputs
        memory = UnwrittenMemory(self._module, self._options, inputs.replicas, inputs.partitions)
        drawn = memory.elements(inputs.devices, ours)
        if not (is_drawn or any(each.any() for each in drawn)):
            return comparison, ours
        cause = "memory that a kernel never wrote"
        if is_drawn:
            cause = "stubbed custom calls" if is_stubbed else "random numbers"
            copy, first = settled_copy(self._module, self._options), arrays_of(self._run.results)
            for seed in range(1, _SEEDS + 1):
                for mask, one, other in zip(drawn, first, self._rerun(copy, seed)):
                    is_alike = one.shape == other.shape == mask.shape
                    mask |= ~same(one, other) if is_alike else True
        ours = [np.where(mask, e, a) for mask, a, e in zip(drawn, ours, theirs)]
        paths = [each.path for each in comparison.outputs]
        rest = compare_arrays(ours, theirs, paths, *tolerances).outputs
        counts = (int((mask & (e == e)).sum()) for mask, e in zip(drawn, theirs))  # but for NaNs
        outputs = tuple(x._replace(unjudged=x.unjudged + n) for x, n in zip(rest, counts))
        unchecked = f"it hangs on {cause}" if _is_lost(outputs) else None
        return Comparison(outputs, unchecked=unchecked), ours

    def _judged(
        self, outputs: Sequence[OutputComparison], ours: list[Array], theirs: list[Array]
    ) -> Comparison:
        judged = list(map(_without_runs, outputs, theirs))
        differing = [at for at, each in enumerate(judged) if each.mismatches and self._step]
        spreads = {at: self._spread(at, ours[at], theirs[at]) for at in differing}
        self._explain(spreads, sum(each.size for each in judged))
        for at, spread in spreads.items():
            if (wrong := spread.wrong()).size:
                first = worst_at(ours[at], theirs[at], wrong[0])
                judged[at] = judged[at]._replace(mismatches=wrong.size, first=first)
            elif pattern := spread.pattern():
                judged[at] = judged[at]._replace(pattern=pattern)
            else:
                judged[at] = _explained(judged[at], judged[at].unjudged + spread.unjudged())
        if spreads and _is_lost(judged) and all(each.is_scattered() for each in spreads.values()):
            return Comparison(tuple(judged), unchecked=CHAOS)
        return Comparison(tuple(judged))

    def _explain(self, spreads: dict[int, Spread], size: int) -> None:
        """Takes runs until every difference is explained, or more of them are unlikely to help."""
        pending = dict(spreads)
        for only_sums in (True, False):
            left, idle = math.inf, 0
            for sample, louder in self._samples(only_sums) if pending else ():
                for at, spread in pending.items():
                    spread.add(sample[at], louder)
                del sample
                # Where many digits are lost, it takes more runs to tell whether any are left.
                is_noisy = 5 * sum(max(x.lost(), x.lost(-1)) for x in spreads.values()) > size
                pending = {
                    at: spread
                    for at, spread in pending.items()
                    if (is_noisy and spread.runs < _QUIET_RUNS) or not spread.is_settled()
                }
                count = sum(each.suspects.size for each in pending.values())
                is_progress = count < left * (0.4 if only_sums else 0.75)
                left, idle = (count, 0) if is_progress else (left, idle + 1)
                # Where many elements jump, the last of them do so only in a rare run.
                jumps = sum(each.late for each in spreads.values())
                patience = _PATIENCE + 4 * math.log2(max(jumps / (count or 1), 1))
                if not pending or idle > (0 if only_sums else patience):
                    break

    def _samples(self, only_sums: bool) -> Iterator[tuple[list[Array], float]]:
        """Each with how much louder than usual its errors were."""
        supplied = supplied_targets(self._options.custom_calls)
        copy = settled_copy(self._module, self._options)
        shaker = Shaker(
            copy, supplied, self._hardware, only_sums=only_sums, narrowed=self._narrowed
        )
        if only_sums and not shaker.rounds:
            return
        for number in range(_MOST_RUNS):
            seed = 2 * number + only_sums
            shaker.reseed(seed, louder := _LOUDER if number >= _QUIET_RUNS else 1)
            yield self._rerun(copy, 0), louder

    def _rerun(self, module: Module, later_seed: int) -> list[Array]:
        # With other errors, a loop may never meet its condition.
        seconds = self._run.compile_seconds + self._run.run_seconds[0]
        options = dataclasses.replace(
            self._options,
            seed=self._options.seed + later_seed,
            timeout=self._options.timeout or _LEAST_SECONDS + 200 * seconds,
        )
        return arrays_of(replay(module, self._inputs, "builtin", options).results)

    def _spread(self, at: int, actual: Array, expected: Array) -> Spread:
        # The errors of f32 are so small that a wide margin for luck hides no fault that matters.
        most_luck = 2048 if self._step < _FINE and not self._hardware else 4
        return Spread(actual, expected, arrays_of(self._run.results)[at], most_luck)

    @functools.cached_property
    def _run(self) -> TimedRun:
        return self._plain or replay(self._module, self._inputs, "builtin", self._options)

    @functools.cached_property
    def _step(self) -> float:
        """The coarsest among the module's floats, or 0 if it has none."""
        shapes = {each.shape for each in self._module.instructions()}
        types = {leaf.element_type for shape in shapes for _, leaf in shape.leaves()}
        return max(each.step for each in types)


def platform_of(backend: str | Backend) -> Platform | None:
    return platform_named(getattr(backend, "platform", None))


def coarsest_products(
    platforms: Iterable[Platform | None], emulate: str | None = None
) -> str | None:
    """The mode of `emulate_products` that covers all of them."""
    modes = {emulate, *(each.emulate for each in platforms if each)}
    return next((each for each in ("tpu", "tf32") if each in modes), None)


def _is_lost(outputs: Sequence[OutputComparison]) -> bool:
    size = sum(each.size for each in outputs)
    return sum(each.unjudged for each in outputs) >= _NEARLY_ALL * size > 0


def _explained(output: OutputComparison, unjudged: int) -> OutputComparison:
    return output._replace(mismatches=0, first=None, rounding=True, unjudged=unjudged)


def _without_runs(output: OutputComparison, expected: Array) -> OutputComparison:
    is_fine = 0 < shape_of(expected).element_type.step < _FINE
    is_near = is_fine and output.ulp and output.ulp.error <= _FEW_ULPS
    return _explained(output, output.unjudged) if is_near else output


def _without_judge(output: OutputComparison, actual: Array, expected: Array) -> OutputComparison:
    """Only a NaN or an infinity on one side is then known to be wrong."""
    wrong = np.flatnonzero(~np.isfinite(difference(actual.ravel(), expected.ravel())))
    return output._replace(
        mismatches=wrong.size,
        first=worst_at(actual, expected, wrong[0]) if wrong.size else None,
        unjudged=output.unjudged + output.mismatches - wrong.size,
    )
