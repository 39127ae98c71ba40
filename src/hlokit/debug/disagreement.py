"""Whether two results differ by more than rounding explains."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hlokit.backends.interface import Backend, RunOptions
from hlokit.errors import RunError, UsageError
from hlokit.ir.module import Module
from hlokit.ir.value import Value
from hlokit.replay.comparison import Comparison
from hlokit.replay.inputs import Inputs
from hlokit.replay.rounding import SELF, Rounding, coarsest_products, platform_of
from hlokit.replay.running import backend_named
from hlokit.replay.timing import TimedRun, replay


@dataclass(frozen=True)
class Judge:
    backend: str | Backend = "xla"
    reference: str | Backend = "builtin"
    options: RunOptions = field(default_factory=RunOptions)
    rtol: float | None = None
    atol: float | None = None

    def disagreement(self, module: Module, arguments: Sequence[Value]) -> Comparison | None:
        """The comparison of the two backends, if they differ. Raises where there is no verdict."""
        if backend_named(self.backend) == backend_named(self.reference):
            raise UsageError(f"{SELF}: give another backend or reference")
        inputs = Inputs([tuple(arguments)], "snapshot")
        runs = [replay(module, inputs, x, self._quiet) for x in (self.backend, self.reference)]
        plain = next((each for each in runs[::-1] if each.backend == "builtin"), None)
        return self.beyond_rounding(runs[0].results, runs[1].results, module, arguments, plain)

    def beyond_rounding(
        self,
        actual: Value,
        expected: Value,
        module: Module,
        arguments: Sequence[Value],
        plain: TimedRun | None = None,
    ) -> Comparison | None:
        """The comparison of two results of a module, unless they match."""
        hardware = coarsest_products(map(platform_of, (self.backend, self.reference)))
        inputs = Inputs([tuple(arguments)], "snapshot")
        rounding = Rounding(module, inputs, self.options, hardware, plain)
        comparison = rounding.compare(actual, expected, self.rtol, self.atol)
        if comparison.verdict == "unjudged":
            raise RunError(str(comparison), file=module.source.file)
        return None if comparison.matches else comparison

    @property
    def _quiet(self) -> RunOptions:
        return replace(self.options, on_finding=None)
