"""`copy-in-loop`: a whole array copied in each iteration, and what forces that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hlokit.analysis.costs import beneath_bitcasts, data_bytes, parts_of, results
from hlokit.analysis.memory.in_place import must_overwrite
from hlokit.analysis.place import Place
from hlokit.analysis.producers import beside, inside
from hlokit.inspection.linting.copies import (
    is_plain_copy,
    readers,
    reading,
    space_of,
    with_line,
)
from hlokit.inspection.linting.findings import Waste
from hlokit.inspection.linting.subject import Subject, array_of, loop_around, where
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape

_SMALLEST = 16 << 10  # bytes: a smaller copy costs less than starting it
_UNROLL = "pass unroll=2 to the loop, so that two buffers take turns"


class _Cause(NamedTuple):
    blamed: Place
    cause: str
    advice: str


def find(subject: Subject) -> Iterator[Waste]:
    stage = subject.latest
    for visit, copy in stage.steps("copy", "fusion"):
        size = data_bytes(copy)
        if size < _SMALLEST or not is_plain_copy(copy) or space_of(copy.shape):
            continue
        if (loop := loop_around(visit)) and stage.trips(loop) != 1:
            place = visit.place(copy)
            blamed, cause, advice = _cause(place, loop)
            message = f"{array_of(copy)} is copied {stage.each_iteration(visit)}"
            key = blamed.source or loop, advice
            yield Waste(key, message, cause, advice, stage.moving(visit, 2 * size), place, blamed)


def _cause(place: Place, loop: Instruction) -> _Cause:
    original = beneath_bitcasts(place.instruction)
    while is_plain_copy(original):
        original = beneath_bitcasts(original.operands[0])
    versions = [original]
    for each in versions:
        versions.extend(user for user, _ in readers(each) if is_plain_copy(user))
    uses = [use for each in versions for use in readers(each) if use[0] not in versions]
    depth = [each.caller for each in place.path].index(loop)
    at_loop = Place(loop, place.path[:depth])
    return (
        _swap(at_loop, original, versions)
        or _branch(place, depth, [*original.operands, *(_given_to(user) for user, _ in uses)])
        or _late_read(place, uses)
        or _not_in_place(place, at_loop, original)
        or _Cause(
            at_loop,
            "the array is changed in place while its old value is still needed",
            "keep only the part of the old value that is needed, or read it from the new one",
        )
    )


def _slot(value: Instruction) -> int | None:
    """Its position in the state, if it is a part of the state that came in."""
    is_state = value.opcode == "get-tuple-element" and value.operands[0].opcode == "parameter"
    return value["index"] if is_state else None


def _swap(loop: Place, original: Instruction, versions: list[Instruction]) -> _Cause | None:
    """Every copy of a state that changes places counts, whether it is the one that moves or not."""
    body: Computation = loop.instruction["body"]
    if original._owner() is not body:
        return None
    for after, value in enumerate(results(body)):
        while value.shape.is_array and is_plain_copy(beneath_bitcasts(value)):
            value = beneath_bitcasts(beneath_bitcasts(value).operands[0])
        before = _slot(value)
        if before not in (None, after) and value.shape is original.shape:
            cause = (
                f"the loop at {where(loop)} swaps its state: what comes in as element {before} "
                f"goes out as element {after}, and each element has a buffer of its own"
            )
            return _Cause(loop, cause, _UNROLL)
    return None


def _given_to(user: Instruction) -> Instruction:
    """A tuple stands for the loop or the conditional that takes it."""
    return user.users[0] if user.opcode == "tuple" and user.users else user


def _late_read(place: Place, uses: list[tuple[Instruction, Instruction]]) -> _Cause | None:
    """An update is made in place only if all other readers must come before it."""
    for update, given in uses:
        update = _given_to(update)
        is_loop = update.opcode in ("while", "call")  # XLA:CPU wraps a small loop in a call
        overwritten = (each for each, _ in must_overwrite(update).values())
        if not is_loop and given not in overwritten:
            continue
        earlier = set(post_order([update], lambda each: each.operands))
        writes = reading(beside(place, update), given)
        for reader, name in uses:
            if reader not in earlier and reader.opcode != "tuple":
                reads = reading(beside(place, reader), name)
                return _both_kept(reads, writes, with_line(beside(place, reader)), given.shape)
        if is_loop or any(each.opcode == "tuple" for each, _ in uses):
            cause = f"{where(writes)} changes the array, and the loop also keeps its old value"
            return _Cause(writes, cause, "carry only the changed array, or only what changes")
    return None


def _both_kept(reads: Place, writes: Place, reader: Place, array: Shape) -> _Cause:
    is_repeated = any(e.op.updates and e.shape is array for e in parts_of(reader.instruction))
    if is_repeated and reads.source == writes.source:
        cause = f"XLA repeats the update of {where(writes)} on the old array, for {where(reader)}"
        return _Cause(reader, cause, "read before the update, and let the update depend on that")
    cause = (
        f"{where(reads)} reads the old array and need not come before the update at "
        f"{where(writes)}, so XLA keeps both"
    )
    advice = "read from the updated array, and carry that value into the next iteration if need be"
    return _Cause(reads, cause, advice)


def _branch(place: Place, depth: int, near: list[Instruction]) -> _Cause | None:
    """The copy may be in a branch, or beside the conditional."""
    inner = [(e.caller, at) for at, e in enumerate(place.path) if at > depth]
    for each, at in [*inner, *((each, len(place.path)) for each in near)]:
        if each.opcode == "conditional":
            blamed = Place(each, place.path[:at])
            cause = f"the branches at {where(blamed)} cannot all give the array in one buffer"
            advice = "let the branches give only the part that changes, and update after them"
            return _Cause(blamed, cause, advice)
    return None


def _not_in_place(place: Place, loop: Place, original: Instruction) -> _Cause | None:
    if not original.op.free:
        blamed = beside(place, original)
    elif found := [use for use in readers(place.instruction) if use[0].opcode != "tuple"]:
        blamed = beside(place, found[0][0])
    else:
        return None
    step = blamed.instruction
    if step.opcode == "fusion" and not blamed.source:
        blamed = inside(blamed, step["calls"].root)
    if (step.op.reads_part or any(e.op.reads_part for e in _outputs(step))) and step is original:
        cause = f"{where(blamed)} takes a slice of a stack, which is changed and stacked anew"
        return _Cause(blamed, cause, "carry the whole stack as state, and update it there")
    cause = f"{where(blamed)} reads all over the old array, so cannot write the new one over it"
    return _Cause(blamed if blamed.source else loop, cause, _UNROLL)


def _outputs(step: Instruction) -> list[Instruction]:
    return list(map(beneath_bitcasts, results(step["calls"]))) if step.opcode == "fusion" else []
