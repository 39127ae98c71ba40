"""The order and the names that XLA gives to a module when it reads one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse
from operator import attrgetter

from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

_NUMBERED = re.compile(r"(.+)\.([0-9]{1,18})")
_PADDED = re.compile(r"\.0[0-9]+\n")
_operands, _control = attrgetter("_operands"), attrgetter("_control_predecessors")


def instruction_order(computation: Computation) -> Sequence[Instruction]:
    """Depth first from each instruction that has no user."""
    listed = computation.instructions
    has_control = any(map(_control, listed))
    if listed and listed[-1]._operands == listed[:-1] and not has_control:
        return listed  # as most reducers are
    used = set(chain.from_iterable(map(_operands, listed)))
    starts = filterfalse(used.__contains__, listed)
    return post_order(starts, _control_then_operands if has_control else _operands)


def _control_then_operands(each: Instruction) -> tuple[Instruction, ...]:
    return each.control_predecessors[::-1] + each.operands


def computation_order(
    module: Module, callers: Iterable[Instruction], *, as_listed: bool
) -> list[Computation]:
    """Callees first; and otherwise as listed, or depth first from each that has no caller."""
    callees: dict[Computation | None, list[Computation]] = defaultdict(list)
    for each in callers:
        # XLA holds a loop's body before its condition.
        callees[each._parent] += each.called_computations[:: -1 if each.op.opcode == "while" else 1]
    starts = module.computations
    if not as_listed:
        called = set(chain.from_iterable(callees.values()))
        starts = (*filterfalse(called.__contains__, starts), *starts)
    return post_order(starts, callees.__getitem__)


def renamings(instructions: Sequence[Instruction]) -> dict[Instruction, str]:
    """The instructions whose names XLA changes, since it wants each name once in a module.

    To XLA `add`, `add.0` and `add.00` are one name. A repeat gets the lowest number that is free.
    """
    names = [each.name for each in instructions]
    distinct, joined = set(names), "\n".join([*names, ""])
    stems = (part.rpartition("\n")[2] for part in joined.split(".0\n")[:-1])
    if len(distinct) == len(names) and distinct.isdisjoint(stems) and not _PADDED.search(joined):
        return {}
    taken: set[tuple[str, int]] = set()
    lowest_free: dict[str, int] = {}
    renamed = {}
    for each, name in zip(instructions, names):
        match = _NUMBERED.fullmatch(name)
        stem, number = (match[1], int(match[2])) if match else (name, 0)
        if (stem, number) in taken:
            number = lowest_free.get(stem, 0)
            while (stem, number) in taken:
                number += 1
            lowest_free[stem] = number
        taken.add((stem, number))
        if (new := f"{stem}.{number}" if number or match else stem) != name:
            renamed[each] = new
    return renamed
