"""Reductions, windows, dots and convolutions. Each is a view that lines up what one element of
the result depends on, and a fold over that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from hlokit.backends.builtin.native.elements import KINDS
from hlokit.backends.builtin.native.graph import (
    Access,
    Block,
    Combiner,
    Form,
    Node,
    Reduce,
    strides_of,
)
from hlokit.backends.builtin.native.padding import padded
from hlokit.backends.builtin.native.rules import covers_elementwise, lower_elementwise, rule
from hlokit.ir.attributes import WindowDimension
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.numbers import limits, working_type
from hlokit.kernels.tracing import Term, terms_of, trace

_MOST_TERMS = 64  # in a combiner
_LONGEST_RUN = 1 << 14  # a longer fold is done in pieces: for threads, and for accuracy
_LONGEST_IN_ORDER = 1 << 24  # nothing can interrupt one fold
_MOST_WINDOW_WORK = 1 << 18  # beyond it, a wide window is left to NumPy's running sums
_WIDE_WINDOW = 128
_MOST_PRODUCTS = 1 << 21  # beyond it, a product of matrices is left to BLAS
_THIN = 12  # rows, columns or terms: BLAS has nothing to gain on such a product


def has_combiner(instruction: Instruction) -> bool:
    traced = trace(instruction["to_apply"])
    terms = terms_of(traced.results) if traced else []
    return 0 < len(terms) <= _MOST_TERMS and all(map(_covers_term, terms))


def _covers_term(term: Term) -> bool:
    return term.element_type in KINDS and (
        term.opcode in ("parameter", "constant")
        or (term.instruction.op.elementwise and covers_elementwise(term.instruction))
    )


def combiner_of(computation: Computation) -> Combiner:
    traced, block = trace(computation), Block()
    assert traced is not None
    given = block.take((each.element_type, 1) for each in traced.parameters)
    nodes = dict(zip(traced.parameters, given))
    for term in terms_of(traced.results):
        if term.opcode == "constant":
            data = term.instruction["literal"].data
            nodes[term] = block.add(Form.CONSTANT, term.element_type, 1, (), data)
        elif term.opcode != "parameter":
            operands = (nodes[each] for each in term.operands)
            nodes[term] = lower_elementwise(block, term.instruction, *operands)
    return Combiner(tuple(given), tuple(nodes[each] for each in traced.results))


def _identity(opcode: str, element_type: ElementType) -> float | None:
    if element_type.is_float:
        return {"add": -0.0, "multiply": 1, "maximum": -math.inf, "minimum": math.inf}.get(opcode)
    least, greatest = limits(element_type) if element_type.is_integer else (0, 1)
    others = {"multiply": 1, "maximum": least, "minimum": greatest, "and": -1}
    return 0 if opcode in ("add", "or", "xor") else others.get(opcode)


def _plain_opcode(combiner: Combiner) -> str | None:
    """The op that the combiner is, if that may be applied in any order."""
    root = combiner.results[0]
    if root.form is not Form.MAP or set(root.operands) != set(combiner.parameters):
        return None
    plain = len(root.operands) == 2 and _identity(root.detail[0], root.type) is not None
    return root.detail[0] if plain else None


def _fold_with(block: Block, opcode: str, x: Node, length: int, initial: Node | None) -> Node:
    """Folds each run of `length` elements with a plain op."""
    count, inner = x.size // length, Block()
    pair = tuple(inner.take([(x.type, 1)] * 2))
    combiner = Combiner(pair, (inner.map(opcode, *pair),))

    def fold(source: Node, run: int) -> Node:
        if run == 1:
            return source
        how = Reduce(run, combiner, _identity(opcode, x.type))
        whole = block.add(Form.REDUCE, ElementType.TUPLE, source.size // run, [source], how)
        return whole.split([(x.type, whole.size)])[0]

    if length <= 2 * _LONGEST_RUN:
        total = fold(x, length)
    else:
        runs = range(_LONGEST_RUN, _LONGEST_RUN // 16, -1)
        run = max(runs, key=lambda each: (length % each == 0, each % 16 == 0))
        most = length - length % run
        head = block.view(x, Access.of([(count, length), (most, 1)]))
        total = _fold_with(block, opcode, fold(head, run), most // run, None)
        if rest := length - most:
            tail = block.view(x, Access.of([(count, length), (rest, 1)], most))
            total = block.map(opcode, total, fold(tail, rest))
    return block.map(opcode, block.repeat(initial, count), total) if initial else total


def _fold(
    block: Block, instruction: Instruction, operands: Sequence[Node], line_up: Any, length: int
) -> Any:
    """`line_up(array, initial)` puts each element's `length` inputs next to each other."""
    combiner = combiner_of(instruction["to_apply"])
    types = [each.type for each in combiner.results]
    converted = list(map(block.convert, operands, types * 2))
    arrays, initials = converted[: len(types)], converted[len(types) :]
    if opcode := _plain_opcode(combiner):
        x, initial = (block.convert(each, working_type(each.type)) for each in converted)
        total = _fold_with(block, opcode, line_up(x, initial), length, initial)
        results: Sequence[Node] = [block.convert(total, types[0])]
    else:
        sources = list(map(line_up, arrays, initials))
        count, how = sources[0].size // length, Reduce(length, combiner, None)
        initials = [block.repeat(each, sources[0].size) for each in initials]
        whole = block.add(Form.REDUCE, ElementType.TUPLE, count, [*sources, *initials], how)
        results = whole.split((each, count) for each in types)
    return tuple(results) if instruction.shape.is_tuple else results[0]


def _covers_fold(instruction: Instruction, length: int) -> bool:
    if not has_combiner(instruction) or not instruction.shape.nbytes:
        return False
    return length <= _LONGEST_IN_ORDER or bool(_plain_opcode(combiner_of(instruction["to_apply"])))


def _reduced_length(instruction: Instruction) -> int:
    dimensions = instruction.operands[0].shape.dimensions
    return math.prod(dimensions[axis] for axis in instruction["dimensions"])


@rule("reduce", covers=lambda each: _covers_fold(each, _reduced_length(each)))
def _reduce(block: Block, instruction: Instruction, *operands: Node) -> Any:
    dimensions, reduced = instruction.operands[0].shape.dimensions, instruction["dimensions"]
    strides = strides_of(dimensions)
    order = sorted(range(len(dimensions)), key=lambda axis: axis in reduced)
    access = Access.of((dimensions[axis], strides[axis]) for axis in order)
    length = _reduced_length(instruction)
    return _fold(block, instruction, operands, lambda x, _: block.view(x, access), length)


def _padding(window: WindowDimension) -> tuple[int, int, int]:
    return window.padding_low, window.padding_high, window.base_dilation - 1


def _covers_reduce_window(instruction: Instruction) -> bool:
    window = instruction["window"]
    length = math.prod(each.size for each in window)
    overlap = length // math.prod(min(each.stride, each.size) for each in window)
    work = length * next(instruction.shape.leaves())[1].size
    if overlap > _WIDE_WINDOW and work > _MOST_WINDOW_WORK:
        return False
    return _is_modest(window) and _covers_fold(instruction, length)


def _is_modest(window: Sequence[WindowDimension]) -> bool:
    """Whether the padded input is about as large as what is read of it."""
    return all(each.stride * each.window_dilation <= 64 * each.size for each in window) and (
        math.prod(each.base_dilation for each in window) <= 16
    )


@rule("reduce-window", covers=_covers_reduce_window)
def _reduce_window(block: Block, instruction: Instruction, *operands: Node) -> Any:
    window, dimensions = instruction["window"], instruction.operands[0].shape.dimensions
    result = next(instruction.shape.leaves())[1].dimensions

    def line_up(x: Node, initial: Node) -> Node:
        x, sizes = padded(block, x, dimensions, map(_padding, window), initial)
        steps = list(zip(window, strides_of(sizes)))
        outer = zip(result, (each.stride * stride for each, stride in steps))
        inner = ((each.size, each.window_dilation * stride) for each, stride in steps)
        return block.view(x, Access.of([*outer, *inner]))

    return _fold(block, instruction, operands, line_up, math.prod(each.size for each in window))


def _summing_type(instruction: Instruction) -> ElementType | None:
    """None where a dot or a convolution is not simply a sum of products."""
    types = [each.shape.element_type for each in (instruction, *instruction.operands)]
    if instruction["algorithm"] != "unset":
        return None
    if all(each.is_float for each in types):
        return working_type(*types)
    return types[0] if all(each.is_integer for each in types) else None


def _suits_loops(instruction: Instruction, rows: int, columns: int, terms: int) -> bool:
    summing = _summing_type(instruction)
    if summing is None or terms > _LONGEST_IN_ORDER:
        return False
    small = rows * columns * terms <= _MOST_PRODUCTS
    return small or min(rows, columns, terms) <= _THIN or summing.is_integer


def _sum_of_products(block: Block, instruction: Instruction, left: Node, right: Node) -> Node:
    products = block.add(Form.MAP, left.type, left.size, [left, right], ("product",))
    length = products.size // instruction.shape.size
    return _fold_with(block, "add", products, length, block.scalar(left.type, 0))


def _dot_axes(instruction: Instruction, side: int) -> list[list[tuple[int, int]]]:
    """The sizes and strides of an operand's batch, free and contracting dimensions."""
    name, dimensions = ("lhs", "rhs")[side], instruction.operands[side].shape.dimensions
    batch, contracting = instruction[f"{name}_batch_dims"], instruction[f"{name}_contracting_dims"]
    free = [axis for axis in range(len(dimensions)) if axis not in (*batch, *contracting)]
    axes = list(zip(dimensions, strides_of(dimensions)))
    return [[axes[axis] for axis in group] for group in (batch, free, contracting)]


def _count(axes: Sequence[tuple[int, int]]) -> int:
    return math.prod(size for size, _ in axes)


def _covers_dot(instruction: Instruction) -> bool:
    (_, rows, terms), (_, columns, _) = _dot_axes(instruction, 0), _dot_axes(instruction, 1)
    return _suits_loops(instruction, *map(_count, (rows, columns, terms)))


@rule("dot", covers=_covers_dot)
def _dot(block: Block, instruction: Instruction, *operands: Node) -> Node:
    summing = _summing_type(instruction)
    assert summing is not None
    left, right = (block.convert(each, summing) for each in operands)
    left_batch, rows, left_terms = _dot_axes(instruction, 0)
    right_batch, columns, right_terms = _dot_axes(instruction, 1)
    left = block.view(left, Access.of([*left_batch, *rows, (_count(columns), 0), *left_terms]))
    right = block.view(right, Access.of([*right_batch, (_count(rows), 0), *columns, *right_terms]))
    return _sum_of_products(block, instruction, left, right)


def _covers_convolution(instruction: Instruction) -> bool:
    if len(instruction.operands) != 2 or instruction["sparsity_config"]:
        return False
    result, kernel = instruction.shape, instruction.operands[1].shape
    features = max(1, result.dimensions[instruction["dim_labels"].output_feature])
    groups = instruction["feature_group_count"] * instruction["batch_group_count"]
    sizes = (result.size // features, features // groups, kernel.size // features)
    return _is_modest(instruction["window"]) and _suits_loops(instruction, *sizes)


@rule("convolution", covers=_covers_convolution)
def _convolution(block: Block, instruction: Instruction, *operands: Node) -> Node:
    labels, window, summing = (
        instruction["dim_labels"],
        instruction["window"],
        _summing_type(instruction),
    )
    assert summing is not None
    x, kernel = (block.convert(each, summing) for each in operands)
    given, weights = (each.shape.dimensions for each in instruction.operands)
    padding = dict(zip(labels.input_spatial, map(_padding, window)))
    pads = [padding.get(axis, (0, 0, 0)) for axis in range(len(given))]
    x, sizes = padded(block, x, given, pads, block.scalar(summing, 0))
    into, within, result = strides_of(sizes), strides_of(weights), instruction.shape.dimensions

    # Each axis is a size, a stride in the input and a stride in the kernel.
    channels, batch = weights[labels.kernel_input_feature], result[labels.output_batch]
    groups, group_stride = instruction["feature_group_count"], channels * into[labels.input_feature]
    if instruction["batch_group_count"] > 1:
        groups, group_stride = instruction["batch_group_count"], batch * into[labels.input_batch]
    features, spacing = (
        result[labels.output_feature] // groups,
        within[labels.kernel_output_feature],
    )
    outer = {
        labels.output_batch: [(batch, into[labels.input_batch], 0)],
        labels.output_feature: [(groups, group_stride, features * spacing), (features, 0, spacing)],
    }
    inner, offset = [], 0
    spatial = zip(labels.input_spatial, labels.kernel_spatial, labels.output_spatial)
    for each, (of_input, of_kernel, of_result) in zip(window, spatial):
        outer[of_result] = [(result[of_result], each.stride * into[of_input], 0)]
        step = -within[of_kernel] if each.reversal else within[of_kernel]
        offset += (each.size - 1) * max(-step, 0)
        inner.append((each.size, each.window_dilation * into[of_input], step))
    inner.append((channels, into[labels.input_feature], within[labels.kernel_input_feature]))
    axes = [*(axis for at in sorted(outer) for axis in outer[at]), *inner]
    x = block.view(x, Access.of((size, stride) for size, stride, _ in axes))
    kernel = block.view(kernel, Access.of(((size, stride) for size, _, stride in axes), offset))
    return _sum_of_products(block, instruction, x, kernel)
