"""`list_programs`: what a dump holds, by program."""

from __future__ import annotations

import itertools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hlokit.analysis.measured import measurement
from hlokit.errors import HloError, HloWarning, UsageError, shorten
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.catalog import Compilation, Entry, catalog
from hlokit.formats.dumps.choosing import Choice, choose, named
from hlokit.formats.dumps.names import AFTER, BEFORE
from hlokit.formats.files import blaming, display_name
from hlokit.inspection.recompilations import Recompilations
from hlokit.inspection.statistics import stats
from hlokit.ir.module import Module
from hlokit.reports import ListReport, Paragraph, Section, Table
from hlokit.units import counted, format_bytes, format_count, format_seconds

ORDERS = {
    "flops": "flops",
    "memory": "peak_bytes",
    "instructions": "instructions",
    "compilations": "compilations",
    "calls": "calls",
    "time": "seconds",
}
_SHORT_STAGES = {BEFORE: "before", AFTER: "after"}
_CHANGES_SHOWN, _SMALL = 3, 30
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


class Programs(ListReport[ListedProgram]):
    """The report of `list_programs`, and the list of its programs. It shows the costliest first."""

    _top = 0

    def __init__(self, programs: Iterable[ListedProgram], in_depth: bool) -> None:
        super().__init__(programs)
        self._in_depth, self._is_ranked = in_depth, False

    def ranked(self, by: str | None = None) -> Programs:
        """A copy in the order of `hlo ls --sort`: by default FLOPs, or a profile's time."""
        by = by or ("time" if any(each.seconds for each in self) else "flops")
        if by not in (known := (*ORDERS, "name", "order")):
            raise UsageError(f"programs are ranked by {', '.join(known)}, not by '{by}'")
        ranked = Programs(self, self._in_depth)
        ranked._is_ranked = True
        if by == "name":
            ranked.sort(key=lambda each: each.module)
        elif by in ORDERS:
            ranked.sort(key=lambda each: -(getattr(each, ORDERS[by]) or 0))
        return ranked

    def _data(self, top: int | None) -> list[ListedProgram]:
        return (self if self._is_ranked else self.ranked())[:top]

    def _sections(self, top: int | None) -> Iterator[Section]:
        shown = self._data(top)
        yield _table(shown)._replace(total=len(self))
        details = _each_compilation if self._in_depth else _last_changes
        yield [line for each in shown for line in details(each)]
        history = [each for program in self for each in program.history]
        total = [counted(len(self), "program"), counted(len(history), "compilation")]
        if calls := sum(each.calls for each in history):
            total.append(counted(calls, "call"))
        if len(hosts := {each.host for each in history}) > 1:
            total.append(f"summed over {shorten(', '.join(sorted(hosts)), 120)}")
        yield Paragraph(", ".join(total), hang=2)


def list_programs(
    path: StrPath,
    legacy: bool = False,
    lenient: bool = False,
    *,
    module: str | None = None,
    stage: str | None = None,
    call: int | None = None,
) -> Programs:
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
    in_depth = module is not None
    return Programs((_listed(*each, in_depth=in_depth) for each in chosen), in_depth)


def _listed(compilations: Sequence[Compilation], entry: Entry, *, in_depth: bool) -> ListedProgram:
    module = instructions = flops = peak = None
    try:
        module = entry.read(False).module
        instructions = sum(map(len, module.computations))
        costs = stats(module)
        flops, peak = costs.flops, costs.peak_memory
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


def _table(programs: Sequence[ListedProgram]) -> Table:
    names = Counter(each.module for each in programs)
    common = os.path.commonpath([os.path.dirname(each.file) for each in programs] or [""]) or "."
    columns: dict[str, Callable[[ListedProgram], str]] = {
        "module": lambda p: shorten(p.module, 40),
        "compiled": lambda p: f"{p.compilations:,}",
        "calls": lambda p: _figure(p.calls or None, "{:,}".format),
        "time": lambda p: _figure(p.seconds, format_seconds),
        "stages": lambda p: _figure(len(p.stages) or None, str),
        "instr.": lambda p: _figure(p.instructions, "{:,}".format),
        "FLOPs": lambda p: _figure(p.flops, format_count),
        "peak": lambda p: _figure(p.peak_bytes, format_bytes),
        "file": lambda p: os.path.relpath(p.file, common) if names[p.module] > 1 else "",
    }
    cells = {heading: list(map(cell, programs)) for heading, cell in columns.items()}
    if any(each.seconds for each in programs):
        del cells["stages"]  # a profile has one
    cells = {heading: column for heading, column in cells.items() if set(column) - {"", "-"}}
    right = [at for at, heading in enumerate(cells) if heading not in ("module", "file")]
    return Table(list(cells), list(zip(*cells.values())), right)


def _figure(value: Any, show: Callable[[Any], str]) -> str:
    return "-" if value is None else show(value)


def _last_changes(program: ListedProgram) -> Iterator[Paragraph]:
    """Of the few instructions that JAX compiles for an op outside `jit`, one change is enough."""
    changed = [each for each in program.history if each.change]
    changed = [each for each in changed if each.host == changed[-1].host]
    alike = [list(run) for _, run in itertools.groupby(changed, lambda each: each.change)]
    shown = alike[-(_CHANGES_SHOWN if (program.instructions or 0) > _SMALL else 1) :]
    head = f"{program.module}, compiled {len(changed) + 1:,} times"
    if len(shown) == 1:
        which = "; the last change" if alike[1:] else ""
        yield Paragraph(f"{head}{which}: {changed[-1].change}", hang=4)
    elif shown:
        yield Paragraph(f"{head}; the last changes:" if alike != shown else f"{head}:", hang=2)
        for first, *others in shown:
            span = f"{first.number} to {others[-1].number}" if others else first.number
            yield Paragraph(f"at {span}, {first.change}", indent=2, hang=2)


def _each_compilation(program: ListedProgram) -> Iterator[Paragraph]:
    has_hosts = len({each.host for each in program.history}) > 1
    for each in program.history:
        name = program.module if each.number is None else f"compilation {each.number}"
        place = f" in {each.host}" if has_hosts else ""
        listed = [_SHORT_STAGES.get(x, x) for x in each.stages if not x[0].isdigit()]
        if passes := len(each.stages) - len(listed):
            listed.append(f"{passes:,} between passes")
        stages = f"stages {', '.join(listed)}" if listed else "no stage is stated"
        yield Paragraph(f"{name}{place}: {counted(each.calls, 'call')}; {stages}", hang=4)
        if each.change:
            yield Paragraph(each.change, indent=2, hang=2)
