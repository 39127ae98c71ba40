"""Decides which initializers can be inlined, and reads their tables."""

from __future__ import annotations

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypedDict, TypeVar

from hlokit.errors import HloError, HloWarning
from hlokit.tables.flow import FileName, Flow, Table, Unknown, Value
from hlokit.tables.vocabulary import Layout, Vocabulary, read_vocabulary

Op = TypeVar("Op")
_Wanted = TypeVar("_Wanted", FileName, Table)


class Place(TypedDict, total=False):
    file: str | None
    line: int
    column: int
    source_line: str


@dataclass(frozen=True, eq=False)
class Initializer(Generic[Op]):
    """An op that fills a table from a text file."""

    op: Op
    table: Value
    file_name: Value
    layout: Layout
    label: str  # what a message calls it
    place: Place


@dataclass(frozen=True)
class Inlining(Generic[Op]):
    initializer: Initializer[Op]
    path: Path
    vocabulary: Vocabulary
    tables: list[Table]


class CannotInlineError(Exception):
    """The op is left as it is, for the reason given."""


def plan(
    flow: Flow, initializers: Iterable[Initializer[Op]], locate: Callable[[FileName], Path]
) -> list[Inlining[Op]]:
    """Warns of each initializer that is left, and tells `flow` that its file is in use."""
    read = functools.cache(read_vocabulary)
    inlinings = []
    for initializer in initializers:
        try:
            inlinings.append(_inlining(flow, initializer, locate, read))
        except CannotInlineError as reason:
            _leave(flow, initializer, str(reason))
        except HloError as error:
            if error.file:
                raise
            raise HloError(f"{initializer.label}: {error.message}", **initializer.place) from None

    # A text file passes over a table that is already full. An import fails unless sizes agree.
    sizes: defaultdict[Hashable, set[int]] = defaultdict(set)
    for inlining in inlinings:
        for table in inlining.tables:
            sizes[table.identity].add(len(inlining.vocabulary.keys))
    agreed = []
    for inlining in inlinings:
        if all(len(sizes[table.identity]) == 1 for table in inlining.tables):
            agreed.append(inlining)
        else:
            _leave(flow, inlining.initializer, "another op fills its table with other entries")
    return agreed


def _inlining(
    flow: Flow,
    initializer: Initializer[Op],
    locate: Callable[[FileName], Path],
    read: Callable[..., Vocabulary],
) -> Inlining[Op]:
    names = _known(flow, initializer.file_name, FileName, "file name")
    path, *other_paths = sorted({locate(name) for name in names})
    if other_paths:
        raise CannotInlineError(f"its file may be '{path}' or '{other_paths[0]}'")
    tables = _known(flow, initializer.table, Table, "table")
    types, *other_types = {(table.key_type, table.value_type) for table in tables}
    if other_types:
        raise CannotInlineError("it fills tables of different types")
    if None in types:
        raise HloError("a text file can fill only a table of strings, int32, int64 and floats")
    return Inlining(initializer, path, read(path, initializer.layout, *types), tables)


def _known(flow: Flow, value: Value, kind: type[_Wanted], role: str) -> list[_Wanted]:
    known = []
    for origin in flow.origins(value):
        if not isinstance(origin, kind):
            what = origin.reason if isinstance(origin, Unknown) else f"no {role} at all"
            raise CannotInlineError(f"its {role} is {what}")
        known.append(origin)
    if not known:
        raise CannotInlineError(f"its {role} is an argument of a function that nothing calls")
    return known


def _leave(flow: Flow, initializer: Initializer[Op], reason: str) -> None:
    flow.escape([initializer.file_name])
    message = f"{initializer.label} is not inlined: {reason}"
    warnings.warn(HloWarning(message, **initializer.place), stacklevel=4)
