"""`memory`: how much a module needs, and what fills it at each step of its schedule."""

from __future__ import annotations

import functools
from bisect import bisect, bisect_left
from collections.abc import Mapping, Sequence

from hlokit.analysis.costs import unpadded_size
from hlokit.analysis.memory import DEVICE, MemoryPlan, plan_memory
from hlokit.analysis.memory.live_ranges import Value, usage
from hlokit.analysis.paths import paths_of
from hlokit.analysis.source_lines import SourceLines
from hlokit.errors import HloError
from hlokit.inspection.memory_use.arrays import (
    ArrayGroup,
    By,
    LiveArray,
    MemoryChange,
    changes,
    grouped,
)
from hlokit.inspection.memory_use.origins import KINDS, Kind, Origins
from hlokit.inspection.unverified import unverified
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module


def memory(module: Module, space: int = DEVICE) -> Memory:
    """Finds the memory that one run needs on one device, without running the module.

    `space` is a memory space as layouts number them. The default is the device's main memory.
    """
    with unverified(module, "the module's memory cannot be counted"):
        plan = plan_memory(module)
        if space not in plan.totals:
            known = ", ".join(map(str, plan.totals))
            message = f"nothing is in memory space {space}; the module uses {known}"
            raise HloError(message, file=module.source.file)
        return Memory(module, plan, space)


class Memory:
    """What `memory` gives. A step is an index into `schedule`, and is the fullest by default."""

    def __init__(self, module: Module, plan: MemoryPlan, space: int) -> None:
        self._module, self._plan, self._space = module, plan, space
        self._origins = Origins(module, plan.ranges)
        self._kinds = {each: self._origins.kind(each) for each in plan.values[space]}
        self._lines = SourceLines()

    @property
    def module(self) -> Module:
        """The module that it describes."""
        return self._module

    @property
    def peak_bytes(self) -> int:
        """All that is allocated. Gaps and outputs not yet written put it above what is alive."""
        return self._plan.totals[self._space]

    @property
    def basis(self) -> str:
        """`buffer assignment` where the figures are the compiler's own, or else `estimate`."""
        return self._plan.basis

    @property
    def spaces(self) -> Mapping[int, int]:
        """The peak of each memory space that the module uses."""
        return dict(self._plan.totals)

    @functools.cached_property
    def schedule(self) -> tuple[Instruction, ...]:
        """The instruction of each step. A loop's body is there once, before the loop itself."""
        return tuple(self._plan.ranges.schedule)

    @functools.cached_property
    def timeline(self) -> tuple[int, ...]:
        """The bytes alive at each step."""
        return tuple(self._plan.curves[self._space])

    @functools.cached_property
    def timelines(self) -> Mapping[Kind, tuple[int, ...]]:
        """`timeline`, split by the `kind` of a `LiveArray`. Kinds with no array are left out."""
        split = {k: [value for value, kind in self._kinds.items() if kind == k] for k in KINDS}
        return {k: tuple(usage(each, 0, len(self.schedule))) for k, each in split.items() if each}

    @functools.cached_property
    def peak_step(self) -> int:
        """The first step at which the most is alive."""
        return self._plan.fullest_step(self._space)

    def live_at(self, step: int | None = None) -> tuple[LiveArray, ...]:
        """The arrays alive at a step, the largest first."""
        step = self.peak_step if step is None else step
        if not 0 <= step < len(self.schedule):
            raise HloError(f"there is no step {step}: the last is {len(self.schedule) - 1}")
        return self._alive_at_any([step])

    def _alive_at_any(self, steps: Sequence[int]) -> tuple[LiveArray, ...]:
        """`steps` are in order."""
        alive = (e for e in self._kinds if bisect_left(steps, e.start) < bisect(steps, e.end))
        with unverified(self._module, "the module's memory cannot be counted"):
            return tuple(map(self._describe, sorted(alive, key=lambda each: -each.size)))

    def groups(self, step: int | None = None, by: By = "array") -> tuple[ArrayGroup, ...]:
        """`live_at`, with like arrays folded, or summed by `line` or `scope`. The largest first."""
        return grouped(self.live_at(step), by)

    def against(self, other: Memory, by: By = "array") -> tuple[MemoryChange, ...]:
        """What changed from the peak of `other` to this one, the greatest change first."""
        return changes(other.live_at(), self.live_at(), by)

    def to_svg(self, against: Memory | None = None) -> str:
        """Draws memory over the schedule, and names the largest arrays at the peak."""
        from hlokit.inspection.memory_use.picture import to_svg

        return to_svg(self, against)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        return f"<Memory {self.peak_bytes} bytes, by {self.basis}>"

    @functools.cached_property
    def _paths(self) -> dict[Instruction | Value | None, str | None]:
        entry, paths = self._module.entry, paths_of(self._module)
        indices = (index for index, leaf in entry.root.shape.leaves() if leaf.is_array)
        outputs = (self._plan.ranges.value(entry.root, index) for index in indices)
        named = zip(entry.parameters, paths.parameters)
        return {**dict(zip(outputs, paths.outputs)), **dict(named)}

    def _describe(self, value: Value) -> LiveArray:
        origin = self._origins.origin(value)
        return LiveArray(
            value.instruction,
            value.shape,
            value.size,
            max(value.size - unpadded_size(value.shape), 0),
            self._kinds[value],
            self._lines(origin),
            str(self._origins.scope(origin)),
            self._paths.get(origin) or self._paths.get(value),
            range(value.start, value.end + 1),
        )
