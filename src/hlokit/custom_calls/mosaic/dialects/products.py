"""What the matrix units do. Each product is a `dot` or a `convolution`, and rounds as those do."""

from __future__ import annotations

import math
from typing import Any

from hlokit.custom_calls.mosaic.attributes import integer_lists, keyword
from hlokit.custom_calls.mosaic.code import Operation
from hlokit.custom_calls.mosaic.refs import box, with_box
from hlokit.custom_calls.mosaic.translator import Translator, rule
from hlokit.custom_calls.mosaic.writer import INDEX, Variable
from hlokit.ir.attributes import ConvolutionDimensions, WindowDimension
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape

_PRECISIONS = {"bf16x3": "high", "fp32": "highest", "bf16x9": "highest"}
_UNIT_ROWS = 4096  # more than any chip's accumulator or queue holds
_ROWS_AT_AN_ADDRESS = 4


def dot_dimensions(op: Operation) -> dict[str, Any]:
    if "dimension_numbers" not in op.attributes:
        left = 0 if op.attributes.get("transpose_lhs") else 1
        right = 1 if op.attributes.get("transpose_rhs") else 0
        return {"lhs_contracting_dims": (left,), "rhs_contracting_dims": (right,)}
    lists = integer_lists(op["dimension_numbers"])
    left_sums, right_sums, left_free, right_free, order, left_batch, right_batch = lists
    usual = [*((0, at) for at in (*left_batch, *left_free)), *((1, at) for at in right_free)]
    if order and list(zip(order[::2], order[1::2])) != usual:
        raise NotImplementedError("a product gives its dimensions in an order of its own")
    return {
        "lhs_contracting_dims": left_sums,
        "rhs_contracting_dims": right_sums,
        "lhs_batch_dims": left_batch,
        "rhs_batch_dims": right_batch,
    }


def product_flops(op: Operation) -> int:
    """Zero for any other op. A matrix unit's weights are taken to be square."""
    if op.name in ("tpu.matmul_acc_lhs", "tpu.matmul_lhs_fifo"):
        return 2 * op.operands[0].type.size * op.operands[0].type.dimensions[1]
    if op.name == "tpu.matmul":
        sizes = op.operands[0].type.dimensions
        terms = math.prod(sizes[at] for at in dot_dimensions(op)["lhs_contracting_dims"])
        return 2 * op.type.size * terms
    if op.name == "tpu.conv":
        weights, (feature,) = op.operands[1].type, integer_lists(op["dimension_numbers"])[4]
        return 2 * op.type.size * weights.size // weights.dimensions[feature]
    return 0


@rule("tpu.matmul")
def _matmul(
    b: Translator, op: Operation, x: Instruction, y: Instruction, total: Instruction
) -> Instruction:
    product = _product(b, "dot", op, x, y, op.type.element, **dot_dimensions(op))
    return _added(b, total, b.reshaped(product, op.type.dimensions))


@rule("tpu.conv")
def _convolution(
    b: Translator, op: Operation, x: Instruction, y: Instruction, total: Instruction
) -> Instruction:
    parts: list[Any] = integer_lists(op["dimension_numbers"])
    # For each of the input, the kernel and the output: two numbers, then the spatial dimensions.
    labels = ConvolutionDimensions._make(x if at % 3 == 2 else x[0] for at, x in enumerate(parts))
    window = [
        WindowDimension(
            size=y.shape.dimensions[axis],
            stride=op["window_strides"][at],
            padding_low=op["padding"][2 * at],
            padding_high=op["padding"][2 * at + 1],
            base_dilation=op["lhs_dilation"][at],
            window_dilation=op["rhs_dilation"][at],
            reversal=bool(op["window_reversal"][at]),
        )
        for at, axis in enumerate(labels.kernel_spatial)
    ]
    counts = {
        name: op.attributes.get(name) for name in ("feature_group_count", "batch_group_count")
    }
    settings = {"window": window, "dim_labels": labels, **counts}
    return _added(b, total, _product(b, "convolution", op, x, y, op.type.element, **settings))


@rule("tpu.matmul_push_rhs")
def _stage_weights(b: Translator, op: Operation, y: Instruction) -> None:
    if op.attributes.get("transpose"):
        y = b.transpose(y, dimensions=(1, 0))
    # In one type, so that a register is one variable whatever is pushed to it.
    y = b.cast(y, ElementType.F32)
    b.shared["columns"] = y.shape.dimensions[1]
    b.set(_part_of_unit(b, op, op.attributes.get("staging_register", 0), y.shape), y)


@rule("tpu.matmul_acc_lhs")
def _accumulate(b: Translator, op: Operation, x: Instruction) -> None:
    product = _with_weights(b, op, x)
    totals, starts = _accumulator(b, op, product.shape)
    old = box(b, b.get(totals), starts, product.shape.dimensions)
    b.set(totals, with_box(b, b.get(totals), starts, b.add(old, product)))


@rule("tpu.matmul_pop")
def _take_total(b: Translator, op: Operation) -> Instruction:
    totals, starts = _accumulator(b, op, op.type.shape)
    total = box(b, b.get(totals), starts, op.type.dimensions)
    b.set(totals, with_box(b, b.get(totals), starts, b.full(op.type.shape)))
    return total


@rule("tpu.matmul_lhs_fifo")
def _enqueue(b: Translator, op: Operation, x: Instruction) -> None:
    product = _with_weights(b, op, x)
    queue, length = _rows(b, op, "queue", product.shape), _part_of_unit(b, op, "length", INDEX)
    b.set(queue, with_box(b, b.get(queue), (b.get(length), 0), product))
    b.set(length, b.add(b.get(length), product.shape.dimensions[0]))
    b.require(b.compare(b.get(length), _UNIT_ROWS, "LE"), "the queue of a matrix unit overflows")


@rule("tpu.matmul_pop_fifo")
def _dequeue(b: Translator, op: Operation) -> Instruction:
    queue, length = _rows(b, op, "queue", op.type.shape), _part_of_unit(b, op, "length", INDEX)
    rows, waiting = op.type.dimensions[0], b.get(queue)
    message = "it takes {} rows from the queue of a matrix unit, which has {}"
    b.require(b.compare(b.get(length), rows, "GE"), message, rows, b.get(length))
    zero = b.constant(0, element_type=op.type.element)
    b.set(queue, b.pad(waiting, zero, padding=[(-rows, rows, 0), (0, 0, 0)]))
    b.set(length, b.subtract(b.get(length), rows))
    return box(b, waiting, (0, 0), op.type.dimensions)


def _product(
    b: Translator,
    opcode: str,
    op: Operation,
    x: Instruction,
    y: Instruction,
    element: ElementType,
    **settings: Any,
) -> Instruction:
    if x.shape.element_type is not y.shape.element_type:
        x, y = b.cast(x, element), b.cast(y, element)
    if precision := _PRECISIONS.get(keyword(op.attributes.get("precision", ""))):
        settings["operand_precision"] = (precision, precision)
    return b.op(opcode, x, y, element_type=element, **settings)


def _added(b: Translator, total: Instruction, product: Instruction) -> Instruction:
    start = total.operands[0] if total.opcode == "broadcast" else total
    is_zero = start.opcode == "constant" and not any(start["literal"].data)
    return product if is_zero else b.add(total, product)


def _part_of_unit(b: Translator, op: Operation, name: object, shape: Shape) -> Variable:
    key = (op["mxu_index"], name, shape.plain)
    variable: Variable = b.shared.setdefault(key, Variable(shape.plain, b.top))
    return variable


def _rows(b: Translator, op: Operation, name: str, like: Shape) -> Variable:
    shape = Shape.array(like.element_type, (_UNIT_ROWS, like.dimensions[1]))
    return _part_of_unit(b, op, name, shape)


def _accumulator(b: Translator, op: Operation, like: Shape) -> tuple[Variable, tuple[int, int]]:
    return _rows(b, op, "totals", like), (op["acc"] * _ROWS_AT_AN_ADDRESS, 0)


def _with_weights(b: Translator, op: Operation, x: Instruction) -> Instruction:
    """A unit keeps its weights until it loads others from a staging register."""
    if "columns" not in b.shared:
        raise ValueError("a matrix unit is used before it is given weights")
    shape = Shape.array(ElementType.F32, (x.shape.dimensions[1], b.shared["columns"]))
    weights = _part_of_unit(b, op, "weights", shape)
    if (register := op.attributes.get("load_staged_rhs")) is not None:
        b.set(weights, b.get(_part_of_unit(b, op, register, shape)))
    element = ElementType.F32 if x.shape.element_type.is_float else ElementType.S32
    sums = {"lhs_contracting_dims": (1,), "rhs_contracting_dims": (0,)}
    return _product(b, "dot", op, x, b.get(weights), element, **sums)
