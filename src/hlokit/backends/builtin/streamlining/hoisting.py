"""Work that a loop would repeat on values that it never changes is done once, before it."""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.backends.builtin.streamlining.flattening import assembled, step
from hlokit.backends.builtin.streamlining.outlining import is_view
from hlokit.backends.builtin.streamlining.separable import is_separable
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape

LEAST_HOISTED = 1 << 14  # elements
_MOST_GROWTH = 8  # of what is kept throughout the loop, over what it is made of


def hoisted(loop: Instruction, condition: Computation, body: Computation) -> list[Instruction]:
    """What takes the loop's place, with its value last; or nothing. Its computations are flat."""
    fixed = _invariants(body)
    varying = (each for each in body.instructions if each not in fixed)
    read = [operand for each in varying for operand in each.operands if operand in fixed]
    reached = post_order(read, lambda each: each.operands if is_view(each) else ())
    kept = [x for x in reached if x.operands and is_separable(x) and not is_view(x)]
    kept = [each for each in kept if each.shape.size >= LEAST_HOISTED]
    if not kept or not _takes_apart(condition):
        return []

    (start,), count = loop.operands, len(loop.shape.tuple_shapes)
    outside = {body.parameters[0]: start}
    for each in post_order(kept, lambda each: each.operands):
        outside.setdefault(each, each.clone(*(outside[x] for x in each.operands)))
    shape = Shape.tuple_of((*loop.shape.tuple_shapes, *(each.shape for each in kept)))
    state = [*_elements(start, count), *map(outside.__getitem__, kept)]
    calls = {"condition": _widened(condition, shape, ()), "body": _widened(body, shape, kept)}
    wider = step(loop, "while", shape, [step(loop, "tuple", shape, state)], **calls)
    result = step(loop, "tuple", loop.shape, _elements(wider, count))
    return post_order([result], lambda each: [x for x in each.operands if x is not start])


def _elements(whole: Instruction, count: int) -> list[Instruction]:
    shapes = enumerate(whole.shape.tuple_shapes[:count])
    return [step(whole, "get-tuple-element", shape, [whole], index=at) for at, shape in shapes]


def _takes_apart(computation: Computation) -> bool:
    """Whether it reads its tuple only an element at a time."""
    (state,) = computation.parameters
    return all(each.op.opcode == "get-tuple-element" for each in state.users)


def _invariants(body: Computation) -> set[Instruction]:
    if body.root.op.opcode != "tuple" or not _takes_apart(body):
        return set()
    (state,), results = body.parameters, enumerate(body.root.operands)
    same = {at for at, each in results if each in state.users and each["index"] == at}
    # For each, the most elements that it has from one array.
    sources = {x: x.shape.size for x in state.users if x["index"] in same and x.shape.is_array}
    for each in body.instructions:
        if each.op.opcode in ("constant", "iota") and each.shape.is_array:
            sources[each] = each.shape.size if each.op.opcode == "constant" else 1
        elif each.operands and is_separable(each) and all(x in sources for x in each.operands):
            most = max(sources[x] for x in each.operands)
            if is_view(each) or each.shape.size <= _MOST_GROWTH * max(most, LEAST_HOISTED):
                sources[each] = most
    return set(sources)


def _widened(old: Computation, shape: Shape, kept: Sequence[Instruction]) -> Computation:
    """On the state with `kept` at its end, which a body reads from there and passes on."""
    state = old.parameters[0].clone(shape=shape)
    added = _elements(state, len(shape.tuple_shapes))[len(shape.tuple_shapes) - len(kept) :]
    values = {old.parameters[0]: state, **dict(zip(kept, added))}
    for each in old.instructions:
        values.setdefault(each, each.clone(*(values[x] for x in each.operands)))
    root = values[old.root]
    root = root.clone(*root.operands, *added, shape=shape) if kept else root
    return assembled(old.name, list(dict.fromkeys([*values.values(), root])), root)
