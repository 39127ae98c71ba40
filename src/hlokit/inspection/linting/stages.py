"""Getting a program both as it was written and as XLA optimizes it."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from hlokit.analysis.chips import Chip, chip_for, mismatch
from hlokit.analysis.platforms import CPU, optimized_for
from hlokit.analysis.sharding.mesh_axes import named_meshes, note_meshes
from hlokit.errors import HloError, HloWarning, shorten
from hlokit.formats.loading import unoptimized_twin
from hlokit.formats.sources import Source, as_module
from hlokit.inspection.linting.subject import Stage, Subject
from hlokit.ir.devices import Mesh
from hlokit.ir.module import Module
from hlokit.ir.symbolic import require_sizes
from hlokit.verifier import verify


def subject_of(source: Source, target: str | None) -> tuple[Subject, str]:
    """With the reason why it has no optimized stage, if so."""
    if _is_jaxs(source, "Traced"):
        source = source.lower()  # type: ignore[union-attr]
    module = as_module(source)
    require_sizes(module)
    chip = None if target == "cpu" else chip_for(module, target and target.partition(":")[0])
    written: Module | None = module
    optimized, reason = None, ""
    if module["is_scheduled"]:
        written, optimized = unoptimized_twin(module), module
    if _is_jaxs(source, "Compiled"):
        note_meshes(module, _meshes(source))
    complaint = optimized and target and _mismatch(optimized, chip)
    if written and (complaint or not optimized):
        try:
            optimized, complaint = _compiled(source, written, target), None
        except HloError as error:
            reason = shorten(error.message.partition("\n")[0], 300)
    if complaint:
        warnings.warn(HloWarning(complaint, file=module.source.file), stacklevel=3)
    before, after = (Stage(each, chip) if each else None for each in (written, optimized))
    return Subject(before, after, _donated(source, module)), "" if optimized else reason


def _mismatch(optimized: Module, chip: Chip | None) -> str | None:
    if chip or optimized_for(optimized) is CPU:
        return chip and mismatch(optimized, chip)
    return "XLA optimized this module for an accelerator, and would make another for a CPU"


def _compiled(source: Any, module: Module, target: str | None) -> Module:
    if module.source.is_excerpt:
        raise HloError("this is only a part of a module")
    if target:
        from hlokit.backends.xla.compiling import compile_for
        from hlokit.fake_data.arguments import with_fake_constants

        # A dump leaves out large constants, whose values seldom change what XLA makes of it.
        verify(module, allow_mixed_precision=True)
        return compile_for(with_fake_constants(module, 0), target, stub_custom_calls=True)
    if not _is_jaxs(source, "Lowered"):
        raise HloError("XLA has yet to optimize this module: --chip h100 or --chip cpu does that")
    try:
        compiled = source.compile()
    except RuntimeError as error:  # as where it was lowered for another platform
        raise HloError(f"JAX could not compile it here: {error}") from error
    optimized = as_module(compiled)
    note_meshes(optimized, named_meshes(module))
    return optimized


def _is_jaxs(source: object, *stages: str) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(source, tuple(getattr(jax.stages, e) for e in stages))


def _meshes(compiled: Any) -> list[Mesh]:
    """XLA has dropped their names. Its devices count up in the order of the mesh."""
    shardings = sys.modules["jax"].tree.leaves(
        (compiled.input_shardings, compiled.output_shardings)
    )
    stated = (each.mesh.shape_tuple for each in shardings if hasattr(each, "mesh"))
    return [Mesh(tuple((str(name), n) for name, n in axes)) for axes in dict.fromkeys(stated)]


def _donated(source: Any, module: Module) -> frozenset[int]:
    if not _is_jaxs(source, "Lowered", "Compiled"):
        return frozenset()
    given = sys.modules["jax"].tree.leaves(source.args_info)
    is_each_kept = len(given) == len(module.entry.parameters)
    return frozenset(at for at, each in enumerate(given) if each.donated and is_each_kept)
