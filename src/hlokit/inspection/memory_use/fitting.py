"""Whether a module fits a chip's memory."""

from __future__ import annotations

from typing import NamedTuple

from hlokit.analysis.chips import Chip, mismatch
from hlokit.analysis.costs import data_bytes
from hlokit.analysis.memory import DEVICE, HOST, MemoryPlan
from hlokit.analysis.platforms import GPU
from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.ir.module import Module
from hlokit.units import format_bytes

_POOL = 0.75  # the share of a GPU's memory that JAX takes by default
_ERROR = 0.05  # of an estimate from an optimized module


class Fit(NamedTuple):
    fits: bool | None
    verdict: str


def fit(module: Module, plan: MemoryPlan, chip: Chip) -> Fit:
    room, needed = f"the {format_bytes(chip.memory)} of {chip}", plan.totals[DEVICE]
    if doubt := _doubt(module, chip):
        if (least := _arguments(module)) > chip.memory:
            return Fit(False, f"It does not fit {room}: its arguments take {format_bytes(least)}.")
        return Fit(None, f"It is not known whether it fits {room}. {doubt}.")
    if plan.basis == "estimate" and abs(needed - chip.memory) < _ERROR * needed:
        return Fit(None, f"The estimate is too near {room} to tell whether it fits.")
    if needed > chip.memory:
        return Fit(False, f"It does not fit {room}, by {format_bytes(needed - chip.memory)}.")
    verdict = f"It fits {room}, with {format_bytes(chip.memory - needed)} to spare"
    if chip.platform is GPU and needed > _POOL * chip.memory:
        verdict += f", if XLA_PYTHON_CLIENT_MEM_FRACTION is raised from {_POOL}"
    return Fit(True, f"{verdict}.")


def _doubt(module: Module, chip: Chip) -> str | None:
    if module.source.is_excerpt:
        return "This is only a part of a module"
    if not module["is_scheduled"]:
        return f"XLA has yet to optimize this module: use hlo compile --target {chip}"
    return mismatch(module, chip)


def _arguments(module: Module) -> int:
    """The least that one device holds of them."""
    stated = (module["entry_computation_layout"] or module.entry.program_shape).parameters
    held = (
        each
        for each, shape in zip(module.entry.parameters, stated)
        if not (shape.layout and shape.layout.memory_space == HOST)
    )
    return data_bytes(*held) // (stated_partitions(module) if is_whole(module) else 1)
