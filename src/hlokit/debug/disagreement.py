"""Whether two results differ by more than rounding explains."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from hlokit.backends.interface import Backend, RunOptions
from hlokit.errors import HloError
from hlokit.ir.module import Module
from hlokit.ir.value import Value
from hlokit.replay.comparison import Comparison, arrays_of, compare
from hlokit.replay.inputs import Inputs
from hlokit.replay.oracle import relative_error, run_widened
from hlokit.replay.running import run

_NOISE_FACTOR = 8


@dataclass(frozen=True)
class Judge:
    backend: str | Backend = "xla"
    reference: str | Backend = "builtin"
    options: RunOptions = field(default_factory=RunOptions)
    rtol: float | None = None
    atol: float | None = None

    def disagreement(self, module: Module, arguments: Sequence[Value]) -> Comparison | None:
        actual, expected = (
            run(module, *arguments, backend=each, options=self.options)
            for each in (self.backend, self.reference)
        )
        return self.beyond_rounding(actual, expected, module, arguments)

    def beyond_rounding(
        self, actual: Value, expected: Value, module: Module, arguments: Sequence[Value]
    ) -> Comparison | None:
        """The comparison, unless the two match or the module is that sensitive to rounding.

        Where sums cancel, any two backends differ. How much is shown by the builtin engine's own
        distance from a run in f64. Tolerances that the user gives are taken at their word.
        """
        comparison = compare(actual, expected, rtol=self.rtol, atol=self.atol)
        if comparison.matches:
            return None
        if comparison.problem or self.rtol is not None or self.atol is not None:
            return comparison
        try:
            rounded = run(module, *arguments, options=self.options)
            truth = run_widened(module, Inputs([tuple(arguments)], "snapshot"), self.options)
        except HloError:
            return comparison
        for output, *arrays in zip(
            comparison.outputs, *map(arrays_of, (actual, expected, rounded, truth))
        ):
            if output.mismatches and not relative_error(
                *arrays[:2]
            ) <= _NOISE_FACTOR * relative_error(*arrays[2:]) < float("inf"):
                return comparison
        return None
