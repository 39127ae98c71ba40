"""Ops that rearrange or reduce vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hlokit.custom_calls.mosaic.attributes import keyword
from hlokit.custom_calls.mosaic.code import Operation
from hlokit.custom_calls.mosaic.refs import box
from hlokit.custom_calls.mosaic.translator import Translator, rule
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction

_COMBINERS = {
    "add": "add",
    "mul": "multiply",
    "and": "and",
    "or": "or",
    "xor": "xor",
    **dict.fromkeys(("maximumf", "maxf", "maxsi"), "maximum"),
    **dict.fromkeys(("minimumf", "minf", "minsi"), "minimum"),
}


@rule("vector.shape_cast", "tpu.reshape")
def _reshape(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.reshaped(x, op.type.dimensions)


@rule("vector.broadcast")
def _broadcast(b: Translator, op: Operation, x: Instruction) -> Instruction:
    wanted = op.type.dimensions
    added = len(wanted) - x.shape.rank
    kept = [at for at, size in enumerate(x.shape.dimensions, added) if size == wanted[at]]
    return b.broadcast(b.reshaped(x, (wanted[at] for at in kept)), dimensions=kept, shape=wanted)


@rule("vector.extract")
def _extract(b: Translator, op: Operation, x: Instruction, *given: Instruction) -> Instruction:
    remaining = list(reversed(given))
    position = [remaining.pop() if at < 0 else at for at in op["static_position"]]
    rest = x.shape.dimensions[len(position) :]
    part = box(b, x, [*position, *[0] * len(rest)], [*[1] * len(position), *rest])
    return b.reshaped(part, rest)


@rule("vector.extract_strided_slice")
def _slice(b: Translator, op: Operation, x: Instruction) -> Instruction:
    ranges = [(at, at + n, step) for at, n, step in zip(op["offsets"], op["sizes"], op["strides"])]
    ranges += ((0, size, 1) for size in x.shape.dimensions[len(ranges) :])
    return b.slice(x, slice=ranges)


@rule("tpu.transpose", "vector.transpose")
def _transpose(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.transpose(x, dimensions=op["permutation"])


@rule("tpu.concatenate")
def _concatenate(b: Translator, op: Operation, *parts: Instruction) -> Instruction:
    return b.concatenate(*parts, dimensions=[op["dimension"]])


@rule("tpu.repeat")
def _repeat(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.concatenate(*[x] * min(op["times"], op.type.size), dimensions=[op["dimension"]])


@rule("tpu.iota")
def _iota(b: Translator, op: Operation) -> Instruction:
    first, *others = _axes(op)
    count = b.positions(op.type.dimensions, first)
    for axis in others:
        scaled = b.multiply(count, op.type.dimensions[axis])
        count = b.add(scaled, b.positions(op.type.dimensions, axis))
    return b.cast(count, op.type.element)


@rule("tpu.dynamic_rotate")
def _rotate(b: Translator, op: Operation, x: Instruction, amount: Instruction) -> Instruction:
    axis, sizes = op["dimension"], x.shape.dimensions
    amount = b.remainder(b.add(b.remainder(amount, sizes[axis]), sizes[axis]), sizes[axis])
    back = b.subtract(sizes[axis], amount)
    if not op.attributes.get("stride"):
        starts = [back if at == axis else 0 for at in range(len(sizes))]
        return box(b, b.concatenate(x, x, dimensions=[axis]), starts, sizes)
    more = b.multiply(b.positions(sizes, op["stride_dimension"]), -op["stride"] % sizes[axis])
    return _take(b, x, b.add(b.add(b.positions(sizes, axis), b.spread(back, x)), more), axis)


@rule("tpu.dynamic_gather")
def _gather(b: Translator, op: Operation, x: Instruction, indices: Instruction) -> Instruction:
    if len(axes := _axes(op)) != 1:
        raise NotImplementedError("it gathers along several dimensions at once")
    return _take(b, x, b.cast(indices, ElementType.S32), axes[0])


@rule("vector.multi_reduction")
def _reduce(b: Translator, op: Operation, x: Instruction, start: Instruction) -> Instruction:
    """JAX starts from a constant that changes nothing."""
    kind = keyword(op["kind"])
    scalar = start.operands[0] if start.opcode == "broadcast" else start
    if kind not in _COMBINERS or scalar.shape.rank:
        raise NotImplementedError(f"it has a reduction of the kind '{kind}' from a vector")
    combiner = b.combiner(_COMBINERS[kind], op.type.element)
    return b.reduce(x, scalar, dimensions=sorted(op["reduction_dims"]), to_apply=combiner)


@rule("tpu.reduce_index")
def _position_of_extreme(b: Translator, op: Operation, x: Instruction) -> Instruction:
    """Of equals it takes the first, and a NaN before all, as `argmax` does elsewhere."""
    axis, sizes = op["axis"], x.shape.dimensions
    opcode, start = {"arg_max": ("maximum", -math.inf), "arg_min": ("minimum", math.inf)}[
        keyword(op["kind"])
    ]
    others = [at for at in range(len(sizes)) if at != axis]
    extreme = b.spread(b.fold(x, [axis], opcode, start), x, others)
    is_extreme = b.or_(b.compare(x, extreme, "EQ"), b.compare(x, x, "NE"))
    found = b.select(is_extreme, b.positions(sizes, axis), sizes[axis])
    first = b.fold(found, [axis], "minimum", sizes[axis])
    return b.cast(b.reshaped(first, op.type.dimensions), op.type.element)


def _axes(op: Operation) -> Sequence[int]:
    return op.attributes.get("dimensions") or [op["dimension"]]


def _take(b: Translator, x: Instruction, indices: Instruction, axis: int) -> Instruction:
    """As `take_along_axis`, where an index wraps around."""
    rank, size = x.shape.rank, x.shape.dimensions[axis]
    inside = b.remainder(b.add(b.remainder(indices, size), size), size)
    others = [at for at in range(rank) if at != axis]
    return b.gather(
        x,
        inside,
        offset_dims=(),
        collapsed_slice_dims=[axis],
        start_index_map=[axis],
        operand_batching_dims=others,
        start_indices_batching_dims=others,
        index_vector_dim=rank,
        slice_sizes=[1] * rank,
    )
