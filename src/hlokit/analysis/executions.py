"""How often each computation runs in one run of its module."""

from __future__ import annotations

import functools
from collections.abc import Callable

from hlokit.analysis.loops import Loops
from hlokit.analysis.sharding.manual import sharing_devices
from hlokit.analysis.visits import Callee, Visits, visits
from hlokit.ir.computation import Computation
from hlokit.ir.gaps import incomplete
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module


class Executions:
    """A loop of unknown length goes round once, and a conditional takes its heaviest branch."""

    def __init__(self, module: Module, weigh: Callable[[Computation], float] = len) -> None:
        self._module, self._weigh = module, weigh
        self.incomplete = incomplete(module)
        self.devices = sharing_devices(module)
        self.trip_counts: dict[Instruction, int | None] = {}

    @functools.cached_property
    def visits(self) -> Visits:
        return visits(self._module, self.callees)

    def runs(self, computation: Computation) -> int:
        return sum(each.runs for each in self.visits[computation])

    def is_exact(self, computation: Computation) -> bool:
        return all(each.is_exact for each in self.visits[computation])

    def callees(self, caller: Instruction) -> list[Callee]:
        """What runs on each element, as a reducer does, is left out."""
        if caller in self.incomplete or not (caller.op.free or caller.opcode == "fusion"):
            return []
        called, devices = caller.called_computations, self.devices.get(caller, 1)
        if caller.opcode == "while":
            if caller not in self.trip_counts:
                self.trip_counts[caller] = self._loops.trip_count(caller)
            known = self.trip_counts[caller]
            trips = 1 if known is None else known
            times = (caller["condition"], trips + 1), (caller["body"], trips)
            return [Callee(*each, known is not None, devices) for each in times]
        if caller.opcode == "conditional":
            taken = max(called, key=self._weigh)
            return [Callee(e, int(e is taken), False, devices) for e in dict.fromkeys(called)]
        return [Callee(each, 1, True, devices) for each in called]

    @functools.cached_property
    def _loops(self) -> Loops:
        return Loops(self._module.call_graph())
