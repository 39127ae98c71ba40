"""How CPUs, GPUs and TPUs differ, and which of them a module or a snapshot comes from."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from hlokit.custom_calls.targets import target_of
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot


class Platform(NamedTuple):
    """What XLA does on one kind of device, with its default flags."""

    name: Literal["cpu", "gpu", "tpu"]
    emulate: Literal["tf32", "tpu"] | None = None  # the mode that rounds products as it does
    flushed: frozenset[ElementType] = frozenset()  # the real types whose subnormals become zero
    has_own_spaces: bool = False  # its memory spaces are other memories, not parts of the main one
    overwrites_freely: bool = False  # a fusion may write over an operand of another shape

    def flushes(self, element_type: ElementType) -> bool:
        return element_type.component in self.flushed


# Narrower types are computed in f32, where their subnormals are ordinary numbers.
_WIDE = frozenset({ElementType.BF16, ElementType.F32, ElementType.F64})
CPU = Platform("cpu", flushed=_WIDE)
GPU = Platform("gpu", emulate="tf32", overwrites_freely=True)
TPU = Platform("tpu", emulate="tpu", flushed=_WIDE, has_own_spaces=True)

_NAMED = {"cpu": CPU, "host": CPU, "gpu": GPU, "cuda": GPU, "rocm": GPU, "tpu": TPU}
_GPU_CONFIG = re.compile(r"operation_queue_id|fusion_backend_config|gemm_backend_config")


def platform_named(name: str | None) -> Platform | None:
    """By any of JAX's and XLA's names for it, such as "cuda" or "Host"."""
    return _NAMED.get((name or "").lower())


def optimized_for(module: Module) -> Platform | None:
    """None for a module that is not scheduled. XLA:CPU often leaves no sign of its own, so a
    scheduled module counts as the CPU's unless it has another platform's."""
    return (written_for(module) or CPU) if module["is_scheduled"] else None


def written_for(module: Module) -> Platform | None:
    """The platform whose signs a module has, at any stage of compiling."""
    if "fingerprint_before_lhs" in dict(module["frontend_attributes"]):  # of the GPU's scheduler
        return GPU
    listed = (each for computation in module.computations for each in computation._instructions)
    distinct = {(each.shape, id(each._attributes)): each for each in listed}  # layers repeat
    return next(filter(None, map(sign_in, distinct.values())), None)


def sign_in(instruction: Instruction) -> Platform | None:
    """The only platform that would have this instruction, if there is one."""
    if any(leaf.layout and leaf.layout.tiles for _, leaf in instruction.shape.leaves()):
        return TPU
    attributes = instruction.attributes
    if attributes.get("kind") == "kInput" or attributes.get("convolution_kind", "unset") != "unset":
        return GPU
    if config := instruction["backend_config"]:
        if "outer_dimension_partitions" in config:
            return CPU
        if _GPU_CONFIG.search(config):
            return GPU
    return platform_named(target_of(instruction).platform)


def recorded_on(snapshot: Snapshot) -> Platform | None:
    """The platform that computed a snapshot's result, or None if it is another or nothing tells."""
    if snapshot.execution_platform:
        return platform_named(snapshot.execution_platform)
    return optimized_for(snapshot.module) or written_for(snapshot.module)
