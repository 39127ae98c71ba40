"""reduce-window and select-and-scatter. Padding and the holes of dilation take no part."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hlokit.backends.builtin.native import combiners
from hlokit.backends.builtin.native.graph import Access, Block, Node, Tree, strides_of
from hlokit.backends.builtin.native.loops import as_parameters, chosen, for_each, lifted, read
from hlokit.backends.builtin.native.padding import is_modest, padded, padding_of
from hlokit.backends.builtin.native.reduction import covers_fold, folded
from hlokit.backends.builtin.native.rules import Callee, packed, rule
from hlokit.backends.builtin.native.scans import accumulated, running
from hlokit.backends.builtin.native.scatter import scattered
from hlokit.backends.builtin.native.values import converted, each_node, filled, viewed
from hlokit.ir.attributes import WindowDimension
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.kernels.reduction import MOST_IN_SEQUENCE
from hlokit.kernels.windows import cumulative_direction

_WIDE_WINDOW = 128  # reads of each element, beyond which NumPy's doubling runs are quicker
_LITTLE_WORK = 1 << 18  # unless there is no more than this in all
_MOST_UNROLLED = 9  # elements of a window


def _length(instruction: Instruction) -> int:
    return math.prod(each.size for each in instruction["window"])


def _windows(instruction: Instruction) -> Shape:
    """An array that has an element for each window."""
    if instruction.op.opcode == "select-and-scatter":
        return instruction.operands[1].shape
    return next(instruction.shape.leaves())[1]


def _lined_up(block: Block, instruction: Instruction, x: Node, filling: Node) -> Node:
    window, dimensions = instruction["window"], instruction.operands[0].shape.dimensions
    x, sizes = padded(block, x, dimensions, map(padding_of, window), filling)
    steps = list(zip(window, strides_of(sizes)))
    outer = zip(_windows(instruction).dimensions, (each.stride * stride for each, stride in steps))
    inner = ((each.size, each.window_dilation * stride) for each, stride in steps)
    return block.view(x, Access.of([*outer, *inner]))


def _is_padded(instruction: Instruction) -> bool:
    return any(max(padding_of(each)) > 0 for each in instruction["window"])


def _can_line_up(instruction: Instruction) -> bool:
    return not _is_padded(instruction) or is_modest(instruction["window"])


def _long_axis(instruction: Instruction) -> int | None:
    """The one axis along which long windows run, where the result is as long as the operand."""
    plain = WindowDimension(1)[:5]
    axes = [axis for axis, each in enumerate(instruction["window"]) if each[:5] != plain]
    keeps_size = _windows(instruction).dimensions == instruction.operands[0].shape.dimensions
    return axes[0] if len(axes) == 1 and keeps_size else None


def _is_whole(instruction: Instruction) -> bool:
    """Whether each window has all of its line, which is how a TPU's softmax finds its maximum."""
    if (axis := _long_axis(instruction)) is None:
        return False
    window, size = instruction["window"][axis], _windows(instruction).dimensions[axis]
    is_dense = window.stride == window.base_dilation == window.window_dilation == 1
    reaches = min(window.padding_low, window.padding_high) >= size - 1
    return is_dense and reaches and covers_fold(instruction, size)


@rule("reduce-window", covers=_is_whole, types="any")
def _whole_lines(block: Block, instruction: Instruction, *operands: Tree) -> Tree:
    outer, length, inner = _around(instruction)
    lines = Access.of([(outer, length * inner), (inner, 1), (length, inner)])
    totals = folded(block, instruction, operands, lambda x, _: block.view(x, lines), length, inner)
    return viewed(block, totals, Access.of([(outer, inner), (length, 0), (inner, 1)]))


def _around(instruction: Instruction) -> tuple[int, int, int]:
    """The sizes before, along and after the long axis."""
    axis, sizes = _long_axis(instruction), _windows(instruction).dimensions
    assert axis is not None
    return math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])


def _running_direction(instruction: Instruction) -> slice | None:
    if (axis := _long_axis(instruction)) is None or _length(instruction) <= MOST_IN_SEQUENCE:
        return None
    size = _windows(instruction).dimensions[axis]
    return cumulative_direction(instruction["window"][axis], size, size)


def _is_narrow(instruction: Instruction) -> bool:
    length = _length(instruction)
    reads = length // math.prod(min(each.stride, each.size) for each in instruction["window"])
    return reads <= _WIDE_WINDOW or length * _windows(instruction).size <= _LITTLE_WORK


def _covers_fold(instruction: Instruction) -> bool:
    if _running_direction(instruction) or not _is_narrow(instruction):
        return False
    # Only a monoid has a value that changes nothing, with which to pad.
    if _is_padded(instruction) and not combiners.reducer_of(instruction).monoids:
        return False
    return _can_line_up(instruction) and covers_fold(instruction, _length(instruction))


@rule("reduce-window", covers=_covers_fold, types="any")
def _reduce_window(block: Block, instruction: Instruction, *operands: Tree) -> Tree:
    def line_up(x: Node, filling: Node) -> Node:
        return _lined_up(block, instruction, x, filling)

    return folded(block, instruction, operands, line_up, _length(instruction))


def _covers_running(instruction: Instruction) -> bool:
    if not _running_direction(instruction):
        return False
    # Step by step, a narrow total would soon stall. NumPy goes in a tree.
    reducer = combiners.reducer_of(instruction)
    is_wide = all(each.bits >= 32 or not each.is_float for each in reducer.types)
    return is_wide or bool(reducer.monoids) or reducer.trace is None


@rule("reduce-window", covers=_covers_running, calls=True, types="any")
def _running_totals(block: Block, instruction: Instruction, callee: Callee, *given: Tree) -> Tree:
    count, sizes, combine = len(given) // 2, _around(instruction), lifted(callee)
    backwards = _running_direction(instruction) != slice(None)
    if monoids := combiners.reducer_of(instruction).monoids:
        parts = zip(monoids, given, given[count:])
        return packed(instruction, [accumulated(block, *each, sizes, backwards) for each in parts])

    def extend(body: Block, totals: Sequence[Tree], new: Sequence[Tree]) -> Tree:
        return combine(body, *new, *totals) if backwards else combine(body, *totals, *new)

    operands = as_parameters(block, callee, given)
    totals = running(block, extend, operands[:count], sizes, backwards)
    initials = each_node(lambda x: block.repeat(x, math.prod(sizes)), operands[count:])
    return packed(instruction, combine(block, *initials, *totals))


def _covers_in_order(instruction: Instruction) -> bool:
    """NumPy regroups long windows, unless it would have to call the reducer for each element."""
    is_short = _length(instruction) <= MOST_IN_SEQUENCE
    return _can_line_up(instruction) and (is_short or not combiners.reducer_of(instruction).trace)


@rule("reduce-window", covers=_covers_in_order, calls=True, types="any")
def _in_order(block: Block, instruction: Instruction, callee: Callee, *given: Tree) -> Tree:
    count, length, combine = len(given) // 2, _length(instruction), lifted(callee)
    operands, size = as_parameters(block, callee, given), instruction.operands[0].shape.size
    arrays = (filled(block, ElementType.PRED, size, 1), *operands[:count])
    fillings = (block.scalar(ElementType.PRED, 0), *operands[count:])
    lines = each_node(lambda *each: _lined_up(block, instruction, *each), arrays, fillings)

    def step(body: Block, at: Node, *totals: Tree) -> Tree:
        is_inside, *new = read(body, lines, at, length)
        return chosen(is_inside, combine(body, *totals, *new), totals)

    initials = each_node(lambda x: block.repeat(x, _windows(instruction).size), operands[count:])
    return packed(instruction, for_each(block, length, initials, step))


def _covers_selection(instruction: Instruction) -> bool:
    return _can_line_up(instruction) and instruction.shape.size < 2**31


@rule("select-and-scatter", covers=_covers_selection, calls=True, types="any")
def _select_and_scatter(
    block: Block, instruction: Instruction, select: Callee, scatter: Callee, *operands: Tree
) -> Tree:
    (x, source, initial), shape, length = operands, instruction.shape, _length(instruction)
    keeps, nowhere = lifted(select), block.scalar(ElementType.S32, -1)
    arrays = (block.iota(nowhere.type, shape.size), x)
    fillings = (nowhere, filled(block, instruction.operands[0].shape.element_type, 1))
    lines = each_node(lambda *each: _lined_up(block, instruction, *each), arrays, fillings)

    def step(body: Block, at: Node, place: Node, best: Tree) -> Tree:
        other, new = read(body, lines, at + 1, length)
        stays = (other < 0) | (keeps(body, best, new)[0] & (place >= 0))
        return chosen(stays, (place, best), (other, new))

    first = viewed(block, lines, Access.of([(source.size, length)]))
    places, _ = for_each(block, length - 1, first, step, _MOST_UNROLLED - 1)
    initial = converted(block, initial, shape.element_type)
    result = each_node(lambda each: block.repeat(each, shape.size), initial)
    return scattered(block, scatter, result, places, source)
