"""Under which callers two computations are compared.

Where layers share a computation, a change may be in all of their calls, or in only one.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from hlokit.analysis.place import Call
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction

_MOST_WAYS = 1000  # they can double with each level of calls


class Way(NamedTuple):
    """The same chain of calls in both modules."""

    old: tuple[Call, ...]
    new: tuple[Call, ...]


@dataclass(eq=False, repr=False)
class Pairing:
    old: Computation
    new: Computation
    callers: list[tuple[Pairing, Instruction, Instruction]] = field(default_factory=list)

    @functools.cached_property
    def ways(self) -> list[Way]:
        found: list[Way] = []
        pending = [(self, Way((), ()))]
        while pending and len(found) < _MOST_WAYS:
            at, below = pending.pop()
            if not at.callers:
                found.append(below)
            pending += (
                (outer, Way((Call(old, at.old), *below.old), (Call(new, at.new), *below.new)))
                for outer, old, new in reversed(at.callers)
            )
        return found
