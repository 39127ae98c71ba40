"""Comparing two results array by array, where no module says how far rounding can move them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from hlokit.analysis.paths import paths_of
from hlokit.errors import HloError
from hlokit.ir.element_type import ElementType
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import TOKEN, Array, Value, leaves, shape_of
from hlokit.reports import Lines, Report, Section

_RTOL = {
    ElementType.F64: 1e-9,
    ElementType.F32: 1e-3,
    ElementType.F16: 1e-2,
    ElementType.BF16: 5e-2,
}
_MOST_NOISY = 4
BLOCK = 1 << 16  # elements widened at a time, so that they stay in the cache


class Worst(NamedTuple):
    """The largest error by one measure, and where it is."""

    error: float
    element: tuple[int, ...]
    actual: complex
    expected: complex

    def __str__(self) -> str:
        return f"{self.error:.3g} at {list(self.element)} ({self.actual} against {self.expected})"


class OutputComparison(NamedTuple):
    """One array of a result. The errors are None where the two are equal throughout."""

    output: int  # counting arrays, depth first
    shape: str
    size: int
    mismatches: int
    rtol: float = 0.0
    atol: float = 0.0
    first: Worst | None = None  # of the mismatches, with its absolute error
    absolute: Worst | None = None
    relative: Worst | None = None
    ulp: Worst | None = None
    rounding: bool = False  # whether they differ, but by no more than rounding explains
    path: str | None = None  # what the user's function calls it
    unjudged: int = 0  # elements that are NaN on both sides, or in which rounding leaves no digit
    pattern: str | None = None  # what is wrong with the differences, though none is too large

    def __str__(self) -> str:
        head = f"{output_name(self.output, self.path)}, {self.shape}: "
        if self.rounding:
            head += "rounding explains the differences"
        else:
            head += f"{self.mismatches:,} of {self.size:,} differ"
        if self.pattern:
            head += f", {self.pattern}"
        elif self.rtol or self.atol:
            head += f" beyond rtol {self.rtol:.3g}, atol {self.atol:.3g}"
        if self.unjudged:
            head += f"; {self.unjudged:,} of {self.size:,} cannot be judged"
        rows = {
            "first mismatch": self.first,
            "largest absolute": self.absolute,
            "largest relative": self.relative,
            "largest in ULPs": self.ulp,
        }
        shown = [f"  {label:17}{worst}" for label, worst in rows.items() if worst]
        return head if self.rounding else "\n".join([head, *shown])


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(Report):
    """Whether two results match, and the errors of each array."""

    outputs: tuple[OutputComparison, ...] = ()
    problem: str | None = None  # why the two are not even alike in shape
    unchecked: str | None = None  # why there is no verdict, unless some element is wrong anyway

    @property
    def verdict(self) -> Literal["match", "rounding", "mismatch", "unjudged"]:
        """With "rounding", they match but are not equal. "unjudged" is neither a match nor a
        mismatch, and `unchecked` says why."""
        if self.problem or any(each.mismatches for each in self.outputs):
            return "mismatch"
        if self.unchecked:
            return "unjudged"
        return "rounding" if any(each.rounding for each in self.outputs) else "match"

    @property
    def matches(self) -> bool:
        """Whether they were judged, and no element is wrong."""
        return self.verdict in ("match", "rounding")

    @property
    def caveats(self) -> str:
        """What to add to a sentence that says that they match."""
        text = ", apart from rounding" if self.verdict == "rounding" else ""
        if unjudged := sum(each.unjudged for each in self.outputs):
            size = sum(each.size for each in self.outputs)
            text += f"; {unjudged:,} of {size:,} elements cannot be judged"
        return text

    def noisy_outputs(self) -> list[str]:
        """A line for each output of which most cannot be judged."""
        lines = [str(each).split("\n")[0] for each in self.outputs if 2 * each.unjudged > each.size]
        if lines[_MOST_NOISY + 1 :]:
            lines[_MOST_NOISY:] = [f"and {len(lines) - _MOST_NOISY:,} more such outputs"]
        return lines

    def _sections(self, top: int | None) -> Iterator[Section]:
        if self.verdict == "unjudged":
            yield f"the results could not be judged: {self.unchecked}"
        elif self.matches:
            yield [f"the results match{self.caveats}", Lines(self.noisy_outputs())]
        else:
            wrong = [str(each) for each in self.outputs if each.mismatches]
            yield self.problem or Lines("\n".join(wrong).splitlines())

    def _data(self, top: int | None) -> Any:
        verdict = {"matches": self.matches, "verdict": self.verdict, "unchecked": self.unchecked}
        return {**verdict, "problem": self.problem, "outputs": self.outputs}


def output_name(output: int, path: str | None) -> str:
    return path or f"output {output}"


def compare(
    actual: Value | Snapshot,
    expected: Value | Snapshot,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Compares two results, and returns a `Comparison`.

    An element matches if `|actual - expected| <= atol + rtol * |expected|`, or if both are NaN.
    Integers and predicates must be equal. By default `rtol` depends on the element type, and `atol`
    is 0 unless the array shows the noise of sums that cancel. A snapshot stands for its result, and
    gives the outputs their paths. Where there is a module, `replay_snapshot` judges more finely.
    """
    ours, theirs = (arrays_of(_result(each)) for each in (actual, expected))
    named = [
        paths_of(each.module).outputs for each in (expected, actual) if isinstance(each, Snapshot)
    ]
    return compare_arrays(ours, theirs, next(filter(any, named), ()), rtol, atol)


def compare_arrays(
    ours: Sequence[Array],
    theirs: Sequence[Array],
    paths: Sequence[str | None],
    rtol: float | None,
    atol: float | None,
) -> Comparison:
    if len(ours) != len(theirs):
        return Comparison(problem=f"there are {len(ours)} arrays, but {len(theirs)} are expected")
    outputs = []
    # The results of several devices follow one another.
    for at, (a, e, path) in enumerate(zip(ours, theirs, itertools.cycle(paths or [None]))):
        if shape_of(a) is not shape_of(e):
            name = output_name(at, path)
            return Comparison(problem=f"{name} is {shape_of(a)}, but {shape_of(e)} is expected")
        with np.errstate(all="ignore"):
            outputs.append(_compare(at, a, e, rtol, atol)._replace(path=path))
    return Comparison(tuple(outputs))


def _result(side: Value | Snapshot) -> Value:
    if not isinstance(side, Snapshot):
        return side
    if side.result is None:
        raise HloError(f"the snapshot of '{side.module.name}' has no result to compare")
    return side.result


def arrays_of(value: Value) -> list[Array]:
    """The arrays of a value, or of a list of each device's values."""
    return [
        np.asarray(leaf)
        for leaf in leaves(tuple(value) if isinstance(value, list) else value)
        if leaf is not TOKEN
    ]


def widen(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def difference(a: Array, e: Array) -> Array:
    """`a - e` in a type that holds it: 0 where they are the same, NaN and infinity included, and
    else not finite only where one of them is not."""
    element_type = shape_of(e).element_type
    if not element_type.is_inexact:
        return np.where(a < e, -1, 1) * _steps_apart(a, e, element_type)
    work = e.dtype if element_type.bits >= 32 else np.dtype(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.asarray(np.subtract(a.astype(work, copy=False), e.astype(work, copy=False)))
    if not np.isfinite(gap).all():
        overflows = np.isinf(gap) & np.isfinite(a) & np.isfinite(e)
        gap[overflows] = np.finfo(work).max
        gap[same(a, e)] = 0
    return np.asarray(gap)


def magnitude(array: Array) -> Array:
    return np.asarray(np.abs(array if array.dtype.char in "fdFD" else array.astype(np.float32)))


def worst_at(actual: Array, expected: Array, place: int, error: float | None = None) -> Worst:
    """Of the element at a flat position. The error is by default the absolute one."""
    index = tuple(map(int, np.unravel_index(place, expected.shape)))
    a, e = actual[index], expected[index]
    if error is None:
        error = _gaps(np.array([a]), np.array([e]))[0]
    return Worst(float(error), index, _number(a), _number(e))


def _compare(
    output: int, actual: Array, expected: Array, rtol: float | None, atol: float | None
) -> OutputComparison:
    shape = shape_of(expected)
    element_type = shape.element_type
    ours, theirs = actual.reshape(-1), expected.reshape(-1)
    if not element_type.is_inexact:
        rtol = atol = 0.0
    rtol = _RTOL.get(element_type.component, element_type.step) if rtol is None else rtol
    atol = _cancellation(ours, theirs, rtol) if atol is None else atol
    mismatches = unjudged = 0
    worst: dict[str, Any] = {}

    def offer(name: str, place: int, error: float) -> None:
        if name not in worst or error > worst[name].error:
            worst[name] = worst_at(actual, expected, place, error)

    for start in range(0, shape.size, BLOCK):
        a, e = ours[start : start + BLOCK], theirs[start : start + BLOCK]
        gaps, sizes = _gaps(a, e), magnitude(e)
        if not np.isfinite(sizes).all():
            unjudged += int(np.count_nonzero(np.isnan(sizes) & (gaps == 0)))
            sizes[~np.isfinite(sizes)] = 0
        if not gaps[largest := int(gaps.argmax())]:
            continue
        wrong = (gaps > atol + rtol * sizes) | np.isinf(gaps)
        if wrong.any() and not mismatches:
            offer("first", start + (at := int(wrong.argmax())), gaps[at])
        mismatches += int(np.count_nonzero(wrong))
        offer("absolute", start + largest, gaps[largest])
        relative = np.fmax(gaps / sizes, 0)
        offer("relative", start + (at := int(relative.argmax())), relative[at])
        if element_type.is_inexact:  # counting steps is slow, and few can have the most
            (places,) = np.nonzero(relative >= min(relative[at], 1) / 4)
            steps = _steps_apart(a[places], e[places], element_type)
            steps[np.isinf(gaps[places])] = np.inf
            offer("ulp", start + int(places[steps.argmax()]), steps.max())
    return OutputComparison(
        output, str(shape), shape.size, mismatches, rtol, atol, unjudged=unjudged, **worst
    )


def _gaps(a: Array, e: Array) -> Array:
    gaps = np.abs(difference(a, e))
    gaps[np.isnan(gaps)] = np.inf
    return np.asarray(gaps)


def _cancellation(actual: Array, expected: Array, rtol: float) -> float:
    """How much noise elements near zero may have, judged by those that only just match.

    A sum that cancels keeps the noise of its terms. Many such sums show that in elements which are
    several steps apart though they match. The size of other elements alone excuses nothing.
    """
    gaps, sizes = _gaps(actual, expected), magnitude(expected)
    is_near = gaps <= rtol * sizes
    strays = gaps[~is_near & np.isfinite(gaps) & (gaps > 0)]
    if not strays.size:
        return 0.0
    is_noisy = is_near & (gaps > 2 * shape_of(expected).element_type.step * sizes)
    noise = gaps[is_noisy & (rtol * sizes < 32 * strays.max())]
    return 8 * float(np.median(noise)) if noise.size >= strays.size else 0.0


def same(a: Array, e: Array) -> Array:
    if a.dtype.kind == "c":
        return np.asarray(same(a.real, e.real) & same(a.imag, e.imag))
    return np.asarray((a == e) | ((a != a) & (e != e)))


def _steps_apart(a: Array, e: Array, element_type: ElementType) -> Array:
    """How many values of the type lie between the two."""
    if element_type.is_complex:
        parts = ((a.real, e.real), (a.imag, e.imag))
        return np.asarray(
            np.maximum(*(_steps_apart(*part, element_type.component) for part in parts))
        )
    x, y = (_rank(each, element_type) for each in (a, e))
    return np.asarray((np.maximum(x, y) - np.minimum(x, y)).astype(np.float64))


def _rank(array: Array, element_type: ElementType) -> Array:
    """Unsigned numbers in the order of the values, consecutive for neighbours."""
    middle = np.uint64(1 << 63)
    if not element_type.is_float:
        return array.astype(np.int64).view(np.uint64) + (middle if element_type.is_signed else 0)
    bits = np.ascontiguousarray(array).view(f"u{array.itemsize}").astype(np.uint64)
    sign = np.uint64(1 << (element_type.bits - (not element_type.is_unsigned_float)))
    return np.where(bits & sign, middle - bits % sign, middle + bits % sign)


def _number(element: Value) -> complex:
    """The element as the Python number with the fewest digits that its type tells apart."""
    number: complex = element.item()
    return type(number)(str(element)) if isinstance(number, float | complex) else number
