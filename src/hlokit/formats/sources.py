"""The one way in: whatever holds a module, as a snapshot."""

from __future__ import annotations

import os
import sys
from typing import Any, Protocol

from hlokit.formats.atomic import StrPath
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot


class JaxProgram(Protocol):
    """JAX's `Traced`, `Lowered`, `Compiled` or `Exported`."""

    @property
    def in_tree(self) -> Any: ...


Source = Module | Snapshot | StrPath | JaxProgram


def as_module(source: Source) -> Module:
    """A module or a snapshot's own is not copied. A file's recorded data is not read."""
    return as_snapshot(source, with_data=False).module


def as_snapshot(source: Source, *, with_data: bool = True) -> Snapshot:
    if isinstance(source, Snapshot):
        return source
    if isinstance(source, Module):
        return Snapshot(source)
    if isinstance(source, os.PathLike) or (isinstance(source, str) and "\n" not in source):
        from hlokit.formats.loading import load, load_snapshot

        return load_snapshot(source) if with_data else Snapshot(load(source))
    if module := _from_jax(source):
        return Snapshot(module)
    hint = ""
    if isinstance(source, str):
        hint = ": a string is a path, and hlokit.parse(text) reads text"
    elif callable(source):
        hint = ": hlokit.jax.capture(f, *args) makes a snapshot of a function"
    raise TypeError(
        "expected a module, a snapshot, a path, or JAX's Lowered, Compiled or Exported, "
        f"not {type(source).__name__}{hint}"
    )


def _from_jax(program: Any) -> Module | None:
    if (jax := sys.modules.get("jax")) is None:
        return None
    from hlokit.formats.stablehlo import from_program, from_stablehlo

    if isinstance(program, jax.stages.Traced):
        program = program.lower()
    if isinstance(program, jax.stages.Lowered):
        return from_program(program.compiler_ir("stablehlo"))
    if isinstance(program, jax.stages.Compiled):
        return _optimized(program)
    if isinstance(program, jax.export.Exported):
        return from_stablehlo(program.mlir_module_serialized)
    return None


def _optimized(compiled: Any) -> Module:
    """With the compiler's buffer assignment, where the platform gives it."""
    from hlokit.formats.proto.envelopes import Envelope
    from hlokit.formats.proto.modules import decode_module
    from hlokit.formats.proto.wire import nest

    module = compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto()
    memory = compiled.memory_analysis()
    assignment = memory.serialized_buffer_assignment_proto if memory else b""
    proto = b"".join([*nest(1, [module]), *nest(3, [assignment])])
    return decode_module(memoryview(proto), Envelope.HLO, None, legacy=False, lenient=False)
