"""Convolution as matrix products, of patches that are copied out a block at a time.

Inside, arrays have these axes, where `spatial` stands for any number of them:

    image   (group, batch, spatial, input feature)
    filters (group, spatial, input feature, output feature)
    result  (group, batch, spatial, output feature)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hlokit.errors import RunError
from hlokit.ir.attributes import PaddingDimension, TensorSparsity, WindowDimension
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value
from hlokit.kernels.blocks import blocks, in_parallel, inverse
from hlokit.kernels.conversion import convert
from hlokit.kernels.data_movement import build_padding
from hlokit.kernels.products import Arithmetic, arithmetic_for
from hlokit.kernels.registry import Function, kernel
from hlokit.kernels.taps import span, strided

_PATCHES = 1 << 18  # elements in a block of patches, so that it stays in the cache
_MOST_PATCHES = 1 << 23  # when a patch is so long that BLAS would get too few of them
_ROWS_FOR_BLAS = 1024


class _Phase(NamedTuple):
    """Some outputs along one dimension, the taps that meet elements for them, and their window
    on the undilated image."""

    outputs: slice
    taps: slice
    count: int
    window: WindowDimension


@kernel("convolution")
def _convolution(instruction: Instruction) -> Function:
    shape, labels, window = instruction.shape, instruction["dim_labels"], instruction["window"]
    if not shape.size:
        return lambda lhs, rhs: np.empty(shape.dimensions, shape.element_type.dtype)
    lhs_type, rhs_type = (next(x.shape.leaves())[1].element_type for x in instruction.operands)
    arithmetic = arithmetic_for(lhs_type, rhs_type, shape.element_type)
    by_batch = instruction["batch_group_count"] > 1
    groups = instruction["batch_group_count"] * instruction["feature_group_count"]
    lhs_order = (labels.input_batch, *labels.input_spatial, labels.input_feature)
    rhs_order = (*labels.kernel_spatial, labels.kernel_input_feature, labels.kernel_output_feature)
    order = (labels.output_batch, *labels.output_spatial, labels.output_feature)
    batch, *outputs, features = (shape.dimensions[axis] for axis in order)
    flips = tuple(slice(None, None, -1 if each.reversal else 1) for each in window)
    phases = list(itertools.product(*map(_phases, window, outputs)))
    is_whole = all(each.base_dilation == 1 for each in window)
    last, back = len(order), inverse(order)
    group_first, group_last = (last - 1, *range(last - 1), last), (*range(1, last), 0, last)
    sparsity = instruction["sparsity_config"] or (None, None)

    def convolution(lhs: Value, rhs: Value) -> Array:
        image = _dense(lhs, sparsity[0], instruction).transpose(lhs_order)
        filters = arithmetic.rhs(_dense(rhs, sparsity[1], instruction)).transpose(rhs_order)[flips]
        if not image.size or not filters.size:
            return np.zeros(shape.dimensions, shape.element_type.dtype)
        if by_batch:
            image = image.reshape(groups, batch, *image.shape[1:])
        else:
            image = image.reshape(*image.shape[:-1], groups, -1).transpose(group_first)
        filters = filters.reshape(*filters.shape[:-1], groups, -1).transpose(group_first)
        convolve = _build_convolver(image, filters, arithmetic)
        if is_whole:
            result = convolve(phases[0])
        else:
            result = np.zeros(
                (groups, batch, *outputs, features // groups), shape.element_type.dtype
            )
            for phase in phases:
                result[(..., *(each.outputs for each in phase), slice(None))] = convolve(phase)
        return result.transpose(group_last).reshape(batch, *outputs, features).transpose(back)

    return convolution


def _phases(window: WindowDimension, outputs: int) -> Iterator[_Phase]:
    """Dilating the image would mostly multiply zeros. Instead, outputs that meet elements with
    the same taps form a convolution of their own."""
    stride, spacing, dilation = window.stride, window.base_dilation, window.window_dilation
    period, tap_period = (spacing // math.gcd(each, spacing) for each in (stride, dilation))
    for first in range(min(period, outputs)):
        for tap in range(min(tap_period, window.size)):
            start, between = divmod(first * stride + tap * dilation - window.padding_low, spacing)
            if not between:
                plain = WindowDimension(
                    size=len(range(tap, window.size, tap_period)),
                    stride=period * stride // spacing,
                    padding_low=-start,
                    window_dilation=tap_period * dilation // spacing,
                )
                count = len(range(first, outputs, period))
                yield _Phase(slice(first, None, period), slice(tap, None, tap_period), count, plain)


def _build_convolver(
    image: Array, filters: Array, arithmetic: Arithmetic
) -> Callable[[Sequence[_Phase]], Array]:
    groups, batch, *_, inputs = image.shape
    features = filters.shape[-1]
    # Patches are copied in runs along the innermost axis. With few features, rows of the image
    # make longer runs.
    planar = (
        inputs < 8 and image.ndim > 3 and (inputs == 1 or image.strides[-1] > image.strides[-2])
    )
    result_dtype = arithmetic.result(np.zeros((), arithmetic.element_type.dtype)).dtype

    def convolve(phase: Sequence[_Phase]) -> Array:
        weights = filters[(slice(None), *(each.taps for each in phase))].reshape(
            groups, -1, features
        )
        depth, counts = weights.shape[1], [each.count for each in phase]
        patches = _patches(image, phase, planar, arithmetic)
        if planar:
            result = np.moveaxis(np.empty((groups, features, batch, *counts), result_dtype), 1, -1)
        else:
            result = np.moveaxis(np.empty((batch, *counts, groups, features), result_dtype), -2, 0)
        positions = len(counts) + 2

        def work(block: tuple[slice, ...]) -> None:
            part, own, place = patches[block], weights[block[0]], result[block]
            if planar:
                part = part.transpose(0, *range(positions, part.ndim), *range(1, positions))
                sums = arithmetic.matmul(own.mT, part.reshape(len(own), depth, -1)).mT
            else:
                sums = arithmetic.matmul(part.reshape(len(own), -1, depth), own)
            place[...] = arithmetic.result(sums).reshape(place.shape)

        rows = max(_PATCHES // depth, min(_ROWS_FOR_BLAS, 8 * features, _MOST_PATCHES // depth), 1)
        parts = blocks(patches.shape[:positions], rows)
        if depth * features <= 64:  # too thin for BLAS to share among its own threads
            in_parallel(work, parts)
        else:
            for block in parts:
                work(block)
        return result

    return convolve


def _patches(image: Array, phase: Sequence[_Phase], planar: bool, arithmetic: Arithmetic) -> Array:
    """A view with the axes (group, batch, spatial, taps, input feature)."""
    none = PaddingDimension(0, 0)
    padding = [none, none]
    for (_, _, count, window), size in zip(phase, image.shape[2:]):
        high = max(0, span(window, count) - window.padding_low - size)
        padding.append(PaddingDimension(window.padding_low, high))
    padding.append(none)
    image = arithmetic.lhs(image)
    if any(each != none for each in padding) or (planar and image.strides[-2] != image.itemsize):
        order = [0, image.ndim - 1, *range(1, image.ndim - 1)] if planar else range(image.ndim)
        image = image.transpose(order)
        pad = build_padding(image.shape, [padding[axis] for axis in order], arithmetic.element_type)
        image = pad(image, 0).transpose(inverse(order))
    elif (
        not planar and image.strides[-1] != image.itemsize and any(x.window.size > 1 for x in phase)
    ):
        image = np.ascontiguousarray(image)
    steps = image.strides[2:-1]
    return strided(
        image,
        (
            *image.shape[:2],
            *(x.count for x in phase),
            *(x.window.size for x in phase),
            image.shape[-1],
        ),
        (
            *image.strides[:2],
            *(step * x.window.stride for step, x in zip(steps, phase)),
            *(step * x.window.window_dilation for step, x in zip(steps, phase)),
            image.strides[-1],
        ),
    )


def _dense(operand: Value, sparsity: TensorSparsity | None, instruction: Instruction) -> Array:
    """A sparse operand is a pair: one value for each block, and its position in the block."""
    if not isinstance(operand, tuple):
        return np.asarray(operand)
    if sparsity is None or (sparsity.num_non_zero, sparsity.stride) != (1, 1):
        message = f"'{instruction.name}': only sparsity of 1 in N, with stride 1, can be run"
        raise RunError(message, **instruction.locate())
    axis, size = sparsity.dimension, sparsity.block_size
    values, positions = (np.expand_dims(each, axis + 1) for each in operand)
    positions = convert(positions, ElementType.S64)
    if ((positions < 0) | (positions >= size)).any():
        message = f"'{instruction.name}': a sparse index lies outside its block of {size}"
        raise RunError(message, **instruction.locate())
    before, after = values.shape[:axis], values.shape[axis + 2 :]
    dense = np.zeros((*before, values.shape[axis], size, *after), values.dtype)
    np.put_along_axis(dense, positions, values, axis + 1)
    return dense.reshape(*before, values.shape[axis] * size, *after)
