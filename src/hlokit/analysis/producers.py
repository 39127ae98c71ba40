"""The instructions that a value comes from, each with the calls that lead to it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from hlokit.analysis.costs import only_marks
from hlokit.analysis.dataflow import same_memory
from hlokit.analysis.place import Call, Place
from hlokit.ir.calls import CALLS, operands_of
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import ShapeIndex

_FURTHEST = 2000  # steps of one search, so that all searches together take linear time

_Spot = tuple[Place, ShapeIndex]
Onward = Callable[[Instruction], Iterable[Instruction]]
"""The operands at which a search goes on."""


def producers(
    place: Place, onward: Onward = lambda each: (), index: ShapeIndex = ()
) -> Iterator[Place]:
    """The nearest first. It looks through tuples, calls, fusions, loops and annotations, so what
    it gives is work, a constant or a parameter of the entry."""
    pending = deque([(place, index)])
    seen = set(pending)
    while pending and len(seen) < _FURTHEST:
        place, index = pending.popleft()
        steps = _handed_on(place, index)
        is_made = steps is None
        if steps is None:
            yield place
            steps = [(beside(place, each), ()) for each in onward(place.instruction)]
        new = [each for each in dict.fromkeys(steps) if each not in seen]
        seen.update(new)
        if is_made:
            pending.extend(new)
        else:
            pending.extendleft(reversed(new))


def maker(place: Place, onward: Onward = lambda each: ()) -> Place:
    """The nearest producer at which the search ends."""
    return next((e for e in producers(place, onward) if not [*onward(e.instruction)]), place)


def beside(place: Place, instruction: Instruction) -> Place:
    """The place of another instruction of the same computation."""
    return Place(instruction, place.path)


def inside(place: Place, instruction: Instruction) -> Place:
    """The place of an instruction in what `place` calls."""
    return Place(instruction, (*place.path, Call(place.instruction, instruction._owner())))


def rearranged(instruction: Instruction) -> tuple[Instruction, ...]:
    """The operands whose elements it only moves."""
    return instruction.operands[instruction.op.moves or slice(0)]


def _handed_on(place: Place, index: ShapeIndex) -> list[_Spot] | None:
    at, opcode = place.instruction, place.instruction.opcode
    if at.shape.is_tuple and not index:  # as where a combined collective has several operands
        return [(place, part) for part, _ in at.shape.leaves()]
    if opcode == "parameter":
        if not place.path:
            return None
        caller = Place(place.path[-1].caller, place.path[:-1])
        if caller.instruction.opcode == "while":
            return [(caller, index)]
        return [(beside(caller, each), index) for each in operands_of(caller.instruction, at)]
    if opcode == "while":
        return [(beside(place, at.operands[0]), index), (inside(place, at["body"].root), index)]
    if opcode in (*CALLS, "conditional"):
        return [(inside(place, each.root), index) for each in at.called_computations]
    if only_marks(at) and at.operands:
        is_spread = len(at.operands) > 1 and index
        source = (at.operands[index[0]], index[1:]) if is_spread else (at.operands[0], index)
        return [(beside(place, source[0]), source[1] if source[0].shape.is_tuple else ())]
    same = same_memory(at, index)
    return [(beside(place, same[0]), same[1])] if same else None
