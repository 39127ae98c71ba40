"""One record for each opcode, a file for each family. Importing this package fills `OPS`."""

from hlokit.ops import (  # noqa: F401
    collectives,
    contraction,
    control_flow,
    custom_call,
    data_movement,
    elementwise,
    indexing,
    linear_algebra,
    random,
    reduction,
    structure,
    transfer,
)
from hlokit.ops.registry import OPS

__all__ = ["OPS"]
