"""The matrix products of dumps optimized for a GPU: `epilogue(alpha * a @ b + beta * c + bias)`."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hlokit.errors import suggestion
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value, zeros
from hlokit.kernels.custom_calls.building import (
    borrow_kernel,
    option,
    read_config,
)
from hlokit.kernels.custom_calls.registry import built_in
from hlokit.kernels.registry import Function, Runner

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "RELU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "SILU": lambda x: x / (1 + np.exp(-x)),
}
# In the order of their numbers in XLA's GemmBackendConfig.
_EPILOGUES = (
    *("DEFAULT", "BIAS", "RELU", "BIAS_RELU", "GELU", "GELU_AUX", "BIAS_GELU", "BIAS_GELU_AUX"),
    *("SILU", "BIAS_SILU"),
)


@built_in("__cublas$gemm", "__cublas$lt$matmul")
def _matmul(instruction: Instruction, runner: Runner) -> Function:
    config = read_config(instruction)
    config = config.get("gemm_backend_config", config)  # older dumps have no wrapper
    numbers = option(config, "dot_dimension_numbers")
    real, imaginary, beta = (float(config.get(n, 0)) for n in ("alpha_real", "alpha_imag", "beta"))
    alpha = complex(real, imaginary) if imaginary else real
    epilogue = config.get("epilogue", 0)
    epilogue = _EPILOGUES[epilogue] if isinstance(epilogue, int) else epilogue
    if epilogue not in _EPILOGUES:
        raise ValueError(f"there is no epilogue '{epilogue}'{suggestion(epilogue, _EPILOGUES)}")
    stages = epilogue.split("_")
    activation = next((_ACTIVATIONS[each] for each in stages if each in _ACTIVATIONS), None)
    needed = 2 + bool(beta) + ("BIAS" in stages)
    if len(instruction.operands) < needed:
        raise ValueError(f"its backend_config calls for {needed} operands")

    shape, *others = (leaf for _, leaf in instruction.shape.leaves())
    narrow = shape.element_type.is_float and shape.element_type.bits < 32
    wide = ElementType.F32 if narrow else shape.element_type
    dimensions = {
        f"{side}_{role}_dims": tuple(map(int, numbers.get(f"{side}_{role}_dimensions", ())))
        for side in ("lhs", "rhs")
        for role in ("batch", "contracting")
    }
    product_shape = shape.with_element_type(wide)
    dot = borrow_kernel("dot", product_shape, instruction.operands[:2], runner, **dimensions)
    bias_shape = instruction.operands[needed - 1].shape

    def matmul(a: Array, b: Array, *addends: Array) -> Value:
        total = dot(a, b)
        if alpha != 1:
            total = total * alpha
        if beta:
            total = total + beta * addends[0].astype(wide.dtype, copy=False)
        if "BIAS" in stages:
            total = total + _spread_bias(addends[needed - 3].astype(wide.dtype), bias_shape, shape)
        results = [activation(total) if activation else total]
        if "AUX" in stages:  # what the activation was given, kept for its gradient
            results.append(total)
        results = [each.astype(shape.element_type.dtype, copy=False) for each in results]
        if not instruction.shape.is_tuple:
            return results[0]
        return (*results, *map(zeros, others[len(results) - 1 :]))  # the rest is workspace

    return matmul


def _spread_bias(bias: Array, bias_shape: Shape, shape: Shape) -> Array:
    """The bias runs along the result's memory, so the layout says which dimensions it covers."""
    order = shape.major_to_minor
    stored = [shape.dimensions[axis] for axis in order]
    row = bias.transpose(bias_shape.major_to_minor).reshape(-1)
    for start in reversed(range(shape.rank)):
        if math.prod(stored[start:]) == row.size:
            return row.reshape([1] * start + stored[start:]).transpose(np.argsort(order))
    raise ValueError(f"a bias of {bias_shape} does not fit a result of {shape}")
