"""TensorFlow's convolutions and windows over dynamic sizes, where the size decides the padding.

Each runs at its operands' bounds, with what lies past a size made harmless. Its `window` has the
padding of the bounds, so an operand is shifted to where the padding of its actual size puts it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from hlokit.custom_calls.expansion import Expander
from hlokit.custom_calls.targets import expands
from hlokit.ir.attributes import WindowDimension
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape

_CONVOLUTION = ("dim_labels", "feature_group_count", "batch_group_count")


class _Shift(NamedTuple):
    """How a window is to slide along one axis."""

    low: Instruction  # the padding before the first element
    most: int  # that `low` can be
    positions: int  # of the window, at the bound


@expands("DynamicConvolutionForward", internal=True, any_float=True)
def _forward(b: Expander, call: Instruction, x: Instruction, kernel: Instruction) -> Instruction:
    labels, shifts = call["dim_labels"], {}
    sizes = {labels.output_batch: b.get_dimension_size(x, dimensions=labels.input_batch)}
    for window, axis, out in zip(call["window"], labels.input_spatial, labels.output_spatial):
        if not x.shape.is_dynamic(axis):
            continue
        size, span = b.get_dimension_size(x, dimensions=axis), _span(window)
        if call["padding_type"] == "PADDING_SAME":
            sizes[out], low = _same(b, size, span, window.stride)
            shifts[axis] = _Shift(low, span, call.shape.dimensions[out])
        else:
            room = window.padding_low + window.padding_high - span + window.stride
            sizes[out] = b.maximum(b.divide(b.add(size, room), window.stride), 0)
    return _sized(b, _convolve(b, call, x, kernel, shifts), call.shape, sizes)


@expands("DynamicConvolutionInputGrad", internal=True, any_float=True)
def _input_gradient(
    b: Expander, call: Instruction, wanted: Instruction, gradient: Instruction, kernel: Instruction
) -> Instruction:
    """`wanted` has the sizes of the result. The forward stride is here the base dilation."""
    labels, shifts = call["dim_labels"], {}
    sizes = {
        axis: b.reshape(b.slice(wanted, [(axis, axis + 1)]), shape=[])
        for axis in range(call.shape.rank)
    }
    for window, axis, out in zip(call["window"], labels.input_spatial, labels.output_spatial):
        if gradient.shape.is_dynamic(axis) and call["padding_type"] == "PADDING_SAME":
            span = _span(window)
            _, low = _same(b, sizes[out], span, window.base_dilation)
            shifts[axis] = _Shift(b.subtract(span - 1, low), span, call.shape.dimensions[out])
    return _sized(b, _convolve(b, call, gradient, kernel, shifts), call.shape, sizes)


@expands("DynamicConvolutionKernelGrad", internal=True, any_float=True)
def _kernel_gradient(
    b: Expander, call: Instruction, x: Instruction, gradient: Instruction
) -> Instruction:
    """The forward stride and dilation have here changed places."""
    labels, shifts = call["dim_labels"], {}
    for window, axis, out in zip(call["window"], labels.input_spatial, labels.output_spatial):
        if x.shape.is_dynamic(axis) and call["padding_type"] == "PADDING_SAME":
            count = call.shape.dimensions[out]
            span = (count - 1) * window.stride + 1
            _, low = _same(
                b, b.get_dimension_size(x, dimensions=axis), span, window.window_dilation
            )
            shifts[axis] = _Shift(low, span, count)
    return _convolve(b, call, x, gradient, shifts)


@expands("DynamicReduceWindowSamePadding", internal=True, any_float=True)
def _reduce_window(
    b: Expander, call: Instruction, x: Instruction, initial: Instruction
) -> Instruction:
    (combine,) = call["called_computations"]
    sizes, shifts = _pooling(b, call, x, call.shape)
    x, window = _shifted(b, x, initial, dict(enumerate(call["window"])), shifts)
    return _sized(
        b, b.reduce_window(x, initial, window=window, to_apply=combine), call.shape, sizes
    )


@expands("DynamicSelectAndScatterSamePadding", internal=True, any_float=True)
def _select_and_scatter(
    b: Expander, call: Instruction, x: Instruction, source: Instruction, initial: Instruction
) -> Instruction:
    select, scatter = call["called_computations"]
    if select.root.opcode != "compare":
        raise NotImplementedError("its `select` is not one comparison")
    element_type, bounds = x.shape.element_type, x.shape.dimensions
    takes_larger = select.root["direction"] in ("GE", "GT")
    if element_type.is_float:
        worst = float("-inf" if takes_larger else "inf")
    else:
        import numpy as np

        limits = np.iinfo(element_type.dtype)
        worst = limits.min if takes_larger else limits.max
    sizes = {axis: b.get_dimension_size(x, dimensions=axis) for axis in range(x.shape.rank)}
    _, shifts = _pooling(b, call, x, source.shape)
    never = b.constant(worst, element_type=element_type)
    x, window = _shifted(b, x, never, dict(enumerate(call["window"])), shifts)
    source = _at_bounds(b, source, initial)
    spread = b.select_and_scatter(x, source, initial, window=window, select=select, scatter=scatter)
    for axis, (low, most, _) in shifts.items():
        spread = _moved(b, spread, initial, axis, b.negate(low), most, bounds[axis])
    return _sized(b, spread, call.shape, sizes)


def _span(window: WindowDimension) -> int:
    return (window.size - 1) * window.window_dilation + 1


def _same(
    b: Expander, size: Instruction, span: int, stride: int
) -> tuple[Instruction, Instruction]:
    """The size of the result under SAME padding, and the padding that comes first."""
    count = b.divide(b.add(size, stride - 1), stride)
    covered = b.add(b.multiply(count, stride), span - stride)
    return count, b.divide(b.maximum(b.subtract(covered, size), 0), 2)


def _pooling(
    b: Expander, call: Instruction, x: Instruction, pooled: Shape
) -> tuple[dict[int, Instruction], dict[int, _Shift]]:
    sizes, shifts = {}, {}
    for axis, window in enumerate(call["window"]):
        if x.shape.is_dynamic(axis):
            size, span = b.get_dimension_size(x, dimensions=axis), _span(window)
            sizes[axis], low = _same(b, size, span, window.stride)
            shifts[axis] = _Shift(low, span, pooled.dimensions[axis])
    return sizes, shifts


def _convolve(
    b: Expander, call: Instruction, x: Instruction, y: Instruction, shifts: Mapping[int, _Shift]
) -> Instruction:
    x_zero, y_zero = (b.constant(0, element_type=each.shape.element_type) for each in (x, y))
    windows = dict(zip(call["dim_labels"].input_spatial, call["window"]))
    x, window = _shifted(b, x, x_zero, windows, shifts)
    return b.convolution(
        *(x, _at_bounds(b, y, y_zero)),
        shape=Shape.array(call.shape.element_type, call.shape.dimensions),
        window=window,
        operand_precision=call["operand_precision"][-2:],
        **{name: call[name] for name in _CONVOLUTION},
    )


def _shifted(
    b: Expander,
    x: Instruction,
    fill: Instruction,
    windows: Mapping[int, WindowDimension],
    shifts: Mapping[int, _Shift],
) -> tuple[Instruction, tuple[WindowDimension, ...]]:
    """A static `x` that has the padding of the shifted axes in it, and the window without that."""
    x, plain = _at_bounds(b, x, fill), dict(windows)
    for axis, (low, most, count) in shifts.items():
        window = windows[axis]
        gaps = [(0, 0, window.base_dilation - 1 if e == axis else 0) for e in range(x.shape.rank)]
        length = (count - 1) * window.stride + _span(window)
        x = _moved(b, b.pad(x, fill, gaps), fill, axis, low, most, length)
        plain[axis] = window._replace(padding_low=0, padding_high=0, base_dilation=1)
    return x, tuple(plain.values())


def _moved(
    b: Expander,
    x: Instruction,
    fill: Instruction,
    axis: int,
    distance: Instruction,
    most: int,
    length: int,
) -> Instruction:
    """The first `length` elements, once `x` has moved along `axis` by up to `most` either way."""
    axes, sizes = range(x.shape.rank), list(x.shape.dimensions)
    margins = (most, most + max(length - sizes[axis], 0), 0)
    padded = b.pad(x, fill, [margins if each == axis else (0, 0, 0) for each in axes])
    starts = (b.subtract(most, distance) if each == axis else b.constant(0) for each in axes)
    sizes[axis] = length
    return b.dynamic_slice(padded, *starts, dynamic_slice_sizes=sizes)


def _at_bounds(b: Expander, x: Instruction, fill: Instruction) -> Instruction:
    """A static array, with `fill` past each size."""
    static = Shape.array(x.shape.element_type, x.shape.dimensions)
    dynamic = [axis for axis in range(static.rank) if x.shape.is_dynamic(axis)]
    sizes = {axis: b.get_dimension_size(x, dimensions=axis) for axis in dynamic}
    for axis in dynamic:
        x = b.set_dimension_size(x, b.constant(static.dimensions[axis]), dimensions=axis)
    for axis, size in sizes.items():
        places = b.iota(
            iota_dimension=axis, shape=static.with_element_type(size.shape.element_type)
        )
        is_held = b.compare(places, b.spread(size, places), "LT")
        x = b.select(is_held, x, b.spread(fill, places), shape=static)
    return x


def _sized(
    b: Expander, x: Instruction, declared: Shape, sizes: Mapping[int, Instruction]
) -> Instruction:
    for axis, size in sizes.items():
        if declared.is_dynamic(axis):
            x = b.set_dimension_size(x, size, dimensions=axis)
    return x
