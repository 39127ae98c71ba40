"""What a folder, a profile or a file holds, by compilation and call. No module is read for this."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hlokit.errors import HloError
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.folders import hlo_files, is_folder
from hlokit.formats.dumps.names import AFTER, BEFORE, FileName, program_name, read_name, stage_order
from hlokit.formats.dumps.signatures import stated_signature
from hlokit.formats.files import display_name
from hlokit.formats.proto.envelopes import Envelope
from hlokit.formats.reading import Part, parts_of
from hlokit.ir.recording import Recording
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot

_RECORDED = {Envelope.SNAPSHOT: AFTER, Envelope.UNOPTIMIZED: BEFORE, Envelope.STREAMED: BEFORE}


@dataclasses.dataclass(eq=False)
class Entry:
    """One module that can be read: a stage of a compilation, or a recorded call of it."""

    file: str
    read: Callable[[bool], Snapshot]  # with its arguments and result, or without
    compilation: Compilation
    stage: str | None
    run: int | None  # of a recorded call: it rises within the compilation
    written: int  # the file's time
    size: int
    is_part: bool  # its file holds other modules too
    call: int | None = None  # among those of its program and host, from 0

    @property
    def title(self) -> str:
        return self.compilation.program + ("" if self.call is None else f", call {self.call}")


@dataclasses.dataclass(eq=False)
class Compilation:
    name: str  # of the module
    label: str  # which tells it from the others of its host
    number: int | None  # it rises from one compilation to the next, where their order is known
    host: str  # the subfolder or file of the process that made it
    is_dumped: bool  # by XLA or its profiler, and not saved by someone
    recording: Callable[[], Recording | None]  # what a profile saw of it
    stages: list[Entry] = dataclasses.field(default_factory=list)
    calls: list[Entry] = dataclasses.field(default_factory=list)

    @property
    def program(self) -> str:
        return program_name(self.name)

    @property
    def entries(self) -> list[Entry]:
        return [*self.stages, *self.calls]

    @property
    def stage_names(self) -> list[str]:
        return sorted({each.stage for each in self.entries if each.stage}, key=stage_order)


def catalog(path: StrPath, legacy: bool = False, lenient: bool = False) -> list[Compilation]:
    """By host, and then in the order of compilation."""
    shelf = _Shelf(legacy, lenient)
    if is_folder(path):
        for file in hlo_files(path):
            shelf.add_from_folder(file, file.parent.relative_to(path))
    else:
        file_name = display_name(path)
        shelf.add_parts(file_name, parts_of(path, legacy, lenient), Path(), 0)
    found = sorted(
        _with_calls_joined(list(shelf.compilations.values())),
        key=lambda each: (each.host, each.number or 0),
    )
    for each in found:
        # Of one stage the proto comes last, and wins: it has every constant, and the buffers.
        each.stages.sort(key=lambda entry: (stage_order(entry.stage), ".pb" in entry.file[-6:]))
        _sort_calls(each.calls)
    counts: Counter[object] = Counter()
    for entry in in_order_of_execution(each.calls for each in found)[0]:
        # A call may be recorded twice, before and after optimization.
        key = entry.compilation.host, entry.compilation.program, entry.stage
        entry.call = counts[key]
        counts[key] += 1
    return found


def in_order_of_execution(of_each: Iterable[list[Entry]]) -> tuple[list[Entry], bool]:
    """The calls of each compilation in one list by host, and whether their order is known.

    Only the files' times tell that order. A copy that lost them shows in times that go against
    the numbers in the names, and the calls then go by compilation.
    """
    ordered: list[Entry] = []
    is_known = True
    for _, of_host in itertools.groupby(filter(None, of_each), lambda e: e[0].compilation.host):
        called = list(of_host)
        calls = [entry for each in called for entry in each]
        pairs = (pair for each in called for pair in itertools.pairwise(each))
        if any(a.stage == b.stage and a.written > b.written for a, b in pairs) or (
            len(called) > 1 and len({each.written for each in calls}) == 1
        ):
            is_known = False
        else:
            calls.sort(key=lambda each: each.written)
        ordered += calls
    return ordered, is_known


def _with_calls_joined(found: list[Compilation]) -> list[Compilation]:
    """Gives each call that has only its module's name to a numbered compilation of that name."""
    numbered = defaultdict(list)
    for each in sorted((e for e in found if e.number is not None), key=lambda e: e.number or 0):
        numbered[each.host, each.name].append(each)
    taken = functools.cache(_parameters)
    for loose in (each for each in found if each.number is None and each.is_dumped):
        owners = numbered.get((loose.host, loose.name), [])
        for call in list(loose.calls):
            fitting = owners
            if len(owners) > 1:  # one name serves all the shapes of a function's input signature
                fitting = [e for e in owners if taken(e.entries[0].file) == taken(call.file)]
            if earlier := [e for e in fitting if e.entries[0].written <= call.written] or fitting:
                loose.calls.remove(call)
                call.compilation = earlier[-1]
                earlier[-1].calls.append(call)
    return [each for each in found if each.entries]


def _parameters(file: str) -> tuple[Shape, ...] | None:
    signature = stated_signature(file)
    return signature and tuple(each.plain for each in signature.parameters)


def _sort_calls(calls: list[Entry]) -> None:
    """The ids of runs are 32 bits with a sign, and may wrap around."""
    runs = [each.run or 0 for each in calls]
    wraps = bool(runs) and max(runs) - min(runs) > 2**31
    calls.sort(key=lambda e: (stage_order(e.stage), (e.run or 0) % 2**32 if wraps else e.run or 0))


class _Shelf:
    def __init__(self, legacy: bool, lenient: bool) -> None:
        self.compilations: dict[object, Compilation] = {}
        self._dialect = legacy, lenient

    def add_from_folder(self, path: Path, place: Path) -> None:
        file, named, status = str(path), read_name(path.name), path.stat()

        def read(with_data: bool) -> Snapshot:
            return parts_of(file, *self._dialect)[0].read(with_data)

        parts = [Part(named.module, read, status.st_size)]
        if not named.module:
            try:
                parts = parts_of(file, *self._dialect)
            except HloError:
                pass  # it is reported if it is read
            else:  # a folder's files are not all held in memory
                parts = [parts[0]._replace(read=read)] if len(parts) == 1 else parts
        self.add_parts(file, parts, place, status.st_mtime_ns)

    def add_parts(self, file: str, parts: list[Part], place: Path, written: int) -> None:
        for part, named in _described(os.path.basename(file), parts):
            name = part.name or named.module or named.stem
            in_profile = part.program_id is not None
            if is_part := in_profile or len(parts) > 1:
                host = place / os.path.basename(file)
            else:  # --xla_dump_hlo_to_subfolder writes to MODULE/HOST_PID/
                is_own = len(place.parts) > 1 and _letters(place.parts[-2]) == _letters(name)
                host = Path(*place.parts[:-2], place.name) if is_own else place
            is_dumped = in_profile or (
                len(parts) == 1 and (named.number is not None or bool(named.module))
            )
            fresh = Compilation(
                name, named.stem, named.number, str(host), is_dumped, part.recording
            )
            owner = self.compilations.setdefault((host, named.stem, name), fresh)
            entry = Entry(
                file, part.read, owner, named.stage, named.run, written, part.size, is_part
            )
            (owner.stages if named.run is None else owner.calls).append(entry)


def _described(name: str, parts: list[Part]) -> Iterator[tuple[Part, FileName]]:
    for position, part in enumerate(parts):
        if part.program_id is not None:
            named = FileName(f"module_{part.program_id:04}", part.program_id, stage=AFTER)
        elif len(parts) > 1:
            named = FileName(f"module_{position:04}", position)
        else:
            named = read_name(name)
        if part.envelope in _RECORDED and named.run is None:
            named = named._replace(stage=named.stage or _RECORDED[part.envelope], run=0)
        yield part, named


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
