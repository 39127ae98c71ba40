"""The bytes that are moved and exchanged by one run of one instruction."""

from __future__ import annotations

import contextlib
import functools

from hlokit.custom_calls.functions import checking
from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import byte_size
from hlokit.ir.shape import Shape


@functools.lru_cache(maxsize=8192)
def unpadded_size(shape: Shape) -> int:
    return byte_size(shape, padded=False)  # whose own cache is slow with a keyword


def data_bytes(*instructions: Instruction) -> int:
    """Of their results, without padding."""
    total = 0
    for each in instructions:  # which is quicker than sum(), for so few
        total += unpadded_size(each.shape)
    return total


def bytes_moved(instruction: Instruction) -> int:
    """What it reads and writes. Slices touch only their part, and updates are made in place."""
    op, operands = instruction.op, instruction._operands
    if op.elementwise:
        return data_bytes(instruction, *operands)
    if op.free or only_marks(instruction):
        return 0
    if op.updates and op.calls:  # each update is read, combined with an element and written
        indices, *updates = operands[len(operands) // 2 :]
        return data_bytes(indices) + 3 * data_bytes(*updates)
    if op.updates:
        return data_bytes(operands[1], *operands[1:])
    if op.opcode == "fusion":
        return _fusion_bytes(instruction["calls"])
    if op.opcode == "custom-call" and (stated := target_of(instruction).bytes_moved):
        with contextlib.suppress(HloError), checking(instruction):
            return stated(instruction)
    if op.reads_part:
        return data_bytes(instruction, instruction, *operands[1:])
    if op.starts and op.starts.result:
        return data_bytes(instruction)  # which holds the operands too
    return data_bytes(instruction, *operands)


def only_marks(instruction: Instruction) -> bool:
    """Whether it is a custom call that instructs the compiler, and does no work."""
    if instruction.op.opcode != "custom-call":
        return False
    target = target_of(instruction)
    return bool(target.annotation or target.edge)


def results(computation: Computation) -> tuple[Instruction, ...]:
    root = computation.root
    return root.operands if root.opcode == "tuple" else (root,)


def beneath_bitcasts(instruction: Instruction) -> Instruction:
    while instruction.opcode == "bitcast":
        instruction = instruction.operands[0]
    return instruction


def _fusion_bytes(fused: Computation) -> int:
    """Only its parameters and results touch memory."""
    outputs = list(map(beneath_bitcasts, results(fused)))
    updates = {each for each in outputs if each.opcode == "dynamic-update-slice"}
    read = dict.fromkeys(fused.parameters, 0)
    for user in fused.instructions:
        for position, operand in enumerate(user.operands if user.opcode != "bitcast" else ()):
            source = beneath_bitcasts(operand)
            if source in read and not (position == 0 and user in updates):
                is_part = position == 0 and user.op.reads_part
                read[source] += data_bytes(user if is_part else source)
    written = data_bytes(*(each.operands[1] if each in updates else each for each in outputs))
    read.update((each, data_bytes(each)) for each in outputs if each in read)
    return written + sum(min(count, data_bytes(each)) for each, count in read.items())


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
