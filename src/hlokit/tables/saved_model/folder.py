"""Reads a SavedModel folder, and writes the inlined one whole or not at all."""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
import warnings
from pathlib import Path, PureWindowsPath
from typing import Any

from hlokit.errors import HloError, HloWarning, ParseError
from hlokit.tables.flow import FileName
from hlokit.tables.plan import CannotInlineError, plan
from hlokit.tables.saved_model import schema
from hlokit.tables.saved_model.loaders import nodes_run
from hlokit.tables.saved_model.program import Program
from hlokit.tables.saved_model.rewrite import rewrite

_MODEL_FILE = "saved_model.pb"
_PROTO_LIMIT = 2**31 - 1


def inline_saved_model(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """Writes the SavedModel `source` to a new folder, with its tables in place of their files.

    A vocabulary file is carried over only where something in the model still uses it.
    """
    source, destination = Path(source), Path(destination)
    try:
        model = _read_model(source)
        if _real(destination).is_relative_to(_real(source)):
            raise HloError("the output must be outside the model's folder", file=str(destination))
        if os.path.lexists(destination) and not _is_empty_folder(destination):
            raise HloError("this already exists; name a new folder", file=str(destination))
        unneeded = _inline(model, source)
        _write(source, _real(destination), _serialize(model, source), unneeded)
    except OSError as error:
        raise HloError(
            error.strerror or str(error), file=str(error.filename or destination)
        ) from None


def _read_model(source: Path) -> Any:
    path = source / _MODEL_FILE
    if not path.is_file():
        other = next(source.glob("saved_model.*"), None)
        detail = f"; {other.name} cannot be edited, so save the model in binary" if other else ""
        raise HloError(f"there is no {_MODEL_FILE} here{detail}", file=str(source))
    model = schema.parse("SavedModel", path.read_bytes())
    if model is None or not model.meta_graphs:
        raise ParseError("this is not a SavedModel, or it is cut short", file=str(path))
    return model


def _inline(model: Any, source: Path) -> set[Path]:
    """Edits `model`, and returns the files that it no longer needs."""
    locate = functools.cache(functools.partial(_locate, source))
    inlined: set[Path] = set()
    in_use: set[Path] = set()
    for meta_graph in model.meta_graphs:
        program = Program(meta_graph, str(source / _MODEL_FILE))
        inlinings = plan(program.flow, program.initializers, locate)
        run = nodes_run(meta_graph)
        filled = {
            table.identity
            for each in inlinings
            if (each.initializer.op.body.function, each.initializer.op.proto.name) in run
            for table in each.tables
        }
        for inlining in inlinings:
            if not filled.intersection(each.identity for each in inlining.tables):
                message = (
                    f"no loader runs the initializer {inlining.initializer.label} in a session or "
                    "in TensorFlow Serving, so its table stays empty there: "
                    "save the model with main_op=tf.compat.v1.tables_initializer()"
                )
                warnings.warn(HloWarning(message, **inlining.initializer.place), stacklevel=3)
            rewrite(inlining.initializer.op, inlining.vocabulary)
            inlined.add(inlining.path)
        names = program.flow.files_in_use()
        in_use.update(source / "assets" / name.name for name in names if name.is_asset)
    needed = {_real(path) for path in in_use if os.path.exists(path)}
    return {_real(path.parent) / path.name for path in inlined if _real(path) not in needed}


def _locate(source: Path, name: FileName) -> Path:
    path = source / "assets" / (name.name if name.is_asset else PureWindowsPath(name.name).name)
    if not name.is_asset:
        if not os.path.isfile(path):
            raise CannotInlineError(f"its file '{name.name}' is not among the model's assets")
        message = f"the model reads '{name.name}', which it does not list as an asset"
        warnings.warn(HloWarning(f"{message}; this is taken for it", file=str(path)), stacklevel=2)
    if os.path.exists(path) and not _real(path).is_relative_to(_real(source)):
        raise HloError(f"the asset '{path}' leads outside the model's folder, and is not read")
    return path


def _serialize(model: Any, source: Path) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        data: bytes = model.SerializeToString()
        if len(data) <= _PROTO_LIMIT:
            return data
    except EncodeError:
        pass
    raise HloError("with its tables the model is over 2 GiB, a proto's limit", file=str(source))


def _write(source: Path, destination: Path, model: bytes, unneeded: set[Path]) -> None:
    source = _real(source)
    left_out = unneeded | {source / _MODEL_FILE}
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".inline-tables-") as scratch:
        staged = Path(scratch, "model")
        pending = [source]
        while pending:
            path = pending.pop()
            copy = staged / path.relative_to(source)
            if path in left_out:
                continue
            if path.is_symlink():
                copy.symlink_to(_link_target(path, source))
            elif path.is_dir():
                copy.mkdir()
                pending += path.iterdir()
            else:
                shutil.copy2(path, copy)
        (staged / _MODEL_FILE).write_bytes(model)
        staged.replace(destination)


def _link_target(link: Path, source: Path) -> Path:
    """Links are never followed, so a copy must lead from its new place to what this one does."""
    target = _real(link)
    return Path(os.path.relpath(target, link.parent)) if target.is_relative_to(source) else target


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this takes a loop of links without raising."""
    return Path(os.path.realpath(path))
