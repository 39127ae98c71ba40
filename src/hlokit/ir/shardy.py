"""Reading the shardings that Shardy keeps in frontend attributes, as MLIR text.

#sdy.sharding_per_value<[<@mesh, [{"x", ?}, {}], unreduced={"y"}>, <mesh<["x"=2]>, []>]>
"""

from __future__ import annotations

import re
from collections.abc import Collection

from hlokit.errors import HloError
from hlokit.ir.devices import AxisRef, Mesh
from hlokit.ir.module import Module
from hlokit.ir.sharding import DimensionSharding, NamedSharding
from hlokit.ir.strings import STRING

_INSIDE = rf'(?:{STRING}|[^"<>])*'
_AXES = rf'\{{((?:{STRING}|[^"{{}}])*)\}}'
_NAMED_MESH = re.compile(rf"({STRING}|[\w$.]+)\s*=\s*#sdy\.mesh<({_INSIDE})>")
_SHARDING = re.compile(rf"<(?:@({STRING}|[\w$.]+)|mesh<({_INSIDE})>),({_INSIDE})>")
_ANY_MESH = re.compile(rf"\bmesh<({_INSIDE})>")
_MESH_AXIS = re.compile(rf"({STRING})\s*=\s*(\d+)")
_DEVICE_IDS = re.compile(r"device_ids\s*=\s*\[([\d,\s]*)\]")
_AXIS_SET = re.compile(rf"(?:(\w+)\s*=\s*(\w*))?{_AXES}")
_AXIS = re.compile(rf"({STRING})(?::\((\d+)\)(\d+))?")


def uses_shardy(module: Module) -> bool:
    # From jaxlib 0.12 on it shows in named shardings, and not in frontend attributes.
    stated = filter(None, (each["sharding"] for each in module.instructions()))
    if any(part.named for each in stated for part in each.elements or (each,)):
        return True
    inner = (each["frontend_attributes"] for each in module.instructions())
    names = (name for pairs in (module["frontend_attributes"], *inner) for name, _ in pairs)
    return any(name.startswith("xla.sdy.") and name != "xla.sdy.sharding_rule" for name in names)


def read_shardings(text: str, module: Module, manual_axes: str) -> list[NamedSharding]:
    """Each sharding in `text`, along only the axes in `#sdy<manual_axes{"x", "y"}>`."""
    only = re.findall(STRING, manual_axes)
    meshes = dict(module["frontend_attributes"]).get("xla.sdy.meshes", "")
    by_name = dict(_NAMED_MESH.findall(meshes))
    shardings = []
    for name, inlined, body in _SHARDING.findall(text):
        if name and name not in by_name:
            raise HloError(f"the module's xla.sdy.meshes attribute has no mesh @{name}")
        shardings.append(_read_sharding(body, _read_mesh(by_name.get(name, inlined)), only))
    return shardings


def meshes_in(text: str) -> list[Mesh]:
    """Named or inlined. The names of their axes keep their quotes."""
    return list(map(_read_mesh, _ANY_MESH.findall(text)))


def _read_mesh(text: str) -> Mesh:
    axes = tuple((name, int(size)) for name, size in _MESH_AXIS.findall(text))
    listed = "".join(_DEVICE_IDS.findall(text))
    return Mesh(axes, tuple(map(int, re.findall(r"\d+", listed))))


def _read_sharding(text: str, mesh: Mesh, only: Collection[str]) -> NamedSharding:
    numbers = {name: number for number, (name, _) in enumerate(mesh.axes)}
    sharding = NamedSharding(mesh)
    for label, reduction, listed in _AXIS_SET.findall(text):
        axes: tuple[AxisRef, ...] = ()
        for name, before, size in _AXIS.findall(listed):
            if name not in numbers:
                raise HloError(f"a sharding names the axis {name}, which its mesh does not have")
            if name in only:
                axes += (AxisRef(numbers[name], (int(before), int(size)) if size else None),)
        if not label:
            sharding = sharding._replace(dimensions=(*sharding.dimensions, DimensionSharding(axes)))
        elif label == "unreduced":
            sharding = sharding._replace(unreduced_axes=axes, reduction=reduction or "sum")
    return sharding
