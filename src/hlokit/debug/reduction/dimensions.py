"""Shrinking every dimension of a given size at once, which keeps most shapes consistent."""

from __future__ import annotations

from collections.abc import Mapping

from hlokit.debug.reduction.case import Case
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, map_arrays
from hlokit.ops.inference import infer_shape


def sizes_in(module: Module) -> list[int]:
    shapes = {leaf for each in module.instructions() for _, leaf in each.shape.leaves()}
    return sorted({size for shape in shapes for size in shape.dimensions if size > 1}, reverse=True)


def shrink(case: Case, sizes: Mapping[int, int], from_end: bool) -> Case:
    """Data keeps its first elements, or `from_end` its last."""

    def shrunk(shape: Shape) -> Shape:
        dimensions = tuple(sizes.get(size, size) for size in shape.dimensions)
        return Shape(shape.element_type, dimensions, shape.dynamic, shape.layout)

    def cropped(array: Array) -> Array:
        kept = (sizes.get(size, size) for size in array.shape)
        return array[(*(slice(-size, None) if from_end else slice(size) for size in kept), ...)]

    edited, _ = case.copy()
    module = edited.module
    module.forget_signature()
    if case.arguments is not None:
        edited.arguments = map_arrays(cropped, case.arguments)
    for computation in module.post_order():
        for each in computation.post_order():
            each.shape = each.shape.map_arrays(shrunk)
            if each.opcode == "constant":
                literal = each["literal"]
                each["literal"] = (
                    Literal(each.shape)
                    if literal.is_elided
                    else Literal.from_value(map_arrays(cropped, literal.value), each.shape)
                )
            _fit_attributes(each, sizes)
            if (inferred := infer_shape(each)).plain is not each.shape.plain:
                each.shape = inferred
    return edited


def _fit_attributes(instruction: Instruction, sizes: Mapping[int, int]) -> None:
    if instruction.opcode == "slice":
        instruction["slice"] = [
            each._replace(start=min(each.start, max(size - 1, 0)), limit=min(each.limit, size))
            for each, size in zip(instruction["slice"], instruction.operands[0].shape.dimensions)
        ]
    elif instruction.opcode in ("dynamic-slice", "gather"):
        name = "slice_sizes" if instruction.opcode == "gather" else "dynamic_slice_sizes"
        instruction[name] = list(
            map(min, instruction[name], instruction.operands[0].shape.dimensions)
        )
    elif instruction.opcode == "convolution":
        window = instruction["window"]
        instruction["window"] = [
            each._replace(size=sizes.get(each.size, each.size)) for each in window
        ]
