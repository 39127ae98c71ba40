"""Pallas kernels for the TPU, whose `tpu_custom_call` holds their code in Mosaic's MLIR dialects.

`bytecode` and `attributes` read that into `code`, and `kernel` finds the grid and the operands.
`grid` writes it all as plain HLO, with a rule from `dialects/` for each op.
"""

from __future__ import annotations

from hlokit.ir.instruction import Instruction

GRID = "pallas_grid"  # the name of the loop for each dimension of a grid
REPORT = "hlokit.kernel_report"  # the target that tells what a kernel did wrong


def is_kernel(each: Instruction) -> bool:
    return each.opcode == "custom-call" and each["custom_call_target"] == "tpu_custom_call"
