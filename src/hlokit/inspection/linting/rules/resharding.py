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
from hlokit.inspection.linting.specs import Specs
from hlokit.inspection.linting.subject import Stage, Subject, loop_around, where
from hlokit.ir.calls import bindings
from hlokit.ir.instruction import Instruction

_SMALLEST = 4096  # bytes
_FURTHEST = 200  # instructions between a gather and its slices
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
        if gather in followed or not (found := _follow(place)):
            continue
        gathers, slices = found
        whole = taken_out(gathers[-1])
        kept = sum(each.shape.size for each in {each.instruction for each in slices})
        if 2 * kept <= whole.size and whole.nbytes >= _SMALLEST:
            followed.update(gathers[1:])
            yield from _wastes(stage, specs(), visit, gathers, slices[0])


def _in_order(stage: Stage) -> list[tuple[Visit, Instruction]]:
    """A gather comes before the larger one that it feeds."""
    found = stage.visited("all-gather", "all-gather-start")
    alone = [
        (v, e) for v, e in found if v.runs and e in stage.model.exchanged and len(e.operands) == 1
    ]
    return sorted(alone, key=lambda pair: taken_out(pair[1]).size)


def _follow(gather: Place) -> tuple[list[Instruction], list[Place]] | None:
    """The gathers that follow one another, and the slices. None if anything needs the whole."""
    gathers, slices, reached = [gather.instruction], list[Place](), [gather]
    for place in reached:
        at = place.instruction
        if len(reached) > _FURTHEST:
            return None
        onward = []
        if at is at._owner().root:
            caller = place.path[-1].caller if place.path else None
            if not caller or caller.opcode not in ("fusion", "async-start", "call"):
                return None
            onward.append(Place(caller, place.path[:-1]))
        for user in at.users:
            op, next_place = user.op, beside(place, user)
            if op.opcode in ("fusion", "async-start", "call"):
                onward += [inside(next_place, p) for p, given in bindings(user) if given is at]
            elif op.opcode in ("dynamic-slice", "slice") and user.operands[0] is at:
                slices.append(next_place)
            elif op.opcode in ("all-gather", "all-gather-start") and len(user.operands) == 1:
                gathers.append(user)
                onward.append(next_place)
            elif op.opcode == "tuple" and (inner := _in_loop(next_place, at)) is not None:
                onward += inner
            elif op.elementwise or op.ends or op.opcode in _HANDING_ON:
                onward.append(next_place)
            else:
                return None
        reached.extend(each for each in onward if each not in reached)
    return (gathers, slices) if slices else None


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


def _cuts_across(cut: Instruction, gather: Instruction) -> bool:
    """Whether it takes a part of the axis that was gathered."""
    whole, axis = taken_out(gather).dimensions, gather["dimensions"][0]
    return cut.operands[0].shape.dimensions == whole and cut.shape.dimensions[axis] < whole[axis]


def _is_own_part(cut: Place) -> bool:
    """Whether where it starts depends on the device."""
    starts = (beside(cut, each) for each in cut.instruction.operands[1:])
    found = (each for start in starts for each in producers(start, lambda e: e.operands))
    return any(each.instruction.opcode in ("partition-id", "replica-id") for each in found)


def _wastes(
    stage: Stage, specs: Specs, visit: Visit, gathers: list[Instruction], cut: Place
) -> Iterator[Waste]:
    place, whole = visit.place(gathers[0]), taken_out(gathers[-1]).plain
    if _is_own_part(cut):
        before, after, asked = specs.around(place, gathers, cut)
        blamed = asked or cut
        message = f"{whole} is gathered whole and sliced again, to go from {before} to {after}"
        cause = (
            f"{where(blamed)} {'asks for' if asked else 'needs'} {after}, and XLA has no direct "
            f"way there from {before}"
        )
        advice = (
            "keep one sharding, or move one mesh axis at a time with a constraint for each step"
        )
    elif any(_cuts_across(cut.instruction, each) for each in gathers):
        blamed, before = cut, specs.around(place, gathers, None)[0]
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
    for each in gathers:
        size = bytes_exchanged(each)
        cost = stage.moving(visit, size, size / stage.model.speeds.bytes_exchanged)
        owner = stage.model.visits[each._owner()][0]
        yield Waste(
            (blamed.source, message), message, cause, advice, cost, owner.place(each), blamed
        )
