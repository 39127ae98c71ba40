"""How far runs with random rounding errors move each element of an output, and what follows."""

from __future__ import annotations

import math

import numpy as np

from hlokit.ir.value import Array, shape_of
from hlokit.replay.comparison import BLOCK, OutputComparison, difference, magnitude
from hlokit.replay.shaking import LOUDNESS

_REACH = 2  # times as far as any run moved an element, that the two sides may be apart
_MARGIN = 1.25  # the same for what many elements show together
_WATCHED = 1 << 14  # elements, whose errors are kept for the tests of the whole
_CHANCE = 5  # standard deviations
_LEAST_DRIFT = 0.3  # of the runs' own errors; a constant that is rounded once drifts this much
_PLAIN_DRIFT = 0.01  # of the values, which is a fault however noisy they are
_CHAOTIC = 0.05
_CHAOTIC_LUCK = 8
_SCATTERED = 0.7  # of the loud runs' errors. Real ones are a third of those, unless chaos rules


class Spread:
    """Of an output in which `actual` and `expected` differ. `center` is from a plain run.

    `most_luck` limits how much quieter than its due an element is taken to have been by chance.
    """

    def __init__(self, actual: Array, expected: Array, center: Array, most_luck: float) -> None:
        self._shape, self._most_luck = expected.shape, most_luck
        self._step = shape_of(expected).element_type.step
        self._actual, self._expected = actual.reshape(-1), expected.reshape(-1)
        self._center = center.reshape(-1) if center.shape == expected.shape else self._expected
        size = expected.size
        random = np.random.default_rng(0)
        self._watched = random.integers(size, size=_WATCHED) if size > _WATCHED else np.arange(size)
        self._errors = [self._watch(self._actual, self._expected)]  # then those of each run
        self._furthest = np.zeros(size, np.abs(self._errors[0]).dtype)
        self._suspects: Array | None = None
        self._is_seen = np.zeros(size, bool)
        self.late = 0  # how many elements were explained only by a jump

    @property
    def runs(self) -> int:
        return len(self._errors) - 1

    def lost(self, run: int = 0) -> float:
        """How many elements keep no digit: between the two sides, or else in that run."""
        gaps, sizes = np.abs(self._errors[run]), magnitude(self._expected[self._watched])
        return np.count_nonzero(2 * gaps > sizes) * self._expected.size / (gaps.size or 1)

    def add(self, sample: Array, louder: float = 1) -> None:
        """Takes in a run whose errors were `louder` than usual by this factor."""
        if sample.shape != self._shape:  # a dynamic size may depend on a rounded value
            return
        sample = sample.reshape(-1)
        before = None if self._suspects is None else self._furthest[self._suspects]
        for at in self._blocks():
            moved = np.abs(difference(sample[at], self._center[at])) / louder
            self._is_seen[at] |= (is_finite := np.isfinite(moved))
            np.maximum(self._furthest[at], moved, out=self._furthest[at], where=is_finite)
        self._errors.append(self._watch(sample, self._center) / louder)
        if before is not None and self.runs > 3:
            self.late += int(np.count_nonzero(self._furthest[self._suspects] > 100 * before))
        places = self.suspects
        self._suspects = places[~(self._gaps(places) <= self.allowed(places))]

    @property
    def suspects(self) -> Array:
        """The flat positions of the differences that are not yet explained."""
        if self._suspects is None:
            return np.concatenate(
                [np.zeros(0, int)]
                + [
                    at.start + np.flatnonzero(~(self._gaps(at) <= self._own(at)))
                    for at in self._blocks()
                ]
            )
        return self._suspects

    def is_settled(self) -> bool:
        """Whether all is explained."""
        return not (self.suspects.size or self.pattern())

    def wrong(self) -> Array:
        """The suspects, but for those finite ones that no run gave a number for."""
        places = self.suspects
        return np.asarray(places[~np.isfinite(self._gaps(places)) | self._is_seen[places]])

    def allowed(self, places: Array) -> Array:
        """How far apart the two sides may be at these flat positions.

        Among many elements and few runs, some stay quiet by luck. Such an element may differ as
        much as its row and its column suggest, but by no more than luck can account for.
        """
        own, runs = self._own(places), max(self.runs, 1)
        luck = min(self._furthest.size ** (1 / runs), self._most_luck)
        # In chaos, louder errors move nothing further than real ones do.
        if self.lost() > _CHAOTIC * self._expected.size:
            luck = max(luck, _CHAOTIC_LUCK)
        if not (self._step and places.size and (mean := self._furthest.mean())):
            return own
        table = self._furthest.reshape(-1, self._shape[-1] if len(self._shape) > 1 else 1)
        rows, columns = np.divmod(places, table.shape[1])
        usual = (
            table.mean(1)[rows] / mean * table.mean(0)[columns] if len(self._shape) > 1 else mean
        )
        return np.asarray(np.fmax(own, np.fmin(luck * own, 4 * usual / runs ** (1 / 3))))

    def pattern(self) -> str | None:
        """What is wrong with the differences as a whole, though none of them is too large."""
        errors, values, noise = self._normalized()
        if not noise.size:
            return None
        sizes = np.sqrt(np.mean(np.abs(errors) ** 2, axis=1))
        chance = _CHANCE * sizes[0] / math.sqrt(noise.size)
        least = min(_LEAST_DRIFT, _PLAIN_DRIFT * float(np.mean(np.abs(values[0]) / noise)))
        # The sign is that of both sides together, since one side's own error would lean on it.
        middles = values / noise + errors / 2
        ways = {"in size": np.exp(-1j * np.angle(middles)), "by an offset": np.ones(noise.size)}
        for name, way in ways.items():
            drifts = np.abs(np.mean(errors * way, axis=1))
            if drifts[0] > max(_MARGIN * drifts[1:].max(initial=0), chance, least):
                return f"and the errors point one way: they differ {name}"
        if sizes[0] > _MARGIN * sizes[1:].max(initial=0) + chance:
            return "and together the errors are larger than rounding makes them"
        return None

    def unjudged(self) -> int:
        """How many elements differ where rounding leaves no digit: a zero would pass too."""
        count = 0
        for at in self._blocks():
            gaps = self._gaps(at)
            if self._step:
                sizes = np.maximum(magnitude(self._actual[at]), magnitude(self._expected[at]))
                is_lost = (_REACH * np.maximum(gaps, self._furthest[at]) >= sizes) | ~self._is_seen[
                    at
                ]
            else:
                is_lost = self._furthest[at] > 0
            count += int(np.count_nonzero(is_lost & (gaps > 0) & np.isfinite(gaps)))
        return count

    def is_scattered(self) -> bool:
        """Whether it is chaos that leaves no digit. Where a sum cancels instead, both sides are
        noise about zero, far less of it than in the louder runs, and so were still checked."""
        if 2 * self.lost() < self._expected.size:
            return True
        errors, _, noise = self._normalized()
        if not (noise.size and self.runs):
            return not self._is_seen.any()
        sizes = np.sqrt(np.mean(np.abs(errors) ** 2, axis=1))
        return bool(sizes[0] > _SCATTERED * math.sqrt(np.mean(sizes[1:] ** 2)))

    def tolerance(self, verdict: OutputComparison) -> Array:
        """For each element alone, which cannot see a pattern, and so is then held more tightly."""
        allowed = self.allowed(np.arange(self._expected.size))
        if verdict.pattern:
            allowed = self._furthest / LOUDNESS
        elif verdict.rounding:
            allowed = np.fmax(allowed, _REACH * self._gaps(slice(None)))
        return allowed.reshape(self._shape)

    def _normalized(self) -> tuple[Array, Array, Array]:
        """The errors over each element's own noise, the values that have them, and that noise."""
        errors = np.array(self._errors)
        sides = [self._expected[self._watched], *[self._center[self._watched]] * self.runs]
        values = np.array(sides).astype(errors.dtype)
        peak = np.abs(errors).max(0)  # whose square may overflow
        moves = (peak > 0) & np.isfinite(values).all(0)
        errors, values, peak = errors[:, moves], values[:, moves], peak[moves]
        noise = peak * np.sqrt(np.mean(np.abs(errors / peak) ** 2, axis=0))
        noise = np.maximum(noise, self._step / 2 * np.abs(values[0]))
        return errors / noise, values, noise

    def _watch(self, one: Array, other: Array) -> Array:
        errors = difference(one[self._watched], other[self._watched])
        return np.where(np.isfinite(errors), errors, 0)

    def _own(self, places: Array | slice) -> Array:
        own = _REACH * self._furthest[places]
        if self._step:  # the last rounding may go either way
            own += self._step * np.nan_to_num(magnitude(self._expected[places]), posinf=0)
        return np.asarray(own)

    def _gaps(self, places: Array | slice) -> Array:
        return np.asarray(np.abs(difference(self._actual[places], self._expected[places])))

    def _blocks(self) -> list[slice]:
        return [slice(at, at + BLOCK) for at in range(0, self._expected.size, BLOCK)]
