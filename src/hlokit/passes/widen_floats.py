"""`widen-floats`: the same program with as little rounding as HLO can have."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container

from hlokit import Computation, ElementType, Instruction, Literal, Module, ProgramShape, Shape
from hlokit.passes import (
    converted,
    dropping_orphans,
    get_pass,
    map_calls,
    post_order,
    prune,
    supplied_as,
    sweep,
    target_of,
)

_Narrow = dict[Instruction, tuple[Shape, ...]]
"""The instructions that keep their types, each with the shapes that its operands had."""

_UNFINISHED = ("async-start", "async-update", "send", "recv")
# What these compute depends on the bits of a type, or is agreed with the world outside.
_TIED_TO_TYPES = frozenset(
    {"bitcast-convert", "stochastic-convert", "rng", "rng-bit-generator", "infeed", "outfeed"}
)


def widen_floats(
    module: Module,
    supplied: Container[str] = (),
    to: ElementType = ElementType.F64,
    only: Container[Instruction] | None = None,
) -> bool:
    """Makes every float f64 and every complex number c128, parameters and result included.

    An instruction that is tied to its types keeps them, between converts. A custom call
    is expanded if that frees it, unless its target is among those `supplied` by the user.

    With `only`, all other arithmetic keeps its types too. Floats may then be widened `to` f32.
    """
    widen = functools.partial(_widened, to=to)
    originals = set(module.instructions())

    def is_left_out(each: Instruction) -> bool:
        return only is not None and each in originals and each not in only

    def gains(call: Instruction) -> bool:
        is_narrow = any(widen(each.shape) is not each.shape for each in (call, *call.operands))
        is_free = not supplied_as(call, supplied) and not is_left_out(call)
        return is_narrow and is_free and _is_tied(call, to)

    expand: Callable[..., bool] = get_pass("custom-call-expander")
    expanded = expand(module, gains)
    narrow = _narrow_instructions(module, to, is_left_out)
    called = (callee for each in narrow for callee in each.called_computations)
    kept = post_order(called, lambda each: each.callees)
    wide = _wide_computations(module, narrow, set(kept))
    if all(_is_wide(each, narrow, to) for each in wide):
        return expanded
    with dropping_orphans(module):
        _set_apart(module, narrow, kept, set(wide))
        for computation in wide:
            _widen_computation(computation, narrow, to)
        prune(module, only_fusions=True)
    if layout := module["entry_computation_layout"]:
        parameters = tuple(map(widen, layout.parameters))
        module["entry_computation_layout"] = ProgramShape(parameters, widen(layout.result))
    return True


def _widened(shape: Shape, to: ElementType) -> Shape:
    if shape.is_tuple:
        return Shape.tuple_of(_widened(each, to) for each in shape.tuple_shapes)
    if not shape.element_type.is_inexact or shape.element_type.component.bits > to.bits:
        return shape
    if shape.element_type.is_complex:
        return shape.with_element_type(ElementType.C128) if to is ElementType.F64 else shape
    layout = shape.layout and shape.layout._replace(element_size_in_bits=0)
    return shape.with_element_type(to).with_layout(layout)


def _narrow_instructions(
    module: Module, to: ElementType, is_left_out: Callable[[Instruction], bool]
) -> _Narrow:
    narrow: _Narrow = {}
    # A reducer or a comparator has the width of what applies it.
    appliers = (each for each in module.instructions() if not each.op.calls_whole)
    called = (callee for each in appliers for callee in each.called_computations)
    applied = set(post_order(called, lambda each: each.callees))
    for computation in module.post_order():
        for each in computation.post_order():
            if each.opcode == "async-start":
                is_tied = each["calls"].root in narrow
            elif each.opcode in ("async-update", "async-done"):
                is_tied = each.operands[0] in narrow
            else:
                is_tied = _is_tied(each, to) or (
                    _computes(each) and computation not in applied and is_left_out(each)
                )
            if is_tied:
                narrow[each] = tuple(operand.shape for operand in each.operands)
    return narrow


def _computes(instruction: Instruction) -> bool:
    """Whether it does more than to move values, or hand them to what it calls."""
    op = instruction.op
    moves = (op.moves and not op.elementwise) or (op.hands_on and not op.applications)
    return bool(instruction.operands) and not (moves or op.free or op.starts)


def _is_tied(instruction: Instruction, to: ElementType) -> bool:
    match instruction.opcode:
        case "custom-call":
            target = target_of(instruction)
            has_twin = target.in_f64 and to is ElementType.F64
            return instruction.has_buffers or not (target.any_float or has_twin)
        case "bitcast":
            return instruction.shape.element_type is not instruction.operands[0].shape.element_type
        case "constant":  # so that it gets the same fake data as in the module it is held against
            return bool(instruction["literal"].is_elided)
        case "send" | "send-done" | "recv" | "recv-done":
            return bool(instruction["is_host_transfer"])
    return instruction.opcode in _TIED_TO_TYPES


def _wide_computations(
    module: Module, narrow: _Narrow, kept: set[Computation]
) -> list[Computation]:
    def wide_callees(computation: Computation) -> list[Computation]:
        callers = (each for each in computation if each not in narrow)
        return [callee for each in callers for callee in each.called_computations]

    return post_order((each for each in module.computations if each not in kept), wide_callees)


def _set_apart(
    module: Module, narrow: _Narrow, kept: list[Computation], wide: set[Computation]
) -> None:
    """Gives narrow instructions their own copy of a computation that is needed in both widths."""
    copies = {each: module.add_computation(each.clone()) for each in kept if each in wide}
    inside = (each for original in kept for each in copies.get(original, original))
    for each in {*narrow, *inside}:
        map_calls(each, lambda callee: copies.get(callee, callee))


def _widen_computation(computation: Computation, narrow: _Narrow, to: ElementType) -> None:
    for each in computation:
        if each not in narrow:
            _widen_instruction(each, to)

    def rule(old: Instruction) -> Instruction | None:
        if old not in narrow:
            return None
        operands = tuple(map(converted, old.operands, narrow[old]))
        # The next step of async work takes the state as it is.
        shape = old.shape if old.opcode in _UNFINISHED else _widened(old.shape, to)
        if operands == old.operands and shape is old.shape:
            return None
        return converted(old.clone(*operands), shape)

    sweep(computation, rule, control_edges=True)


def _is_wide(computation: Computation, narrow: _Narrow, to: ElementType) -> bool:
    """Whether narrow floats are only on their way to or from an instruction tied to them."""
    return all(
        _widened(each.shape, to) is each.shape
        or (each is not computation.root and (each in narrow or _is_passage(each, narrow)))
        for each in computation
    )


def _is_passage(each: Instruction, narrow: _Narrow) -> bool:
    if each.opcode == "convert":
        return all(user in narrow or user.opcode == "tuple" for user in each.users)
    return each.opcode in ("tuple", "get-tuple-element")


def _widen_instruction(instruction: Instruction, to: ElementType) -> None:
    widen = functools.partial(_widened, to=to)
    before = instruction.shape
    instruction.shape = widen(before)
    if instruction.opcode == "constant" and instruction.shape is not before:
        literal = instruction["literal"]
        instruction["literal"] = Literal.from_value(literal.value, widen(literal.shape))
    elif instruction.opcode == "custom-call":
        if wider := target_of(instruction).in_f64:
            instruction["custom_call_target"] = wider
        if constraints := instruction["operand_layout_constraints"]:
            instruction["operand_layout_constraints"] = tuple(map(widen, constraints))
    elif "operand_precision" in instruction.op.attributes:
        instruction["algorithm"] = None  # each names the narrow types to compute in
