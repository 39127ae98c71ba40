"""Reading a path that may hold many modules: which is meant, and what to say of the choice."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from hlokit.errors import UsageError, shorten
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.catalog import Compilation, Entry, catalog
from hlokit.formats.dumps.choosing import Choice, choose, choose_runs, named
from hlokit.formats.dumps.folders import hlo_files, is_folder
from hlokit.formats.files import blaming, display_name
from hlokit.formats.overwriting import Rewrite, refuse_losses
from hlokit.formats.reading import parts_of
from hlokit.formats.saving import bare_if_empty, format_for, serialize
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot


@dataclasses.dataclass(frozen=True)
class Reading:
    """The arguments of `load`. It tells `note` what it picked, and keeps `output` off an input."""

    legacy: bool = False
    lenient: bool = False
    choice: Choice = dataclasses.field(default_factory=Choice)
    note: Callable[[str], None] = lambda message: None
    output: str | None = None
    rewrite: Rewrite | None = None  # of a command that writes back what it reads

    @property
    def keywords(self) -> dict[str, Any]:
        """For a function that takes those of `load`."""
        return {"legacy": self.legacy, "lenient": self.lenient, **self.choice._asdict()}

    def module(self, path: StrPath) -> Module:
        return self.entry(path).read(False).module

    def snapshot(self, path: StrPath) -> Snapshot:
        return self.entry(path, with_data=True).read(True)

    def beside(self, path: str, other: str | None) -> Reading:
        """For one of two inputs. The choice does not bind a lone module beside a dump."""
        if other and self.choice.is_made and self._is_lone(path) and not self._is_lone(other):
            return dataclasses.replace(self, choice=Choice())
        return self

    def unoptimized(self, path: StrPath) -> Reading:
        """For the compiler's input, which is no folder's default stage."""
        if not is_folder(path) or self.choice.stage:
            return self
        return dataclasses.replace(self, choice=self.choice._replace(stage="before"))

    def pair(self, old: str, new: str) -> tuple[Module, Module]:
        if old == new == "-":
            raise UsageError("only one of the modules can come from standard input")
        return self.beside(old, new).module(old), self.beside(new, old).module(new)

    def _is_lone(self, path: str) -> bool:
        return path == "-" or not (is_folder(path) or len(parts_of(path)) > 1)

    def entry(self, path: StrPath, *, with_data: bool = False) -> Entry:
        found = catalog(path, self.legacy, self.lenient)
        with blaming(display_name(path)):
            entry = choose(found, self.choice, with_data=with_data)
        self._spare(entry.file)
        self.announce(entry, found)
        return entry

    def rewriting(self, format: str | None = None) -> Reading:
        """For a command that saves what it read, in this format or that of the output's name."""

        def rewrite(snapshot: Snapshot) -> bytes:
            saved = bare_if_empty(snapshot)
            return b"".join(serialize(saved, format or format_for(self.output or "", saved)))

        return dataclasses.replace(self, rewrite=rewrite)

    def _spare(self, file: str) -> None:
        refuse_losses(self.output, file, self.rewrite, self.legacy)

    def runs(self, path: StrPath) -> tuple[list[Entry], bool]:
        """As `choose_runs`."""
        found = catalog(path, self.legacy, self.lenient)
        with blaming(display_name(path)):
            entries, is_in_order = choose_runs(found, self.choice)
        first = entries[0]
        self._spare(first.file)
        is_picked = self.choice.module is not None or self.choice.call is not None
        if len(entries) == 1:
            self.announce(first, found)
        elif is_picked and first.call:
            self.note(
                f"running the calls of {first.compilation.label}, from call {first.call}; "
                "`hlo ls` with --module lists the earlier compilations"
            )
        elif not (is_picked or is_in_order) and first.compilation.is_dumped and first.call == 0:
            self.note(
                "the times of the files are lost, so the calls go in the order of compilation"
            )
        if not is_picked and any(each.compilation.is_dumped for each in entries):
            self._note_uncalled(found, entries)
        return entries, is_in_order

    def _note_uncalled(self, found: list[Compilation], entries: list[Entry]) -> None:
        run = {each.compilation for each in entries}
        if left := dict.fromkeys(each.program for each in found if each not in run):
            lacking = "call or no such stage" if self.choice.stage else "call"
            names = shorten(", ".join(left), 120)
            self.note(f"compilations with no recorded {lacking} are not run, of {names}")

    def files(self, paths: Iterable[StrPath]) -> list[str]:
        """For a command that takes every module, unless one is chosen."""
        return list(map(str, paths)) if self.choice.is_made else expand(paths)

    def modules(self, path: str) -> list[Module]:
        """Of one of `files`."""
        if self.choice.is_made:
            return [self.module(path)]
        self._spare(path)
        return [part.read(False).module for part in parts_of(path, self.legacy, self.lenient)]

    def announce(self, entry: Entry, among: list[Compilation]) -> None:
        if sum(len(each.entries) for each in among) == 1:
            return
        picked = entry.compilation
        said = f"{picked.label}.{picked.name} in {entry.file}" if entry.is_part else entry.file
        if entry.call is not None:
            said += f", call {entry.call}"
        fitting = named(among, self.choice.module)
        others = [e for e in fitting if (e.host, e.program) == (picked.host, picked.program)]
        if entry.is_part and picked.is_dumped and not picked.recording():
            said += " (which did not run in this profile, so has no times)"
        elif any(each.program != picked.program for each in fitting):
            said += " (the program that took the most time; --module picks another)"
        elif len(others) > 1 and self.choice.call is None:
            said += f" (the last of {len(others)} compilations)"
        self.note(f"reading {said}")


def expand(paths: Iterable[StrPath]) -> list[str]:
    """The paths, with each folder replaced by the HLO files in it."""
    return [
        str(file) for path in paths for file in (hlo_files(path) if is_folder(path) else [path])
    ]
