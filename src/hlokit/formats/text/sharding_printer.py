"""Printing shardings, meshes and replica groups."""

from __future__ import annotations

import math
from collections.abc import Iterable

from hlokit.errors import HloError
from hlokit.formats.text.shape_printer import braced, commas, numbered_list, spaced
from hlokit.ir.devices import (
    MAX_DEVICES,
    AxisRef,
    Devices,
    Iota,
    IotaGroups,
    ListedGroups,
    Mesh,
    MeshGroups,
    ReplicaGroups,
    SingleDevice,
)
from hlokit.ir.sharding import NamedSharding, Sharding
from hlokit.ir.strings import quote


def format_replica_groups(groups: ReplicaGroups) -> str:
    if isinstance(groups, IotaGroups):
        return f"[{groups.group_count},{groups.group_size}]<={_devices(groups.iota)}"
    if isinstance(groups, MeshGroups):
        return f"{_mesh(groups.mesh)} {braced(_axes(groups.mesh, groups.axes))}"
    return braced(map(braced, groups.groups))


def listed_in_full(groups: ReplicaGroups) -> ListedGroups:
    if isinstance(groups, ListedGroups):
        return groups
    if isinstance(groups, IotaGroups):
        sizes = groups.iota.reshape_dims
    else:
        sizes = tuple(size for _, size in groups.mesh.axes)
    if math.prod(max(size, 1) for size in sizes) > MAX_DEVICES:
        raise HloError(f"replica groups of over {MAX_DEVICES} devices cannot be listed in full")
    return ListedGroups(groups.groups)


def format_sharding(sharding: Sharding, *, metadata: bool = True) -> str:
    if sharding.kind == "tuple":
        parts = [format_sharding(each, metadata=metadata) for each in sharding.elements]
        return f"{{{numbered_list(parts)}}}"
    records = [f"{{{each}}}" for each in sharding.metadata if metadata]
    if sharding.named is not None:
        named = _named(sharding.named)
        return spaced([*named, f"metadata={spaced(records)}"] if records else named)
    words: list[str] = [sharding.kind]
    if sharding.kind == "maximal":
        words.append(f"device={_devices(sharding.devices)}")
    elif sharding.kind == "tiled":
        arrow = "<=" if isinstance(sharding.devices, Iota) else ""
        words = [f"devices=[{commas(sharding.tile_dimensions)}]{arrow}{_devices(sharding.devices)}"]
    if sharding.last_tile_dims == ("replicated",):
        words.append("last_tile_dim_replicate")
    elif sharding.last_tile_dims:
        words.append(f"last_tile_dims={spaced(sharding.last_tile_dims)}")
    words += map(str, sharding.shard_group or ())
    if records:
        words.append(f"metadata={records[0] if len(records) == 1 else spaced(records)}")
    return f"{{{' '.join(words)}}}"


def _devices(devices: Devices) -> str:
    if not isinstance(devices, Iota):
        return commas(devices)
    order = f"T({commas(devices.transpose_perm)})" if len(devices.reshape_dims) > 1 else ""
    return f"[{commas(devices.reshape_dims)}]{order}"


def _axis_name(name: str) -> str:
    return f"'{quote(name)[1:-1]}'"


def _mesh(mesh: Mesh) -> str:
    devices = mesh.devices
    if not mesh.axes and len(devices) == 1:
        spelling = "single_device" if isinstance(mesh, SingleDevice) else "maximal_mesh"
        return f"{spelling}[device_id={devices[0]}]"
    text = f"mesh[{commas(f'{_axis_name(name)}={size}' for name, size in mesh.axes)}]"
    if not devices or (isinstance(devices, Iota) and len(devices.reshape_dims) == 1):
        return text
    return f"{text}, device_ids=({_devices(devices)})"


def _axes(mesh: Mesh, axes: Iterable[AxisRef]) -> list[str]:
    return [
        _axis_name(mesh.axes[axis][0]) + (":({}){}".format(*part) if part else "")
        for axis, part in axes
    ]


def _named(named: NamedSharding) -> list[str]:
    mesh = named.mesh
    reduction = "" if named.reduction == "sum" else named.reduction
    lists = {
        "replicated=": named.replicated_axes,
        f"unreduced={reduction}": named.unreduced_axes,
        "manual=": named.manual_axes,
    }
    given = {label: axes for label, axes in lists.items() if axes}
    if not named.dimensions:
        if not given:
            return [_mesh(mesh)] if not mesh.axes and mesh.devices else [_mesh(mesh), "replicated"]
        every = tuple(map(AxisRef, range(len(mesh.axes))))
        if list(given.values()) == [every] and not named.replicated_axes:
            return [_mesh(mesh), next(iter(given)).rstrip("=")]
    dimensions = (
        spaced(_axes(mesh, axes) if is_closed else [*_axes(mesh, axes), "?"])
        for axes, is_closed in named.dimensions
    )
    return [
        _mesh(mesh),
        f"[{', '.join(dimensions)}]",
        *(label + spaced(_axes(mesh, axes)) for label, axes in given.items()),
    ]
