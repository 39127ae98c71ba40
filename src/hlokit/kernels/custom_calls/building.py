"""What the builders of built-in targets share: their options, and the kernels of ordinary ops."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.kernels.registry import Function, Runner, build_kernel
from hlokit.ops.inference import infer_shape
from hlokit.ops.registry import OPS

_MLIR_SCALAR = re.compile(r"(\w+)\s*=\s*(true|false|-?\d+(?![\d.x]))")


def read_config(instruction: Instruction) -> dict[str, Any]:
    """The backend config: JSON, or the booleans and integers of an MLIR dictionary."""
    text = instruction["backend_config"]
    try:
        config = json.loads(text)
    except ValueError:
        return {name: json.loads(value) for name, value in _MLIR_SCALAR.findall(text)}
    return config if isinstance(config, dict) else {}


def option(config: dict[str, Any], name: str) -> Any:
    if name not in config:
        raise ValueError(f"its backend_config has no '{name}'")
    return config[name]


def borrow_kernel(
    opcode: str, shape: Shape, operands: Sequence[Instruction], runner: Runner, **attributes: Any
) -> Function:
    """The function of an ordinary op on a custom call's operands, which its rule must accept."""
    instruction = Instruction(opcode, OPS[opcode], shape, tuple(operands), attributes)
    inferred = infer_shape(instruction)
    if inferred.plain is not shape.plain:
        raise ValueError(f"its operands give {inferred}, not {shape}")
    return build_kernel(instruction, runner)[0]
