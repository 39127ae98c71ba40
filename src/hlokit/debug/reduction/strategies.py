"""The ways of making a case smaller.

A strategy names its sites in a case, and edits any number of them at once. It need not be careful:
a candidate that does not verify, or is no smaller, is dropped before it is tested.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.debug.cutting import cut, is_free, needs_devices, parameter_for, sinks
from hlokit.debug.extraction import record
from hlokit.debug.reduction.case import Case, decorations, freeze_arguments, frozen
from hlokit.debug.reduction.dimensions import shrink, sizes_in
from hlokit.debug.reduction.iterations import loop_states
from hlokit.debug.soundness import indivisible, per_device
from hlokit.errors import EditError, HloError
from hlokit.ir.calls import CALLS
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.shape import Shape
from hlokit.ir.value import Value
from hlokit.ops import OPS
from hlokit.passes.inlining import inline
from hlokit.passes.strip_metadata import strip_metadata
from hlokit.passes.tuple_simplifier import tuple_simplifier

_MOST_FROZEN_BYTES = 1 << 24  # past this, data in the text costs more than it helps


class Strategy(NamedTuple):
    name: str
    sites: Callable[[Case], Sequence[Any]]
    apply: Callable[[Case, Sequence[Any]], Case]


def _is_frozen(instruction: Instruction) -> bool:
    return instruction.opcode == "opt-barrier" and instruction.operands[0].opcode == "constant"


def _removable(case: Case) -> list[Instruction]:
    entry = case.module.entry
    bound = indivisible(entry)  # they go with what reads them
    return [
        each
        for each in entry.post_order()
        if not (each.opcode == "parameter" or is_free(each) or _is_frozen(each))
        and each not in bound
        and not (each is entry.root and each.opcode == "tuple")
    ]


def _remove(case: Case, chosen: Sequence[Instruction]) -> Case:
    """What the removed ones gave becomes inputs, with the values that they had if those can be
    had; and what they alone read becomes outputs."""
    going = set(chosen)
    kept = [each for each in _removable(case) if each not in going]
    if not kept:
        return case
    entry = case.module.entry
    bound = indivisible(entry)
    needed = post_order(kept, lambda each: [x for x in each.operands if x in bound])
    module, inputs = cut(sinks(list(needed)), {*kept, *filter(_is_frozen, entry)})
    if case.arguments is not None:
        return Case(module, case.values_of(inputs), case.options)
    if sum(each.shape.nbytes for each in inputs) <= _MOST_FROZEN_BYTES:
        with contextlib.suppress(HloError):  # a module that crashes XLA need not run here either
            freeze_arguments(module, case.values_of(inputs))
    return Case(module, None, case.options)


def _outputs(case: Case) -> range:
    root = case.module.entry.root
    return range(len(root.operands) if root.opcode == "tuple" else 0)


def _drop_outputs(case: Case, chosen: Sequence[int]) -> Case:
    edited, _ = case.copy()
    entry = edited.module.entry
    if not (kept := tuple(x for at, x in enumerate(entry.root.operands) if at not in chosen)):
        return case
    shape = Shape.tuple_of(each.shape for each in kept)
    root = entry.add(Instruction("outputs", OPS["tuple"], shape, kept)) if kept[1:] else kept[0]
    entry.set_root(root, check_shape=False)
    edited.module.forget_signature()
    return edited


def _each(
    name: str, is_site: Callable[[Instruction], object], edit: Callable[[Instruction], object]
) -> Strategy:
    """A strategy that edits instructions one by one, in any computation."""

    def apply(case: Case, chosen: Sequence[Instruction]) -> Case:
        edited, copies = case.copy()
        for each in chosen:
            with contextlib.suppress(EditError):
                edit(copies[each])
        return edited

    return Strategy(name, lambda case: list(filter(is_site, case.module.instructions())), apply)


def _whole(name: str, edit: Callable[[Any], object]) -> Strategy:
    def apply(case: Case, _: Sequence[None]) -> Case:
        edited, _copies = case.copy()
        edit(edited.module)
        return edited

    return Strategy(name, lambda case: [None], apply)


def _substitute(old: Instruction, new: Instruction) -> None:
    computation = old._owner()
    computation.set_root(computation.root)
    computation.replace(old, new if new.parent else computation.add(new))


def _alike_operands(instruction: Instruction) -> list[Instruction]:
    return [each for each in instruction.operands if each.shape.plain is instruction.shape.plain]


def _in_entry(instruction: Instruction) -> bool:
    return instruction.module is not None and instruction.parent is instruction.module.entry


def _may_count(instruction: Instruction) -> bool:
    """Whether it looks like part of a loop's counter, without which a test runs to its timeout."""
    parameters = instruction._owner().parameters
    in_loop = not _in_entry(instruction) and len(parameters) == 1 and parameters[0].shape.is_tuple
    return in_loop and not (instruction.shape.rank or instruction.shape.element_type.is_float)


def _bypass(position: int) -> Strategy:
    return _each(
        "bypass instructions",
        lambda each: _alike_operands(each)[position:] and not _may_count(each),
        lambda each: _substitute(each, _alike_operands(each)[position]),
    )


def _is_inner(instruction: Instruction) -> bool:
    return (
        not (_in_entry(instruction) or _may_count(instruction))
        and bool(instruction.operands)
        and instruction.shape.is_array
        and not is_free(instruction)
    )


def _make_constant(instruction: Instruction) -> None:
    shape = instruction.shape
    literal = Literal.from_value(np.ones((), shape.element_type.dtype))
    one = Instruction(
        "one", OPS["constant"], Shape.array(shape.element_type), (), {"literal": literal}
    )
    if shape.rank:
        one = Instruction("ones", OPS["broadcast"], shape, (instruction._owner().add(one),))
    _substitute(instruction, one)


def _make_parameter(instruction: Instruction) -> None:
    computation = instruction._owner()
    _substitute(instruction, parameter_for(instruction, len(computation.parameters)))


def _is_data(instruction: Instruction) -> bool:
    return _in_entry(instruction) and (
        _is_frozen(instruction) or (is_free(instruction) and instruction.shape.rank > 0)
    )


def _to_parameters(case: Case, chosen: Sequence[Instruction]) -> Case:
    edited = _each("", _is_data, _make_parameter).apply(case, chosen)
    edited.module.forget_signature()
    if case.arguments is not None:
        edited.arguments = case.arguments + case.values_of(chosen)
    return edited


def _run_once(branch: int, instruction: Instruction) -> None:
    """A loop becomes one call of its body, and a conditional a call of one branch."""
    if instruction.opcode == "while":
        called, operand = instruction["body"], instruction.operands[0]
    else:
        called, operand = instruction.called_computations[branch], instruction.operands[branch + 1]
    _substitute(
        instruction,
        Instruction(
            instruction.name, OPS["call"], instruction.shape, (operand,), {"to_apply": called}
        ),
    )


def _flatten(branch: int) -> Strategy:
    def is_site(each: Instruction) -> bool:
        if each.opcode == "while":
            return branch == 0
        return each.opcode == "conditional" and branch < len(each.called_computations)

    return _each("flatten control flow", is_site, functools.partial(_run_once, branch))


def _run_one_iteration(case: Case, chosen: Sequence[tuple[Instruction, Value]]) -> Case:
    loop, state = chosen[-1]
    edited, copies = case.copy()
    edited.module.entry.set_root(edited.module.entry.root)
    copies[loop].replace_operand(0, frozen(edited.module, loop.shape, state))
    _run_once(0, copies[loop])
    return edited


def _inline(case: Case, chosen: Sequence[Instruction]) -> Case:
    edited, copies = case.copy()
    inline(edited.module, {copies[each] for each in chosen}.__contains__)
    return edited


def _bodies(case: Case) -> list[tuple[Instruction, int]]:
    """Each `shard_map` of the entry, with each of its devices."""
    local = per_device(case.module.entry)
    calls = [each for each in case.module.entry if each in local and each.opcode == "call"]
    return list(itertools.product(calls, range(stated_partitions(case.module)))) if calls else []


def _take_one_device(case: Case, chosen: Sequence[tuple[Instruction, int]]) -> Case:
    call, device = chosen[-1]
    module = cut([call["to_apply"].root], inputs=call["to_apply"].parameters).module
    if needs_devices(module):
        return case
    inputs, _ = record(case.module, case.actual_arguments, call, call.operands, case.options)
    if case.arguments is not None:
        return Case(module, inputs.devices[device], case.options)
    freeze_arguments(module, inputs.devices[device])
    return Case(module, None, case.options)


def _callers(case: Case) -> list[Instruction]:
    """The body of a `shard_map` must stay a call."""
    bodies = {each for computation in case.module.computations for each in per_device(computation)}
    callers = (each for each in case.module.instructions() if each.opcode in CALLS)
    return [each for each in callers if each not in bodies]


def _undecorate(instruction: Instruction) -> None:
    for name in decorations(instruction):
        instruction[name] = None


def _shrinking(smaller: Callable[[int], int], *, from_end: bool = False) -> Strategy:
    return Strategy(
        "shrink dimensions",
        lambda case: sizes_in(case.module),
        lambda case, sizes: shrink(case, {size: smaller(size) for size in sizes}, from_end),
    )


def resizing(size: int, smaller: int, *, with_multiples: bool) -> Strategy:
    """Where a reshape joins a dimension with others, multiples of its size must follow it."""

    def apply(case: Case, _: Sequence[None]) -> Case:
        sizes = [x for x in sizes_in(case.module) if x % size == 0] if with_multiples else [size]
        return shrink(case, {each: each // size * smaller for each in sizes}, from_end=False)

    return Strategy("find the least size", lambda case: [None], apply)


STRATEGIES = (
    _whole("strip metadata", strip_metadata),
    Strategy("remove instructions", _removable, _remove),
    Strategy("inline calls", _callers, _inline),
    *map(_flatten, range(8)),
    Strategy("run one iteration", loop_states, _run_one_iteration),
    Strategy("take one device", _bodies, _take_one_device),
    _whole("simplify tuples", tuple_simplifier),
    Strategy("drop outputs", _outputs, _drop_outputs),
    *map(_bypass, range(2)),
    _each("make constants", _is_inner, _make_constant),
    _shrinking(lambda size: 1),
    _shrinking(lambda size: size // 2),
    _shrinking(lambda size: (size + 1) // 2, from_end=True),
    Strategy(
        "make parameters", lambda case: list(filter(_is_data, case.module.entry)), _to_parameters
    ),
    _whole("drop the schedule", lambda module: module.__setitem__("is_scheduled", None)),
    _each("strip attributes", decorations, _undecorate),
)
