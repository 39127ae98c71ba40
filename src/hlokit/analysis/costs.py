"""The bytes that are moved and exchanged by one run of one instruction."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection

from hlokit.custom_calls.functions import checking
from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import byte_size
from hlokit.ir.shape import Shape

_DEEPEST = 8  # fusions within fusions


@functools.lru_cache(maxsize=8192)
def unpadded_size(shape: Shape) -> int:
    return byte_size(shape, padded=False)  # whose own cache is slow with a keyword


def data_bytes(*instructions: Instruction) -> int:
    """Of their results, without padding."""
    total = 0
    for each in instructions:  # which is quicker than sum(), for so few
        total += unpadded_size(each.shape)
    return total


def bytes_moved(instruction: Instruction, size: Callable[..., int] = data_bytes) -> int:
    """What it reads and writes. Slices touch only their part, and updates are made in place."""
    op, operands = instruction.op, instruction._operands
    if op.elementwise:
        return size(instruction, *operands)
    if op.free or only_marks(instruction):
        return 0
    if op.updates and op.calls:  # each update is read, combined with an element and written
        indices, *updates = operands[len(operands) // 2 :]
        return size(indices) + 3 * size(*updates)
    if op.updates:
        return min(size(instruction), size(operands[1])) + size(*operands[1:])
    if op.opcode == "fusion":
        return _fusion_bytes(instruction["calls"], size)
    if op.opcode == "custom-call" and (stated := target_of(instruction).bytes_moved):
        with contextlib.suppress(HloError), checking(instruction):
            return stated(instruction)
    if op.reads_part:
        return size(instruction, instruction, *operands[1:])
    if op.starts and op.starts.result:
        return size(instruction)  # which holds the operands too
    return size(instruction, *operands)


def only_marks(instruction: Instruction) -> bool:
    """Whether it is a custom call that instructs the compiler, and does no work."""
    if instruction.op.opcode != "custom-call":
        return False
    target = target_of(instruction)
    return bool(target.annotation or target.edge)


def results(computation: Computation) -> tuple[Instruction, ...]:
    root = computation.root
    return root.operands if root.opcode == "tuple" else (root,)


def parts_of(step: Instruction) -> list[Instruction]:
    """The step itself, or what is in its fusion, which may hold further fusions."""
    parts = [step]
    for each in parts:
        if each.opcode == "fusion" and "calls" in each._attributes:
            parts.extend(each["calls"]._instructions)
    return [each for each in parts if each.opcode != "fusion"]


def beneath_bitcasts(instruction: Instruction) -> Instruction:
    while instruction.opcode == "bitcast":
        instruction = instruction.operands[0]
    return instruction


def _fusion_bytes(fused: Computation, size: Callable[..., int]) -> int:
    """Only its parameters and results touch memory."""
    outputs = list(map(beneath_bitcasts, results(fused)))
    updates = {each for each in outputs if each.opcode == "dynamic-update-slice"}
    written = sum(min(size(e), size(e.operands[1] if e in updates else e)) for e in outputs)
    return written + sum(
        size(each) * count // each.shape.size if count < each.shape.size else size(each)
        for each, count in _elements_read(fused, updates).items()
    )


def _elements_read(
    fused: Computation, in_place: Collection[Instruction] = (), depth: int = 0
) -> dict[Instruction, int]:
    """Of each parameter. What leads to a slice is computed only for that slice."""
    needed, found = {fused.root: fused.root.shape.size}, {}
    for user in reversed(fused.instructions):
        op, whole = user.op, user.shape.size
        count = min(needed.get(user, whole), whole)
        if op.opcode == "parameter":
            found[user] = count if user in needed else 0
            continue
        counts = [each.shape.size for each in user._operands]
        if op.opcode == "fusion" and depth < _DEEPEST:  # as a TPU nests them
            inner = _elements_read(user["calls"], depth=depth + 1)
            counts = [inner[each] for each in user["calls"].parameters]
        elif user in in_place:
            counts[0] = 0
        elif op.reads_part:
            counts[0] = count
        elif op.elementwise or op.moves or op.shares_buffer:
            counts = [count if each == whole else each for each in counts]
        for operand, more in zip(user._operands, counts):
            needed[operand] = needed.get(operand, 0) + more
    return found


def bytes_exchanged(collective: Instruction) -> int:
    """The larger of what one device puts in and what it takes out."""
    opcode = collective.opcode
    # Their other operands are a place for the result, and offsets.
    if opcode == "ragged-all-to-all" or collective.attributes.get("slice_sizes"):
        return data_bytes(collective.operands[0])
    return max(data_bytes(*collective.operands), unpadded_size(taken_out(collective)))


def taken_out(collective: Instruction) -> Shape:
    """Without what a start holds beside its result."""
    shape, work = collective.shape, collective.op.starts
    return (work and shape.at((0,) if work.result is None else work.result)) or shape
