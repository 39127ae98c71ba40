"""`resharding`: an array that is gathered, only for each device to keep a slice of it."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from hlokit.analysis.costs import bytes_exchanged, taken_out
from hlokit.analysis.place import Place
from hlokit.analysis.producers import beside, inside, producers
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.analysis.visits import Visit
from hlokit.inspection.linting.findings import LintCost, Waste
from hlokit.inspection.linting.gathers import axis_at_end, is_gather
from hlokit.inspection.linting.specs import Specs
from hlokit.inspection.linting.subject import Stage, Subject, loop_around, where
from hlokit.ir.calls import CALLS, bindings
from hlokit.ir.instruction import Instruction

_SMALLEST = 4096  # bytes
_FURTHEST = 200  # instructions between a gather and its slices
_CALLS = *CALLS, "async-start"
_HANDING_ON = "bitcast", "reshape", "transpose", "copy", "copy-start", "get-tuple-element"


def obstacle(subject: Subject, reason: str) -> str | None:
    stage = subject.latest
    is_partitioned = not is_whole(stage.module) and bool(stage.model.exchanged)
    return None if subject.optimized or is_partitioned else reason


def find(subject: Subject) -> Iterator[Waste]:
    stage = subject.latest
    specs = functools.cache(lambda: Specs(subject))
    followed: set[Instruction] = set()
    for visit, gather in _in_order(stage):
        place = visit.place(gather)
        if gather in followed or not (slices := _follow(place)):
            continue
        cut, way = next(iter(slices.items()))
        whole = way[-1].shape
        kept = sum(each.shape.size for each in {each.instruction for each in slices})
        if 2 * kept <= whole.size and whole.nbytes >= _SMALLEST:
            followed.update(way[1:])
            yield from _wastes(stage, specs(), visit, way, cut)


def _in_order(stage: Stage) -> list[tuple[Visit, Instruction]]:
    """A gather comes before the larger one that it feeds."""
    found = stage.visited("all-gather", "all-gather-start")
    alone = [(v, e) for v, e in found if v.runs and e in stage.model.exchanged and is_gather(e)]
    return sorted(alone, key=lambda pair: taken_out(pair[1]).size)


def _follow(gather: Place) -> dict[Place, list[Instruction]]:
    """Its slices, each with the way to its operand. There are none if anything needs the whole."""
    ways, slices, reached = {gather: [gather.instruction]}, {}, [gather]
    for place in reached:
        at = place.instruction
        if len(reached) > _FURTHEST:
            return {}
        onward = []
        if at is at._owner().root:
            caller = place.path[-1].caller if place.path else None
            if not caller or caller.opcode not in _CALLS:
                return {}
            onward.append(Place(caller, place.path[:-1]))
        for user in at.users:
            op, next_place = user.op, beside(place, user)
            if op.opcode in _CALLS:
                onward += [inside(next_place, p) for p, given in bindings(user) if given is at]
            elif op.opcode in ("dynamic-slice", "slice") and user.operands[0] is at:
                slices[next_place] = ways[place]
            elif op.opcode == "tuple" and (inner := _in_loop(next_place, at)) is not None:
                onward += inner
            elif op.elementwise or op.ends or op.opcode in _HANDING_ON or is_gather(user):
                onward.append(next_place)
            else:
                return {}
        for each in (each for each in onward if each not in ways):
            ways[each] = [*ways[place], each.instruction]
            reached.append(each)
    return slices


def _in_loop(state: Place, value: Instruction) -> list[Place] | None:
    """Where a loop's body has a value of its state. XLA moves a gather out of a loop if it can."""
    users, index = state.instruction.users, state.instruction.operands.index(value)
    if state.path and state.path[-1].caller.opcode == "while" and not users:
        is_carried = value.opcode == "get-tuple-element" and value["index"] == index
        return [] if is_carried else None
    if [each.opcode for each in users] != ["while"]:
        return None
    parts = users[0]["body"].parameters[0].users
    found = (e for e in parts if e.opcode == "get-tuple-element" and e["index"] == index)
    return [inside(beside(state, users[0]), each) for each in found]


def _cuts_across(cut: Instruction, way: list[Instruction]) -> bool:
    """Whether it takes a part of an axis that was gathered."""
    axes = (axis_at_end(way[at:]) for at, each in enumerate(way) if is_gather(each))
    return any(cut.shape.dimensions[axis] < way[-1].shape.dimensions[axis] for axis in axes)


def _is_own_part(cut: Place) -> bool:
    """Whether where it starts depends on the device."""
    starts = (beside(cut, each) for each in cut.instruction.operands[1:])
    found = (each for start in starts for each in producers(start, lambda e: e.operands))
    return any(each.instruction.opcode in ("partition-id", "replica-id") for each in found)


def _wastes(
    stage: Stage, specs: Specs, visit: Visit, way: list[Instruction], cut: Place
) -> Iterator[Waste]:
    place, whole = visit.place(way[0]), way[-1].shape.plain
    if _is_own_part(cut):
        before, after, asked = specs.around(place, way, cut)
        blamed = asked or cut
        message = f"{whole} is gathered whole and sliced again, to go from {before} to {after}"
        cause = (
            f"{where(blamed)} {'asks for' if asked else 'needs'} {after}, and XLA has no direct "
            f"way there from {before}"
        )
        advice = (
            "keep one sharding, or move one mesh axis at a time with a constraint for each step"
        )
    elif _cuts_across(cut.instruction, way):
        blamed, before = cut, specs.before(way)
        often = f" {stage.each_iteration(visit)}" if loop_around(visit) else ""
        message = f"{whole} is gathered from {before}{often}, and then sliced"
        cause = f"{where(cut)} indexes an axis that is sharded"
        advice = "shard another axis than the one that is indexed or scanned over"
        if loop_around(cut) is not loop_around(visit):  # it is gathered once, and stays alive
            cost = LintCost("memory", whole.nbytes / stage.peak, whole.nbytes)
            yield Waste(blamed.source, message, cause, advice, cost, place, blamed)
            return
    else:
        return
    for each in filter(is_gather, way):
        size = bytes_exchanged(each)
        cost = stage.moving(visit, size, size / stage.model.speeds.bytes_exchanged)
        owner = stage.model.visits[each._owner()][0]
        yield Waste(
            (blamed.source, message), message, cause, advice, cost, owner.place(each), blamed
        )
