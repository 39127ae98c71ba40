"""Sums as a backend may take them: a term at a time, in the declared type.

The builtin engine adds more exactly than it has to, so its own errors would understate theirs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from hlokit.custom_calls.expansion import Expander
from hlokit.ir.attributes import WindowDimension
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.kernels.reducers import Reducer
from hlokit.kernels.registry import Called

NARROW_RUN = 32  # XLA adds no more terms in a row along a dimension, and goes on in a tree
_WIDE_RUN = 4096  # and no more than this in f32, with room to spare
_DEVICES = 8  # terms of a sum across devices, as a guess


def is_sum(instruction: Instruction) -> bool:
    if instruction.opcode not in ("reduce", "reduce-window", "scatter"):
        return False
    monoids = Reducer(Called(instruction["to_apply"])).monoids or ()
    is_static = all(each.shape.is_static for each in instruction.operands)
    return (
        is_static
        and instruction.shape.element_type.is_float
        and [each.opcode for each in monoids] == ["add"]
    )


def summed_in(fold: Instruction) -> ElementType:
    """A compiler writes a sum of bf16 as one of f32 that is converted at each step."""
    inside = (each for computation in fold.called_computations for each in computation)
    types = (each.shape.element_type.component for each in inside)
    return min((each for each in types if each.is_float), key=lambda each: each.bits)


def _blocks(fold: Instruction) -> Sequence[WindowDimension] | None:
    """The terms that XLA adds in a row, where a narrow sum has them in blocks side by side."""
    sizes = fold.operands[0].shape.dimensions
    if summed_in(fold).bits >= 32 or fold.opcode == "scatter" or 0 in sizes:
        return None
    if fold.opcode == "reduce":
        runs = [min(n, NARROW_RUN) if at in fold["dimensions"] else 1 for at, n in enumerate(sizes)]
        return [WindowDimension(run, run, 0, -n % run) for n, run in zip(sizes, runs)]
    window: Sequence[WindowDimension] = fold["window"]
    is_tiling = all(
        each.size == each.stride
        and each.base_dilation == each.window_dilation == 1
        and (each.padding_low + n + each.padding_high) == each.size * count
        for each, n, count in zip(window, sizes, fold.shape.dimensions)
    )
    return window if is_tiling else None


def stepwise(
    old: Instruction, random: Callable[[Expander, Instruction], Instruction]
) -> Computation | None:
    """A narrow sum, term by term. Its total soon ignores small terms, which no random error
    imitates. None for any other instruction.

    What the steps lost is added again, times a `random` number. Where large terms cancel, neither
    the terms nor the total show how much that is.
    """
    if not (is_sum(old) and (blocks := _blocks(old))):
        return None
    b = Expander(f"{old.name}.stepwise", allow_mixed_precision=True)
    x, initial = (b.parameter(each.shape) for each in old.operands)
    narrow, wide = summed_in(old), ElementType.F32
    zero = b.constant(0, element_type=x.shape.element_type)
    x = b.pad(x, zero, [(each.padding_low, each.padding_high, 0) for each in blocks])
    counts = [n // each.size for n, each in zip(x.shape.dimensions, blocks)]
    x = b.reshape(x, shape=[n for count, each in zip(counts, blocks) for n in (count, each.size)])
    x = b.transpose(x, [*range(1, x.shape.rank, 2), *range(0, x.shape.rank, 2)])
    steps, width = math.prod(each.size for each in blocks), math.prod(counts)

    def step(b: Expander, at: Instruction, *state: Instruction) -> list[Instruction]:
        total, squares, rows = state
        row = b.dynamic_slice(rows, at, b.constant(0), dynamic_slice_sizes=(1, width))
        exact = b.add(b.cast(total, wide), b.cast(row, wide))
        lost = b.subtract(exact, b.cast(total := b.cast(exact, narrow), wide))
        return [total, b.add(squares, b.multiply(lost, lost)), rows]

    rows = b.cast(b.reshape(x, shape=[steps, width]), narrow)
    zeros = (b.full(Shape.array(each, (1, width))) for each in (narrow, wide))
    totals, squares, _ = b.loop(steps, step, *zeros, rows)
    totals = b.cast(totals, wide)
    moved = b.add(totals, b.multiply(random(b, squares), b.sqrt(squares)))
    totals = b.cast(b.select(b.is_finite(moved), moved, totals), narrow)
    totals = b.cast(b.reshape(totals, shape=counts), old.shape.element_type)
    axes = old["dimensions"] if old.opcode == "reduce" else ()
    return b.build(b.reduce(totals, initial, dimensions=axes, to_apply=old["to_apply"]))


def terms_in_a_row(instruction: Instruction) -> float:
    """About how many times an element of the result is rounded on its way."""
    op = instruction.op
    size = max((leaf.size for _, leaf in instruction.shape.leaves()), default=0) or 1
    if op.collective:
        return _DEVICES
    if op.applications:
        longest = _WIDE_RUN if summed_in(instruction).bits >= 32 else NARROW_RUN
        return min(op.applications(instruction)[-1] / size, longest)
    if op.flops:
        return op.flops(instruction) / size / 2
    return math.sqrt(size)  # a custom call, such as LAPACK's


def scatter_error(
    b: Expander, scatter: Instruction, total: Instruction, random: Instruction
) -> Instruction:
    """An error of each `total` of a scatter that adds, whose count of terms the data decide.

    `b` has the scatter's indices and updates as its last parameters.
    """
    *_, indices, updates = b.computation.parameters
    work, step = total.shape.element_type, summed_in(scatter).step
    settings = {**scatter.attributes, "sharding": None, "to_apply": b.combiner("add", work)}

    def summed(terms: Instruction) -> Instruction:
        return b.scatter(b.full(total.shape), indices, terms, shape=total.shape, **settings)

    sizes = b.abs(b.cast(updates, work))
    count = summed(b.sign(sizes))
    fractions = summed(b.cast(b.not_(is_whole(b, sizes, summed_in(scatter))), work))
    # The partial sums are a random walk, on top of a straight line from zero to the total.
    walk = b.multiply(
        b.add(bulk := summed(sizes), b.multiply(b.abs(total), b.sqrt(count))), step / 4
    )
    # Once the total is so large that a term is under half its step, that term is lost.
    terms_in_total = b.multiply(count, b.divide(b.abs(total), b.maximum(b.abs(total), bulk)))
    lost = b.minimum(b.multiply(terms_in_total, step / 4), 1)
    lost = b.select(b.is_finite(lost), lost, 0)
    stalled = b.multiply(b.multiply(total, b.multiply(lost, lost)), b.minimum(b.abs(random), 1))
    error = b.subtract(b.multiply(walk, random), stalled)
    is_count = b.and_(b.compare(fractions, 0, "EQ"), is_whole(b, total, summed_in(scatter)))
    return b.select(is_count, 0, error)


def is_whole(b: Expander, x: Instruction, stored: ElementType) -> Instruction:
    """Small whole numbers add exactly, and counts are made of them."""
    size = b.abs(x)
    return b.compare(b.floor(b.minimum(size, 2 / stored.step)), size, "EQ")
