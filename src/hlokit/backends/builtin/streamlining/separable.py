"""Along which dimensions an instruction can be cut, so that each part of its result needs only the
like part of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hlokit.ir.attributes import WindowDimension
from hlokit.ir.instruction import Instruction
from hlokit.kernels.tiles import Cut
from hlokit.ops.factors import is_compressed

Link = tuple[int | None, ...]
"""A dimension of the result, and then the same one in each operand, or None where it lacks it."""


class Cutting(NamedTuple):
    """For each axis of a grid of tiles, its cut of the result, and of each operand that it cuts."""

    result: tuple[Cut, ...]
    operands: tuple[tuple[Cut | None, ...], ...]


def is_separable(instruction: Instruction) -> bool:
    op, shape = instruction.op, instruction.shape
    if not (op.elementwise or op.opcode in _LINKS or op.opcode == "reshape"):
        return False
    shapes = (shape, *(each.shape for each in instruction.operands))
    return all(each.is_array and each.is_static and each.size for each in shapes)


def cutting(instruction: Instruction, side: int, cuts: Sequence[Cut]) -> Cutting | None:
    """What follows from the cuts of the result, which is side 0, or of operand `side - 1`."""
    if not is_separable(instruction):
        return None
    shapes = [each.shape.dimensions for each in (instruction, *instruction.operands)]
    rows: list[Sequence[Cut | None]] = []
    if instruction.op.opcode == "reshape":
        for cut in cuts:
            before = math.prod(shapes[side][: cut.dimension]) * cut.outer
            rows.append([_reshaped(each, before, cut.count) for each in shapes])
        if any(None in row for row in rows):
            return None
    else:
        listed = _LINKS.get(instruction.op.opcode, _elementwise)(instruction)
        links = {link[side]: link for link in listed}
        if any(cut.dimension not in links for cut in cuts):
            return None
        for dimension, outer, count in cuts:
            rows.append([None if at is None else Cut(at, outer, count) for at in links[dimension]])
    result, *operands = zip(*rows)
    return Cutting(result, tuple(operands))


def _reshaped(dimensions: Sequence[int], before: int, count: int) -> Cut | None:
    """The cut that has `before` positions outside it, if it lies within one dimension."""
    for at, size in enumerate(dimensions):
        if before % size:
            return None if size % (before * count) else Cut(at, before, count)
        before //= size
    return None


def _alike(instruction: Instruction, dimensions: Sequence[int]) -> Iterator[Link]:
    for at in dimensions:
        yield at, *(at if each.shape.rank else None for each in instruction.operands)


def _all_but(instruction: Instruction, excluded: Sequence[int]) -> Iterator[Link]:
    return _alike(instruction, [at for at in range(instruction.shape.rank) if at not in excluded])


def _elementwise(instruction: Instruction) -> Iterator[Link]:
    return _all_but(instruction, ())


def _broadcast(instruction: Instruction) -> Iterator[Link]:
    sizes = instruction.operands[0].shape.dimensions
    sources = {to: at for at, to in enumerate(instruction["dimensions"]) if sizes[at] > 1}
    return ((at, sources.get(at)) for at in range(instruction.shape.rank))


def _reduce(instruction: Instruction) -> Iterator[Link]:
    rank, reduced = instruction.operands[0].shape.rank, instruction["dimensions"]
    if not _is_plain(instruction):
        return iter(())
    return ((*pair, None) for pair in enumerate(at for at in range(rank) if at not in reduced))


def _reduce_window(instruction: Instruction) -> Iterator[Link]:
    windows = enumerate(instruction["window"] if _is_plain(instruction) else ())
    return _alike(instruction, [at for at, each in windows if each == WindowDimension(1)])


def _is_plain(instruction: Instruction) -> bool:
    """Whether its reducer is safe to run on several threads."""
    allowed = ("parameter", "constant")
    return all(x.op.elementwise or x.op.opcode in allowed for x in instruction["to_apply"])


def _dot(instruction: Instruction) -> Iterator[Link]:
    if is_compressed(instruction):
        return iter(())
    pairs = list(zip(instruction["lhs_batch_dims"], instruction["rhs_batch_dims"]))
    for name, operand in zip(("lhs", "rhs"), instruction.operands):
        bound = (*instruction[f"{name}_batch_dims"], *instruction[f"{name}_contracting_dims"])
        free = (at for at in range(operand.shape.rank) if at not in bound)
        pairs += ((at, None) if name == "lhs" else (None, at) for at in free)
    return ((at, *pair) for at, pair in enumerate(pairs))


def _convolution(instruction: Instruction) -> Iterator[Link]:
    if instruction["batch_group_count"] == 1 and not is_compressed(instruction):
        yield instruction["dim_labels"].output_batch, instruction["dim_labels"].input_batch, None


def _gather(instruction: Instruction) -> Iterator[Link]:
    rank, vector = instruction.operands[1].shape.rank, instruction["index_vector_dim"]
    ours = (at for at in range(instruction.shape.rank) if at not in instruction["offset_dims"])
    names = ("start_indices_batching_dims", "operand_batching_dims")
    partners = dict(zip(*(instruction[each] for each in names)))
    for at, source in zip(ours, (at for at in range(rank) if at != vector)):
        yield at, partners.get(source), source


def _slice(instruction: Instruction) -> Iterator[Link]:
    sizes = zip(instruction.shape.dimensions, instruction.operands[0].shape.dimensions)
    return _alike(instruction, [at for at, (kept, given) in enumerate(sizes) if kept == given])


_LINKS: dict[str, Callable[[Instruction], Iterator[Link]]] = {
    "broadcast": _broadcast,
    "concatenate": lambda each: _all_but(each, each["dimensions"]),
    "convolution": _convolution,
    "copy": _elementwise,
    "dot": _dot,
    "fft": lambda each: _alike(each, range(each.shape.rank - len(each["fft_length"]))),
    "gather": _gather,
    "pad": lambda each: _all_but(each, [at for at, x in enumerate(each["padding"]) if any(x)]),
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "reverse": lambda each: _all_but(each, each["dimensions"]),
    "slice": _slice,
    "transpose": lambda each: iter(enumerate(each["dimensions"])),
}
