"""What `layout_sensitive` adds: a value that is handed on as it is must keep its layout."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.ir.calls import operands_for
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import byte_size
from hlokit.ir.shape import Layout, Shape
from hlokit.ops import expect
from hlokit.ops.aliasing import aliased_parts
from hlokit.ops.control_flow import async_signature
from hlokit.ops.shapes import operand_shapes
from hlokit.verifier.audit import Audit

_RULE = "layout-mismatch"
_HOST_MEMORY = 5
_ALL_BUT_ORDER = Layout._fields[1:]
_PLACEMENT = ("tiles", "memory_space")
# A value that is handed on keeps its layout. For these XLA asks only the order, or nothing.
_KEEP_ORDER = ("constant", "copy-start", "send")
_UNCHECKED = ("conditional", "infeed", "recv", "scan")


def check(audit: Audit) -> None:
    if not audit.layout_sensitive:
        return
    fused = {fusion["calls"] for fusion in audit.each("fusion")}
    for each in audit.each(" ".join(audit.sound)):
        audit.apply(_check_instruction, each, each.parent in fused)


def same(what: str, shape: Shape, wanted: Shape, *ignored: str) -> None:
    """Of two compatible shapes, the layouts and dynamic dimensions, but for `ignored` fields."""

    def normal(array: Shape) -> Shape:
        layout = array.layout or Layout.default(array.rank)
        return array.with_layout(layout._replace(**{n: Layout._field_defaults[n] for n in ignored}))

    if shape is not wanted and shape.map_arrays(normal) is not wanted.map_arrays(normal):
        raise expect.breach(_RULE, what, wanted, shape)


def same_bytes(what: str, shape: Shape, wanted: Shape) -> None:
    """With the padding of tiles, as a TPU counts, or without, as XLA does elsewhere."""
    if all(
        byte_size(shape, padded=each) != byte_size(wanted, padded=each) for each in (True, False)
    ):
        raise expect.breach(_RULE, f"the bytes of {what}", byte_size(wanted), byte_size(shape))


def _check_instruction(instruction: Instruction, is_fused: bool) -> None:
    opcode, shape, operands = instruction.opcode, instruction.shape, operand_shapes(instruction)
    # Inside a fusion nothing is stored, so where and in what tiles does not matter.
    unstored = _PLACEMENT if is_fused else ()
    if instruction.op.hands_on and opcode not in _UNCHECKED:
        ignored = _ALL_BUT_ORDER if opcode in _KEEP_ORDER else unstored * instruction.op.updates
        if shape.plain is (inferred := instruction.op.rule(instruction)).plain:
            same("the result", shape, inferred, *ignored)
    for what, found, wanted in _handed_on(instruction):
        same(what, found, wanted)
    if opcode in ("custom-call", "fusion"):
        for what, output, source in aliased_parts(instruction, operands, shape):
            same(what, output, source, *unstored, *(["memory_space"] if source.size == 1 else []))
    elif opcode == "async-start":
        for what, output, source in aliased_parts(instruction, *async_signature(instruction)):
            same(what, output, source)
    elif opcode == "copy-done":
        target, source, *_ = operands[0].tuple_shapes
        same("the target of the copy", target, source, "memory_space", "split_configs")
    elif opcode == "bitcast":
        _check_bitcast(instruction)
    elif opcode == "scan" and not instruction["is_associative"]:
        raise expect.refusal(_RULE, "once layouts are assigned, a scan must be associative")


def _handed_on(instruction: Instruction) -> Iterator[tuple[str, Shape, Shape]]:
    """The values that enter and leave what it calls, or that it feeds out."""
    opcode, operands = instruction.opcode, operand_shapes(instruction)
    if opcode == "outfeed" and (stated := instruction["outfeed_shape"]):
        yield "operand 0, by outfeed_shape", operands[0], stated
    if not instruction.op.delegates:
        return
    for called, given in operands_for(instruction):
        for number, (parameter, operand) in enumerate(zip(called.parameters, given)):
            if parameter.shape.plain is operand.shape.plain:  # async work may bind only a part
                yield f"parameter {number} of '{called.name}'", parameter.shape, operand.shape
        if opcode == "conditional":
            yield f"the result of '{called.name}'", called.root.shape, instruction.shape


def _check_bitcast(bitcast: Instruction) -> None:
    origin = operand = bitcast.operands[0]
    same_bytes("the result", bitcast.shape, operand.shape)
    while origin.opcode == "copy" and origin.operands:
        origin = origin.operands[0]
    spaces = [each.shape.layout.memory_space for each in (operand, bitcast) if each.shape.layout]
    if len(spaces) == 2 and spaces.count(_HOST_MEMORY) == 1 and origin.opcode != "constant":
        raise expect.breach(_RULE, "the memory space of the result", spaces[0], spaces[1])
