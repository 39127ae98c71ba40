"""What `activations` found."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from hlokit.analysis.place import Place
from hlokit.reports import Paragraph, Report, Table, styled
from hlokit.reports.report import Section
from hlokit.units import counted

# Two batches of one healthy model differ by less than these.
_RMS_JUMP, _LARGEST_JUMP, _ZEROS_JUMP = 2.0, 4.0, 0.3
_FEW = 16  # elements, whose figures swing as far as the largest of many does


class Figures(NamedTuple):
    """Of some arrays together. `rms` and `largest` are of the finite elements' sizes."""

    elements: int
    rms: float
    largest: float
    zeros: float  # a share, as the next is
    nonfinite: float

    def joined(self, other: Figures) -> Figures:
        """Of both."""
        count, both = self.elements + other.elements, (self, other)
        finite = [each.elements * (1 - each.nonfinite) for each in both]
        norm = math.hypot(*(each.rms * math.sqrt(n) for each, n in zip(both, finite)))
        return Figures(
            count,
            norm / math.sqrt(sum(finite) or 1),
            max(self.largest, other.largest),
            sum(each.zeros * each.elements for each in both) / count,
            sum(each.nonfinite * each.elements for each in both) / count,
        )


class LayerActivity(NamedTuple):
    """What leaves one layer in one pass: activations forward, and gradients backward."""

    scope: str  # or the line, in a module with no scopes
    direction: str | None
    iteration: tuple[int, ...]  # of each loop around it, outermost first
    place: Place  # of the first value that left
    figures: Figures
    against: Figures | None = None

    @property
    def key(self) -> tuple[str, str | None, tuple[int, ...]]:
        """What it has in common with the same row of another call."""
        return self.scope, self.direction, self.iteration

    @property
    def jump(self) -> str | None:
        """How it differs from `against`, if that is by more than another batch would."""
        if (old := self.against) is None:
            return None
        new = self.figures
        if bool(new.nonfinite) != bool(old.nonfinite):
            return (
                f"its non-finite share goes from {_share(old.nonfinite)} to {_share(new.nonfinite)}"
            )
        if _is_apart(old.rms, new.rms, _RMS_JUMP if new.elements >= _FEW else _LARGEST_JUMP):
            return f"its root mean square goes from {old.rms:.3g} to {new.rms:.3g}"
        if _is_apart(old.largest, new.largest, _LARGEST_JUMP):
            return f"its largest value goes from {old.largest:.3g} to {new.largest:.3g}"
        if new.elements >= _FEW and abs(new.zeros - old.zeros) > _ZEROS_JUMP:
            return f"its share of zeros goes from {_share(old.zeros)} to {_share(new.zeros)}"
        return None

    def to_json(self) -> dict[str, Any]:
        """Its figures, with those of the other call under `against`."""
        return {
            "scope": self.scope,
            "direction": self.direction,
            "iteration": self.iteration[-1] if self.iteration else None,
            "iterations": list(self.iteration),
            "instruction": self.place.instruction.name,
            "source": self.place.source,
            **self.figures._asdict(),
            "against": self.against and self.against._asdict(),
            "jump": self.jump,
        }

    def __str__(self) -> str:
        return ", ".join([self.scope, *(f"iteration {each}" for each in self.iteration)])


def _is_apart(one: float, other: float, factor: float) -> bool:
    return max(one, other) > factor * min(one, other)


def _share(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


@dataclasses.dataclass(repr=False)
class Activations(Report):
    """`layers` are in the order in which they finish."""

    layers: list[LayerActivity]
    is_compared: bool = False
    _top = 40

    @property
    def first_change(self) -> LayerActivity | None:
        """The first layer whose figures jump."""
        return next((each for each in self.layers if each.jump), None)

    def _sections(self, top: int | None) -> Iterator[Section]:
        if first := self.first_change:
            where = ", ".join(filter(None, (str(first), first.direction, first.place.source)))
            yield Paragraph(f"The first layer to jump is {where}: {first.jump}.", "bold")
        elif self.is_compared:
            yield Paragraph("No layer jumps.", "bold")
        else:
            yield f"What leaves {counted(len({each.scope for each in self.layers}), 'layer')}"
        headings = ["layer", "rms", "largest", "zeros", "non-finite"]
        headings += ["rms was", "change"] if self.is_compared else []
        for direction in dict.fromkeys(each.direction for each in self.layers):
            layers = [each for each in self.layers if each.direction == direction]
            rows = [self._row(each) for each in self._shown(layers, top)]
            title = (direction or "outside the derivative").capitalize()
            yield Table(headings, rows, range(1, 7), title, total=len(layers))

    def _shown(self, layers: list[LayerActivity], top: int | None) -> list[LayerActivity]:
        """Those around the first change."""
        first = self.first_change
        at = next((at for at, each in enumerate(layers) if each is first), 0)
        return layers[max(min(at - top // 2, len(layers) - top), 0) :][:top] if top else layers

    def _row(self, layer: LayerActivity) -> list[str]:
        new, old = layer.figures, layer.against
        cells = [str(layer), f"{new.rms:.3g}", f"{new.largest:.3g}"]
        cells += [_share(new.zeros), _share(new.nonfinite)]
        if old:
            change = f"x{new.rms / old.rms:.3g}" if old.rms else ""
            return [*cells, f"{old.rms:.3g}", styled(change, "bold" if layer.jump else None)]
        return [*cells, "", ""] if self.is_compared else cells

    def _data(self, top: int | None) -> Any:
        return {"layers": self._shown(self.layers, top), "first_change": self.first_change}
