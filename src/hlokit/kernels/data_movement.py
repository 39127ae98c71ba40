"""Ops that rearrange elements in ways fixed by their attributes. Most return views."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from hlokit.errors import RunError
from hlokit.ir.attributes import PaddingDimension
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import BitcastStep, bitcast_steps
from hlokit.ir.value import Array
from hlokit.kernels.blocks import BLOCK, inverse, reshaped
from hlokit.kernels.conversion import convert, identity, reinterpret
from hlokit.kernels.registry import Function, kernel

_QUICKER_TO_FILL = 1024  # elements: below this, making a broadcast view costs more than a copy


def in_result_type(function: Function, instruction: Instruction) -> Function:
    """For an op that moves the elements of its first operand, whose precision may differ."""
    source, target = instruction.operands[0].shape.element_type, instruction.shape.element_type
    if source is target:
        return function
    return lambda *operands: convert(function(*operands), target)


def detaching(function: Function, instruction: Instruction) -> Function:
    """For an op that gives a view of part of its first operand. A small part is copied, or it
    would keep the whole alive, and so from being updated in place. Read-only operands, the
    arguments and constants, are neither freed nor updated."""
    whole = instruction.operands[0].shape.size
    if whole <= _QUICKER_TO_FILL or 4 * instruction.shape.size > whole:
        return function

    def detached(*operands: Array) -> Array:
        part: Array = function(*operands)
        return part.copy() if part.flags.writeable else part

    return detached


@kernel("iota")
def _iota(instruction: Instruction) -> Function:
    dimensions, axis = instruction.shape.dimensions, instruction["iota_dimension"]
    count = dimensions[axis] if instruction.shape.size else 0

    def iota() -> Array:
        if not count:
            return np.empty(dimensions, instruction.shape.element_type.dtype)
        line = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
        line = convert(line, instruction.shape.element_type)
        return np.broadcast_to(line.reshape(-1, *[1] * (len(dimensions) - axis - 1)), dimensions)

    return functools.cache(iota) if count <= BLOCK else iota


@kernel("broadcast")
def _broadcast(instruction: Instruction) -> Function:
    operand, shape = instruction.operands[0].shape, instruction.shape
    targets, dimensions = instruction["dimensions"], shape.dimensions
    sizes = [1] * shape.rank
    for target, size in zip(targets, operand.dimensions):
        sizes[target] = size
    align = _reordering(inverse(targets), operand.dimensions, tuple(sizes))
    dtype = operand.element_type.dtype

    def fill(array: Array) -> Array:
        result = np.empty(dimensions, dtype)
        result[...] = align(array) if targets else array
        return result

    def view(array: Array) -> Array:
        return np.broadcast_to(align(array), dimensions)

    if tuple(sizes) == dimensions:
        return in_result_type(align, instruction)
    return in_result_type(fill if shape.size <= _QUICKER_TO_FILL else view, instruction)


def _reordering(order: Sequence[int], given: tuple[int, ...], wanted: tuple[int, ...]) -> Function:
    """A transpose and then a reshape, without the steps that would do nothing."""
    moved = [axis for axis in order if given[axis] != 1]
    if moved != sorted(moved):
        return lambda array: array.transpose(order).reshape(wanted)
    if given == wanted:
        return identity
    if not wanted:  # a scalar is quicker to compute with, and keeps no buffer alive
        return operator.itemgetter((0,) * len(given))
    if not given:
        return lambda scalar: np.asarray(scalar).reshape(wanted)
    if math.prod(wanted) > BLOCK:
        return functools.partial(reshaped, shape=wanted)
    return operator.methodcaller("reshape", wanted)


@kernel("reshape")
def _reshape(instruction: Instruction) -> Function:
    given, shape = instruction.operands[0].shape.dimensions, instruction.shape
    function = _reordering(range(len(given)), given, shape.dimensions)
    return in_result_type(function, instruction)


@kernel("transpose")
def _transpose(instruction: Instruction) -> Function:
    order = instruction["dimensions"]
    function = operator.methodcaller("transpose", order) if len(order) > 1 else identity
    return in_result_type(function, instruction)


@kernel("reverse")
def _reverse(instruction: Instruction) -> Function:
    flipped, rank = instruction["dimensions"], instruction.shape.rank
    index = tuple(slice(None, None, -1 if axis in flipped else 1) for axis in range(rank))
    return in_result_type(operator.itemgetter(index), instruction)


@kernel("shuffle")
def _shuffle(instruction: Instruction) -> Function:
    """A positive shift moves elements towards index 0, which is against NumPy's `roll`."""
    axes, sizes = instruction["dimensions"], instruction.shape.dimensions
    shifts = [-shift % max(sizes[axis], 1) for axis, shift in zip(axes, instruction["shifts"])]
    return in_result_type(lambda array: np.roll(array, shifts, axes), instruction)


@kernel("slice")
def _slice(instruction: Instruction) -> Function:
    index = tuple([slice(*each) for each in instruction["slice"]])
    return in_result_type(detaching(operator.itemgetter(index), instruction), instruction)


@kernel("concatenate")
def _concatenate(instruction: Instruction) -> Function:
    (axis,), element_type = instruction["dimensions"], instruction.shape.element_type
    if all(each.shape.element_type is element_type for each in instruction.operands):
        return lambda *parts: np.concatenate(parts, axis)
    return lambda *parts: np.concatenate([convert(each, element_type) for each in parts], axis)


def build_padding(
    dimensions: Sequence[int], padding: Sequence[PaddingDimension], element_type: ElementType
) -> Function:
    """A function of an array and a value to pad it with, whose result is a new array."""
    sizes, sources, places = [], [], []
    for size, (low, high, interior) in zip(dimensions, padding):
        step = interior + 1
        padded = max(0, low + high + size + max(size - 1, 0) * interior)
        first = max(0, -(low // step))
        count = max(0, min(size, -((low - padded) // step)) - first)
        start = low + first * step
        sizes.append(padded)
        sources.append(slice(first, first + count))
        places.append(slice(start, start + count * step, step))
    source, place, dtype = tuple(sources), tuple(places), element_type.dtype
    # Filling all and then overwriting most of it would double the work on a large array.
    borders: list[tuple[slice, ...]] = [()]
    if math.prod(sizes) > BLOCK and all(each.step == 1 for each in place):
        borders = [
            (*place[:axis], side)
            for axis, each in enumerate(place)
            for side in (slice(each.start), slice(each.stop, None))
        ]

    def pad(array: Array, value: Array) -> Array:
        result = np.empty(sizes, dtype)
        for border in borders:
            result[border] = value
        result[place] = array[source]
        return result

    return pad


@kernel("pad")
def _pad(instruction: Instruction) -> Function:
    operand, value = (each.shape for each in instruction.operands)
    target = instruction.shape.element_type
    pad = build_padding(operand.dimensions, instruction["padding"], target)
    if operand.element_type is value.element_type is target:
        return pad
    return lambda array, value: pad(convert(array, target), convert(value, target))


@kernel("bitcast")
def _bitcast(instruction: Instruction) -> Function:
    source, target = instruction.operands[0].shape, instruction.shape
    steps = bitcast_steps(source, target) if source.is_array and target.is_array else ()
    functions = [_step(each, target.element_type) for each in steps or ()]

    def bitcast(array: Array) -> Array:
        if steps is None:
            message = f"'{instruction.name}': {source} has too few bytes to be read as {target}"
            raise RunError(message, **instruction.locate())
        for function in functions:
            array = function(array)
        return array

    return identity if steps == () else functions[0] if len(functions) == 1 else bitcast


def _step(step: BitcastStep, target: ElementType) -> Function:
    if step.opcode == "transpose":
        return operator.methodcaller("transpose", step.order)
    if step.opcode == "reshape":
        return _reordering((), step.given, step.result)
    if step.opcode == "slice":
        return operator.itemgetter(tuple(map(slice, step.result)))
    if step.opcode == "pad":
        return lambda array: np.pad(array, [each[:2] for each in step.padding])
    return lambda x: reinterpret(x, step.bits[0], target, step.bits[1]).reshape(step.result)
