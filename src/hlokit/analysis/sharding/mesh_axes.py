"""Which axes of the user's mesh a collective crosses."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hlokit.ir.devices import Mesh, MeshGroups, expand
from hlokit.ir.module import Module
from hlokit.ir.shardy import meshes_in
from hlokit.ir.strings import quote, unquote

_NOTED = "hlokit.meshes"
_RENAMED = re.compile(r"_?axis_\d+")  # as XLA calls the axes of a mesh that it made up


class Crossing(NamedTuple):
    axes: tuple[str, ...]  # in the order of the mesh
    spanned: int  # the product of their sizes


def named_meshes(module: Module) -> list[Mesh]:
    """The meshes that still have the user's names, wherever the module states one."""
    shardings = [*module["spmd_parameters_shardings"], module["spmd_output_sharding"]]
    notes = dict.fromkeys(module["frontend_attributes"])
    grouped = []
    for each in module.instructions():
        if attributes := each._attributes:
            shardings.append(attributes.get("sharding"))
            if "frontend_attributes" in attributes:
                notes.update(dict.fromkeys(attributes["frontend_attributes"]))
            if isinstance(groups := attributes.get("replica_groups"), MeshGroups):
                grouped.append(groups.mesh)
    parts = (part for each in filter(None, shardings) for part in each.elements or (each,))
    found = [part.named.mesh for part in parts if part.named]
    texts = (text for name, text in notes if name.startswith(("xla.sdy.", _NOTED)))
    for mesh in itertools.chain.from_iterable(map(meshes_in, texts)):
        found.append(mesh._replace(axes=tuple((unquote(name), n) for name, n in mesh.axes)))
    return list(filter(is_named, dict.fromkeys([*found, *grouped])))


def note_meshes(module: Module, meshes: Sequence[Mesh]) -> None:
    """Where `named_meshes` finds them even after XLA has partitioned the module."""

    def spelled(mesh: Mesh) -> str:
        axes = ", ".join(f"{quote(name)}={size}" for name, size in mesh.axes)
        order = f", device_ids={list(expand(mesh.devices))}" if mesh.devices else ""
        return f"mesh<[{axes}]{order}>"

    if meshes:
        noted = dict(module["frontend_attributes"]) | {_NOTED: " ".join(map(spelled, meshes))}
        module["frontend_attributes"] = tuple(noted.items())


def is_named(mesh: Mesh) -> bool:
    return not all(_RENAMED.fullmatch(name) for name, _ in mesh.axes)


def size_of(mesh: Mesh) -> int:
    return math.prod(size for _, size in mesh.axes)


def crossing(groups: Sequence[Sequence[int]], meshes: Iterable[Mesh]) -> Crossing | None:
    """The axes along which the devices of some group differ. None if no mesh holds them all.

    Of several meshes, it takes the first in which those axes span the fewest devices.
    """
    found = filter(None, (_crossing_in(mesh, groups) for mesh in meshes))
    return min(found, key=lambda each: each.spanned, default=None)


def _crossing_in(mesh: Mesh, groups: Sequence[Sequence[int]]) -> Crossing | None:
    stride = size_of(mesh)
    if mesh.devices:
        places = {device: at for at, device in enumerate(expand(mesh.devices))}
        groups = [[places.get(device, -1) for device in group] for group in groups]
    if not all(0 <= at < stride for at in itertools.chain(*groups)):
        return None
    crossed = []
    for name, size in mesh.axes:
        stride //= size
        if any(len({at // stride % size for at in group}) > 1 for group in groups):
            crossed.append((name, size))
    return Crossing(tuple(name for name, _ in crossed), math.prod(size for _, size in crossed))


def splitting(mesh: Mesh, parts: Mapping[int, int]) -> tuple[str, ...]:
    """The axes, major first, that split a dimension of which each device holds this part. It is
    empty if whole axes of this mesh cannot."""
    devices = expand(mesh.devices) or range(size_of(mesh))
    stride, steps = size_of(mesh), []
    for name, size in mesh.axes:
        stride //= size
        if size > 1 and (step := parts.get(devices[stride], 0) - parts.get(devices[0], 0)):
            steps.append((step, stride, size, name))
    expected = (sum(at // b % c * a for a, b, c, _ in steps) for at in range(len(devices)))
    if any(parts.get(device) != part for device, part in zip(devices, expected)):
        return ()
    return tuple(name for *_, name in sorted(steps, reverse=True))
