"""StableHLO text and bytecode, converted by jaxlib in a worker, since bad input can abort it."""

from __future__ import annotations

import re
import threading
from typing import Any

from hlokit.errors import HloError, ParseError, RunError
from hlokit.formats.proto.modules import from_proto, to_proto
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.isolation import Worker, require_jaxlib

_BYTECODE = b"ML\xefR"
_TIMEOUT = 600
_POSITION = re.compile(r'error: "?-"?:(\d+):(\d+): (.*)')
_REMEDIES = {"fusion": "defuser", "bitcast": "bitcast-expander"}
_own = threading.local()


def from_stablehlo(data: bytes, file: str | None = None) -> Module:
    """The module of StableHLO text, MLIR bytecode or a portable artifact."""
    try:
        proto = _convert("_to_hlo", data, doing="reading StableHLO")
    except RunError as error:
        if not (found := _POSITION.search(error.message)) or data.startswith(_BYTECODE):
            raise ParseError(error.message, file=file) from None
        line, column = int(found[1]), int(found[2])
        shown = b"".join(data.splitlines()[line - 1 : line]).decode(errors="replace")
        raise ParseError(found[3], file=file, line=line, column=column, source_line=shown) from None
    except HloError as error:
        raise HloError(error.message, file=file) from None
    return from_proto(proto, file=file)


def to_stablehlo(module: Module, *, bytecode: bool = False) -> bytes:
    """Refuses a module that StableHLO cannot say, where jaxlib would drop a part of it."""
    from hlokit.verifier import verify

    verify(module, allow_mixed_precision=True)
    for instruction in module.instructions():
        if loss := _loss(instruction):
            message = f"'{instruction.name}' cannot be written as StableHLO: {loss}"
            raise HloError(message, **instruction.locate())
    try:
        written: bytes = _convert(
            "_from_hlo", to_proto(module), bytecode, doing="writing StableHLO"
        )
    except RunError as error:
        raise HloError(error.message, file=module.source.file) from None
    return written


def _loss(instruction: Instruction) -> str | None:
    if remedy := _REMEDIES.get(instruction.opcode):
        return f"it has no {instruction.opcode}; run `hlo opt --passes={remedy}` first"
    if instruction.control_predecessors:
        return "it has no control dependencies"
    if instruction.opcode == "constant" and instruction["literal"].is_elided:
        return "the dump left out its data; dump again with --xla_dump_large_constants"
    return None


def _convert(function: str, *arguments: Any, doing: str) -> Any:
    require_jaxlib(doing)
    if not hasattr(_own, "worker") or not _own.worker.alive:
        _own.worker = Worker({"JAX_PLATFORMS": "cpu"})
    return _own.worker.call(f"{__name__}:{function}", *arguments, doing=doing, timeout=_TIMEOUT)


# The rest runs in the worker.


def _context() -> Any:
    from jax.interpreters.mlir import make_ir_context

    return make_ir_context()


def _to_hlo(data: bytes) -> bytes:
    from jaxlib import _jax
    from jaxlib.mlir import ir

    with _context() as context:
        program = ir.Module.parse(data)
        if any(each.operation.name.startswith("vhlo.") for each in program.body.operations):
            program = _jax.mlir.deserialize_portable_artifact(data, context)
        code = program.operation.get_asm(binary=True, enable_debug_info=True)
    computation = _jax.mlir.mlir_module_to_xla_computation(code, return_tuple=False)
    proto: bytes = computation.as_serialized_hlo_module_proto()
    return proto


def _from_hlo(proto: bytes, bytecode: bool) -> bytes:
    from jaxlib import _jax
    from jaxlib.mlir import ir

    code: bytes = _jax.mlir.hlo_to_stablehlo(proto)
    if not bytecode:
        with _context():
            code = ir.Module.parse(code).operation.get_asm(binary=True, enable_debug_info=True)
    return code
