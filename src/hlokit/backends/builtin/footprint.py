"""What a run needs at least, so that one that cannot fit is refused before it starts."""

from __future__ import annotations

import operator

from hlokit.analysis.costs import unpadded_size
from hlokit.analysis.dataflow import Dataflow, Position, same_memory
from hlokit.analysis.liveness import Liveness, usage
from hlokit.backends.builtin.ordering import execution_order
from hlokit.backends.builtin.program import Program
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import ShapeIndex
from hlokit.memory_limits import memory_limit, require_memory

Peak = tuple[int, Instruction]  # bytes, and the largest array among them
SIZE = operator.itemgetter(0)


def check_memory(program: Program, devices: int) -> None:
    """NumPy makes every array inside a fusion. Where those would not fit, it is compiled now."""
    module, allowed = program.module, program.options.max_memory
    entry, computations, limit = module.entry, module.reachable(), memory_limit(allowed)
    total = sum(each.shape.nbytes for listed in computations for each in listed.instructions)
    if devices * (total + entry.root.shape.nbytes) <= limit:
        return
    flow = Dataflow(_viewed, ())
    lives = {
        each: Liveness.of(execution_order(each, program.must_run), each.root, flow)
        for each in computations
    }
    given = devices * sum(each.shape.nbytes for each in entry.parameters)
    peaks = _peaks(lives, {})
    if given + peaks[entry][0] > limit:
        fusions = [each for c in computations for each in c if each.opcode == "fusion"]
        least = _peaks(lives, {each: (each.shape.nbytes, each) for each in fusions})
        compiled = {}
        if (room := limit - given - least[entry][0]) >= 0:
            for each in fusions:
                size, largest = peaks[each["calls"]]
                is_tight = size - each.shape.nbytes > room
                if is_tight and (scratch := program.native.fuse(each)) is not None:
                    compiled[each] = min(size, each.shape.nbytes + scratch), largest
        peaks = least if room < 0 else _peaks(lives, compiled)
    results = (devices * entry.root.shape.nbytes, entry.root)  # they are always made in full
    needed, largest = max(peaks[entry], results, key=SIZE)
    largest = max([largest, *entry.parameters], key=_nbytes)
    what = f"'{largest.name}' ({largest.shape}) and the arrays alive with it"
    require_memory(given + needed, allowed, what, **largest.locate())


def _peaks(
    lives: dict[Computation, Liveness], known: dict[Instruction, Peak]
) -> dict[Computation, Peak]:
    """The most bytes that each computation holds at once, and the largest of those arrays.

    `known` replaces what the callees of some instructions add.
    """
    peaks: dict[Computation, Peak] = {}

    def inner(caller: Instruction) -> Peak:
        pick = min if caller.opcode == "conditional" else max
        if caller in known:
            return min(known[caller], peaks[caller["calls"]], key=SIZE)
        callees = map(peaks.__getitem__, caller.called_computations)
        return pick(callees, key=SIZE, default=(0, caller))

    for computation, live in lives.items():
        counted = [each for each in live.values if _allocates(each.instruction)]
        for each in counted:
            each.size = unpadded_size(each.shape)
        own = zip(usage(counted, 0, len(live.schedule) + 1), live.schedule)
        sizes = [size + inner(each)[0] if each.op.calls else size for size, each in own]
        at = sizes.index(max(sizes))
        alive = (each.instruction for each in counted if each.start <= at <= each.end)
        peaks[computation] = sizes[at], max([inner(live.schedule[at])[1], *alive], key=_nbytes)
    return peaks


def _nbytes(instruction: Instruction) -> int:
    return instruction.shape.nbytes


def _may_view(instruction: Instruction) -> bool:
    """Whether NumPy may give a view of operand 0, or that operand updated in place."""
    op = instruction.op
    is_strided = op.moves == slice(1) and op.opcode != "gather"
    return is_strided or op.updates or op.opcode == "bitcast-convert"


def _viewed(instruction: Instruction, index: ShapeIndex) -> Position | None:
    if not _may_view(instruction) or (index and not instruction.op.forwards):
        return same_memory(instruction, index)
    whole = instruction.operands[0]  # a smaller part of it may be copied out
    return (whole, index) if instruction.shape.nbytes >= whole.shape.nbytes else None


def _allocates(instruction: Instruction) -> bool:
    op = instruction.op
    may_share = op.free or op.calls_whole or op.starts or op.opcode == "iota"
    return instruction.shape.is_static and not (may_share or _may_view(instruction))
