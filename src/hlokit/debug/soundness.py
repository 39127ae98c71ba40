"""What a part of a module must keep, or else the cut itself makes XLA's answer differ."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Hashable, Iterator

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_entrance, is_exit, is_whole
from hlokit.analysis.sharding.shards import ShardGrid
from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.sharding import Sharding

_WRAPPING = re.compile(r"^#sdy\.sharding(_per_value<\[)?|(?<=>)\]>$")  # a parameter's differs


def per_device(computation: Computation) -> set[Instruction]:
    """The values between the entrances and the exits of a `shard_map`."""
    leaving = (operand for each in computation if is_exit(each) for operand in each.operands)
    inside = post_order(leaving, lambda each: () if is_entrance(each) else each.operands)
    return {each for each in inside if each.opcode not in ("parameter", "constant")}


def partial_sums(computation: Computation) -> set[Instruction]:
    """The values of which each device holds only a term, and what they are annotations of."""
    marked = [each for each in computation if _is_unreduced(each)]
    made = (each.operands[0] for each in marked if each.operands and target_of(each).annotation)
    return {*marked, *made}


def indivisible(computation: Computation) -> set[Instruction]:
    """The values that are no whole arrays, so that a part can neither take nor give them."""
    inside = per_device(computation)
    entering = (operand for each in inside if is_entrance(each) for operand in each.operands)
    # GSPMD states an entrance's sharding on its operand.
    stating = (each for each in entering if target_of(each).annotation)
    return {*inside, *stating, *partial_sums(computation)}


def assumptions(module: Module) -> set[Hashable]:
    """What XLA takes on trust. A part is sound if it adds nothing to those of the whole."""
    found: set[Hashable] = set()
    for computation in module.reachable():
        for each in computation:
            if each.called_computations and not each.op.calls_whole:
                # XLA may apply a reducer or a comparator in any order.
                applied = (x for called in each.called_computations for x in called.post_order())
                found.add((each.opcode, *(x.opcode for x in applied if x.operands)))
        for each in partial_sums(computation):
            found.update(_around(each))
    if is_whole(module):
        found.update(_uneven(module))
    return found


def _around(term: Instruction) -> Iterator[Hashable]:
    """Only operands that are split just so give terms, and only an annotation adds them up."""
    if not _stated(term):
        above = post_order(term.operands, lambda each: () if _stated(each) else each.operands)
        yield term.opcode, frozenset(filter(None, map(_stated, above)))
    for user in term.users:
        yield term.opcode, _stated(term), user.opcode, _stated(user)
    if term is term._owner().root:
        yield term.opcode, _stated(term)


def _uneven(module: Module) -> Iterator[Hashable]:
    """Shards that need padding take other paths through the partitioner."""
    partitions = stated_partitions(module)
    for each in module.instructions():
        if each["sharding"] and each.shape.is_array:
            with contextlib.suppress(HloError):
                counts = ShardGrid.of(each["sharding"], each.shape.rank, partitions).counts
                if any(size % count for size, count in zip(each.shape.dimensions, counts)):
                    yield "uneven", each["sharding"]


def _stated(instruction: Instruction) -> tuple[Sharding | None, str] | None:
    shardy = dict(instruction["frontend_attributes"]).get("xla.sdy.sharding", "")
    shardy = _WRAPPING.sub("", shardy)
    return (instruction["sharding"], shardy) if instruction["sharding"] or shardy else None


def _is_unreduced(instruction: Instruction) -> bool:
    sharding, shardy = _stated(instruction) or (None, "")
    return "unreduced=" in shardy or any(
        "unreduced" in (each.kind, *each.last_tile_dims)
        or (each.named and each.named.unreduced_axes)
        for each in (sharding.elements or (sharding,) if sharding else ())
    )
