"""The VMEM that a kernel's refs take. The compiler adds room for what registers spill."""

from __future__ import annotations

import math

from hlokit.custom_calls.mosaic.code import Block, Type
from hlokit.custom_calls.mosaic.kernel import Kernel

LANES, SUBLANES = 128, 8  # a tile of 32-bit words


def packing(bits: int) -> int:
    """The rows that share a row of words."""
    return max(32 // bits, 1)


def vmem_bytes(kernel: Kernel) -> int:
    blocks = sum(
        _tiled_bytes(each.ref.type) * (each.buffers if each.index_map else 1)
        for each in kernel.windows
    )
    scratch = sum(_tiled_bytes(each.type) for each in kernel.scratch)
    return blocks + scratch + _scoped_bytes(kernel.function.regions[0])


def _scoped_bytes(block: Block) -> int:
    """The most at once. What a region allocates is freed at its end."""
    held = peak = 0
    for op in block.operations:
        if op.name in ("memref.alloca", "tpu.alloca_union"):
            held += max(_tiled_bytes(each.type) for each in op.results)
        peak = max(peak, held + max(map(_scoped_bytes, op.regions), default=0))
    return peak


def _tiled_bytes(type_: Type) -> int:
    """An array of few rows gets a lower tile, of a power of two."""
    if type_.space != "vmem" or not type_.size:
        return 0
    *outer, rows, columns = (1, 1, *type_.dimensions)
    least = packing(type_.element.bits)
    tile = min(max(1 << (rows - 1).bit_length(), least), SUBLANES * least)
    padded = (rows + -rows % tile) * (columns + -columns % LANES)
    return math.prod(outer) * padded * type_.element.bits // 8
