"""Rewriting a whole computation in one walk.

An edit method checks itself and relinks each user at once, so replacing every operand of a wide
tuple costs the square of its width. A sweep touches each edge once, and puts new instructions
where the old one stood, which keeps a schedule and the order of side effects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction

Rule = Callable[[Instruction], Instruction | Sequence[Instruction] | None]
"""Gives what takes the place of an instruction, or None to keep it.

That is an earlier instruction or a new one, which is in no computation and may have new operands.
Of a sequence all are added, in order, and the last gives the value. The rule sees the new
instructions next. Operands are up to date when it is called; users are not.
"""


def sweep(computation: Computation, rule: Rule, *, control_edges: bool = False) -> bool:
    """Applies `rule` to each instruction, operands first, and says whether any was replaced.

    Instructions with control edges are left alone, unless `control_edges` asks to pass the edges
    on. Plain instructions that lose their last user are removed.
    """
    pending = computation.post_order()[::-1]
    awaited = {earlier for each in pending for earlier in each._control_predecessors}
    kept: list[Instruction] = []
    values: dict[Instruction, Instruction] = {}
    endings: dict[Instruction, tuple[Instruction, ...]] = {}
    try:
        while pending:
            old = pending[-1]
            _update(old, values, endings)
            is_ordered = bool(old._control_predecessors) or old in awaited
            outcome = rule(old) if control_edges or not is_ordered else None
            pending.pop()
            if outcome is None:
                kept.append(old)
                continue
            listed = [outcome] if isinstance(outcome, Instruction) else outcome
            added = _adopt(computation, listed)
            awaited.update(earlier for each in added for earlier in each._control_predecessors)
            values[old] = listed[-1]
            if is_ordered:
                endings[old] = _pass_on_order(old, added)
                awaited.update(endings[old])
            pending += reversed(added)
    finally:  # a rule that raises leaves what was done so far, and a whole graph
        for each in reversed(pending):
            _update(each, values, endings)
            kept.append(each)
        if values:
            _install(computation, kept, values)
    return bool(values)


def _resolve(instruction: Instruction, values: dict[Instruction, Instruction]) -> Instruction:
    passed = []
    while instruction in values:
        passed.append(instruction)
        instruction = values[instruction]
    for each in passed:
        values[each] = instruction
    return instruction


def _update(
    user: Instruction,
    values: dict[Instruction, Instruction],
    endings: dict[Instruction, tuple[Instruction, ...]],
) -> None:
    if not values.keys().isdisjoint(user._operands):
        user._operands = tuple(_resolve(each, values) for each in user._operands)
    if not values.keys().isdisjoint(user._control_predecessors):
        reached = post_order(
            user._control_predecessors,
            lambda each: endings.get(each, (values[each],)) if each in values else (),
        )
        user._control_predecessors = tuple(each for each in reached if each not in values)


def _adopt(computation: Computation, listed: Iterable[Instruction]) -> list[Instruction]:
    """Makes the new instructions that `listed` reach the computation's, and lists them."""
    reached = post_order(listed, lambda each: () if each._parent else each.predecessors())
    added = [each for each in reached if each._parent is None]
    for each in added:
        each.name = computation._name_pool().claim(each.name)
        each._parent = computation
    return added


def _pass_on_order(old: Instruction, added: list[Instruction]) -> tuple[Instruction, ...]:
    """Makes `added` wait for what `old` waited for; gives those to wait for in its place."""
    inside = set(added)
    for each in added:
        if inside.isdisjoint(each.predecessors()):
            earlier = (*each._control_predecessors, *old._control_predecessors)
            each._control_predecessors = tuple(dict.fromkeys(earlier))
    implied = {earlier for each in added for earlier in each.predecessors()}
    return tuple(each for each in (*old.predecessors(), *added) if each not in implied)


def _install(
    computation: Computation, kept: list[Instruction], values: dict[Instruction, Instruction]
) -> None:
    root = _resolve(computation.root, values)
    loose = {each for old in values for each in old._operands}
    needed = {root}
    listed = []
    for each in reversed(kept):
        if each in loose and each not in needed and _is_plain(each):
            loose.update(each._operands)
            each._parent = None
        else:
            needed.update(each.predecessors())
            listed.append(each)
    for old in values:
        old._parent, old._control_predecessors = None, ()
    computation._instructions = dict.fromkeys(reversed(listed))
    computation._root = root
    computation._successors = computation._depths = None
    computation._needs_sorting = False


def _is_plain(instruction: Instruction) -> bool:
    """Whether it can go with no look at what it calls, or at what it finishes."""
    return not (
        instruction.opcode == "parameter"
        or instruction.opcode.endswith("-done")
        or instruction.has_side_effect
        or instruction.called_computations
        or instruction._control_predecessors
    )
