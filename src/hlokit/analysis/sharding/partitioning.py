"""What a module states: whether it has been partitioned, and where `shard_map` cuts its arrays."""

from __future__ import annotations

from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError, RunError
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.sharding import Sharding


def is_entrance(instruction: Instruction) -> bool:
    return target_of(instruction).edge == "entrance"


def is_exit(instruction: Instruction) -> bool:
    return target_of(instruction).edge == "exit"


def marker_shardings(module: Module, marker: Instruction) -> list[Sharding | None]:
    """Of each whole array at an entrance or an exit."""
    attributes = dict(marker["frontend_attributes"])
    text = attributes.get(f"xla.sdy.{'in' if is_entrance(marker) else 'out'}_shardings")
    if text is None:  # GSPMD, and Shardy from jaxlib 0.12 on, use the instructions' own shardings
        return [
            sharding.elements[at] if sharding and at < len(sharding.elements) else sharding
            for holder in (marker.operands if is_entrance(marker) else [marker])
            for sharding in [holder["sharding"]]
            for at, _ in enumerate(holder.shape.leaves())
        ]
    from hlokit.ir.shardy import read_shardings

    manual = attributes.get("xla.sdy.manual_axes", "")
    try:
        return [Sharding("named", named=each) for each in read_shardings(text, module, manual)]
    except (HloError, ValueError) as error:
        reason = error.message if isinstance(error, HloError) else error
        raise RunError(f"'{marker.name}': {reason}", **marker.locate()) from error


def communicates(instruction: Instruction) -> bool:
    """With other devices, and itself, not in what it calls."""
    op = instruction.op
    is_transfer = "is_host_transfer" in op.attributes
    return op.collective or (is_transfer and not instruction["is_host_transfer"])


def is_whole(module: Module) -> bool:
    """Whether it was dumped before partitioning, so that its shapes are those of whole arrays."""
    if module["is_scheduled"] or "_spmd" in module.entry.name:
        return False
    is_sharded = is_local = False
    for each in (each for computation in module.reachable() for each in computation):
        if is_entrance(each) or is_exit(each):
            return True
        is_sharded |= each["sharding"] is not None
        is_local |= each.opcode == "partition-id" or communicates(each)
    return is_sharded and not is_local
