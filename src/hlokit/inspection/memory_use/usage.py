"""`memory`: how much a module needs, and what fills it at each step of its schedule."""

from __future__ import annotations

import functools
from bisect import bisect, bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hlokit.analysis.chips import Chip, chip_for
from hlokit.analysis.costs import unpadded_size
from hlokit.analysis.liveness import Value, usage
from hlokit.analysis.memory import DEVICE, MemoryPlan, plan_memory
from hlokit.analysis.paths import paths_of
from hlokit.analysis.place import Place
from hlokit.errors import HloError, UsageError, suggestion
from hlokit.formats.sources import Source, as_module
from hlokit.inspection.memory_use.arrays import (
    ArrayGroup,
    By,
    LiveArray,
    MemoryChange,
    changes,
    grouped,
)
from hlokit.inspection.memory_use.fitting import fit
from hlokit.inspection.memory_use.origins import KINDS, Kind, Origins
from hlokit.inspection.memory_use.picture import to_svg
from hlokit.inspection.memory_use.tables import comparison, report
from hlokit.inspection.pallas_kernels import KernelMemory, kernel_memory
from hlokit.inspection.unverified import unverified
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import byte_size
from hlokit.ir.module import Module
from hlokit.reports import Report, Section


def memory(
    module: Source,
    space: int | None = None,
    *,
    by: By = "array",
    at: int | str | None = None,
    against: Source | None = None,
    chip: str | None = None,
) -> Memory:
    """Finds the memory that one run needs on one device, without running the module.

    `space` is a memory space as layouts number them. The default is the device's main memory,
    or the one that an out-of-memory report is about.
    The report shows the arrays alive at the peak, folded `by` array, line or scope. `at`, a step's
    number or instruction, shows another step, and `against` what changed from another module.
    With a `chip`, such as "h100", it says whether the module fits.
    """
    if against is not None and at is not None:
        raise UsageError("two modules are compared at their peaks, so no step can be chosen")
    module = as_module(module)
    if space is None:
        space = module.source.shortage.space if module.source.shortage else DEVICE
    other = None if against is None else memory(against, space, by=by)
    with unverified(module):
        plan = plan_memory(module)
        if space not in plan.totals:
            known = ", ".join(map(str, plan.totals))
            message = f"nothing is in memory space {space}; the module uses {known}"
            raise HloError(message, file=module.source.file)
        return Memory(module, plan, space, by, at, other, chip_for(module, chip))


class Memory(Report):
    """What `memory` gives. A step is an index into `schedule`, and is the fullest by default."""

    def __init__(
        self,
        module: Module,
        plan: MemoryPlan,
        space: int,
        by: By = "array",
        at: int | str | None = None,
        other: Memory | None = None,
        chip: Chip | None = None,
    ) -> None:
        self._module, self._plan, self._space = module, plan, space
        self._by, self._other, self._chip = by, other, chip
        self._step = self.peak_step if at is None else self._step_called(str(at))
        self._origins = Origins(module, plan.ranges)
        self._kinds = {each: self._origins.kind(each) for each in plan.values[space]}

    def _step_called(self, given: str) -> int:
        names = [each.name for each in self.schedule]
        if (name := given.removeprefix("%")) in names:
            return names.index(name)
        if given.isdecimal() and len(given) < 20 and int(given) < len(names):
            return int(given)
        steps = f"steps are numbers up to {len(names) - 1}, or instructions outside fusions"
        raise HloError(f"there is no step '{given}': {steps}{suggestion(name, names)}")

    @property
    def space(self) -> int:
        """The memory space that it describes."""
        return self._space

    @property
    def module(self) -> Module:
        """The module that it describes."""
        return self._module

    @property
    def peak_bytes(self) -> int:
        """All that is allocated. Gaps and outputs not yet written put it above what is alive."""
        return self._plan.totals[self._space]

    @property
    def fits(self) -> bool | None:
        """Whether the chip's main memory holds it. None if no chip is known, or if the module's
        figure cannot tell, as before optimization."""
        return self._chip and fit(self._module, self._plan, self._chip).fits

    @property
    def basis(self) -> str:
        """`buffer assignment` where the figures are the compiler's own, or else `estimate`."""
        return self._plan.basis

    @property
    def spaces(self) -> Mapping[int, int]:
        """The peak of each memory space that the module uses."""
        return dict(self._plan.totals)

    @functools.cached_property
    def kernels(self) -> tuple[KernelMemory, ...]:
        """The VMEM of each Pallas kernel, the largest first. It is no part of the peak."""
        return tuple(kernel_memory(self._module))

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

    def place(self, step: int) -> Place:
        """Where a step's instruction is."""
        return self._origins.visit(self.schedule[step]).place(self.schedule[step])

    def live_at(self, step: int | None = None) -> tuple[LiveArray, ...]:
        """The arrays alive at a step, the largest first."""
        step = self.peak_step if step is None else step
        if not 0 <= step < len(self.schedule):
            raise HloError(f"there is no step {step}: the last is {len(self.schedule) - 1}")
        return self._alive_at_any([step])

    def _alive_at_any(self, steps: Sequence[int]) -> tuple[LiveArray, ...]:
        """`steps` are in order."""
        alive = (e for e in self._kinds if bisect_left(steps, e.start) < bisect(steps, e.end))
        with unverified(self._module):
            return tuple(map(self._describe, sorted(alive, key=lambda each: -each.size)))

    def groups(self, step: int | None = None, by: By = "array") -> tuple[ArrayGroup, ...]:
        """`live_at`, with like arrays folded, or summed by `line` or `scope`. The largest first."""
        return grouped(self.live_at(step), by)

    def against(self, other: Memory, by: By = "array") -> tuple[MemoryChange, ...]:
        """What changed from the peak of `other` to this one, the greatest change first."""
        return changes(other.live_at(), self.live_at(), by)

    def to_svg(self, against: Memory | None = None) -> str:
        """Draws memory over the schedule, and names the largest arrays at the peak."""
        return to_svg(self, against or self._other)

    def _sections(self, top: int | None) -> Iterator[Section]:
        if self._other:
            yield from comparison(self._other, self, self._by, top)
        else:
            yield from report(self, self._step, self._by, top)
        if self._chip:
            yield fit(self._module, self._plan, self._chip).verdict

    def _data(self, top: int | None) -> Any:
        step, timelines = self._step, self.timelines
        groups = self.groups(step, self._by)
        data = {
            "module": self.module.name,
            "peak_bytes": self.peak_bytes,
            "basis": self.basis,
            "spaces": [{"space": each, "peak_bytes": size} for each, size in self.spaces.items()],
            "step": step,
            "instruction": self.schedule[step].name,
            "place": self.place(step),
            "live_bytes": self.timeline[step],
            "padding_bytes": sum(each.padding for each in groups),
            "kinds": {kind: timelines[kind][step] if kind in timelines else 0 for kind in KINDS},
            "live": groups[:top],
            "timeline": self.timeline,
            "kernels": self.kernels[:top],
        }
        if chip := self._chip:
            data |= {"chip": chip.name, "chip_bytes": chip.memory, "fits": self.fits}
        if other := self._other:
            data |= {"against": other._data(top), "changes": self.against(other, self._by)[:top]}
        return data

    @functools.cached_property
    def _paths(self) -> dict[Instruction | Value | None, str | None]:
        entry, paths = self._module.entry, paths_of(self._module)
        indices = (index for index, leaf in entry.root.shape.leaves() if leaf.is_array)
        outputs = (self._plan.ranges.value(entry.root, index) for index in indices)
        named = zip(entry.parameters, paths.parameters)
        return {**dict(zip(outputs, paths.outputs)), **dict(named)}

    def _describe(self, value: Value) -> LiveArray:
        visit, origin = self._origins.place(value)
        return LiveArray(
            value.instruction,
            value.shape,
            value.size,
            max(min(value.size, byte_size(value.shape)) - unpadded_size(value.shape), 0),
            self._kinds[value],
            visit.line(origin),
            str(visit.scope(origin)),
            self._paths.get(origin) or self._paths.get(value),
            range(value.start, value.end + 1),
            visit.place(origin),
        )
