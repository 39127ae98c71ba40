"""Loading modules and snapshots from a file, a dump folder or a profile."""

from __future__ import annotations

import os
import warnings

from hlokit.errors import HloError, HloWarning
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.choosing import Choice
from hlokit.formats.picking import Reading, expand
from hlokit.formats.reading import parts_in, parts_of
from hlokit.formats.sources import JaxProgram, as_snapshot
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot


def load(
    path: StrPath | JaxProgram,
    legacy: bool = False,
    lenient: bool = False,
    *,
    module: str | None = None,
    stage: str | None = None,
    call: int | None = None,
) -> Module:
    """The module in a file of any format, or on standard input if `path` is "-".

    It also takes JAX's `Lowered`, `Compiled` or `Exported`.

    `legacy` upgrades old forms that would be mistakes today; `lenient` reads an excerpt as far as
    it goes, and carries unknown opcodes and attributes through. The module is not verified.

    From a dump folder, a profile or a file of several modules, `module` picks a program by its
    name, or a compilation by its number. The default is the last compilation, optimized. `stage`
    picks another stage, such as "before", and `call` picks a recorded call, counted from 0.
    """
    if not isinstance(path, str | os.PathLike):
        return as_snapshot(path).module
    return Reading(legacy, lenient, Choice(module, stage, call)).module(path)


def load_snapshot(
    path: StrPath | JaxProgram,
    legacy: bool = False,
    lenient: bool = False,
    *,
    module: str | None = None,
    stage: str | None = None,
    call: int | None = None,
) -> Snapshot:
    """Like `load`, with whatever arguments and result were recorded: by default, the last."""
    if not isinstance(path, str | os.PathLike):
        return as_snapshot(path)
    return Reading(legacy, lenient, Choice(module, stage, call)).snapshot(path)


def load_snapshots(
    path: StrPath,
    legacy: bool = False,
    lenient: bool = False,
    *,
    module: str | None = None,
    stage: str | None = None,
    call: int | None = None,
) -> list[Snapshot]:
    """Every module in a folder, a profile or a file, each as `load_snapshot` gives it.

    With `module` or `call`, it gives the recorded calls of the compilation that `load` picks, in
    order, or that compilation alone if it has none. With only `stage`, it gives those of every
    compilation, in the order of execution.
    """
    if (choice := Choice(module, stage, call)).is_made:
        entries, _ = Reading(legacy, lenient, choice).runs(path)
        return [each.read(True) for each in entries]
    return [part.read(True) for file in expand([path]) for part in parts_of(file, legacy, lenient)]


def unoptimized_twin(module: Module) -> Module | None:
    """The dump from before optimization that lay beside its file."""
    if not (earlier := module.source.unoptimized):
        return None
    try:
        parts = parts_in(earlier.content, earlier.file, legacy=False, lenient=True)
        return parts[0].read(False).module
    except HloError as error:
        note = f"this is left out: {error.message}"
        warnings.warn(HloWarning(note, file=earlier.file), stacklevel=2)
        return None
