"""Which devices take part in a collective: the rules for its groups and its pairs.

A `replica_count` or `num_partitions` of 1 is also what a module has that does not say, so that
count constrains nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from hlokit.ir.devices import AxisRef, Devices, Iota, IotaGroups, Mesh, MeshGroups, ReplicaGroups
from hlokit.ir.instruction import Instruction
from hlokit.ops import expect

_RULE = "replica-groups"


def group_size(instruction: Instruction, *, uniform: bool = True) -> int:
    """Checks the groups, and gives the number of devices in the first."""
    what, count, spanned = _numbering(instruction)
    sizes, total = _measure(instruction["replica_groups"])
    if not sizes:
        if instruction.attributes.get("use_global_device_ids"):
            raise expect.refusal(_RULE, "use_global_device_ids needs replica_groups")
        return count * spanned
    if count not in (1, total):
        raise expect.breach(_RULE, f"the ids in replica_groups, by {what}", count, total)
    if uniform and len(set(sizes)) > 1:
        raise expect.breach(_RULE, "the sizes of replica_groups", "all the same", sizes)
    return sizes[0] * spanned


def check_pairs(instruction: Instruction, repeats: int) -> None:
    """No device may send, or receive, more than `repeats` times."""
    pairs = instruction["source_target_pairs"]
    what, count, _ = _numbering(instruction)
    for pair in pairs:
        expect.length("a pair in source_target_pairs", pair, 2)
    for role, devices in zip(("source", "target"), zip(*pairs)):
        for device, times in Counter(devices).items():
            if device < 0 or 1 < count <= device:
                wanted = f"0 to {count - 1}, by {what}" if count > 1 else "0 or more"
                raise expect.breach("source-target-pairs", f"a {role}", wanted, device)
            if times > repeats:
                subject = f"the pairs with {role} {device}"
                raise expect.breach("source-target-pairs", subject, f"at most {repeats}", times)


def count_devices(rule: str, devices: Devices) -> int:
    """How many are listed, without listing those of an iota, which may be very many."""
    if not isinstance(devices, Iota):
        return len(devices)
    sizes, order = devices
    if min(sizes, default=1) < 1 or sorted(order) != list(range(len(sizes))):
        found = f"{expect.spell(sizes)} transposed by {expect.spell(order)}"
        raise expect.breach(rule, "an iota of devices", "sizes and a permutation of them", found)
    return math.prod(sizes)


def check_axes(rule: str, mesh: Mesh, axes: Sequence[AxisRef]) -> list[int]:
    """The sizes of `axes`, which must be parts of the mesh that do not overlap."""
    lengths = [size for _, size in mesh.axes]
    if min(lengths, default=1) < 1:
        raise expect.breach(rule, "the sizes of the mesh", "1 or more", lengths)
    if mesh.devices and (count := count_devices(rule, mesh.devices)) != math.prod(lengths):
        raise expect.breach(rule, "the devices of the mesh", math.prod(lengths), count)
    spans = []
    for axis, sub_axis in axes:
        if not 0 <= axis < len(lengths):
            raise expect.breach(rule, "a mesh axis", f"one of the {len(lengths)}", axis)
        before, size = sub_axis or (1, lengths[axis])
        if before < 1 or size < 1 or lengths[axis] % (before * size):
            wanted = f"a part of {lengths[axis]}"
            raise expect.breach(rule, f"axis '{mesh.axes[axis][0]}'", wanted, f"({before}){size}")
        spans.append((axis, before, size))
    ends: dict[int, int] = {}
    for axis, before, size in sorted(spans):
        if before % ends.get(axis, 1):
            raise expect.refusal(rule, f"mesh axis '{mesh.axes[axis][0]}' is used twice")
        ends[axis] = before * size
    return [size for _, _, size in spans]


def _numbering(instruction: Instruction) -> tuple[str, int, int]:
    """What the ids count, how many there are, and how many devices each stands for."""
    module = instruction.module
    replicas, partitions = (module["replica_count"], module["num_partitions"]) if module else (1, 1)
    has_channel = instruction["channel_id"] is not None
    if instruction.attributes.get("use_global_device_ids"):
        if not has_channel:
            raise expect.refusal("channel", "use_global_device_ids needs a channel_id")
        return "replica_count times num_partitions", replicas * partitions, 1
    if has_channel and "use_global_device_ids" not in instruction.op.attributes:
        return "num_partitions", partitions, 1
    return "replica_count", replicas, partitions if has_channel else 1


def _measure(groups: ReplicaGroups) -> tuple[list[int], int]:
    """The sizes of the groups (one, where all must be equal) and their sum."""
    if isinstance(groups, IotaGroups):
        total, wanted = count_devices(_RULE, groups.iota), groups.group_count * groups.group_size
        if total != wanted or groups.group_size < 1:
            raise expect.breach(_RULE, "the ids in replica_groups", wanted, total)
        return [groups.group_size], total
    if isinstance(groups, MeshGroups):
        size = math.prod(check_axes(_RULE, groups.mesh, groups.axes))
        if not isinstance(groups.mesh.devices, Iota):
            _check_ids(groups.mesh.devices)
        return [size], math.prod(length for _, length in groups.mesh.axes)
    if not all(groups.groups):
        raise expect.breach(_RULE, "replica_groups", "no empty group", groups.groups)
    ids = [each for group in groups.groups for each in group]
    _check_ids(ids)
    return [len(group) for group in groups.groups], len(ids)


def _check_ids(ids: Sequence[int]) -> None:
    if set(ids) != set(range(len(ids))):
        wanted = f"each of 0 to {len(ids) - 1} once"
        raise expect.breach(_RULE, "the ids in replica_groups", wanted, ids)
