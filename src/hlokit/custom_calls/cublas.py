"""cuBLAS: its products, `epilogue(alpha * x @ y + beta * c + bias)`, and its triangular solve."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from hlokit.custom_calls.config import Config, read_config
from hlokit.custom_calls.expansion import Expander, result_shapes
from hlokit.custom_calls.gpu_arithmetic import (
    ACTIVATIONS,
    chosen,
    largest_magnitude,
    narrowed,
    scalar_like,
    settings_of,
    wide,
)
from hlokit.custom_calls.targets import declare, expands
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ops import OPS
from hlokit.ops.shapes import others

_SETTINGS = "gemm_backend_config"
_EPILOGUES = (
    *("DEFAULT", "BIAS", "RELU", "BIAS_RELU", "GELU", "GELU_AUX", "BIAS_GELU", "BIAS_GELU_AUX"),
    *("SILU", "BIAS_SILU"),
)
_TRANSPOSES = ("TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")


def _product_flops(call: Instruction) -> int:
    numbers = settings_of(call, _SETTINGS)["dot_dimension_numbers"]
    sizes = (
        call.operands[0].shape.dimensions[at]
        for at in numbers.repeated("lhs_contracting_dimensions")
    )
    return 2 * result_shapes(call)[0].size * math.prod(sizes)


declare(lambda call: call["custom_call_target"].startswith("__cublas"), flops=_product_flops)


@expands("__cublas$gemm", "__cublas$lt$matmul", platform="gpu", flops=_product_flops)
def _matmul(
    b: Expander, call: Instruction, x: Instruction, y: Instruction, *addends: Instruction
) -> list[Instruction]:
    settings = settings_of(call, _SETTINGS)
    return _finish(b, call, settings, _product(b, call, settings, x, y), addends)


@expands("__cublas$lt$matmul$f8", platform="gpu", flops=_product_flops)
def _f8_matmul(
    b: Expander, call: Instruction, x: Instruction, y: Instruction, *rest: Instruction
) -> list[Instruction]:
    """After the factors come `c`, the scales of both factors, and the bias. The scales of `c` and
    of the result have stood in several places, but are the only other scalars."""
    settings = settings_of(call, _SETTINGS)
    scales = [each for each in rest if not each.shape.rank]
    if not 2 <= len(scales) <= 4:
        raise ValueError(f"it takes 2 to 4 scalars as scales, not {len(scales)}")
    total = _product(b, call, settings, x, y)
    for scale in scales[:2]:
        total = b.multiply(total, scalar_like(b, scale, total))
    addends = [each for each in rest if each.shape.rank]
    if rest[0].shape.rank and not float(settings.get("beta", 0)):
        del addends[0]  # the first versions always passed a `c`
    elif rest[0].shape.rank and len(scales) == 4:
        c = b.cast(addends[0], total.shape.element_type)
        addends[0] = b.multiply(c, scalar_like(b, scales[2], c))
    return _finish(b, call, settings, total, addends, scales[-1] if scales[2:] else None)


@expands("__cublas$lt$matmul$mx", platform="gpu", flops=_product_flops)
def _block_scaled_matmul(
    b: Expander, call: Instruction, *operands: Instruction
) -> list[Instruction]:
    settings = settings_of(call, _SETTINGS)
    total = b.scaled_dot(*operands, shape=_sums_shape(call), **_dot_dimensions(settings))
    return _finish(b, call, settings, total, ())


@expands("__cublas$lt$groupedMatmul", platform="gpu")
def _grouped_matmul(
    b: Expander,
    call: Instruction,
    x: Instruction,
    y: Instruction,
    group_sizes: Instruction,
    *addends: Instruction,
) -> list[Instruction]:
    settings = settings_of(call, "grouped_gemm_backend_config")
    numbers = settings["ragged_dot_dimension_numbers"]
    total = b.ragged_dot(
        *(x, y, group_sizes),
        shape=_sums_shape(call),
        lhs_ragged_dims=numbers.repeated("lhs_ragged_dimensions"),
        rhs_group_dims=numbers.repeated("rhs_group_dimensions"),
        **_dot_dimensions(numbers),
        **_precision(settings[_SETTINGS]),
    )
    return _finish(b, call, settings[_SETTINGS], total, addends)


@expands("__cublas$triangularSolve", platform="gpu")
def _triangular_solve(
    b: Expander, call: Instruction, a: Instruction, x: Instruction
) -> list[Instruction]:
    config = read_config(call["backend_config"])
    flags = {name: config.get(name, False) for name in ("left_side", "lower", "unit_diagonal")}
    transpose = chosen(config, "transpose_a", _TRANSPOSES)
    return b.with_workspaces(call, [b.triangular_solve(a, x, transpose_a=transpose, **flags)])


def _sums_shape(call: Instruction) -> Shape:
    shape = result_shapes(call)[0]
    return shape.with_element_type(wide(shape.element_type)).with_layout(None)


def _dot_dimensions(settings: Config) -> dict[str, list[int]]:
    numbers = settings["dot_dimension_numbers"]
    return {
        f"{side}_{role}_dims": numbers.repeated(f"{side}_{role}_dimensions")
        for side, role in itertools.product(("lhs", "rhs"), ("batch", "contracting"))
    }


def _precision(settings: Config) -> dict[str, Any]:
    """As attributes of a dot. A config gives each choice by its name or its number."""

    def spelling(attribute: str, value: int | str) -> str | None:
        choices = OPS["dot"].attributes[attribute].choices
        name = str(value).lower().removeprefix("alg_")
        return next((each for each in choices if name in (each, str(choices[each]))), None)

    config = settings.get("precision_config", Config())
    given = config.repeated("operand_precision")
    return {
        "operand_precision": [spelling("operand_precision", each) or "default" for each in given],
        "algorithm": spelling("algorithm", config.get("algorithm", 0)) or "unset",
    }


def _product(
    b: Expander, call: Instruction, settings: Config, x: Instruction, y: Instruction
) -> Instruction:
    """A factor with no batch dimensions, or with a batch of one, serves the whole batch."""
    shape, numbers = _sums_shape(call), _dot_dimensions(settings)
    batch = shape.dimensions[: max(len(numbers["lhs_batch_dims"]), len(numbers["rhs_batch_dims"]))]
    factors = {"lhs": x, "rhs": y}
    for side, factor in factors.items():
        own, sizes = numbers[f"{side}_batch_dims"], factor.shape.dimensions
        if tuple(sizes[at] for at in own) != batch and all(sizes[at] == 1 for at in own):
            kept = others(len(sizes), *own)
            matrix = b.reshape(factor, shape=[sizes[at] for at in kept])
            places = range(len(batch), len(batch) + len(kept))
            whole = (*batch, *matrix.shape.dimensions)
            factors[side] = b.broadcast(matrix, dimensions=places, shape=whole)
            summed = numbers[f"{side}_contracting_dims"]
            numbers[f"{side}_contracting_dims"] = [places[kept.index(at)] for at in summed]
            numbers[f"{side}_batch_dims"] = list(range(len(batch)))
    return b.dot(*factors.values(), shape=shape, **numbers, **_precision(settings))


def _finish(
    b: Expander,
    call: Instruction,
    settings: Config,
    total: Instruction,
    addends: Sequence[Instruction],
    scale: Instruction | None = None,
) -> list[Instruction]:
    """All that follows the product."""
    real = float(settings.get("alpha_real", settings.get("alpha", 0)))
    imaginary, beta = (float(settings.get(name, 0)) for name in ("alpha_imag", "beta"))
    stages = chosen(settings, "epilogue", _EPILOGUES).lower().split("_")
    needed = bool(beta) + ("bias" in stages)
    if len(addends) < needed:
        count = len(call.operands) - len(addends) + needed
        raise ValueError(f"its backend_config calls for {count} operands")

    shapes, working = result_shapes(call), total.shape.element_type
    if (alpha := complex(real, imaginary) if imaginary else real) != 1:
        total = b.multiply(total, alpha)
    if beta:
        total = b.add(total, b.multiply(beta, _spread(b, b.cast(addends[0], working), shapes[0])))
    if "bias" in stages:
        total = b.add(total, _spread_bias(b, b.cast(addends[needed - 1], working), shapes[0]))
    activated = next((ACTIVATIONS[s](b, total) for s in stages if s in ACTIVATIONS), total)
    results = [b.multiply(activated, scalar_like(b, scale, total)) if scale else activated]
    if "aux" in stages:  # what the activation was given, kept for its gradient
        results.append(total)
    if settings.get("damax_output"):
        results.append(largest_magnitude(b, activated))
    results = [narrowed(b, each, shape.element_type) for each, shape in zip(results, shapes)]
    return b.with_workspaces(call, results)


def _spread(b: Expander, c: Instruction, shape: Shape) -> Instruction:
    if c.shape.dimensions == shape.dimensions:
        return c
    last = range(shape.rank - c.shape.rank, shape.rank)
    return b.broadcast(c, dimensions=last, shape=shape.dimensions)


def _spread_bias(b: Expander, bias: Instruction, shape: Shape) -> Instruction:
    """The bias runs along the result's memory, so the layout says which dimensions it covers."""
    if not bias.shape.rank:
        return b.broadcast(bias, dimensions=(), shape=shape.dimensions)
    if bias.shape.rank == 1 and shape.rank:
        # XLA pads a product to suit the hardware, but not its bias, and slices the padding off.
        missing = shape.dimensions[shape.major_to_minor[-1]] - bias.shape.size
        if missing > 0:
            zero = b.constant(0, element_type=bias.shape.element_type)
            bias = b.pad(bias, zero, [(0, missing, 0)])
    for start in reversed(range(shape.rank)):
        axes = shape.major_to_minor[start:]
        sizes = [shape.dimensions[axis] for axis in axes]
        if math.prod(sizes) == bias.shape.size:
            stored = b.reshape(b.transpose(bias, bias.shape.major_to_minor), shape=sizes)
            logical = b.transpose(stored, list(map(axes.index, sorted(axes))))
            return b.broadcast(logical, dimensions=sorted(axes), shape=shape.dimensions)
    raise ValueError(f"a bias of {bias.shape} does not fit a result of {shape}")
