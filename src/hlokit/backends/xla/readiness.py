"""Whether a scheduled module is fit to go straight to XLA's code generator.

The generator trusts the passes before it. Given a module that they did not finish, because it is
from another platform or was written or edited by hand, it may compute wrong values in silence.
"""

from __future__ import annotations

import re

from hlokit.analysis.platforms import CPU, platform_named, sign_in, written_for
from hlokit.backends.xla.copies import missing_copy
from hlokit.errors import VerifyError
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ops.elementwise import is_total_order
from hlokit.verifier import verify

_CONTROL_FLOW = ("call", "while", "conditional")
# All else is fused or expanded by the time that XLA:CPU has scheduled a module.
_UNFUSED_ON_CPU = frozenset(
    "parameter constant tuple get-tuple-element bitcast fusion call while conditional custom-call "
    "dot convolution concatenate sort fft after-all dynamic-update-slice rng-get-and-update-state "
    "partition-id replica-id all-gather all-reduce all-to-all reduce-scatter "
    "collective-permute".split()
)
_FUSION_NAME, _FUSED_PARAMETER_NAME = re.compile(r".+_fusion|wrapped_"), re.compile(r"param_\d")


def is_xlas_own(module: Module, platform: str) -> bool:
    """Whether a scheduled module has the marks of this platform's compiler. XLA:CPU leaves only a
    header and names, and a module that was cut down to a reproducer keeps only the names."""
    maker = written_for(module) or CPU
    if maker is not CPU or platform != "cpu":
        return maker is platform_named(platform)
    fusions = [each for each in module.instructions() if each.opcode == "fusion"]
    parameters = (each for fusion in fusions for each in fusion["calls"].parameters)
    if not all(_FUSED_PARAMETER_NAME.match(each.name) for each in parameters):
        return False
    has_names = any(_FUSION_NAME.match(each.name) for each in fusions)
    return has_names or module["entry_computation_layout"] is not None


def unfinished(module: Module, platform: str) -> tuple[str, Instruction | None] | None:
    """Why the module cannot run as it stands, with the instruction that shows it."""
    try:
        verify(module, layout_sensitive=True, allow_mixed_precision=True)
    except VerifyError as error:
        return f"its layouts do not agree ({error.message})", None
    if not all(each.shape.is_static for each in (*module.entry.parameters, module.entry.root)):
        return "jaxlib cannot pass it dynamic arrays", None
    sequential = post_order([module.entry], _run_in_sequence)
    for each in (each for computation in sequential for each in computation):
        if (maker := sign_in(each)) and maker is not platform_named(platform):
            return f"it was optimized for a {maker.name.upper()}", each
        if platform == "cpu" and (leftover := _left_for_cpu_passes(each)):
            return f"XLA:CPU leaves no {leftover}", each
    if sharer := missing_copy(module, sequential):
        return f"'{sharer.name}' lacks a copy, so two values would share a buffer", sharer
    return None


def _left_for_cpu_passes(instruction: Instruction) -> str | None:
    opcode = instruction.opcode
    if opcode not in _UNFUSED_ON_CPU and not instruction.op.forwards:
        return f"{opcode} outside a fusion"
    shapes = [each.shape for each in (instruction, *instruction.operands)]
    if opcode in ("dot", "convolution"):
        first, *others = {shape.element_type for shape in shapes}
        if others or (first.is_float and first.bits < 32):
            return f"{opcode} of mixed or narrow types outside a fusion"
    if opcode == "fft" and any(shape is not shape.plain for shape in shapes):
        return "fft that is not row-major"
    if opcode == "sort":
        compares = (each for each in instruction["to_apply"] if each.opcode == "compare")
        if any(
            each.operands[0].shape.element_type.is_float
            for each in filter(is_total_order, compares)
        ):
            return "comparison in total order"
    return None


def _run_in_sequence(computation: Computation) -> list[Computation]:
    callers = (each for each in computation if each.opcode in _CONTROL_FLOW)
    return [callee for each in callers for callee in each.called_computations]
