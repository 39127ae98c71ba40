"""The fewest remedies that cure a fault, in a number of tests that is logarithmic in how many
there are. Each that is needed costs one binary search, and so does each that only does harm."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypeVar

Remedy = TypeVar("Remedy", bound=Hashable)
# "changed" is another wrong answer, and "broken" another failure.
Outcome = Literal["cured", "same", "changed", "broken"]
_MOST_CHANGED = 2  # a fault that reads stray memory changes with anything


def fewest(remedies: Sequence[Remedy], test: Callable[[Sequence[Remedy]], Outcome]) -> list[Remedy]:
    """Earlier remedies are preferred. The list is empty if none are found to cure it."""
    tested = functools.cache(test)
    left, changed = tuple(remedies), 0
    while left and (outcome := tested(left)) != "same":
        if outcome != "cured":
            changed += outcome == "changed"
            if changed > _MOST_CHANGED:
                break
            count = _shortest(left, lambda some: tested(some) in ("cured", outcome))
            if tested(left[:count]) != "cured":
                left = left[: count - 1] + left[count:]
                continue
            left = left[:count]
        return _needed(left, lambda some: tested(some) == "cured")
    return []


def _needed(left: tuple[Remedy, ...], cures: Callable[[tuple[Remedy, ...]], bool]) -> list[Remedy]:
    """The last of the shortest run that cures is needed, and the rest lie before it."""
    needed: tuple[Remedy, ...] = ()
    while not (needed and cures(needed)):
        count = _shortest(left, lambda some: cures(some + needed))  # noqa: B023
        left, needed = left[: count - 1], (left[count - 1], *needed)
    return list(needed)


def _shortest(items: tuple[Remedy, ...], holds: Callable[[tuple[Remedy, ...]], bool]) -> int:
    """How many of the first items it takes. It holds for all of them, and not for none."""
    return bisect.bisect_left(range(len(items)), True, 1, key=lambda count: holds(items[:count]))
