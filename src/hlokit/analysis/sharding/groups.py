"""Which devices take part in a collective together."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from hlokit.errors import RunError
from hlokit.ir.devices import require_devices
from hlokit.ir.instruction import Instruction
from hlokit.units import counted

_PAIRS = "_xla_send_recv_source_target_pairs"


class Group:
    """Devices in the order of their ranks."""

    __slots__ = ("key", "members")

    def __init__(self, members: Sequence[int]) -> None:
        self.members = members
        # A string keeps its hash, so a look-up costs the same for any size.
        self.key = str(list(members))


Seat = tuple[Group, int]
"""A group, and a device's rank in it."""


def seats(instruction: Instruction, replicas: int, partitions: int) -> dict[int, Seat]:
    """The seat of each device that the instruction's `replica_groups` include."""
    listed = instruction["replica_groups"].groups
    if len(set(itertools.chain(*listed))) < sum(map(len, listed)):
        message = f"'{instruction.name}' has a device twice in its replica_groups"
        raise RunError(message, **instruction.locate())
    groups = map(Group, device_lists(instruction, listed, replicas, partitions))
    return {device: (group, rank) for group in groups for rank, device in enumerate(group.members)}


def device_lists(
    instruction: Instruction, listed: Sequence[Sequence[int]], replicas: int, partitions: int
) -> list[list[int]]:
    """The devices that lists of ids stand for, in the instruction's group mode. No list at all
    stands for one of every id."""
    require_devices(replicas * partitions)
    kind = id_kind(instruction)
    count = {"replica": replicas, "partition": partitions, "device": replicas * partitions}[kind]
    for number in itertools.chain(*listed):
        if not 0 <= number < count:
            raise RunError(
                f"'{instruction.name}' names {kind} {number}, but the run has "
                f"{counted(count, kind)}: run it on more with run_devices, or with --replicas "
                "and --partitions",
                **instruction.locate(),
            )
    lists = listed or [range(count)]
    if kind == "device":
        return [list(ids) for ids in lists]
    if kind == "partition":
        return [[r * partitions + p for p in ids] for r in range(replicas) for ids in lists]
    if _has_channel(instruction):  # the replicas meet with all their partitions at once
        return [[r * partitions + p for r in ids for p in range(partitions)] for ids in lists]
    return [[r * partitions + p for r in ids] for p in range(partitions) for ids in lists]


def transfer_pairs(instruction: Instruction) -> list[tuple[int, int]] | None:
    """The sources and targets of a `send` or `recv`, if it lists them."""
    text = dict(instruction["frontend_attributes"]).get(_PAIRS)
    if text is None:
        return None
    pairs = [(int(a), int(b)) for a, b in re.findall(r"\{\s*(\d+)\s*,\s*(\d+)\s*\}", text)]
    if 2 * len(pairs) != len(re.findall(r"\d+", text)) or len({b for _, b in pairs}) < len(pairs):
        message = f"the {_PAIRS} of '{instruction.name}' must be pairs, each with its own target"
        raise RunError(message, **instruction.locate())
    return pairs


def id_kind(instruction: Instruction) -> str:
    """What the ids in its groups or pairs count: "replica", "partition" or "device"."""
    if "use_global_device_ids" in instruction.op.attributes:
        return "device" if instruction["use_global_device_ids"] else "replica"
    return "partition" if _has_channel(instruction) else "replica"


def _has_channel(instruction: Instruction) -> bool:
    channel = instruction["channel_id"]
    # A send or a recv between replicas is written with channel 0.
    return bool(channel) if instruction.opcode in ("send", "recv") else channel is not None
