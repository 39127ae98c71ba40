"""Each computation once for each way that leads to it, so that all places can be read at once.

JAX shares one computation among all calls of an inner `jit`. Its instructions then have a scope, a
line and a number of runs for each caller.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from hlokit.analysis.layer_paths import Layer
from hlokit.analysis.layers import layer_of, with_layer
from hlokit.analysis.place import Call, Place
from hlokit.analysis.scopes import OuterNames, Scope, read_scope
from hlokit.analysis.source_lines import OuterFrames
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.module import Module

_MOST_ADDED = 500_000  # instructions in later visits, which can double with each level of calls


class Callee(NamedTuple):
    """A computation that one run of an instruction runs."""

    computation: Computation
    times: int = 1
    is_exact: bool = True  # or else it is a branch, or in a loop of unknown length
    devices: int = 1  # that share its work, in a `shard_map` from before partitioning


class Visit:
    """A computation, and the calls that lead to it. Ways that say the same share one visit."""

    def __init__(self, computation: Computation, way: tuple[Visit, Instruction] | None = None):
        self.computation, self._way = computation, way
        self.names: OuterNames = way[0].names.inside(way[1]) if way else OuterNames()
        self.frames: OuterFrames = way[0].frames.inside(way[1]) if way else OuterFrames()
        self.layer: Layer = layer_of(way[1], way[0].layer) if way else ()
        self.inner: dict[tuple[Instruction, Computation], Visit] = {}
        self.runs = 0 if way else 1
        self.weight = self.runs  # its runs, times the devices that share its work
        self.is_exact = True

    @functools.cached_property
    def path(self) -> tuple[Call, ...]:
        calls, at = [], self
        while at._way:
            calls.append(Call(at._way[1], at.computation))
            at = at._way[0]
        return tuple(reversed(calls))

    def place(self, instruction: Instruction) -> Place:
        return Place(instruction, self.path)

    def scope(self, instruction: Instruction) -> Scope:
        scope = read_scope(self.names.name_of(instruction))
        return with_layer(scope, layer_of(instruction, self.layer))

    def line(self, instruction: Instruction) -> Frame | None:
        return self.frames.line_of(instruction)


Visits = dict[Computation, list[Visit]]


def visits(module: Module, callees: Callable[[Instruction], Iterable[Callee]]) -> Visits:
    """Of all that `callees` leads to from the entry. Callers come first."""
    reached: dict[Computation, dict[object, Visit]] = {module.entry: {(): Visit(module.entry)}}
    found: Visits = {}
    room = _MOST_ADDED
    for computation in reversed(module.reachable()):
        if computation not in reached:
            continue
        found[computation] = list(reached[computation].values())
        calls = [
            (e, callee) for e in computation._instructions if e.op.calls for callee in callees(e)
        ]
        for outer in found[computation]:
            for caller, (called, times, is_exact, devices) in calls:
                new, known = Visit(called, (outer, caller)), reached.setdefault(called, {})
                key: object = new.names, new.frames, new.layer
                if known and key not in known:
                    room -= len(called)
                    key = key if room > 0 else next(iter(known))
                visit = outer.inner[caller, called] = known.setdefault(key, new)
                visit.runs += outer.runs * times
                visit.weight += outer.weight * times * devices
                visit.is_exact &= outer.is_exact and is_exact
    return found


def all_visits(module: Module, only: Mapping[Computation, Instruction] = {}) -> Visits:
    """Through reducers and the like too, with no count of runs. `only` picks some callers."""

    def callees(caller: Instruction) -> list[Callee]:
        return [Callee(e) for e in caller.called_computations if only.get(e, caller) is caller]

    return visits(module, callees)
