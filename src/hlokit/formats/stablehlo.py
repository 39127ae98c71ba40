"""StableHLO text and bytecode, converted by jaxlib in a worker, since bad input can abort it."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from hlokit.errors import HloError, ParseError
from hlokit.formats.mlir.signature import Requests, grant, requests_of
from hlokit.formats.mlir.spellings import respelled
from hlokit.formats.proto.envelopes import Envelope
from hlokit.formats.proto.modules import decode_module, to_proto
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.metadata import Metadata
from hlokit.ir.module import Module, set_output_paths
from hlokit.ir.shape import Layout, Shape
from hlokit.ir.sweep import sweep
from hlokit.ir.symbolic import symbolic_text
from hlokit.isolation import Worker, require_jaxlib
from hlokit.ops import OPS

COUNTS = {"num_partitions": "mhlo.num_partitions", "replica_count": "mhlo.num_replicas"}
ELIDED = "hlokit.elided"  # the target of a call that stands for a constant with no data

_BYTECODE = b"ML\xefR"
_TIMEOUT = 600
_POSITION = re.compile(r'(?:error: "?-"?|loc\("-"):(\d+):(\d+)\)?: (.*)')
_own = threading.local()


class Converted(NamedTuple):
    proto: bytes
    counts: dict[str, int]
    output_paths: list[str | None]
    requests: Requests


class Sizes(NamedTuple):
    """What fixes the symbolic dimensions of a program."""

    dimensions: Sequence[Sequence[int]]  # of each argument
    scalars: dict[int, int]  # the value of each argument that is one integer, by its number


def from_stablehlo(data: bytes, file: str | None = None, sizes: Sizes | None = None) -> Module:
    """The module of StableHLO text, MLIR bytecode or a portable artifact."""
    require_jaxlib("reading StableHLO")
    is_text = not data.startswith(_BYTECODE)
    request = (respelled(data) if is_text else data, sizes)
    try:
        converted = _convert("to_hlo", *request, doing="reading StableHLO")
    except HloError as error:
        if not (is_text and sizes is None and (found := _POSITION.search(error.message))):
            raise ParseError(error.message, file=file) from None
        line, column = int(found[1]), int(found[2])
        shown = b"".join(data.splitlines()[line - 1 : line]).decode(errors="replace")
        raise ParseError(found[3], file=file, line=line, column=column, source_line=shown) from None
    module = _module(converted, file)
    if is_text and file and sizes is None:
        _name_source(module, os.path.basename(file))
    return module


def _name_source(module: Module, name: str) -> None:
    """An op with no location of its own has its line in the text, which MLIR calls "-"."""
    for each in module.instructions():
        if each.metadata and 'source_file="-"' in each.metadata:
            each.metadata = Metadata.from_fields(each.metadata.fields | {"source_file": name})


def from_program(program: Any) -> Module:
    """The module of an `mlir.ir.Module` that JAX made, and which is therefore safe to convert in
    this process."""
    from hlokit.formats.mlir.conversion import converted

    return _module(converted(program), None)


def to_program(module: Module, context: Any) -> Any:
    """The way back, for a module that XLA is about to compile in this process."""
    from jaxlib.mlir import ir

    from hlokit.formats.mlir.conversion import stablehlo_of_proto

    return ir.Module.parse(stablehlo_of_proto(*_request(module), True, False), context)


def _module(converted: Converted, file: str | None) -> Module:
    proto = memoryview(converted.proto)
    module = decode_module(proto, Envelope.MODULE, file, legacy=False, lenient=False)
    for name, count in converted.counts.items():
        module[name] = count if count > 1 else None
    set_output_paths(module, converted.output_paths)
    grant(module, converted.requests)
    if ELIDED.encode() in converted.proto:
        for computation in module.computations:
            sweep(computation, _as_elided_constant)
    return module


def _as_elided_constant(call: Instruction) -> Instruction | None:
    if call.attributes.get("custom_call_target") != ELIDED:
        return None
    literal = {"literal": Literal.elided(call.shape)}
    return Instruction("constant", OPS["constant"], call.shape, (), literal, call.metadata)


def to_stablehlo(module: Module, *, bytecode: bool = False, locations: bool = True) -> bytes:
    """Refuses a module that StableHLO cannot say, where jaxlib would drop a part of it."""
    request: tuple[Any, ...]
    if text := symbolic_text(module):
        request = ("rewritten", text)
    else:
        request = ("stablehlo_of_proto", *_request(module))
    try:
        return bytes(_convert(*request, bytecode, locations, doing="writing StableHLO"))
    except HloError as error:
        raise HloError(error.message, file=module.source.file) from None


def _request(module: Module) -> tuple[bytes, dict[str, int], Requests]:
    from hlokit.formats.one_precision import unmix_precision
    from hlokit.formats.synchronous import make_synchronous
    from hlokit.verifier import verify

    verify(module, allow_mixed_precision=True)
    for instruction in module.instructions():
        if loss := _loss(instruction):
            message = f"'{instruction.name}' cannot be written as StableHLO: {loss}"
            raise HloError(message, **instruction.locate())
    requests, module = requests_of(module), module.clone()
    make_synchronous(module, collectives=False)
    unmix_precision(module)
    drop_tiles(module)
    for computation in module.computations:
        sweep(computation, lambda each: each.operands[0] if _does_nothing(each) else None)
    keep_shardy(module)
    return to_proto(module), {name: module[name] for name in COUNTS}, requests


def _does_nothing(instruction: Instruction) -> bool:
    """With no layouts or buffers, that is a copy, unless it rounds to another type."""
    is_copy = instruction.opcode == "copy"
    return is_copy and instruction.shape.plain is instruction.operands[0].shape.plain


def drop_tiles(module: Module) -> None:
    """Of the layouts that a custom call insists on, StableHLO holds the order of dimensions."""

    def untiled(array: Shape) -> Shape:
        return array.with_layout(array.layout and Layout(array.layout.minor_to_major))

    for call in (each for each in module.instructions() if each.opcode == "custom-call"):
        if (wanted := call["operand_layout_constraints"]) is not None:
            call["operand_layout_constraints"] = tuple(x.map_arrays(untiled) for x in wanted)
            call.shape = call.shape.map_arrays(untiled)


def keep_shardy(module: Module) -> None:
    """The conversion copies a root's sharding to its function's result, and XLA then takes the
    module for GSPMD's. Shardy reads only its own attribute, so the other can go."""
    for computation in module.computations:
        root = computation.root
        if computation is not module.entry and "xla.sdy.sharding" in dict(
            root["frontend_attributes"]
        ):
            root["sharding"] = None
    root = module.entry.root
    marks = (each.attributes.get("custom_call_target") for each in root.operands)
    if root.opcode == "tuple" and len({each == "xla.sdy.FuncResultSharding" for each in marks}) > 1:
        root["sharding"] = None  # it calls replicated the results that were left to Shardy


def _loss(instruction: Instruction) -> str | None:
    if instruction.opcode in ("fusion", "bitcast"):
        passes = "defuser,bitcast-expander"
        return f"it has no {instruction.opcode}; run `hlo opt --passes={passes}` first"
    if instruction.control_predecessors:
        return "it has no control dependencies"
    if instruction.opcode == "constant" and instruction["literal"].is_elided:
        return "the dump left out its data; dump again with --xla_dump_large_constants"
    return None


def _convert(function: str, *arguments: Any, doing: str) -> Any:
    require_jaxlib(doing)
    if not hasattr(_own, "worker") or not _own.worker.alive:
        _own.worker = Worker({"JAX_PLATFORMS": "cpu"})
    name = f"hlokit.formats.mlir.conversion:{function}"
    return _own.worker.call(name, *arguments, doing=doing, timeout=_TIMEOUT)
