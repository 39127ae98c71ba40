"""What is to be drawn, and what a reader sees first, whatever the format."""

from __future__ import annotations

import contextlib
import functools
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from hlokit.errors import HloError, HloWarning
from hlokit.inspection.difference.comparing import Diff
from hlokit.inspection.drawing import colorings, report_colorings
from hlokit.inspection.drawing.captions import is_trivial
from hlokit.inspection.drawing.coloring import Coloring
from hlokit.inspection.drawing.overview.grouping import Overview, overview
from hlokit.inspection.linting.report import Lint
from hlokit.inspection.linting.running import lint
from hlokit.inspection.statistics import Stats, stats
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

if TYPE_CHECKING:
    from hlokit.debug.divergence.report import Parting
    from hlokit.debug.nonfinite import NonFinite
    from hlokit.debug.precision_report import PrecisionReport

Color: TypeAlias = (
    "Literal['kind', 'cost', 'time', 'lint'] | NonFinite | PrecisionReport | Diff | Lint | Parting"
)


@dataclass
class Scene:
    module: Module
    color: Color
    by: Literal["scope", "instruction"] | None
    around: Instruction | Computation | None
    radius: int
    limit: int
    note: str

    @functools.cached_property
    def stats(self) -> Stats | None:
        """None for a broken module, which is still worth a look."""
        with contextlib.suppress(HloError):
            return stats(self.module)
        return None

    @functools.cached_property
    def overview(self) -> Overview | None:
        if self.by != "scope":
            with contextlib.suppress(HloError):
                return overview(self.module, self.stats, self.limit) if self.stats else None
            return None
        found = overview(self.module, self.stats or stats(self.module), self.limit)
        if found is None:
            self.warn("the module has no scopes and no layers that repeat: drawing instructions")
        return found

    def warn(self, message: str) -> None:
        warnings.warn(HloWarning(message, file=self.module.source.file), stacklevel=2)

    @functools.cached_property
    def coloring(self) -> Coloring:
        return self._coloring(self.color)

    def colorings(self) -> list[Coloring]:
        """The one that was asked for, and then all that need no run."""
        found = [self.coloring]
        for name in ("kind", "cost", "time", "lint"):
            with contextlib.suppress(HloError):
                if name != found[0].name:
                    found.append(self._coloring(name))
        return [e for e in found if e.name != "lint" or e.findings or e is found[0]]

    def _coloring(self, color: Color) -> Coloring:
        match color:
            case "kind":
                return colorings.by_kind(self.module)
            case "cost":
                return colorings.by_cost(self.stats or stats(self.module))
            case "time":
                return colorings.by_time(self.module)
            case "lint":
                return self._coloring(lint(self.module))
            case Lint():
                return report_colorings.by_lint(self.module, color)
            case Diff():
                return report_colorings.by_diff(self.module, color)
        from hlokit.debug.divergence.report import Parting
        from hlokit.debug.nonfinite import NonFinite
        from hlokit.debug.precision_report import PrecisionReport

        if isinstance(color, NonFinite):
            return report_colorings.by_nan(self.module, color)
        if isinstance(color, PrecisionReport):
            return report_colorings.by_precision(self.module, color)
        if isinstance(color, Parting):
            return report_colorings.by_parting(self.module, color)
        raise HloError(
            "color is 'kind', 'cost', 'time', 'lint', or the report of find_nonfinite, precision, "
            f"diverge, diff or lint, not {color!r}"
        )

    @functools.cached_property
    def worth_drawing(self) -> list[Instruction]:
        return [e for each in self.module.computations if not is_trivial(each) for e in each]

    def opens_as_overview(self, is_small: bool) -> bool:
        """Unless there is something to point at, a large module opens as its layers."""
        if self.by:
            return self.by == "scope" and bool(self.overview)
        is_pointed = self.coloring.name in ("nan", "diff", "diverge") and self.coloring.focus
        if is_small or is_pointed or self.around is not None:
            return False
        return self.overview is not None and self.overview.is_telling

    def focus(self, is_small: bool) -> Instruction | None:
        """What the colours single out, or else the costliest work of a large module."""
        coloring = self.coloring
        if coloring.focus and (coloring.singles_out or not is_small):
            return coloring.focus
        if is_small or not self.stats or not self.stats.costliest:
            return None
        costliest, root = self.stats.costliest[0], self.module.entry.root
        return root if self.stats.costs[root] == self.stats.costs[costliest] else costliest
