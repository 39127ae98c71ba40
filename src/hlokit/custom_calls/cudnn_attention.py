"""cuDNN's attention, `softmax(scale * q @ k + bias) @ v`, and its gradient.

Inside, and in the results, arrays have the axes (batch, head, position, feature). Scores have the
axes (batch, head, query, key).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hlokit.custom_calls.config import Config
from hlokit.custom_calls.cudnn_sequences import Segments, from_pages
from hlokit.custom_calls.expansion import Expander, result_shapes
from hlokit.custom_calls.gpu_arithmetic import chosen, settings_of, widened
from hlokit.custom_calls.targets import declare
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ops.shapes import others

_SETTINGS = "cudnn_fmha_backend_config"
_MASKS = ("NO_MASK", "PADDING", "CAUSAL", "PADDING_CAUSAL", "ALIBI")
_LOWEST = -3.4e38  # stands for a masked score: -inf would give NaN in a row with nothing else
_ROWS = (0, 1, 2)


class _Role(NamedTuple):
    """Where an operand's axes are told: a side of one of the config's products."""

    product: str
    side: str
    sums_features: bool  # or else positions


_FORWARD = (_Role("bmm1", "lhs", True), _Role("bmm1", "rhs", True), _Role("bmm2", "rhs", False))
_BACKWARD = (
    _Role("bmm1_grad_gemm1", "rhs", False),
    _Role("bmm1_grad_gemm2", "rhs", False),
    _Role("bmm2_grad_gemm2", "rhs", True),
)
_OUTPUT = _Role("bmm2_grad_gemm1", "rhs", False)


def _forward(
    b: Expander,
    call: Instruction,
    q: Instruction,
    k: Instruction,
    v: Instruction,
    *rest: Instruction,
) -> list[Instruction]:
    settings, extras = _supported_settings(call), list(rest)
    q, k, v = (_arranged(b, settings, *each) for each in zip((q, k, v), _FORWARD))
    bias = _take_bias(call, extras)
    lengths, places = _sequences(settings, extras)
    if _is_packed(settings):
        queries, keys = (Segments(b, *each) for each in zip((q, k), lengths, places))
        q, k, v = queries.unpack(q), keys.unpack(k), keys.unpack(v)
    elif places:
        k, v = (from_pages(b, x, table, lengths[1]) for x, table in zip((k, v), places))
    scores, visible = _scores(b, settings, q, k, bias, lengths)
    top = b.fold(scores, [3], "maximum", _LOWEST)
    weights = _exponentials(b, scores, top, visible)
    # A row's largest weight is 1, unless all its keys are masked. Then its output is zero.
    total = b.maximum(b.fold(weights, [3]), 1)
    weights = b.divide(weights, b.spread(total, weights, _ROWS))
    output = _product(b, weights, 3, _for_each_head(b, v, q), 2)
    output = queries.pack(output) if _is_packed(settings) else output
    return _finish(b, call, [output], b.add(top, b.log(total)))


def _backward(b: Expander, call: Instruction, *operands: Instruction) -> list[Instruction]:
    """`normalizer` is the forward call's second result: the logarithm of softmax's denominator."""
    settings = _supported_settings(call)
    if len(operands) < 6 + _has_bias(call):
        raise ValueError(f"it takes at least {6 + _has_bias(call)} operands")
    q, k, v = (_arranged(b, settings, *each) for each in zip(operands, _BACKWARD))
    normalizer, dy, *extras = operands[3:]
    bias = _take_bias(call, extras)
    dy, y = (_arranged(b, settings, each, _OUTPUT) for each in (dy, extras.pop(0)))
    lengths, places = _sequences(settings, extras)
    if _is_packed(settings):
        queries, keys = (Segments(b, *each) for each in zip((q, k), lengths, places))
        (q, dy, y), (k, v) = map(queries.unpack, (q, dy, y)), map(keys.unpack, (k, v))
    scores, visible = _scores(b, settings, q, k, bias, lengths)
    weights = _exponentials(b, scores, b.cast(normalizer, scores.shape.element_type), visible)

    expected = b.spread(b.fold(b.multiply(dy, y), [3]), weights, _ROWS)
    d_weights = _product(b, dy, 3, _for_each_head(b, v, q), 3)
    d_scores = b.multiply(weights, b.subtract(d_weights, expected))
    scaled = b.multiply(d_scores, float(settings["fmha_scale"]))
    gradients = [
        _product(b, scaled, 3, _for_each_head(b, k, q), 2),
        _summed_over_group(b, _product(b, scaled, 2, q, 2), k),
        _summed_over_group(b, _product(b, weights, 2, dy, 2), v),
    ]
    if _is_packed(settings):
        gradients = [queries.pack(gradients[0]), *map(keys.pack, gradients[1:])]
    # The bias's gradient may keep an axis along which the bias itself is repeated.
    declared = next((each for each in result_shapes(call)[3:] if each.rank == 4), None)
    if bias is None or declared is None:
        return _finish(b, call, gradients, None)
    d_bias = b.fold(d_scores, others(4, *_varying_axes(declared)))
    return _finish(b, call, gradients, b.reshape(d_bias, shape=declared.dimensions))


def _supported_settings(call: Instruction) -> Config:
    settings = settings_of(call, _SETTINGS)
    refused = {
        "dropout draws from cuDNN's own random numbers": settings.get("dropout_rate"),
        "attention in f8 is not built in": call["custom_call_target"].endswith("F8"),
        "a function that modifies the scores is not built in": call.called_computations,
        "the mask ALIBI is not built in": chosen(settings, "mask_type", _MASKS) == "ALIBI",
    }
    for reason, applies in refused.items():
        if applies:
            raise NotImplementedError(reason)
    return settings


def _order(settings: Config, shape: Shape, role: _Role) -> list[int]:
    numbers = settings[f"{role.product}_dot_dimension_numbers"]
    batch, summed = (
        numbers.repeated(f"{role.side}_{r}_dimensions") for r in ("batch", "contracting")
    )
    if (shape.rank, len(batch), len(summed)) != (4, 2, 1):
        raise ValueError(f"{shape.plain} is not read as a batch of heads, with a matrix for each")
    free = others(4, *batch, *summed)
    return [*batch, *free, *summed] if role.sums_features else [*batch, *summed, *free]


def _arranged(b: Expander, settings: Config, x: Instruction, role: _Role) -> Instruction:
    return widened(b, b.transpose(x, _order(settings, x.shape, role)))


def _has_bias(call: Instruction) -> bool:
    return "Bias" in call["custom_call_target"]


def _take_bias(call: Instruction, operands: list[Instruction]) -> Instruction | None:
    if not _has_bias(call):
        return None
    if not operands or operands[0].shape.rank != 4:
        raise ValueError("it needs a bias of four dimensions")
    return operands.pop(0)


def _is_packed(settings: Config) -> bool:
    return bool(settings.get("max_seg_per_batch", 1) > 1)


def _sequences(
    settings: Config, operands: list[Instruction]
) -> tuple[list[Instruction], list[Instruction]]:
    """The last operands: two of lengths, if any, and then two of offsets or of pages, if any."""
    mask = chosen(settings, "mask_type", _MASKS)
    pairs = _is_packed(settings) + bool(settings.get("is_paged_attention"))
    count = 2 * pairs + (2 if pairs or "PADDING" in mask else 0)
    if len(operands) != count:
        raise ValueError(f"it calls for {count} operands that place sequences, not {len(operands)}")
    return operands[:2], operands[2:]


def _varying_axes(bias: Shape) -> list[int]:
    return [axis for axis, size in enumerate(bias.dimensions) if size != 1]


def _scores(
    b: Expander,
    settings: Config,
    q: Instruction,
    k: Instruction,
    bias: Instruction | None,
    lengths: Sequence[Instruction],
) -> tuple[Instruction, Instruction | None]:
    """The scores, and where no mask hides them."""
    scores = b.multiply(
        _product(b, q, 3, _for_each_head(b, k, q), 3), float(settings["fmha_scale"])
    )
    if bias is not None:
        axes = _varying_axes(bias.shape)
        bias = b.reshape(bias, shape=[bias.shape.dimensions[axis] for axis in axes])
        scores = b.add(scores, b.spread(b.cast(bias, scores.shape.element_type), scores, axes))

    mask = chosen(settings, "mask_type", _MASKS)
    positions = scores.shape.with_element_type(ElementType.S32)
    query, key = (b.iota(iota_dimension=axis, shape=positions) for axis in (2, 3))
    conditions = [
        b.compare(position, b.spread(b.reshape(length, shape=[length.shape.size]), key, [0]), "LT")
        for position, length in zip((query, key), lengths)
    ]
    if "CAUSAL" in mask or settings.get("is_causal_mask"):
        conditions.append(b.compare(key, query, "LE"))
    if (window := settings.get("sliding_window_length", 0)) > 0:
        conditions.append(b.compare(b.subtract(query, key), window, "LT"))
    if not conditions:
        return scores, None
    visible = functools.reduce(b.and_, conditions)
    return b.select(visible, scores, _LOWEST), visible


def _exponentials(
    b: Expander, scores: Instruction, offsets: Instruction, visible: Instruction | None
) -> Instruction:
    weights = b.exponential(b.subtract(scores, b.spread(offsets, scores, _ROWS)))
    return weights if visible is None else b.select(visible, weights, 0)


def _product(b: Expander, x: Instruction, of_x: int, y: Instruction, of_y: int) -> Instruction:
    batch = {"lhs_batch_dims": (0, 1), "rhs_batch_dims": (0, 1)}
    return b.dot(x, y, lhs_contracting_dims=[of_x], rhs_contracting_dims=[of_y], **batch)


def _grouped(shared: Instruction, heads: int) -> list[int]:
    """Neighbouring heads of queries share a head of keys and values."""
    batch, groups, *matrix = shared.shape.dimensions
    if not groups or heads % groups:
        raise ValueError(f"{heads} heads of queries cannot share {groups} heads of keys or values")
    return [batch, groups, heads // groups, *matrix]


def _for_each_head(b: Expander, x: Instruction, q: Instruction) -> Instruction:
    batch, _, *matrix = x.shape.dimensions
    heads = q.shape.dimensions[1]
    repeated = b.broadcast(x, dimensions=(0, 1, 3, 4), shape=_grouped(x, heads))
    return b.reshape(repeated, shape=[batch, heads, *matrix])


def _summed_over_group(b: Expander, gradient: Instruction, x: Instruction) -> Instruction:
    return b.fold(b.reshape(gradient, shape=_grouped(x, gradient.shape.dimensions[1])), [2])


def _finish(
    b: Expander, call: Instruction, results: list[Instruction], optional: Instruction | None
) -> list[Instruction]:
    """The workspace has stood both before and after the result that a call may leave out."""
    shapes = result_shapes(call)
    for shape in shapes[len(results) :]:
        if shape.element_type is ElementType.U8 or not shape.size:
            results.append(b.full(shape))
        elif optional is not None and optional.shape.dimensions == shape.dimensions:
            results.append(optional)
        else:
            raise ValueError(f"it gives no result of {shape.plain}")
    return [b.cast(each, shape.element_type) for each, shape in zip(results, shapes)]


def _flops(roles: Sequence[_Role], counts: tuple[int, int], call: Instruction) -> int:
    """Of the products alone: `counts` of them have the features of keys, and of values."""
    settings = settings_of(call, _SETTINGS)
    q, k, v = (
        [each.shape.dimensions[axis] for axis in _order(settings, each.shape, role)]
        for each, role in zip(call.operands, roles)
    )
    return 2 * math.prod(q[:3]) * k[2] * (counts[0] * k[3] + counts[1] * v[3])


def _unmasked(flops: Callable[[Instruction], int], call: Instruction) -> int:
    """cuDNN skips masked blocks. Of the masks, only a plain causal one says how many."""
    settings = settings_of(call, _SETTINGS)
    mask = chosen(settings, "mask_type", _MASKS)
    if "PADDING" in mask or settings.get("sliding_window_length", 0) > 0:
        return 0
    return flops(call) // (2 if "CAUSAL" in mask or settings.get("is_causal_mask") else 1)


def _register() -> None:
    kinds = ("Softmax", "SoftmaxDropout", "ScaleBiasSoftmax", "ScaleBiasSoftmaxDropout")
    for suffix, expand, flops in (
        ("", _forward, functools.partial(_flops, _FORWARD, (1, 1))),
        ("Backward", _backward, functools.partial(_flops, _BACKWARD, (3, 2))),
    ):
        names = (*(kind + suffix for kind in kinds), f"Softmax{suffix}F8")
        counts = {"flops": flops, "least_flops": functools.partial(_unmasked, flops)}
        declare(*(f"__cudnn$fmha{n}" for n in names), expand=expand, platform="gpu", **counts)


_register()
