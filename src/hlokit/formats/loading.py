"""Loading modules and snapshots from a file, a dump folder or a profile."""

from __future__ import annotations

import os

from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.catalog import catalog
from hlokit.formats.dumps.choosing import Choice, choose, choose_runs
from hlokit.formats.dumps.folders import hlo_files, is_folder
from hlokit.formats.files import blaming, display_name
from hlokit.formats.reading import parts_of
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
    return _one(path, legacy, lenient, Choice(module, stage, call), with_data=False).module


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
    return _one(path, legacy, lenient, Choice(module, stage, call), with_data=True)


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
        with blaming(display_name(path)):
            entries, _ = choose_runs(catalog(path, legacy, lenient), choice)
        return [each.read(True) for each in entries]
    files = hlo_files(path) if is_folder(path) else [path]
    return [part.read(True) for file in files for part in parts_of(file, legacy, lenient)]


def _one(
    path: StrPath | JaxProgram, legacy: bool, lenient: bool, choice: Choice, *, with_data: bool
) -> Snapshot:
    if not isinstance(path, str | os.PathLike):
        return as_snapshot(path)
    with blaming(display_name(path)):
        entry = choose(catalog(path, legacy, lenient), choice, with_data=with_data)
    return entry.read(with_data)
