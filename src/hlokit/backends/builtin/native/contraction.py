"""Dots and convolutions, as sums of products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from hlokit.backends.builtin.native.graph import Access, Block, Form, Node, Tree, Update, strides_of
from hlokit.backends.builtin.native.padding import is_modest, padded
from hlokit.backends.builtin.native.products import Axis, Product, sum_of_products
from hlokit.backends.builtin.native.rules import rule
from hlokit.backends.builtin.native.values import Complex, converted, filled, zeros
from hlokit.ir.attributes import WindowDimension
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.convolution import Phase, phases_of
from hlokit.kernels.numbers import working_type
from hlokit.kernels.products import arithmetic_for
from hlokit.ops.contraction import kernel_reversals
from hlokit.ops.factors import is_compressed
from hlokit.ops.windows import span

_MOST_PHASES = 16  # of a dilated input, each of which has its own code


def _summing_type(instruction: Instruction) -> ElementType:
    left, right = (each.shape.element_type for each in instruction.operands)
    return arithmetic_for(left, right, instruction.shape.element_type).sum_type.component


def _has_loops(instruction: Instruction) -> bool:
    summing = _summing_type(instruction)
    is_number = summing.is_integer or summing.is_float
    return is_number and instruction.operands[0].shape.size > 0 and not is_compressed(instruction)


def _dot_axes(instruction: Instruction) -> tuple[list[Axis], ...]:
    """The batch axes, the rows, the columns and the terms."""
    sides = []
    for name, operand in zip(("lhs", "rhs"), instruction.operands):
        dimensions = operand.shape.dimensions
        batch, summed = (instruction[f"{name}_{role}_dims"] for role in ("batch", "contracting"))
        free = [axis for axis in range(len(dimensions)) if axis not in (*batch, *summed)]
        axes = list(zip(dimensions, strides_of(dimensions)))
        sides.append([[axes[axis] for axis in group] for group in (batch, free, summed)])
    (left_batch, rows, left_terms), (right_batch, columns, right_terms) = sides
    return (
        [Axis(*left, right[1]) for left, right in zip(left_batch, right_batch)],
        [Axis(size, stride, 0) for size, stride in rows],
        [Axis(size, 0, stride) for size, stride in columns],
        [Axis(*left, right[1]) for left, right in zip(left_terms, right_terms)],
    )


def _factor(block: Block, x: Node, to: ElementType) -> Node:
    """A transpose stays outermost, where the product can see it."""
    if x.form is Form.VIEW and not x.detail.starts and x.size == x.operands[0].size:
        return block.view(_factor(block, x.operands[0], to), x.detail)
    return block.convert(x, to)


def _read_along(dot: Instruction) -> int:
    """The dimension of the result along which it is read next. JAX transposes the gradient of
    a weight, and a compiler says so with a layout."""
    user, *others = dot.users or [dot]
    if not others and user.op.opcode == "transpose":
        return int(user["dimensions"][-1])
    return dot.shape.major_to_minor[-1]


@rule("dot", covers=_has_loops)
def _dot(block: Block, instruction: Instruction, *operands: Node) -> Node:
    left, right = (_factor(block, each, _summing_type(instruction)) for each in operands)
    batch, rows, columns, terms = _dot_axes(instruction)
    by_rows = bool(rows) and len(batch) <= _read_along(instruction) < len(batch) + len(rows)
    product = Product(left, right, [*batch, *rows, *columns], terms)
    return sum_of_products(block, product, is_read_by_rows=by_rows)


@rule("dot", covers=lambda each: not each.operands[0].shape.size, takes_empty=True, types="any")
def _of_no_terms(block: Block, instruction: Instruction, *operands: Tree) -> Tree:
    return zeros(block, instruction.shape)


def _is_batch(window: WindowDimension, size: int) -> bool:
    """Whether each output meets only the element and the tap of its own number. That is how the
    TPU compiler writes a batch dimension of a dot."""
    is_plain = window.window_dilation == 1 and not (window.padding_low or window.padding_high)
    return is_plain and window.size == window.base_dilation == window.stride + 1 == size


def _phases(instruction: Instruction) -> list[list[Phase | None]]:
    """For each spatial dimension, its plain convolutions, or None for a batch. They skip the
    holes of a dilated input."""
    labels, shape, given = (
        instruction["dim_labels"],
        instruction.shape,
        instruction.operands[0].shape,
    )
    return [
        [None]
        if _is_batch(window, given.dimensions[of_input])
        else [*phases_of(window, shape.dimensions[of_result])]
        for window, of_input, of_result in zip(
            instruction["window"], labels.input_spatial, labels.output_spatial
        )
    ]


def _covers_convolution(instruction: Instruction) -> bool:
    phases = _phases(instruction)
    windows = [phase.window for each in phases for phase in each if phase]
    is_few = math.prod(map(len, phases)) <= _MOST_PHASES
    return is_few and is_modest(windows) and _has_loops(instruction)


@rule("convolution", covers=_covers_convolution)
def _convolution(block: Block, instruction: Instruction, *operands: Node) -> Node:
    x, kernel = (block.convert(each, _summing_type(instruction)) for each in operands)
    shape, spatial = instruction.shape, instruction["dim_labels"].output_spatial
    result: Node = filled(block, x.type, shape.size)
    for phases in itertools.product(*_phases(instruction)):
        sums = _plain_convolution(block, instruction, x, kernel, phases)
        if sums.size == shape.size:
            return sums
        sizes, strides, first = list(shape.dimensions), strides_of(shape.dimensions), 0
        for axis, phase in zip(spatial, phases):
            if phase:
                first += phase.outputs.start * strides[axis]
                sizes[axis], strides[axis] = phase.size, phase.outputs.step * strides[axis]
        places = Access.of(zip(sizes, strides), first)
        result = block.update(result, sums, Update(places, sums.size))
    return result


def _plain_convolution(
    block: Block, instruction: Instruction, x: Node, kernel: Node, phases: Sequence[Phase | None]
) -> Node:
    labels, result = instruction["dim_labels"], instruction.shape.dimensions
    given, weights = (each.shape.dimensions for each in instruction.operands)
    pads = [(0, 0, 0)] * len(given)
    for axis, phase in zip(labels.input_spatial, phases):
        if phase:
            low = phase.window.padding_low
            pads[axis] = (low, max(0, span(phase.window, phase.size) - low - given[axis]), 0)
    x, sizes = padded(block, x, given, pads, block.scalar(x.type, 0))
    into, within = strides_of(sizes), strides_of(weights)

    channels, batch = weights[labels.kernel_input_feature], result[labels.output_batch]
    groups, apart = instruction["feature_group_count"], channels * into[labels.input_feature]
    if instruction["batch_group_count"] > 1:
        groups, apart = instruction["batch_group_count"], batch * into[labels.input_batch]
    features, step = result[labels.output_feature] // groups, within[labels.kernel_output_feature]
    kept = {
        labels.output_batch: [Axis(batch, into[labels.input_batch], 0)],
        labels.output_feature: [Axis(groups, apart, features * step), Axis(features, 0, step)],
    }
    summed, start = [], 0
    spatial = zip(labels.input_spatial, labels.kernel_spatial, labels.output_spatial)
    reversals = kernel_reversals(instruction)
    for phase, backwards, (of_input, of_kernel, of_result) in zip(phases, reversals, spatial):
        step = -within[of_kernel] if backwards else within[of_kernel]
        start += (weights[of_kernel] - 1) * max(-step, 0)
        if phase is None:
            kept[of_result] = [Axis(result[of_result], into[of_input], step)]
            continue
        window, taps, along = phase.window, phase.taps, into[of_input]
        start += taps.start * step
        kept[of_result] = [Axis(phase.size, window.stride * along, 0)]
        summed.append(Axis(window.size, window.window_dilation * along, taps.step * step))
    summed.append(Axis(channels, into[labels.input_feature], within[labels.kernel_input_feature]))
    in_order = [axis for at in sorted(kept) for axis in kept[at]]
    return sum_of_products(block, Product(x, kernel, in_order, summed, start))


@rule("dot", covers=_has_loops, types="complex")
@rule("convolution", covers=_covers_convolution, types="complex")
def _of_parts(block: Block, instruction: Instruction, *operands: Tree) -> Tree:
    to = working_type(instruction.shape.element_type, ElementType.C64)
    product = _dot if instruction.op.opcode == "dot" else _convolution
    left, right = (converted(block, each, to) for each in operands)
    straight, crossed, across, both = (
        product(block, instruction, x, y) for x in left for y in right
    )
    return Complex(straight - both, crossed + across)
