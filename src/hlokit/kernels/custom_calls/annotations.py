"""Targets that instruct the compiler and compute nothing."""

from __future__ import annotations

from hlokit.ir.instruction import Instruction
from hlokit.ir.value import zeros
from hlokit.kernels.custom_calls.registry import built_in
from hlokit.kernels.registry import Function, Runner


@built_in(
    *("Sharding", "ShardBarrierFrom", "ShardBarrierTo", "InspectSharding"),
    *("xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier", "xla.sdy.ShardingGroup"),
    *("annotate_device_placement", "MoveToHost", "MoveToDevice", "PinToDevice", "PinToDeviceSram"),
    *("LayoutConstraint", "AssumeGatherIndicesInBound", "Pin", "Unpin", "control_dep", "dce_sink"),
    *("__xla_internal_call_marker_before", "__xla_internal_call_marker_after"),
)
def _annotation(instruction: Instruction, runner: Runner) -> Function:
    shape, operands = instruction.shape, instruction.operands
    if shape.is_tuple and not shape.tuple_shapes:
        return lambda *operands: ()
    if len(operands) == 1 and (not shape.is_tuple or shape.plain is operands[0].shape.plain):
        return lambda operand: operand
    return lambda *operands: operands


@built_in("AllocateBuffer", "CreateBuffer", "NopReturnToken")
def _uninitialized(instruction: Instruction, runner: Runner) -> Function:
    return lambda *operands: zeros(instruction.shape)
