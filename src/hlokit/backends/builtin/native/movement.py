"""The ops that move elements, as views and updates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from hlokit.backends.builtin.native.graph import (
    Access,
    Block,
    Node,
    Start,
    Tree,
    Update,
    strides_of,
)
from hlokit.backends.builtin.native.padding import padded
from hlokit.backends.builtin.native.rules import rule
from hlokit.backends.builtin.native.values import reinterpreted, transposed
from hlokit.custom_calls.targets import forwards
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import bitcast_steps


def _dimensions(instruction: Instruction, operand: int = 0) -> tuple[int, ...]:
    return instruction.operands[operand].shape.dimensions


@rule("reshape", types="any")
@rule(lambda op: op.forwards, types="any")
@rule("custom-call", covers=forwards, types="any")
def _same(block: Block, instruction: Instruction, x: Node) -> Node:
    return x


@rule("iota")
def _iota(block: Block, instruction: Instruction) -> Node:
    dimensions, along = instruction.shape.dimensions, instruction["iota_dimension"]
    count = dimensions[along]
    line = block.iota(ElementType.S32 if count < 2**31 else ElementType.S64, count)
    access = Access.of((size, int(axis == along)) for axis, size in enumerate(dimensions))
    return block.view(block.convert(line, instruction.shape.element_type.component), access)


@rule("broadcast", types="by part")
def _broadcast(block: Block, instruction: Instruction, x: Node) -> Node:
    given, strides = _dimensions(instruction), strides_of(_dimensions(instruction))
    steps = {to: strides[at] for at, to in enumerate(instruction["dimensions"]) if given[at] > 1}
    sizes = enumerate(instruction.shape.dimensions)
    return block.view(x, Access.of((size, steps.get(axis, 0)) for axis, size in sizes))


@rule("transpose", types="any")
def _transpose(block: Block, instruction: Instruction, x: Tree) -> Tree:
    return transposed(block, x, _dimensions(instruction), instruction["dimensions"])


@rule("reverse", types="by part")
def _reverse(block: Block, instruction: Instruction, x: Node) -> Node:
    dimensions, offset = _dimensions(instruction), 0
    strides = strides_of(dimensions)
    for axis in set(instruction["dimensions"]):
        offset += (dimensions[axis] - 1) * strides[axis]
        strides[axis] *= -1
    return block.view(x, Access.of(zip(dimensions, strides), offset))


@rule("slice", types="by part")
def _slice(block: Block, instruction: Instruction, x: Node) -> Node:
    cuts = list(zip(instruction["slice"], strides_of(_dimensions(instruction))))
    axes = zip(instruction.shape.dimensions, (cut.stride * stride for cut, stride in cuts))
    return block.view(x, Access.of(axes, sum(cut.start * stride for cut, stride in cuts)))


def _can_reinterpret(instruction: Instruction) -> bool:
    types = (instruction.operands[0].shape.element_type, instruction.shape.element_type)
    widths = {each.bits for each in types}
    # There is no integer of 6 bits, and a bitcast counts a narrow element as its layout stores it.
    if len(widths) > 1 and (6 in widths or (min(widths) < 8 and instruction.opcode == "bitcast")):
        return False
    return all(each.is_float or each.is_integer for each in types)


@rule("bitcast-convert", covers=_can_reinterpret)
def _reinterpret(block: Block, instruction: Instruction, x: Node) -> Node:
    return reinterpreted(block, x, instruction.shape.element_type)


def _covers_bitcast(bitcast: Instruction) -> bool:
    source, result = bitcast.operands[0].shape, bitcast.shape
    if not (source.is_array and result.is_array) or bitcast_steps(source, result) is None:
        return False
    return source.element_type is result.element_type or _can_reinterpret(bitcast)


@rule("bitcast", covers=_covers_bitcast, types="by part")
def _bitcast(block: Block, instruction: Instruction, x: Node) -> Node:
    for step in bitcast_steps(instruction.operands[0].shape, instruction.shape) or ():
        if step.opcode == "transpose":
            x = transposed(block, x, step.given, step.order)
        elif step.opcode == "bitcast-convert":
            x = _reinterpret(block, instruction, x)
        elif step.opcode != "reshape":
            x = padded(block, x, step.given, step.padding, block.scalar(x.type, 0))[0]
    return x


@rule("concatenate", takes_empty=True, types="by part")
def _concatenate(block: Block, instruction: Instruction, *parts: Node) -> Node:
    shape, (along,) = instruction.shape, instruction["dimensions"]
    strides, offset = strides_of(shape.dimensions), 0
    whole = block.blank(shape.element_type.component, shape.size)
    for part, operand in zip(parts, instruction.operands):
        access = Access.of(zip(operand.shape.dimensions, strides), offset)
        whole = block.update(whole, block.convert(part, whole.type), Update(access, part.size))
        offset += operand.shape.dimensions[along] * strides[along]
    return whole


@rule("pad", takes_empty=True, types="by part")
def _pad(block: Block, instruction: Instruction, x: Node, filling: Node) -> Node:
    x, filling = (
        block.convert(each, instruction.shape.element_type.component) for each in (x, filling)
    )
    return padded(block, x, _dimensions(instruction), instruction["padding"], filling)[0]


def _box(
    block: Block, whole: Sequence[int], sizes: Sequence[int], indices: Sequence[Node]
) -> tuple[Access, list[Node]]:
    """The walk over a box whose corner is at scalar indices, or at the elements of a vector."""
    if len(indices) != len(whole):
        indices = [block.view(indices[0], Access((), at)) for at in range(len(whole))]
    strides = strides_of(whole)
    free = [axis for axis, size in enumerate(sizes) if size < whole[axis]]
    starts = [Start(strides[axis], whole[axis] - sizes[axis]) for axis in free]
    access = Access.of(zip(sizes, strides), 0, starts)
    return access, [block.repeat(indices[axis], access.size) for axis in free]


@rule("dynamic-slice", types="by part")
def _dynamic_slice(block: Block, instruction: Instruction, x: Node, *indices: Node) -> Node:
    sizes = instruction.shape.dimensions
    return block.view(x, *_box(block, _dimensions(instruction), sizes, indices))


@rule("dynamic-update-slice", types="by part")
def _dynamic_update_slice(
    block: Block, instruction: Instruction, x: Node, new: Node, *indices: Node
) -> Node:
    x, new = (block.convert(each, instruction.shape.element_type.component) for each in (x, new))
    access, starts = _box(block, _dimensions(instruction), _dimensions(instruction, 1), indices)
    return block.update(x, new, Update(access, new.size), starts)


def windows_of(
    block: Block,
    instruction: Instruction,
    indices: Node,
    dimensions: Sequence[int],
    window_axes: Sequence[int],
    names: _Names,
) -> tuple[Access, list[Node]]:
    """The walk over a gather's or a scatter's operand, in step with an array of `dimensions`."""
    dropped, indexed, batching, partners = (instruction[name] for name in names)
    whole = _dimensions(instruction)
    given = _dimensions(instruction, len(instruction.operands) // 2)
    strides, index_strides = strides_of(whole), strides_of(given)
    vector_axis = instruction["index_vector_dim"]
    windowed = [axis for axis in range(len(whole)) if axis not in (*dropped, *batching)]
    batch_axes = [axis for axis in range(len(dimensions)) if axis not in window_axes]
    batch = dict(zip(batch_axes, (axis for axis in range(len(given)) if axis != vector_axis)))
    paired = {partner: strides[axis] for partner, axis in zip(partners, batching)}

    steps = {axis: paired.get(source, 0) for axis, source in batch.items()}
    steps |= {axis: strides[source] for axis, source in zip(window_axes, windowed)}
    extents = {source: dimensions[axis] for axis, source in zip(window_axes, windowed)}
    starts = [Start(strides[axis], whole[axis] - extents.get(axis, 1)) for axis in indexed]
    access = Access.of(((size, steps[axis]) for axis, size in enumerate(dimensions)), 0, starts)

    walk = [
        (size, index_strides[batch[axis]] if axis in batch else 0)
        for axis, size in enumerate(dimensions)
    ]
    spacing = math.prod(given[vector_axis + 1 :])
    return access, [block.view(indices, Access.of(walk, at * spacing)) for at in range(len(starts))]


class _Names(NamedTuple):
    """What gather and scatter call the same attributes."""

    dropped: str  # the operand's dimensions that have no window axis
    indexed: str
    batching: str
    partners: str  # of the batching dimensions, among those of the indices


_GATHER = _Names(
    "collapsed_slice_dims",
    "start_index_map",
    "operand_batching_dims",
    "start_indices_batching_dims",
)
SCATTER = _Names(
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
)


def is_orderly(instruction: Instruction, names: _Names) -> bool:
    return set(instruction[names.indexed]).isdisjoint(instruction[names.batching])


def _covers_gather(instruction: Instruction) -> bool:
    return is_orderly(instruction, _GATHER) and 0 not in instruction["slice_sizes"]


@rule("gather", covers=_covers_gather, types="by part")
def _gather(block: Block, instruction: Instruction, x: Node, indices: Node) -> Node:
    dimensions, window_axes = instruction.shape.dimensions, instruction["offset_dims"]
    return block.view(x, *windows_of(block, instruction, indices, dimensions, window_axes, _GATHER))
