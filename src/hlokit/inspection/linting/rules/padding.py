"""`padding`: arrays that a TPU's tiles make much larger than their data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from hlokit.analysis.costs import unpadded_size
from hlokit.analysis.memory import DEVICE
from hlokit.analysis.memory.in_place import must_overwrite
from hlokit.analysis.platforms import TPU
from hlokit.inspection.linting.findings import LintCost, Waste
from hlokit.inspection.linting.subject import Stage, Subject
from hlokit.ir.layout import byte_size, padded_dimensions

_SMALLEST, _LEAST_FACTOR = 1 << 20, 1.5


def obstacle(subject: Subject, reason: str) -> str | None:
    chip = subject.latest.chip
    return None if subject.optimized or (chip and chip.platform is not TPU) else reason


def find(subject: Subject) -> Iterator[Waste]:
    """Padding costs memory where it is alive at the peak, and elsewhere the time to move it.
    Each short axis is reported by the greater of the two."""
    stage, shares = subject.latest, defaultdict[object, float](float)
    found = list(_padded(stage)) if stage.platform is TPU else []
    for each in found:
        shares[each.key, each.cost.of] += each.cost.share
    for each in found:
        if each.cost.of == max(("memory", "time"), key=lambda of: shares[each.key, of]):
            yield each


def _padded(stage: Stage) -> Iterator[Waste]:
    peak = stage.plan.fullest_step()
    for value in stage.plan.values[DEVICE]:
        shape, step = value.shape, value.instruction
        size, data = byte_size(shape), unpadded_size(shape)
        if size - data < _SMALLEST or size < _LEAST_FACTOR * data:
            continue
        stored, visits = padded_dimensions(shape), stage.model.visits.get(step._owner())
        if stored == shape.dimensions or not visits:
            continue
        if value.start <= peak <= value.end:
            cost = LintCost("memory", (size - data) / stage.peak, size - data)
        elif step.op.free or must_overwrite(step):
            continue
        else:
            cost = stage.moving(visits[0], 2 * (size - data))  # written, and read again
        axis = max(range(shape.rank), key=lambda at: stored[at] / shape.dimensions[at])
        length, name = shape.dimensions[axis], str(shape.plain)
        if value.is_argument:
            name = f"the argument {stage.argument(step)}, {name},"
        yield Waste(
            (length, stored[axis]),
            f"{name} takes {size / data:.1f} times its size",
            f"its axis {axis}, of {length}, lies in a tile and is padded to {stored[axis]}",
            "put a long axis last; where a gather or a scatter has the short one, keep its "
            "parts as separate arrays",
            cost,
            visits[0].place(step),
        )
