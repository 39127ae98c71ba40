"""A copy of a module that also says whether it computed any bad element.

It needs no observer, so it is compiled like any module. Most ops hand every NaN of an operand on to
their result, so values are tested only where one could be lost. Arguments are not tested.
"""

from __future__ import annotations

import functools
from collections.abc import Collection

from hlokit.custom_calls.expansion import Expander
from hlokit.debug.cutting import standalone
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.names import Names
from hlokit.ir.shape import Shape
from hlokit.passes.rewriting import whole_computations

_KEEP_ALL = frozenset(
    "add subtract multiply negate convert dot broadcast concatenate copy reshape reverse "
    "transpose".split()
)
_LOSE_NANS = frozenset("select power abs real imag reduce-precision stochastic-convert".split())
_FOLDS = frozenset({"add", "multiply", "maximum", "minimum"})


def screened(module: Module, kinds: Collection[str]) -> Module | None:
    """Its result is the module's and a predicate. None for a module that must not run twice, or
    that has values which cannot be tested so."""
    computations = whole_computations(module)
    if module.effectful_instructions() or not all(
        _is_plain(each) for computation in computations for each in computation
    ):
        return None
    copies: dict[Computation, Computation] = {}
    for computation in computations:
        copies[computation] = _screened(computation, copies, kinds)
    copy, names = standalone(copies[module.entry], module), Names(())
    for computation in copy.computations:
        computation.name = names.claim(computation.name)
    return copy


def _is_plain(instruction: Instruction) -> bool:
    if instruction.opcode == "constant" and instruction["literal"].is_elided:
        return False  # a copy would get other fake data
    if instruction.opcode == "custom-call" and instruction["sharding"]:
        return False  # such as the edge of a `shard_map`, within which devices differ
    return instruction.shape.is_static and instruction.opcode != "async-start"


def _screened(
    computation: Computation,
    copies: dict[Computation, Computation],
    kinds: Collection[str],
) -> Computation:
    b = Expander(computation.name, allow_mixed_precision=True)
    values = {each: b.parameter(each.shape) for each in computation.parameters}
    flags = [b.constant(False)]
    untested: set[Instruction] = set()
    for old in computation.post_order():
        operands = [values[each] for each in old.operands]
        if old.op.delegates:
            both = _calling(b, old, operands, copies)
            values[old] = b.get_tuple_element(both, 0)
            flags.append(b.get_tuple_element(both, 1))
            continue
        if old not in values:
            values[old] = b.computation.add(old.clone(*operands))
        if _may_make(old) or not untested.isdisjoint(old.operands):
            if any(_keeps(user, kinds) for user in old.users):
                untested.add(old)
            else:
                flags += _tests(b, values[old], kinds)
    return b.build(b.tuple(values[computation.root], functools.reduce(b.or_, flags)))


def _calling(
    b: Expander,
    old: Instruction,
    operands: list[Instruction],
    copies: dict[Computation, Computation],
) -> Instruction:
    """The caller's value and its flag."""
    callees = [copies[each] for each in old.called_computations]
    if old.opcode == "conditional":
        return b.conditional(*operands, branch_computations=tuple(callees))
    if old.opcode == "fusion":
        return b.fusion(*operands, calls=callees[0], kind=old["kind"])
    if old.opcode == "call":
        return b.call(*operands, to_apply=callees[0])

    def call(b: Expander, role: str, state: Instruction) -> list[Instruction]:
        both = b.call(b.get_tuple_element(state, 0), to_apply=copies[old[role]])
        return [b.get_tuple_element(both, 0), b.get_tuple_element(both, 1)]

    # A condition can give no flag, so it is evaluated again for that.
    start = b.tuple(operands[0], b.constant(False))
    test, body = Expander("more"), Expander("step")
    more = test.build(call(test, "condition", test.parameter(start.shape))[0])
    state = body.parameter(start.shape)
    before = body.or_(body.get_tuple_element(state, 1), call(body, "condition", state)[1])
    value, flag = call(body, "body", state)
    step = body.build(body.tuple(value, body.or_(before, flag)))
    end = b.while_(start, condition=more, body=step)
    last = b.or_(b.get_tuple_element(end, 1), call(b, "condition", end)[1])
    return b.tuple(b.get_tuple_element(end, 0), last)


def _may_make(instruction: Instruction) -> bool:
    is_plumbing = instruction.opcode in ("parameter", "constant", "tuple", "get-tuple-element")
    op = instruction.op  # the work of a start is tested at its done
    return not (is_plumbing or op.moves or op.starts) or instruction.opcode == "bitcast"


def _keeps(user: Instruction, kinds: Collection[str]) -> bool:
    """Whether each bad element of an operand surely leaves one in the result."""
    if not (user.shape.is_array and user.shape.size and _is_wide(user.shape)):
        return False
    if user.opcode == "reduce":
        fold = user["to_apply"]
        is_fold = set(fold.root.operands) == set(fold.parameters) and fold.root.opcode in _FOLDS
        return is_fold and ("inf" not in kinds or fold.root.opcode == "add")
    keeps_nans = user.op.elementwise and user.opcode not in _LOSE_NANS
    return user.opcode in _KEEP_ALL or (keeps_nans and "inf" not in kinds)


def _is_wide(shape: Shape) -> bool:
    """Narrower types may lack a NaN or an infinity, and complex ones may hide it in one part."""
    element_type = shape.element_type
    return element_type.is_inexact and not element_type.is_complex and element_type.bits >= 16


def _has_floats(shape: Shape) -> bool:
    return any(leaf.element_type.is_inexact for _, leaf in shape.leaves())


def _tests(b: Expander, value: Instruction, kinds: Collection[str]) -> list[Instruction]:
    if value.shape.is_tuple:
        shapes = enumerate(value.shape.tuple_shapes)
        parts = (b.get_tuple_element(value, at) for at, shape in shapes if _has_floats(shape))
        return [flag for part in parts for flag in _tests(b, part, kinds)]
    if not _has_floats(value.shape):
        return []
    if "inf" in kinds:
        value = b.subtract(value, value)
    return [b.fold(b.compare(value, value, "NE"), range(value.shape.rank), "or", False)]
