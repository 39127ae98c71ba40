"""The op `tiles`, as tasks that each take a few neighbouring tiles through all of their work."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hlokit.backends.builtin.native.graph import (
    Access,
    Block,
    Form,
    Node,
    Start,
    Tasks,
    Tree,
    Update,
    strides_of,
)
from hlokit.backends.builtin.native.loops import INDEX, for_each
from hlokit.backends.builtin.native.rules import Callee, rule
from hlokit.backends.builtin.native.values import arrays_of, as_tree, each_node, viewed
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import leaves
from hlokit.kernels.blocks import core_count
from hlokit.kernels.tiles import Cuts, grid_of, opened

_MOST_IN_A_TASK = 8  # tiles
_TASKS_A_CORE = 8


@rule("tiles", calls=True, types="any")
def _tiles(block: Block, instruction: Instruction, callee: Callee, *operands: Tree) -> Tree:
    """What differs only from task to task, such as the packing of a factor, is done once in each."""
    *outer, last = grid = grid_of(instruction)
    most = min(_MOST_IN_A_TASK, max(1, math.prod(grid) // (_TASKS_A_CORE * core_count())))
    run = next(each for each in range(most, 0, -1) if last % each == 0)
    counts, like = [*outer, last // run], arrays_of(instruction.shape)
    task = Block(block, repeats=True)
    number, *wholes = task.take([(INDEX, 1), *like])
    digits = [(number / x).apply("remainder", n) for n, x in zip(counts, strides_of(counts))]

    def step(body: Block, at: Node, *results: Tree) -> Tree:
        place = [*digits[:-1], digits[-1] * run + at]
        given = zip(operands, instruction.operands, instruction["operand_cuts"])
        tiles = callee(body, *(viewed(body, x, *_walk(body, y.shape, z, place)) for x, y, z in given))

        def written(whole: Tree, tile: Tree, shape: Shape, cuts: Cuts) -> Tree:
            access, starts = _walk(body, shape, cuts, place)
            how = Update(access, access.size)
            return each_node(lambda x, y: body.update(x, y, how, starts), whole, tile)

        shapes = instruction.shape.tuple_shapes
        return list(map(written, results, tiles, shapes, instruction["result_cuts"]))

    task.results = list(leaves(for_each(task, run, as_tree(instruction.shape, iter(wholes)), step)))
    blanks = tuple(block.blank(*each) for each in like)
    node = block.place(Form.TASKS, ElementType.TUPLE, 0, blanks, Tasks(task, math.prod(counts)))
    return as_tree(instruction.shape, iter(node.split(like)))


def _walk(block: Block, shape: Shape, cuts: Cuts, place: Sequence[Node]) -> tuple[Access, list[Node]]:
    """Over the tile at a place in the grid."""
    split = opened(shape, cuts)
    axes = [(*each, stride) for each, stride in zip(split, strides_of([n for n, _ in split]))]
    starts = [(Start(stride, n - 1), place[at]) for n, at, stride in axes if at is not None]
    kept = ((n, stride) for n, at, stride in axes if at is None)
    access = Access.of(kept, 0, (each for each, _ in starts))
    return access, [block.repeat(index, access.size) for _, index in starts]
