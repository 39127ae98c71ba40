"""scatter: an update that combines, or for any other combiner a loop over the elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hlokit.backends.builtin.native import combiners
from hlokit.backends.builtin.native.graph import Access, Block, Node, Start, Tree, Update
from hlokit.backends.builtin.native.loops import INDEX, for_each, read, when, write
from hlokit.backends.builtin.native.movement import SCATTER, is_orderly, windows_of
from hlokit.backends.builtin.native.rules import Callee, packed, rule
from hlokit.backends.builtin.native.values import converted, each_node, transposed
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.reducers import Reducer
from hlokit.kernels.registry import Called


@rule("scatter", covers=lambda each: is_orderly(each, SCATTER), calls=True, types="any")
def _scatter(block: Block, instruction: Instruction, callee: Callee, *operands: Tree) -> Tree:
    count, window_axes = len(operands) // 2, instruction["update_window_dims"]
    dimensions = instruction.operands[-1].shape.dimensions
    order = [*(axis for axis in range(len(dimensions)) if axis not in window_axes), *window_axes]
    sizes, first = [dimensions[axis] for axis in order], len(order) - len(window_axes)
    last_axes, window = range(first, len(order)), math.prod(sizes[first:])
    access, starts = windows_of(block, instruction, operands[count], sizes, last_axes, SCATTER)
    new = transposed(block, operands[count + 1 :], dimensions, order)
    may_meet = window < access.size and not instruction["unique_indices"]
    how = Update(access, window)
    results = _combined(block, callee, operands[:count], new, how, starts, may_meet=may_meet)
    return packed(instruction, results)


def scattered(block: Block, callee: Callee, x: Tree, places: Node, new: Tree) -> Tree:
    """Combines each new element into its place in `x`, unless that is out of range."""
    how = Update(Access.of([(places.size, 0)], 0, [Start(1, x.size - 1)]), 1)
    return _combined(block, callee, [x], [new], how, [places], may_meet=True)[0]


def _combined(
    block: Block,
    callee: Callee,
    targets: Sequence[Tree],
    sources: Sequence[Tree],
    how: Update,
    starts: Sequence[Node],
    *,
    may_meet: bool,
) -> Sequence[Tree]:
    reducer = Reducer(Called(callee.computation))

    def update(x: Tree, new: Tree, to: ElementType, with_combiner: Update) -> Tree:
        pair = converted(block, x, to), converted(block, new, to)
        return each_node(lambda old, part: block.update(old, part, with_combiner, starts), *pair)

    monoids = reducer.monoids
    is_plain = reducer.count == 1 and combiners.is_covered(reducer)
    if monoids and (may_meet or not is_plain):  # updates that meet add up in at least 32 bits
        results = []
        for monoid, x, new in zip(monoids, targets, sources):
            combiner = combiners.plain_combiner(monoid.opcode, monoid.element_type.component)
            results.append(update(x, new, monoid.element_type, how._replace(combiner=combiner)))
        return results
    if is_plain:
        how = how._replace(combiner=combiners.combiner_of(reducer))
        return [update(targets[0], sources[0], reducer.types[0], how)]

    places = block.view(block.iota(INDEX, targets[0].size), how.access, starts)
    fits = block.repeat(block.scalar(ElementType.PRED, 1), places.size)
    for index, start in zip(starts, how.access.starts):
        fits &= index.to(INDEX) <= start.most  # as unsigned, a negative start is huge

    def step(body: Block, at: Node, *totals: Tree) -> Tree:
        def combine(inner: Block, *totals: Tree) -> Tree:
            place, new = read(inner, (places, sources), at)
            return write(inner, totals, place, callee(inner, *read(inner, totals, place), *new))

        return when(body, read(body, fits, at), totals, combine)

    state = [converted(block, *each) for each in zip(targets, reducer.types)]
    return tuple(for_each(block, places.size, state, step))
