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

_SUFFIX = re.compile(r"\.[0-9]{1,18}$")
_operands, _control = attrgetter("_operands"), attrgetter("_control_predecessors")


def instruction_order(computation: Computation) -> Sequence[Instruction]:
    """Depth first from each instruction that has no user."""
    listed = computation.instructions
    if listed and listed[-1]._operands == listed[:-1] and not _has_control(listed):
        return listed  # as most reducers are
    used = set(chain.from_iterable(map(_operands, listed)))
    starts = filterfalse(used.__contains__, listed)
    return post_order(starts, _control_then_operands if _has_control(listed) else _operands)


def _has_control(instructions: Iterable[Instruction]) -> bool:
    return any(map(_control, instructions))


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

    To XLA `add` and `add.0` are the same name. A repeat gets the lowest number that is free.
    """
    names = [each.name for each in instructions]
    endings = "\n".join([*names, ""]).split(".0\n")[:-1]
    stems = [stem for text in endings if not _SUFFIX.search(stem := text.rpartition("\n")[2])]
    aliases = {f"{stem}.0": stem for stem in stems}
    keys = list(map(aliases.get, names, names)) if aliases else names
    if len(set(keys)) == len(keys):
        return {}
    taken: set[str] = set()
    lowest_free: dict[str, int] = {}
    renamed = {}
    for each, key in zip(instructions, keys):
        if key in taken:
            stem = _SUFFIX.sub("", key)
            number = lowest_free.get(stem, 0)
            while (key := f"{stem}.{number}") in taken or (
                not number and stem in taken and not _SUFFIX.search(stem)
            ):
                number += 1
            lowest_free[stem] = number
            renamed[each] = key if number or each.name != stem else stem
            key = key if number or _SUFFIX.search(stem) else stem
        taken.add(key)
    return renamed
