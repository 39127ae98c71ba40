"""`bitcast-expander`."""

from __future__ import annotations

from hlokit.errors import EditError
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.passes.rewriting import make, rewrite


def bitcast_expander(module: Module) -> bool:
    """Spells each bitcast as transposes and reshapes, so that no value depends on a layout."""
    return rewrite(module, _expand, control_edges=True)


def _expand(bitcast: Instruction) -> Instruction | None:
    if bitcast.opcode != "bitcast":
        return None
    value, target = bitcast.operands[0], bitcast.shape
    if value.shape is target:
        return value
    _require_dense(bitcast)
    value = _transpose(bitcast, value, value.shape.major_to_minor)
    value = _reinterpret(bitcast, value, target.element_type)
    order = target.major_to_minor
    value = _reshape(bitcast, value, tuple(target.dimensions[axis] for axis in order))
    value = _transpose(bitcast, value, tuple(map(order.index, range(target.rank))))
    if value.shape is target:
        return value
    return make(bitcast, "copy", target, value) if value.parent else value.clone(shape=target)


def _require_dense(bitcast: Instruction) -> None:
    source, target = shapes = bitcast.operands[0].shape, bitcast.shape
    if not all(each.is_array and each.is_static for each in shapes):
        problem = "it is not between static arrays"
    elif source.size * source.element_type.bits != target.size * target.element_type.bits:
        problem = "its operand and result differ in size"
    elif source.element_type is not target.element_type and any(
        each.element_type.is_complex or each.element_type is ElementType.PRED for each in shapes
    ):
        problem = f"no op reads {source.element_type} as {target.element_type}"
    else:
        return
    raise EditError(f"bitcast '{bitcast.name}' cannot be expanded: {problem}", **bitcast.locate())


def _transpose(like: Instruction, value: Instruction, order: tuple[int, ...]) -> Instruction:
    if order == tuple(range(len(order))):
        return value
    shape = Shape.array(value.shape.element_type, (value.shape.dimensions[axis] for axis in order))
    return make(like, "transpose", shape, value, dimensions=order)


def _reshape(like: Instruction, value: Instruction, dimensions: tuple[int, ...]) -> Instruction:
    if value.shape.dimensions == dimensions:
        return value
    return make(like, "reshape", Shape.array(value.shape.element_type, dimensions), value)


def _reinterpret(like: Instruction, value: Instruction, new: ElementType) -> Instruction:
    old, dimensions = value.shape.element_type, value.shape.dimensions
    if new is old:
        return value
    if new.bits > old.bits:
        dimensions = (value.shape.size * old.bits // new.bits,)
        value = _reshape(like, value, (*dimensions, new.bits // old.bits))
    elif new.bits < old.bits:
        dimensions = (*dimensions, old.bits // new.bits)
    return make(like, "bitcast-convert", Shape.array(new, dimensions), value)
