"""Pallas kernels for the TPU, whose `tpu_custom_call` holds their code in Mosaic's MLIR dialects.

`bytecode` and `attributes` read that into `code`, and `kernel` finds the grid and the operands.
`grid` writes it all as plain HLO, with a rule from `dialects/` for each op.
"""
