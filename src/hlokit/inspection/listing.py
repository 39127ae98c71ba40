"""`list_programs`: what a dump holds, by program."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlokit.analysis.measured import measurement
from hlokit.errors import HloError, HloWarning
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.catalog import Compilation, Entry, catalog
from hlokit.formats.dumps.choosing import Choice, choose, named
from hlokit.formats.files import blaming, display_name
from hlokit.inspection.recompilations import Recompilations
from hlokit.inspection.statistics import stats
from hlokit.ir.module import Module

_COMPARED = 5  # of a program's last compilations are read whole, unless it is asked for by name


class ListedCompilation(NamedTuple):
    """One compilation of a program."""

    number: int | None  # which `load` takes as `module`
    host: str  # the subfolder or file that holds it
    calls: int
    stages: tuple[str, ...]
    change: str | None  # from the compilation before it on that host


class ListedProgram(NamedTuple):
    """All compilations of one name. The figures are those of `file`, the one that `load` picks.

    They are None where that cannot be read, and a warning says why.
    """

    module: str
    compilations: int
    calls: int  # recorded in snapshots, or seen by a profile
    stages: tuple[str, ...]
    instructions: int | None
    flops: int | None
    peak_bytes: int | None
    seconds: float | None  # of all its calls in a profile, on one device
    file: str
    history: tuple[ListedCompilation, ...]


def list_programs(
    path: StrPath,
    legacy: bool = False,
    lenient: bool = False,
    *,
    module: str | None = None,
    stage: str | None = None,
    call: int | None = None,
) -> list[ListedProgram]:
    """The programs of a dump folder, a profile or a file, in the order of compilation.

    The arguments are those of `load`. A program that lacks the stage or the call is left out.
    """
    with blaming(display_name(path)):
        programs: dict[object, list[Compilation]] = {}
        for each in named(catalog(path, legacy, lenient), module):
            # Files that only share the name of their module are not known to be one program.
            programs.setdefault((each.program, each.number is None and each), []).append(each)
        chosen, refusals = [], []
        for compilations in programs.values():
            try:
                entry = choose(compilations, Choice(None, stage, call), with_data=False)
                chosen.append((compilations, entry))
            except HloError as error:
                refusals.append(error)
        if not chosen:
            raise refusals[0]
    return [_listed(*each, in_depth=module is not None) for each in chosen]


def _listed(compilations: Sequence[Compilation], entry: Entry, *, in_depth: bool) -> ListedProgram:
    module = instructions = flops = peak = None
    try:
        module = entry.read(False).module
        instructions = sum(map(len, module.computations))
        counted = stats(module)
        flops, peak = counted.flops, counted.peak_memory
    except HloError as error:
        note = f"it is listed without figures: {error.message}"
        warnings.warn(HloWarning(note, file=entry.file), stacklevel=2)
    history = tuple(_history(compilations, module if flops is not None else None, in_depth))
    recordings = list(filter(None, (each.recording() for each in compilations)))
    return ListedProgram(
        entry.compilation.program,
        len(history),
        sum(each.calls for each in history),
        tuple(entry.compilation.stage_names),
        instructions,
        flops,
        peak,
        sum(each.seconds / each.devices for each in recordings) if recordings else None,
        entry.file,
        history,
    )


def _history(
    compilations: Sequence[Compilation], last: Module | None, in_depth: bool
) -> Iterator[ListedCompilation]:
    comparing = Recompilations(last)
    for at, (before, each) in enumerate(zip([None, *compilations], compilations)):
        change = None
        if before and before.host == each.host:
            is_late = at >= len(compilations) - _COMPARED
            change = comparing.change(before, each, in_depth=in_depth or is_late)
        calls = len({entry.call for entry in each.calls})
        if each.recording() and (found := measurement(each.stages[-1].read(False).module)):
            calls = round(found.runs)
        yield ListedCompilation(each.number, each.host, calls, tuple(each.stage_names), change)
