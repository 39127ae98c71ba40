"""A TPU's async collective fusions: one collective, written in each of several fusions.

The first fusion ends in `AsyncCollectiveStart`, whose tuple holds the collective's operands, its
results, and flags. The others take that tuple's elements as operands, and repeat the collective
to say that they move it on. The last gives its result through `AsyncCollectiveDone`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from hlokit.analysis.dataflow import Dataflow, Position, same_value
from hlokit.custom_calls.functions import checking
from hlokit.ir.calls import bindings
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import ShapeIndex

START, DONE = "AsyncCollectiveStart", "AsyncCollectiveDone"
Sources = tuple[Instruction, ...]


def handed_on(computations: Sequence[Computation]) -> dict[Instruction, Sources]:
    """For each start, repeat and done, the instructions whose arrays it gives, in order. Any
    further arrays of its result are flags. Raises `RunError` for a malformed start or done."""
    found = {}
    for computation in computations:
        for each in computation.instructions:
            if is_marker(each, START, DONE):
                with checking(each):
                    found[each] = _marked(each)
    return {**found, **repeated_collectives(computations)} if found else found


def is_marker(instruction: Instruction, *targets: str) -> bool:
    return instruction._attributes.get("custom_call_target") in targets


def _marked(marker: Instruction) -> Sources:
    works = [each for each in marker.operands if each.op.opcode != "parameter"]
    if len(works) != 1:
        raise ValueError("it must be given one collective, in the fusion that holds that")
    sources = (*works[0].operands, *works) if is_marker(marker, START) else (*works,)
    given = [leaf.plain for each in sources for _, leaf in each.shape.leaves()]
    if given != [leaf.plain for _, leaf in marker.shape.leaves()][: len(given)]:
        raise ValueError(f"its result must begin with {', '.join(map(str, given))}")
    return sources


def repeated_collectives(computations: Iterable[Computation]) -> dict[Instruction, Sources]:
    """The collectives that only repeat one that an earlier fusion has started, and so move no data
    of their own. With each come the parameters of its fusion that hold its results."""
    repeats: dict[Instruction, Sources] = {}

    def step(instruction: Instruction, index: ShapeIndex) -> Position | None:
        if instruction in repeats:
            return repeats[instruction][index[0] if index else 0], ()
        return same_value(instruction, index)

    for computation in computations:
        started: dict[Instruction, Instruction] = {}  # the collective of each first fusion
        flow = Dataflow(step, ("fusion",))
        for fusion in (each for each in computation.instructions if each.op.opcode == "fusion"):
            root = fusion["calls"].root
            if is_marker(root, START) and len(root.operands) == 1:
                started[fusion] = root.operands[0]
            elif started:
                repeats.update(_repeats_in(fusion, started, flow))
    return repeats


def _repeats_in(
    fusion: Instruction, started: dict[Instruction, Instruction], flow: Dataflow
) -> Iterator[tuple[Instruction, Sources]]:
    collectives = [each for each in fusion["calls"].instructions if each.op.collective]
    if not collectives:
        return
    pairs = bindings(fusion)
    held = {flow.definition((given, ())): inner for inner, given in pairs if given.shape.is_array}
    for first in dict.fromkeys(maker for maker, _ in held if maker in started):
        original = started[first]
        count = len(original.operands)
        parts = [held.get((first, index)) for index, _ in first.shape.leaves()]
        results = tuple(filter(None, parts[count : count + len([*original.shape.leaves()])]))
        for each in collectives:
            is_same = each.op is original.op and each.shape.plain is original.shape.plain
            is_whole = [p.shape.plain for p in results] == [s.plain for _, s in each.shape.leaves()]
            if is_same and is_whole and list(each.operands) == parts[:count]:
                yield each, results
