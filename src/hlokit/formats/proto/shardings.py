"""Shardings, meshes and replica groups, to and from protos."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from hlokit.errors import ParseError
from hlokit.formats.proto.metadata import read_metadata, write_metadata
from hlokit.formats.proto.schema import Fields, Message
from hlokit.ir.devices import (
    AxisRef,
    Devices,
    Iota,
    IotaGroups,
    ListedGroups,
    Mesh,
    MeshGroups,
    ReplicaGroups,
)
from hlokit.ir.sharding import DimensionSharding, NamedSharding, Sharding

Item = TypeVar("Item")

_KINDS: tuple[Any, ...] = (
    *("replicated", "maximal", "tuple", "tiled", "manual", "unknown", "unreduced"),
)
_SHARD_GROUPS: tuple[Any, ...] = ("shard_as", "shard_like")
_REDUCTIONS: tuple[Any, ...] = ("sum", "max", "min")
_AXIS_LISTS = ("replicated_axes", "unreduced_axes", "manual_axes")


def read_sharding(proto: Message) -> Sharding:
    if proto.HasField("named_sharding"):
        return _read_named(proto.named_sharding)
    kind = _pick(_KINDS, proto.type, "kind of sharding")
    if kind == "tuple":
        return Sharding(kind, elements=tuple(map(read_sharding, proto.tuple_shardings)))
    sharding = Sharding(kind, metadata=tuple(map(read_metadata, proto.metadata)))
    if proto.is_shard_group:
        group = _pick(_SHARD_GROUPS, proto.shard_group_type, "kind of shard group")
        sharding = sharding._replace(shard_group=(group, proto.shard_group_id))
    if kind not in ("maximal", "tiled"):
        return sharding
    devices: Devices = tuple(proto.tile_assignment_devices)
    if kind == "maximal":
        return sharding._replace(devices=_counted(devices, [1]))
    if proto.iota_reshape_dims:
        devices = _read_iota(proto.iota_reshape_dims, proto.iota_transpose_perm)
    sizes = tuple(proto.tile_assignment_dimensions) or (1,)
    last = tuple(_pick(_KINDS, each, "kind of tile") for each in proto.last_tile_dims)
    return sharding._replace(
        tile_dimensions=sizes,
        devices=_counted(devices, sizes),
        last_tile_dims=last or (("replicated",) if proto.replicate_on_last_tile_dim else ()),
    )


def write_sharding(sharding: Sharding) -> Fields:
    metadata = list(map(write_metadata, sharding.metadata))
    if sharding.named is not None:
        return {"named_sharding": {**_write_named(sharding.named), "metadata": metadata}}
    fields: Fields = {
        "type": _KINDS.index(sharding.kind),
        "tuple_shardings": list(map(write_sharding, sharding.elements)),
        "tile_assignment_dimensions": sharding.tile_dimensions,
        "metadata": metadata,
    }
    if isinstance(sharding.devices, Iota):
        fields["iota_reshape_dims"], fields["iota_transpose_perm"] = sharding.devices
    else:
        fields["tile_assignment_devices"] = sharding.devices
    if sharding.last_tile_dims == ("replicated",):
        fields["replicate_on_last_tile_dim"] = True
    else:
        fields["last_tile_dims"] = list(map(_KINDS.index, sharding.last_tile_dims))
    if sharding.shard_group is not None:
        group, fields["shard_group_id"] = sharding.shard_group
        fields |= {"is_shard_group": True, "shard_group_type": _SHARD_GROUPS.index(group)}
    return fields


def read_replica_groups(instruction: Message) -> ReplicaGroups:
    """From whichever of five places the XLA that wrote them used."""
    if instruction.HasField("mesh_axes_replica_group_list"):
        mesh = _read_mesh(instruction.mesh_axes_replica_group_list.mesh)
        return MeshGroups(mesh, _read_axes(instruction.mesh_axes_replica_group_list.axes, mesh))
    listing = instruction.collective_device_list
    for proto in (instruction.iota_collective_device_list, listing.iota_replica_group_list):
        if proto.ByteSize():
            count, size = proto.num_replica_groups, proto.num_devices_per_group
            iota = _read_iota(proto.iota_reshape_dims, proto.iota_transpose_perm)
            return IotaGroups(count, size, _counted(iota, [count, size]))
    groups = instruction.replica_groups or listing.replica_groups
    return ListedGroups(tuple(tuple(group.replica_ids) for group in groups))


def write_replica_groups(groups: ReplicaGroups) -> Fields:
    """The instruction's fields. A plain list goes in the oldest, which every XLA reads."""
    if isinstance(groups, MeshGroups):
        fields = {"mesh": _write_mesh(groups.mesh), "axes": _write_axes(groups.axes)}
        return {"mesh_axes_replica_group_list": fields}
    if isinstance(groups, ListedGroups):
        return {"replica_groups": [{"replica_ids": group} for group in groups.groups]}
    return {
        "iota_collective_device_list": {
            "num_replica_groups": groups.group_count,
            "num_devices_per_group": groups.group_size,
            "iota_reshape_dims": groups.iota.reshape_dims,
            "iota_transpose_perm": groups.iota.transpose_perm,
        }
    }


def _pick(items: Sequence[Item], number: int, what: str) -> Item:
    if not 0 <= number < len(items):
        raise ParseError(f"there is no {what} with the number {number}")
    return items[number]


def _counted(devices: Any, sizes: Sequence[int]) -> Any:
    count = math.prod(devices.reshape_dims) if isinstance(devices, Iota) else len(devices)
    if min(sizes, default=0) < 0 or count != math.prod(sizes):
        raise ParseError(f"the devices given do not fill the sizes {list(sizes)}")
    return devices


def _read_iota(sizes: Sequence[int], order: Sequence[int]) -> Iota:
    if min(sizes, default=-1) < 0 or sorted(order) != list(range(len(sizes))):
        raise ParseError(f"devices cannot be reshaped to {sizes} and transposed by {order}")
    return Iota(tuple(sizes), tuple(order))


def _read_mesh(proto: Message) -> Mesh:
    axes = tuple((axis.name, axis.size) for axis in proto.axes)
    sizes = [size for _, size in axes]
    if min(sizes, default=1) < 1:
        raise ParseError("the size of a mesh axis must be positive")
    devices: Devices = tuple(proto.device_ids)
    if axes and proto.HasField("iota_transform"):
        devices = _read_iota(proto.iota_transform.reshape_dims, proto.iota_transform.transpose_perm)
    return Mesh(axes, devices and _counted(devices, sizes))


def _write_mesh(mesh: Mesh) -> Fields:
    axes = [{"name": name, "size": size} for name, size in mesh.axes]
    if isinstance(mesh.devices, Iota):
        return {"axes": axes, "iota_transform": mesh.devices._asdict()}
    return {"axes": axes, "device_ids": mesh.devices}


def _read_axes(protos: Iterable[Message], mesh: Mesh) -> tuple[AxisRef, ...]:
    axes = []
    for proto in protos:
        name, size = _pick(mesh.axes, proto.mesh_axis_index, "mesh axis")
        part = None
        if proto.HasField("sub_axis_info"):
            part = proto.sub_axis_info.pre_size, proto.sub_axis_info.size
            if min(part) < 1 or size % math.prod(part):
                raise ParseError(f"({part[0]}){part[1]} does not divide the axis {name!r}")
        axes.append(AxisRef(proto.mesh_axis_index, part))
    return tuple(axes)


def _write_axes(axes: Iterable[AxisRef]) -> list[Fields]:
    return [
        {"mesh_axis_index": axis, "sub_axis_info": part and {"pre_size": part[0], "size": part[1]}}
        for axis, part in axes
    ]


def _read_named(proto: Message) -> Sharding:
    mesh = _read_mesh(proto.mesh)
    dimensions = (
        DimensionSharding(_read_axes(each.axes, mesh), each.is_closed)
        for each in proto.dim_shardings
    )
    named = NamedSharding(
        mesh,
        tuple(dimensions),
        reduction=_pick(_REDUCTIONS, proto.reduction_op, "reduction"),
        **{name: _read_axes(getattr(proto, name), mesh) for name in _AXIS_LISTS},
    )
    return Sharding("named", named=named, metadata=tuple(map(read_metadata, proto.metadata)))


def _write_named(named: NamedSharding) -> Fields:
    return {
        "mesh": _write_mesh(named.mesh),
        "dim_shardings": [
            {"axes": _write_axes(each.axes), "is_closed": each.is_closed}
            for each in named.dimensions
        ],
        "reduction_op": _REDUCTIONS.index(named.reduction),
        **{name: _write_axes(getattr(named, name)) for name in _AXIS_LISTS},
    }
