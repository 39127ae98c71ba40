"""rng-bit-generator. `kernels.random` has the ciphers, and says where each word goes."""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.backends.builtin.native.graph import Access, Block, Node, Tree, Update
from hlokit.backends.builtin.native.rules import rule
from hlokit.backends.builtin.native.values import interleaved, reinterpreted
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.kernels.numbers import integer_type
from hlokit.kernels.random import philox, threefry, threefry_layout

U32, U64 = ElementType.U32, ElementType.U64


def _bits_of(instruction: Instruction) -> Shape:
    return instruction.shape.tuple_shapes[1] if instruction.shape.is_tuple else instruction.shape


def _covers(instruction: Instruction) -> bool:
    state, bits = instruction.operands[0].shape, _bits_of(instruction)
    is_plain = state.element_type in (U32, U64) and state.nbytes in (16, 24)
    return (
        is_plain
        and bits.size > 0
        and bits.element_type.bits >= 8
        and bits.element_type is not ElementType.PRED
    )


@rule("rng-bit-generator", covers=_covers)
def _rng_bit_generator(block: Block, instruction: Instruction, given: Node) -> Tree:
    shape, state = _bits_of(instruction), reinterpreted(block, given, U64)
    key, low, high = (block.view(state, Access((), at % state.size)) for at in range(3))
    is_wide, is_threefry = (
        shape.element_type.bits == 64,
        instruction["algorithm"] == "rng_three_fry",
    )
    outer, length, inner = 1, shape.size, 1
    if is_threefry and not is_wide:
        outer, length, inner = threefry_layout(shape.dimensions)
    each = (2 if is_threefry else 4) >> is_wide  # elements from a counter
    groups = -(-length // each)
    count = outer * groups * inner
    counters, following = block.iota(U64, count) + low, [key, low + count, high]
    words: Sequence[Node]
    if is_threefry:
        words = threefry(*(x.to(U32) for x in (key, key >> 32, counters, counters >> 32)))
    else:
        words = philox(key, counters, (counters < low).to(U64) + high)
        following[2] = high + (following[1] < low).to(U64)
    if is_wide:
        words = [x.to(U64) | (y.to(U64) << 32) for x, y in zip(words[::2], words[1::2])]
    bits = block.blank(integer_type(shape.element_type.bits, False), count * each)
    for at, word in enumerate(words):
        access = Access.of([(outer * groups, each * inner), (inner, 1)], at * inner)
        bits = block.update(bits, word.to(bits.type), Update(access, count))
    bits = block.view(bits, Access.of([(outer, groups * each * inner), (length * inner, 1)]))
    bits, state = bits.bits_as(shape.element_type), interleaved(block, following[: state.size])
    return (reinterpreted(block, state, given.type), bits) if instruction.shape.is_tuple else bits
