"""Targets that instruct the compiler or the runtime, and compute nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hlokit.custom_calls.expansion import Expander, result_shapes
from hlokit.custom_calls.targets import declare, expands
from hlokit.ir.instruction import Instruction

_CALLBACK = re.compile(r"xla_(ffi_)?(partitioned_)?python_\w*callback|xla_buffer_python_.*")

declare(lambda call: bool(_CALLBACK.fullmatch(call["custom_call_target"])), callback=True)
# The engine runs these itself: they involve its devices, or the sizes of its dynamic arrays.
declare("SPMDFullToShardShape", "xla.sdy.GlobalToLocalShape", edge="entrance", any_float=True)
declare("SPMDShardToFullShape", "xla.sdy.LocalToGlobalShape", edge="exit", any_float=True)
declare("PadToStatic", "SliceToDynamic", any_float=True)


@expands(
    *("Sharding", "ShardBarrierFrom", "ShardBarrierTo", "InspectSharding"),
    *("xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier", "xla.sdy.ShardingGroup"),
    *("annotate_device_placement", "MoveToHost", "MoveToDevice", "PinToDevice", "PinToDeviceSram"),
    *("LayoutConstraint", "Pin", "Unpin", "control_dep", "dce_sink"),
    *("__xla_internal_call_marker_before", "__xla_internal_call_marker_after", "SetBound"),
    annotation=True,
    any_float=True,
)
def hand_on(b: Expander, call: Instruction, *operands: Instruction) -> Instruction:
    shape = call.shape
    if len(operands) == 1 and (not shape.is_tuple or shape.plain is operands[0].shape.plain):
        return operands[0]
    return b.tuple(*operands) if shape.tuple_shapes else b.tuple()


# Tenstorrent's other targets, such as its attention, do compute.
declare(
    *("tt.mark", "tt.mark_argument", "tt.sharding_constraint", "tt.weight_dtype_override"),
    expand=hand_on,
    annotation=True,
    any_float=True,
    platform="tt",
)


@expands("AllocateBuffer", needs_chip=True, any_float=True)
@expands("CreateBuffer", "NopReturnToken", any_float=True)
def _uninitialized(b: Expander, call: Instruction, *operands: Instruction) -> Sequence[Instruction]:
    return [b.full(shape) for shape in result_shapes(call)]
