"""Passes by name: ours, those that a user registers, and those of installed packages."""

from __future__ import annotations

import importlib
import inspect
import os
import runpy
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from hlokit.errors import HloError, UsageError, VerifyError, suggestion
from hlokit.ir.module import Module
from hlokit.reports import ListReport, Section, Table

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Pass = Callable[[Module], bool]
"""The type of a pass: a function that edits a module and returns whether it changed it."""

_Pass = TypeVar("_Pass", bound=Pass)

_ENTRY_POINT_GROUP = "hlokit.passes"
# Each is the function of that name in the file of that name, with underscores for hyphens.
_OURS = (
    *("algsimp", "bitcast-expander", "call-inliner", "constant_folding", "cse"),
    *("custom-call-expander", "dce", "defuser", "flatten-call-graph", "strip-metadata"),
    *("tuple-simplifier", "widen-floats"),
)
_registered: dict[str, Pass] = {}


def register_pass(name: str) -> Callable[[_Pass], _Pass]:
    """A decorator that makes a pass known by `name`. Registering a name again replaces it."""
    if not isinstance(name, str):
        raise TypeError('register_pass takes a name: write @register_pass("my-pass")')
    if name in _OURS:
        raise HloError(f"'{name}' is the name of a pass that comes with hlokit")

    def register(function: _Pass) -> _Pass:
        _registered[name] = function
        return function

    return register


def get_pass(name: str) -> Pass:
    """The pass that `hlo opt` knows by `name`."""
    found: Pass
    if name in _OURS:
        stem = name.replace("-", "_")
        found = getattr(importlib.import_module(f"hlokit.passes.{stem}"), stem)
    elif name in _registered:
        found = _registered[name]
    elif entry_point := _entry_points().get(name):
        try:
            found = entry_point.load()
        except Exception as error:
            raise user_error(f"pass '{name}' ({entry_point.value}) did not load", error) from error
    else:
        raise UsageError(f"there is no pass '{name}'{suggestion(name, list_passes())}")
    return found


def guarded_pass(name: str) -> Pass:
    """As `get_pass`, with a slip in its Python reported as a message at that line."""
    run = get_pass(name)

    def guarded(module: Module) -> bool:
        try:
            return run(module)
        except Exception as error:
            if isinstance(error, HloError) and (error.line or isinstance(error, VerifyError)):
                raise
            raise user_error(f"pass '{name}' failed", error) from error

    guarded.__name__ = name
    return guarded


class _Passes(ListReport[str]):
    def _sections(self, top: int | None) -> Iterator[Section]:
        yield Table((), [(name, _summary(name)) for name in self])


def _summary(name: str) -> str:
    try:
        return (inspect.getdoc(get_pass(name)) or "").partition("\n")[0]
    except HloError as error:
        return error.message


def list_passes() -> ListReport[str]:
    """The names of our passes, the registered ones and those of installed packages."""
    return _Passes(sorted({*_OURS, *_registered, *_entry_points()}))


def load_passes(path: str | os.PathLike[str]) -> None:
    """Runs a Python file, for the sake of the passes that it registers."""
    before = dict(_registered)
    os.stat(path)  # a missing file is the caller's slip, not the file's
    try:
        runpy.run_path(os.fspath(path))
    except Exception as error:
        raise user_error("the file of passes did not load", error) from error
    if _registered == before:
        message = 'the file registers no pass: mark each with @register_pass("name")'
        raise HloError(message, file=os.fspath(path))


def user_error(context: str, error: Exception) -> HloError:
    """An error in a user's Python code, pointing at the last line of it that ran."""
    if isinstance(error, SyntaxError):
        return HloError(f"{context}: {error.msg}", file=error.filename, line=error.lineno)
    ours = os.path.dirname(os.path.dirname(__file__))
    frames = traceback.extract_tb(error.__traceback__)
    last = ([each for each in frames if not each.filename.startswith(ours)] or frames)[-1]
    detail = error.message if isinstance(error, HloError) else f"{type(error).__name__}: {error}"
    return HloError(
        f"{context}: {detail}", file=last.filename, line=last.lineno, source_line=last.line or None
    )


def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {each.name: each for each in entry_points(group=_ENTRY_POINT_GROUP)}
