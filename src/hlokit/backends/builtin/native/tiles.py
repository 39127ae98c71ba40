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
    """A task does only once what its tiles have in common, such as the packing of a factor."""
    grid, like = grid_of(instruction), arrays_of(instruction.shape)
    count, shapes = math.prod(grid), instruction.shape.tuple_shapes
    blanks = tuple(block.blank(*each) for each in like)

    def run(body: Block, place: Sequence[Node], results: Sequence[Tree]) -> list[Tree]:
        given = zip(operands, instruction.operands, instruction["operand_cuts"])
        tiles = callee(
            body, *(viewed(body, x, *_walk(body, y.shape, z, place)) for x, y, z in given)
        )

        def written(whole: Tree, tile: Tree, shape: Shape, cuts: Cuts) -> Tree:
            access, starts = _walk(body, shape, cuts, place)
            how = Update(access, access.size)
            return each_node(lambda x, y: body.update(x, y, how, starts), whole, tile)

        return list(map(written, results, tiles, shapes, instruction["result_cuts"]))

    if count < core_count():  # then all threads share the work of each tile
        state = as_tree(instruction.shape, iter(blanks))
        return for_each(block, count, state, lambda body, at, *x: run(body, _digits(at, grid), x))

    most = min(_MOST_IN_A_TASK, max(1, count // (_TASKS_A_CORE * core_count())))
    length = next(each for each in range(most, 0, -1) if grid[-1] % each == 0)
    task = Block(block, repeats=True)
    number, *wholes = task.take([(INDEX, 1), *like])
    *outer, last = _digits(number, [*grid[:-1], grid[-1] // length])
    state = as_tree(instruction.shape, iter(wholes))
    end = for_each(
        task, length, state, lambda body, at, *x: run(body, [*outer, last * length + at], x)
    )
    task.results = list(leaves(end))
    node = block.place(Form.TASKS, ElementType.TUPLE, 0, blanks, Tasks(task, count // length))
    return as_tree(instruction.shape, iter(node.split(like)))


def _digits(number: Node, counts: Sequence[int]) -> list[Node]:
    return [(number / x).apply("remainder", n) for n, x in zip(counts, strides_of(counts))]


def _walk(
    block: Block, shape: Shape, cuts: Cuts, place: Sequence[Node]
) -> tuple[Access, list[Node]]:
    """Over the tile at a place in the grid."""
    split = opened(shape, cuts)
    axes = [(*each, stride) for each, stride in zip(split, strides_of([n for n, _ in split]))]
    starts = [(Start(stride, n - 1), place[at]) for n, at, stride in axes if at is not None]
    kept = ((n, stride) for n, at, stride in axes if at is None)
    access = Access.of(kept, 0, (each for each, _ in starts))
    return access, [block.repeat(index, access.size) for _, index in starts]
