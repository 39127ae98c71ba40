"""Reading and writing at indices known only at run time. Starts are clamped to fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from hlokit.errors import RunError
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value
from hlokit.kernels.blocks import BLOCK, Block, blocks, in_parallel, inverse, strided
from hlokit.kernels.conversion import convert
from hlokit.kernels.data_movement import detaching, in_result_type
from hlokit.kernels.registry import Function, kernel


def _build_box(
    dimensions: Sequence[int], sizes: Sequence[int], axes: Iterable[int]
) -> Callable[[Sequence[Value]], Block]:
    """From a start index for each of `axes` to the slices that those stand for."""
    free = [
        (number, axis, sizes[axis], dimensions[axis] - sizes[axis])
        for number, axis in enumerate(axes)
        if sizes[axis] != dimensions[axis]
    ]
    corner = list(map(slice, sizes))

    def box(starts: Sequence[Value]) -> Block:
        index = corner.copy()
        for number, axis, size, last in free:
            start = int(starts[number])
            start = 0 if start < 0 else last if start > last else start
            index[axis] = slice(start, start + size)
        return tuple(index)

    return box


def _box_of_operands(
    instruction: Instruction, sizes: Sequence[int]
) -> Callable[[Sequence[Value]], Block]:
    box = _build_box(instruction.operands[0].shape.dimensions, sizes, range(len(sizes)))
    if sizes and instruction.operands[-1].shape.rank:  # the older form, with one vector of starts
        return lambda starts: box(starts[0])
    return box


@kernel("dynamic-slice")
def _dynamic_slice(instruction: Instruction) -> Function:
    box = _box_of_operands(instruction, instruction["dynamic_slice_sizes"])
    return in_result_type(
        detaching(lambda array, *starts: array[box(starts)], instruction), instruction
    )


@kernel("dynamic-update-slice")
def _dynamic_update_slice(instruction: Instruction) -> Function:
    operand, update = (each.shape for each in instruction.operands[:2])
    box, target = _box_of_operands(instruction, update.dimensions), instruction.shape.element_type

    def update_slice(array: Array, values: Array, *starts: Array) -> Array:
        array[box(starts)] = values
        return array

    if operand.element_type is update.element_type is target:
        return update_slice
    return lambda array, values, *starts: update_slice(
        np.asarray(convert(array, target)), convert(values, target), *starts
    )


def build_index_reader(
    indices: Instruction, vector_axis: int, batching_axes: Sequence[int]
) -> tuple[tuple[int, ...], Callable[[Array], list[Array]]]:
    """The batch dimensions of an array of index vectors, and a function that gives an s64 array
    for each component and then for each batching dimension. These broadcast to the batch."""
    dimensions, element_type = indices.shape.dimensions, indices.shape.element_type
    batch = dimensions[:vector_axis] + dimensions[vector_axis + 1 :]
    counters = []
    for axis in batching_axes:
        at = axis - (axis > vector_axis)
        counters.append(np.arange(batch[at]).reshape(-1, *[1] * (len(batch) - at - 1)))
    before = (slice(None),) * vector_axis
    components: list[Value] = [...]
    if vector_axis < len(dimensions):
        components = [(*before, number) for number in range(dimensions[vector_axis])]

    def read(array: Array) -> list[Array]:
        if element_type is ElementType.U64:
            array = np.minimum(array, 2**62)
        wide = np.asarray(array, np.int64)
        return [wide[each] for each in components] + counters

    return batch, read


@kernel("gather")
def _gather(instruction: Instruction) -> Function:
    operand, indices = instruction.operands
    shape, dimensions = instruction.shape, operand.shape.dimensions
    sizes = instruction["slice_sizes"]
    if not shape.size or not operand.shape.size or 0 in sizes:
        return lambda array, starts: np.zeros(shape.dimensions, shape.element_type.dtype)
    batch, read = build_index_reader(
        indices, instruction["index_vector_dim"], instruction["start_indices_batching_dims"]
    )
    # Each operand dimension in which slices can start at more than one place, with its component.
    mapped = (*instruction["start_index_map"], *instruction["operand_batching_dims"])
    moving = sorted(
        (axis, number) for number, axis in enumerate(mapped) if sizes[axis] < dimensions[axis]
    )
    axes = [axis for axis, _ in moving]
    if len(set(axes)) < len(axes):  # XLA's verifier lets this pass, but it has no meaning
        message = f"'{instruction.name}': start_index_map names one of operand_batching_dims"
        raise RunError(message, **instruction.locate())
    if math.prod(batch) == 1:  # one slice, as in a loop over an array
        box = _build_box(dimensions, sizes, instruction["start_index_map"])

        def one_slice(array: Array, starts: Array) -> Array:
            part: Array = array[box(starts.ravel().tolist())]
            return part.reshape(shape.dimensions)

        return in_result_type(detaching(one_slice, instruction), instruction)

    places = [dimensions[axis] - sizes[axis] + 1 for axis in axes]
    clamped = [(number, count - 1) for (_, number), count in zip(moving, places)]
    offset_dims = instruction["offset_dims"]
    order = [*(axis for axis in range(shape.rank) if axis not in offset_dims), *offset_dims]
    gathered, back = [shape.dimensions[axis] for axis in order], inverse(order)
    corner, length = tuple(map(slice, sizes)), math.prod(sizes)
    takes_rows = axes == list(range(len(axes))) and length * math.prod(places) == operand.shape.size
    takes_rows = takes_rows and all(sizes[axis] == 1 for axis in axes)

    def gather(array: Array, starts: Array) -> Array:
        components = read(starts)
        if takes_rows and len(axes) == 1 and array.flags.c_contiguous:
            return arranged(rows_at(array.reshape(-1, length), components[clamped[0][0]]))
        index = [np.minimum(np.maximum(components[number], 0), last) for number, last in clamped]
        if not index:
            slices = array[corner]
        elif takes_rows and array.flags.c_contiguous:
            rows = index[0]
            for each, count in zip(index[1:], places[1:]):
                rows = rows * count + each
            slices = rows_at(array.reshape(-1, length), rows)
        else:
            steps = [array.strides[axis] for axis in axes]
            slices = strided(array, (*places, *sizes), (*steps, *array.strides))[tuple(index)]
        return arranged(slices)

    def arranged(slices: Array) -> Array:
        if slices.size != shape.size:
            slices = np.broadcast_to(slices, (*batch, *sizes))
        result: Array = slices.reshape(gathered).transpose(back)
        return result

    def rows_at(matrix: Array, numbers: Array) -> Array:
        """They are clamped as they are taken."""
        if shape.size < 4 * BLOCK:
            return matrix.take(numbers, 0, mode="clip").reshape(*numbers.shape, *sizes)
        flat, result = numbers.reshape(-1), np.empty((numbers.size, length), matrix.dtype)
        parts = blocks(flat.shape, max(1, BLOCK // length))
        in_parallel(lambda at: matrix.take(flat[at], 0, result[at], "clip"), parts, least=2)
        return result.reshape(*numbers.shape, *sizes)

    return in_result_type(gather, instruction)
