"""Accelerators by name: their peak rates, memory and links."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from hlokit.analysis.platforms import GPU, TPU, Platform, optimized_for
from hlokit.errors import UsageError, suggestion
from hlokit.ir.module import Module

NOTED = "hlokit.chip"  # the frontend attribute in which `compile_for` names its target
_TERA, _GIGA, _GIB, _MIB = 1e12, 1e9, 2**30, 2**20


class Chip(NamedTuple):
    """One device as JAX counts them, with its maker's peak figures. No rate assumes sparsity."""

    name: str
    platform: Platform
    product_flops: Mapping[str, float]  # a second, for each type that it multiplies in
    memory: int  # the bytes that its runtime offers, which are a little under the nominal ones
    bandwidth: float  # of that memory, in bytes a second
    cache: int  # bytes: a GPU's last cache, or a TPU's VMEM
    link: float  # the bytes a second that it can send to all other devices together
    reported_as: str  # a pattern for what its driver calls it

    def __str__(self) -> str:
        return self.name


def _chip(
    name: str,
    platform: Platform,
    teraflops: Mapping[str, float],
    gib: float,
    bandwidth: float,
    cache: int,
    link: float,
    reported_as: str,
) -> Chip:
    rates = {kind: rate * _TERA for kind, rate in teraflops.items()}
    sizes = int(gib * _GIB), bandwidth * _GIGA, cache * _MIB, link * _GIGA
    return Chip(name, platform, rates, *sizes, reported_as)


_AMPERE = {"f64": 19.5, "f32": 19.5, "tf32": 156, "bf16": 312, "s8": 624, "s4": 1248}
_HOPPER = {"f64": 67, "f32": 67, "tf32": 495, "bf16": 989.5, "f8": 1979, "s8": 1979}
_BLACKWELL = {"f64": 37, "f32": 75, "tf32": 1125, "bf16": 2250, "f8": 4500, "s8": 4500, "f4": 9000}
_CDNA3 = {"f64": 163.4, "f32": 163.4, "tf32": 653.7, "bf16": 1307.4, "f8": 2614.9, "s8": 2614.9}

# NVIDIA's are the SXM boards. A TPU7x is two devices, and this is one of them.
CHIPS = {
    each.name: each
    for each in (
        _chip("a100-40gb", GPU, _AMPERE, 39.5, 1555, 40, 300, r"A100-SXM4-40GB"),
        _chip("a100", GPU, _AMPERE, 79.2, 2039, 40, 300, r"A100-SXM4-80GB"),
        _chip("h100", GPU, _HOPPER, 79.1, 3352, 50, 450, r"H100 80GB HBM3"),
        _chip("h200", GPU, _HOPPER, 139.8, 4800, 50, 450, r"\bH200$"),
        _chip("b200", GPU, _BLACKWELL, 178.3, 7700, 126, 900, r"\bB200"),
        _chip("mi300x", GPU, _CDNA3, 192, 5300, 256, 448, r"MI300X"),
        _chip("v4", TPU, {"bf16": 275}, 30.75, 1228, 128, 300, r"TPU v4$"),
        _chip("v5e", TPU, {"bf16": 197, "s8": 394, "s4": 788}, 15.75, 820, 128, 200, r"v5 ?(l|e)"),
        _chip("v5p", TPU, {"bf16": 459, "s8": 918, "s4": 1836}, 95, 2765, 128, 600, r"TPU v5p?$"),
        _chip("v6e", TPU, {"bf16": 918, "s8": 1836, "s4": 3672}, 31.25, 1640, 128, 448, r"TPU v6"),
        _chip("tpu7x", TPU, {"bf16": 1153.5, "f8": 2307}, 94.75, 3700, 64, 600, r"TPU ?v?7x"),
    )
}
_OTHER_NAMES = {"a100-80gb": "a100", "trillium": "v6e", "ironwood": "tpu7x", "v7x": "tpu7x"}


def chip_named(name: str) -> Chip:
    """In any case, and with or without `tpu-`."""
    plain = re.sub(r"^tpu[-_ ]?(?=v)", "", name.lower())
    if found := CHIPS.get(_OTHER_NAMES.get(plain, plain)) or chip_reported_as(name):
        return found
    known = ", ".join(CHIPS)
    raise UsageError(f"there is no chip '{name}'{suggestion(plain, CHIPS)} (there are {known})")


def chip_reported_as(device: str) -> Chip | None:
    """By a name such as JAX's `device_kind`."""
    return next((e for e in CHIPS.values() if re.search(e.reported_as, device, re.I)), None)


def chip_for(module: Module, name: str | None) -> Chip | None:
    """The chip of that name, or else the one that the module's dump or profile names."""
    if name is not None:
        return chip_named(name)
    source = module.source
    reported = source.device or (source.recording.device if source.recording else "")
    noted = dict(module["frontend_attributes"]).get(NOTED, "")
    return CHIPS.get(noted) or chip_reported_as(reported)


def mismatch(module: Module, chip: Chip) -> str | None:
    """What to say of a module that was optimized for another kind of device."""
    platform = optimized_for(module)
    if platform is None or platform is chip.platform:
        return None
    return (
        f"XLA optimized this module for a {platform.name.upper()}, and would make another for "
        f"{chip}: use hlo compile --target {chip}"
    )
