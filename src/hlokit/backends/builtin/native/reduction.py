"""reduce and map. A reduction is a fold over a view that lines up the inputs of each element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from hlokit.backends.builtin.native import combiners
from hlokit.backends.builtin.native.graph import (
    Access,
    Block,
    Form,
    Node,
    Reduce,
    Tree,
    Update,
    strides_of,
)
from hlokit.backends.builtin.native.loops import as_parameters, for_each, lifted, read
from hlokit.backends.builtin.native.rules import Callee, packed, rule
from hlokit.backends.builtin.native.values import converted, each_node, viewed
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.reducers import identity_of
from hlokit.kernels.reduction import MOST_IN_SEQUENCE

_LONGEST_RUN = 1 << 14  # a longer fold is done in pieces: for threads, and for accuracy
_BAND = 16  # rows
_LEAST_COLUMNS = 32
_LEAST_FOR_BANDS = 1 << 17  # elements: fewer stay in the cache
_LONGEST_IN_ORDER = 1 << 20  # one fold cannot be shared or interrupted


def fold_with(
    block: Block,
    opcode: str,
    x: Node,
    length: int,
    initial: Node | None = None,
    *,
    columns: int = 1,
) -> Node:
    """Folds each run of `length` elements with an op that may be applied in any order.

    `columns` is how many neighbouring runs lie side by side in memory, as in a sum of rows.
    """
    count, combiner = x.size // length, combiners.plain_combiner(opcode, x.type)
    neutral = block.scalar(x.type, identity_of(opcode, x.type))
    if length > 1 and initial is (block.scalar(x.type, 0) if opcode == "add" else neutral):
        neutral, initial = initial, None  # it does no harm to start every lane from it

    def fold(source: Node, run: int) -> Node:
        if run == 1:
            return source
        operands, how = [source, block.repeat(neutral, source.size)], Reduce(run, combiner, True)
        whole = block.add(Form.REDUCE, ElementType.TUPLE, source.size // run, operands, how)
        return whole.split([(x.type, whole.size)])[0]

    # A walk down long columns would defeat the prefetcher, so they are folded in shallow bands.
    in_bands = columns >= _LEAST_COLUMNS and x.size >= _LEAST_FOR_BANDS
    longest = _BAND if in_bands else _LONGEST_RUN
    if length <= 2 * longest:
        total = fold(x, length)
    else:
        runs = range(longest, longest // 2 if in_bands else longest // 16, -1)
        run = max(runs, key=lambda each: (length % each == 0, each % 16 == 0))
        pieces, rest = divmod(length, run)
        width = columns if in_bands else 1
        rows = count // width
        head = Access.of([(rows, width * length), (pieces, run), (width, length), (run, 1)])
        partial = Access.of([(rows, pieces * width), (width, 1), (pieces, width)])
        totals = block.view(fold(block.view(x, head), run), partial)
        total = fold_with(block, opcode, totals, pieces, columns=width)
        if rest:
            tail = block.view(x, Access.of([(count, length), (rest, 1)], length - rest))
            total = block.map(opcode, total, fold(tail, rest))
    return block.map(opcode, block.repeat(initial, count), total) if initial else total


def folded(
    block: Block,
    instruction: Instruction,
    operands: Sequence[Tree],
    line_up: Callable[[Node, Node], Node],
    length: int,
    columns: int = 1,
) -> Tree:
    """`line_up(array, filling)` puts each element's `length` inputs next to each other."""
    reducer = combiners.reducer_of(instruction)
    monoids = reducer.monoids
    types = [each.element_type for each in monoids or ()] or reducer.types
    operands = [converted(block, *each) for each in zip(operands, types * 2)]
    initials = operands[reducer.count :]

    def with_monoid(opcode: str, x: Node, initial: Node) -> Node:
        lines = line_up(x, block.scalar(x.type, identity_of(opcode, x.type)))
        return fold_with(block, opcode, lines, length, initial, columns=columns)

    results: Sequence[Tree]
    if monoids:
        results = [
            each_node(functools.partial(with_monoid, monoid.opcode), x, initial)
            for monoid, x, initial in zip(monoids, operands, initials)
        ]
    else:
        sources = list(map(line_up, operands, initials))
        how, size = Reduce(length, combiners.combiner_of(reducer), False), sources[0].size
        sources += [block.repeat(each, size) for each in initials]
        whole = block.add(Form.REDUCE, ElementType.TUPLE, size // length, sources, how)
        results = whole.split((each, whole.size) for each in types)
    return packed(instruction, results)


def covers_fold(instruction: Instruction, length: int) -> bool:
    """Whether one nest can do it."""
    reducer = combiners.reducer_of(instruction)
    if reducer.monoids:
        return True
    # NumPy folds a long run in pairs, which only an associative reducer cannot tell from our order.
    return combiners.is_covered(reducer) and (
        length <= MOST_IN_SEQUENCE or (length <= _LONGEST_IN_ORDER and reducer.search is not None)
    )


def _lines(instruction: Instruction) -> tuple[Access, int]:
    """The walk that lines up the inputs of each element, and how many those are."""
    dimensions, reduced = instruction.operands[0].shape.dimensions, instruction["dimensions"]
    strides = strides_of(dimensions)
    order = sorted(range(len(dimensions)), key=lambda axis: axis in reduced)
    access = Access.of((dimensions[axis], strides[axis]) for axis in order)
    return access, math.prod(dimensions[axis] for axis in reduced)


@rule("reduce", covers=lambda each: covers_fold(each, _lines(each)[1]), types="any")
def _reduce(block: Block, instruction: Instruction, *operands: Tree) -> Tree:
    dimensions, reduced = instruction.operands[0].shape.dimensions, instruction["dimensions"]
    (access, length), strides = _lines(instruction), strides_of(dimensions)
    columns = min((strides[axis] for axis in reduced if dimensions[axis] > 1), default=1)
    return folded(block, instruction, operands, lambda x, _: block.view(x, access), length, columns)


@rule("reduce", calls=True, types="any")
def _reduce_anyhow(block: Block, instruction: Instruction, callee: Callee, *operands: Tree) -> Tree:
    """In the NumPy tier's order: a few in sequence, and more in pairs."""
    (access, length), count, combine = _lines(instruction), len(operands) // 2, lifted(callee)
    operands, rows = as_parameters(block, callee, operands), access.size // length
    lines = viewed(block, operands[:count], access)

    def columns(width: int, step: int, first: int = 0) -> Access:
        return Access.of([(rows, length), (width, step)], first)

    def joined(pairs: Node, last: Node) -> Node:
        whole, width = block.blank(pairs.type, pairs.size + rows), length // 2 + 1
        for part, first in ((pairs, 0), (last, width - 1)):
            places = Access.of([(rows, width), (part.size // rows, 1)], first)
            whole = block.update(whole, part, Update(places, part.size))
        return whole

    in_pairs = length > MOST_IN_SEQUENCE
    while in_pairs and length > 1:
        left, right = (viewed(block, lines, columns(length // 2, 2, at)) for at in (0, 1))
        pairs, last = combine(block, *left, *right), viewed(block, lines, columns(1, 1, length - 1))
        lines = each_node(joined, pairs, last) if length % 2 else pairs
        length -= length // 2

    def step(body: Block, at: Node, *totals: Tree) -> Tree:
        return combine(body, *totals, *read(body, lines, at, length))

    initials = each_node(lambda x: block.repeat(x, rows), operands[count:])
    return packed(instruction, for_each(block, length, initials, step))


@rule("map", calls=True, types="any")
def _map(block: Block, instruction: Instruction, callee: Callee, *operands: Tree) -> Tree:
    return lifted(callee)(block, *operands)[0]
