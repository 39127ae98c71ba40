"""sort and topk. Each finds the places, in the whole array, of its rows' elements in order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from hlokit.backends.builtin.native.graph import Access, Block, Node, Start, Tree, Update
from hlokit.backends.builtin.native.loops import (
    INDEX,
    evaluated,
    for_each,
    gathered,
    is_straight,
    loop,
    read,
    write,
)
from hlokit.backends.builtin.native.padding import padded
from hlokit.backends.builtin.native.reduction import fold_with
from hlokit.backends.builtin.native.rules import Callee, packed, rule
from hlokit.backends.builtin.native.values import transposed
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.blocks import inverse
from hlokit.kernels.comparators import Key, find_keys
from hlokit.kernels.numbers import integer_type, limits, working_type
from hlokit.kernels.registry import Called
from hlokit.kernels.scalar_graph import Trace, trace

_MOST_RANKED = 512  # elements in a row, up to which comparing all pairs in vectors beats merging
_MOST_BY_KEYS = 4096  # elements in all: NumPy's vectorised sort is quicker on more
_ALWAYS_RANKED = 64  # except in rows as short as this
_MOST_INSERTED = 128  # the k of a topk
_MOST_SEARCHED = 1 << 18  # elements of a topk: NumPy shares more among threads
_CHUNK = 32  # elements that a topk can skip at once
_PLACE = ElementType.S32

Less = Callable[[Block, Node, Node], Node]  # of the elements at two places


def _suits_keys(size: int, length: int) -> bool:
    return size <= _MOST_BY_KEYS or length <= _ALWAYS_RANKED


def _keys_of(sort: Instruction) -> tuple[Trace, list[Key]] | None:
    traced = trace(Called(sort["to_apply"]))
    keys = find_keys(traced) if traced else None
    return (traced, keys) if traced and keys is not None else None


def _covers_sort(instruction: Instruction) -> bool:
    shape, (axis,) = instruction.operands[0].shape, instruction["dimensions"]
    is_quick = _suits_keys(shape.size, shape.dimensions[axis])
    return shape.size < 2**30 and (is_quick or _keys_of(instruction) is None)


@rule("sort", covers=_covers_sort, calls=True, types="any")
def _sort(block: Block, instruction: Instruction, comparator: Callee, *operands: Tree) -> Tree:
    shape, (axis,) = instruction.operands[0].shape, instruction["dimensions"]
    order = [*(each for each in range(shape.rank) if each != axis), axis]
    rows, length = transposed(block, operands, shape.dimensions, order), shape.dimensions[axis]

    def less(body: Block, left: Node, right: Node) -> Node:
        pairs = zip(read(body, rows, left), read(body, rows, right))
        verdict: Node = comparator(body, *(each for pair in pairs for each in pair))[0]
        return verdict

    # Keys put NaN where the NumPy tier does, under a comparator for which it has no place.
    found = _keys_of(instruction)
    if found and is_straight(terms := [key.term for key in found[1]]):
        values = evaluated(block, terms, dict(zip(found[0].parameters[::2], rows)))
        keys = [_integers(x, key.is_total, key.descending) for x, key in zip(values, found[1])]
        places = _by_keys(block, keys, shape.size, length)
    else:
        places = _merged(block, less, shape.size, length)
    sizes = [shape.dimensions[each] for each in order]
    results = transposed(block, gathered(block, rows, places), sizes, inverse(order))
    return packed(instruction, results)


def _integers(x: Node, is_total: bool, descending: bool) -> Node:
    """Integers that rise in the wanted order."""
    if x.type.bits <= 8:  # some floats have no sign, or spend -0 on NaN
        x = x.to(working_type(x.type))
    if x.type.is_float:
        bits = x.bits_as(integer_type(x.type.bits, True))
        x = bits ^ (bits.apply("shift-right-arithmetic", x.type.bits - 1) >> 1)
        x = x if is_total else x.equals(-1).choose(0, x)  # -0 joins +0
    return ~x if descending else x


def _precedes(left: Sequence[Node], right: Sequence[Node], if_equal: Node) -> Node:
    for x, y in reversed(list(zip(left, right))):
        if_equal = (x < y) | (x.equals(y) & if_equal)
    return if_equal


def _by_keys(block: Block, keys: Sequence[Node], size: int, length: int) -> Node:
    def less(body: Block, left: Node, right: Node) -> Node:
        never = body.scalar(ElementType.PRED, 0)
        return _precedes(read(body, keys, left), read(body, keys, right), never)

    if length > _MOST_RANKED:
        return _merged(block, less, size, length)
    # An element's rank is the count of those that come before it.
    numbers, rows = block.iota(_PLACE, size), size // length
    others, own = (
        [block.view(each, Access.of([(rows, length), *walk])) for each in (*keys, numbers)]
        for walk in ([(length, 0), (length, 1)], [(length, 1), (length, 0)])
    )
    before = _precedes(others[:-1], own[:-1], others[-1] < own[-1])
    ranks = fold_with(block, "add", before.to(_PLACE), length)
    access = Access.of([(rows, length), (length, 0)], 0, [Start(1, length - 1)])
    return block.update(block.blank(_PLACE, size), numbers, Update(access, 1), [ranks])


def _merged(block: Block, less: Less, size: int, length: int) -> Node:
    """A stable merge sort, whose runs go to and fro between the halves of one array. Whatever
    the comparator says, each row keeps its elements."""
    levels = (length - 1).bit_length()

    def level(body: Block, number: Node, places: Node) -> Tree:
        source, width = (number & 1) * size, body.scalar(INDEX, 1) << number

        def pair_of_runs(outer: Block, start: Node, places: Node) -> Tree:
            row_end = (start / length + 1) * length
            middle, end = ((start + each).apply("minimum", row_end) for each in (width, width * 2))

            def take_one(inner: Block, left: Node, right: Node, places: Node) -> Tree:
                first, second = (
                    read(inner, places, source + at.apply("minimum", end - 1))
                    for at in (left, right)
                )
                from_right = (right < end) & ((left >= middle) | less(inner, second, first))
                to, step = left + right + ((source ^ size) - middle), from_right.to(INDEX)
                places = write(inner, places, to, from_right.choose(second, first))
                return left + (step ^ 1), right + step, places

            stop, state = middle + end, [start, middle, places]
            return end, loop(outer, state, lambda x, y, _: x + y < stop, take_one, size)[2]

        return loop(body, [body.scalar(INDEX, 0), places], lambda at, _: at < size, pair_of_runs)[
            1:
        ]

    twice = block.view(block.iota(_PLACE, size), Access.of([(2, 0), (size, 1)]))
    (places,) = for_each(block, levels, [twice], level)
    return block.view(places, Access.of([(size, 1)], levels % 2 * size))


def _covers_topk(instruction: Instruction) -> bool:
    shape, k = instruction.operands[0].shape, instruction["k"]
    if k <= _MOST_INSERTED:
        return k > 0 and shape.size <= _MOST_SEARCHED
    return _suits_keys(shape.size, shape.dimensions[-1])


@rule("topk", covers=_covers_topk)
def _topk(block: Block, instruction: Instruction, x: Node) -> Tree:
    *outer, length = instruction.operands[0].shape.dimensions
    k, rows, keys = instruction["k"], math.prod(outer), _integers(x, True, instruction["largest"])
    if k <= _MOST_INSERTED and length > _ALWAYS_RANKED:
        places = _inserted(block, keys, length, k)
    else:
        places = _by_keys(block, [keys], x.size, length)
    places = block.view(places, Access.of([(rows, places.size // rows), (k, 1)]))
    return gathered(block, x, places), places.apply("remainder", length)


def _inserted(block: Block, keys: Node, length: int, k: int) -> Node:
    """The places of the least `k` in each row, and a spare slot for what falls off their end.
    Most chunks have nothing to add, which their least key shows."""
    rows, chunks = keys.size // length, -(-length // _CHUNK)
    padding, greatest = [(0, 0, 0), (0, -length % _CHUNK, 0)], limits(keys.type)[1]
    keys, _ = padded(block, keys, (rows, length), padding, block.scalar(keys.type, greatest))
    leasts = fold_with(block, "minimum", keys, _CHUNK)

    def insert(body: Block, row: Node, column: Node, kept: Sequence[Node]) -> Tree:
        key, first = read(body, keys, row * (chunks * _CHUNK) + column), row * (k + 1)

        def is_better(slot: Node, best: Node, _: Node) -> Node:
            better: Node = (slot > first) & (key < read(slot.block, best, slot - 1))
            return better

        def make_room(inner: Block, slot: Node, *kept: Node) -> Tree:
            return slot - 1, *write(inner, kept, slot, read(inner, kept, slot - 1))

        slot, *rest = loop(body, [first + column.apply("minimum", k), *kept], is_better, make_room)
        return write(body, rest, slot, (key, row * length + column))

    def search(outer: Block, row: Node, *kept: Node) -> Tree:
        def chunk(body: Block, number: Node, *kept: Node) -> Tree:
            start, bar = number * _CHUNK, read(body, kept[0], row * (k + 1) + (k - 1))
            matters = (start < k) | (read(body, leasts, row * chunks + number) < bar)
            stop = matters.choose(start + _CHUNK, start)

            def step(inner: Block, column: Node, *kept: Node) -> Tree:
                return column + 1, *insert(inner, row, column, kept)

            return loop(body, [start, *kept], lambda column, *_: column < stop, step)[1:]

        return for_each(outer, chunks, kept, chunk)

    state = [block.blank(each, rows * (k + 1)) for each in (keys.type, _PLACE)]
    places: Node = for_each(block, rows, state, search)[1]
    return places
