"""The targets that select the first few elements in some order."""

from __future__ import annotations

from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value, map_arrays
from hlokit.kernels.custom_calls.building import borrow_kernel, option, read_config
from hlokit.kernels.custom_calls.registry import built_in
from hlokit.kernels.registry import Function, Runner


@built_in("TopK", "__gpu$TopK")
def _top_k(instruction: Instruction, runner: Runner) -> Function:
    # XLA's kernels take the largest too, and never call the comparator.
    shape = instruction.shape
    if len(shape.tuple_shapes) != 2 or not shape.tuple_shapes[0].rank:
        raise ValueError("its result must be a pair of values and indices")
    k = shape.tuple_shapes[0].dimensions[-1]
    return borrow_kernel("topk", shape, instruction.operands, runner, k=k, largest=True)


@built_in("ApproxTopK", "PartialReduce")
def _approximate_top_k(instruction: Instruction, runner: Runner) -> Function:
    """The exact answer, which meets any recall target. The operands are arrays to sort together,
    and then an initial value for each."""
    axis = option(read_config(instruction), "reduction_dim")
    if len(instruction.called_computations) != 1:
        raise ValueError("it must call one comparator")
    arrays = instruction.operands[: len(instruction.operands) // 2]
    whole = Shape.tuple_of(each.shape for each in arrays) if arrays[1:] else arrays[0].shape
    comparator = instruction.called_computations[0]
    sort = borrow_kernel(
        "sort", whole, arrays, runner, dimensions=(axis,), is_stable=True, to_apply=comparator
    )
    kept = next(instruction.shape.leaves())[1].dimensions[axis]
    first = (*[slice(None)] * axis, slice(kept))
    wrapped = instruction.shape.is_tuple and not whole.is_tuple

    def approximate_top_k(*operands: Array) -> Value:
        best = map_arrays(lambda array: array[first], sort(*operands[: len(arrays)]))
        return (best,) if wrapped else best

    return approximate_top_k
