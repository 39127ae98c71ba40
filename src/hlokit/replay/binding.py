"""Which array of the input files goes to which parameter: by name where keys name them, or else
in order."""

from __future__ import annotations

import collections
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlokit.analysis.paths import parameter_paths
from hlokit.errors import HloNote, RunError, shorten, suggestion
from hlokit.formats.arrays import ArrayFile
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape, ShapeIndex
from hlokit.ir.value import TOKEN, Array, leaves
from hlokit.units import counted

_PART = re.compile(r"""[^][./:'"\\]+""")
_NUMBERED = re.compile(r"\.\d+\Z")  # XLA makes a name unique so
_MOST_LISTED = 4


class Slot(NamedTuple):
    """An array that the module takes: a parameter, or a part of one that is a tuple."""

    parameter: Instruction
    path: str | None
    part: ShapeIndex
    shape: Shape

    @property
    def name(self) -> str:
        """A key that names it, here and in another compilation of the program."""
        stem = self.path or _NUMBERED.sub("", self.parameter.name)
        return stem + "".join(f"[{at}]" for at in self.part)

    def __str__(self) -> str:
        within = "".join(f"element {at} of " for at in reversed(self.part))
        name = self.path or repr(self.parameter.name)
        return f"{within}parameter {self.parameter['number']} ({name})"


class Given(NamedTuple):
    """An array in a file."""

    source: ArrayFile
    key: str | None
    array: Array

    def __str__(self) -> str:
        is_keyed = self.key is not None and self.source.snapshot is None
        file = self.source.file
        return f"'{shorten(self.key or '', 80)}' in {file}" if is_keyed else file


def slots_of(module: Module) -> list[Slot]:
    return [
        Slot(parameter, path, index, leaf)
        for parameter, path in zip(module.entry.parameters, parameter_paths(module))
        for index, leaf in parameter.shape.leaves()
        if leaf.is_array
    ]


def arrays_in(source: ArrayFile) -> list[Given]:
    arrays = [each for each in leaves(tuple(source.values)) if each is not TOKEN]
    pairs = zip(source.keys or (), source.values)  # an archive may hold tokens too
    keys: list[str | None] = [key for key, value in pairs if hasattr(value, "dtype")]
    if source.snapshot:
        keys = [each.name for each in slots_of(source.snapshot.module)]
    if len(keys) != len(arrays):
        keys = [None] * len(arrays)
    return [Given(source, *pair) for pair in zip(keys, arrays)]


class Binder:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.slots = slots_of(module)
        self._named: dict[object, set[int]] = collections.defaultdict(set)
        for at, slot in enumerate(self.slots):
            for spelling in _spellings(slot):
                self._named[spelling].add(at)

    def bind(self, given: Sequence[Given], files: Sequence[str]) -> list[Given]:
        """One for each slot."""
        bound: dict[int, Given] = {}
        loose: list[Given] = []  # of the files that name no parameter
        strays: list[Given] = []  # of those that name some
        for source in dict.fromkeys(each.source for each in given):
            own = [each for each in given if each.source is source]
            places = self._places(own)
            unnamed = loose if all(at is None for at in places) else strays
            for each, at in zip(own, places):
                if at is None:
                    unnamed.append(each)
                elif (first := bound.setdefault(at, each)) is not each:
                    raise self._error(f"{first} and {each} are both for {self.slots[at]}")
        free = [at for at in range(len(self.slots)) if at not in bound]
        if strays and len(loose) < len(free):
            return self._in_order_too(given, bound, strays, free)
        if len(loose) != len(free):
            raise self._miscount(len(given) - len(strays), files, free[len(loose) :])
        if strays:
            unused = f"no parameter is named {listed([repr(each.key) for each in strays])}"
            note = HloNote(f"{unused}, so that data is not used", file=strays[0].source.file)
            warnings.warn(note, stacklevel=1)
        self._require_order(loose)
        bound.update(zip(free, loose))
        return [bound[at] for at in range(len(self.slots))]

    def _places(self, own: Sequence[Given]) -> list[int | None]:
        found = [self._fitting(each.key) for each in own]
        # A snapshot's names are a compiler's, so only a full set of them is more than chance.
        is_full = all(len(each) == 1 for each in found) and len({*map(min, found)}) == len(found)
        if own[0].source.snapshot and not is_full:
            return [None] * len(own)
        for each, fitting in zip(own, found):
            if len(fitting) > 1:
                slots = listed([str(self.slots[at]) for at in sorted(fitting)])
                raise self._error(f"{each} could be any of {slots}: give it the whole name")
        return [min(each, default=None) for each in found]

    def _fitting(self, key: str | None) -> set[int]:
        """The slots that it spells most nearly."""
        if key is None:
            return set()
        parts = tuple(_PART.findall(key))
        nearest = (self._named.get(each) for each in (key, ("whole", parts), ("end", parts)))
        return next(filter(None, nearest), set())

    def _in_order_too(
        self, given: Sequence[Given], bound: dict[int, Given], strays: list[Given], free: list[int]
    ) -> list[Given]:
        """A file with both kinds of key is taken only if order and names say the same."""
        if len(given) == len(self.slots) and all(given[at] is bound[at] for at in bound):
            self._require_order([each for at, each in enumerate(given) if at not in bound])
            return list(given)
        names = [self.slots[at].name for at in free]
        raise self._error(
            f"{strays[0]} names no parameter, though other keys there do"
            + (suggestion(strays[0].key or "", names) or f"; no key names {listed(names)}")
        )

    def _require_order(self, loose: Sequence[Given]) -> None:
        """Where a file keeps no order, only their dimensions stop arrays from changing places."""
        seen: dict[object, Given] = {}
        for each in loose:
            first = seen.setdefault((each.source, each.array.shape), each)
            if first is not each and not each.source.is_ordered:
                names = listed([slot.name for slot in self.slots])
                raise self._error(
                    f"{each} names no parameter, and a safetensors file keeps no order: "
                    f"the parameters are {names}"
                )

    def _miscount(self, got: int, files: Sequence[str], unfilled: Sequence[int]) -> RunError:
        count, missing = len(self.slots), [self.slots[at] for at in unfilled[:1]]
        noun = "array" if any(each.part for each in self.slots) else "argument"
        return self._error(
            f"'{self._module.name}' takes {counted(count, noun)}, "
            f"but got {got} from {listed(files)}"
            + "".join(f": {slot}, {slot.shape}, has no value" for slot in missing)
        )

    def _error(self, message: str) -> RunError:
        return RunError(message, file=self._module.source.file)


def _spellings(slot: Slot) -> Iterator[object]:
    """`params['dense']['kernel']` is also `params/dense/kernel`, and `dense.kernel`."""
    name, index = slot.parameter.name, tuple(map(str, slot.part))
    stems = (name, _NUMBERED.sub("", name), slot.path)
    for stem in filter(None, stems):
        yield "whole", (*_PART.findall(stem), *index)
    if not index:
        yield from filter(None, (name, slot.path))
    parts = (*_PART.findall(slot.path or ""), *index)
    for start in range(1, len(parts)):
        if not "".join(parts[start:]).isdigit():  # such keys only count the arrays
            yield "end", parts[start:]


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    shown = ", ".join(shorten(each, 80) for each in names[:_MOST_LISTED])
    return f"{shown} and {more:,} more" if more > 0 else shown
