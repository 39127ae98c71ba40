"""The arrays that are alive at one step, and like ones folded into groups."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from hlokit.analysis.folding import folded, unnumbered
from hlokit.analysis.place import Place
from hlokit.analysis.source_lines import file_and_line
from hlokit.formats.text.shape_printer import format_shape
from hlokit.inspection.memory_use.origins import Kind
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.shape import Shape

By = Literal["array", "line", "scope"]
_Trait = TypeVar("_Trait")


class LiveArray(NamedTuple):
    """One array in memory."""

    instruction: Instruction  # that makes it, or the loop whose state it is
    shape: Shape
    bytes: int  # with its padding
    padding: int  # the bytes that only fill up tiles
    kind: Kind  # "saved" is made by a forward pass and read by a backward pass
    source: Frame | None  # the user's line that computes what it holds
    scope: str
    path: str | None  # of the argument or output that it is, or is a copy of
    steps: range  # at which it is alive
    place: Place | None = None  # of the instruction that `source` and `scope` describe


class ArrayGroup(NamedTuple):
    """Like arrays. A field is None where they differ in it, and `*` marks numbers that differ."""

    arrays: tuple[LiveArray, ...]
    shape: Shape | None
    bytes: int
    padding: int
    kind: Kind | None
    source: Frame | None
    scope: str
    path: str | None

    def to_json(self) -> dict[str, Any]:
        """As a row of `hlo memory --json`."""
        return {
            "bytes": self.bytes,
            "padding_bytes": self.padding,
            "count": len(self.arrays),
            "shape": self.shape and format_shape(self.shape),
            "kind": self.kind,
            "source": file_and_line(self.source),
            "scope": self.scope,
            "path": self.path,
            "instructions": [each.instruction.name for each in self.arrays],
        }


class MemoryChange(NamedTuple):
    """A group of arrays that takes more or less memory in one module than in another."""

    old: ArrayGroup | None
    new: ArrayGroup | None
    bytes: int  # the growth


def _likeness(array: LiveArray) -> tuple[Hashable, ...]:
    scope, path = unnumbered(array.scope), unnumbered(array.path or "")
    return array.kind, array.shape.plain, array.padding, scope, path


_KEYS: dict[By, Callable[[LiveArray], Hashable]] = {
    "array": lambda each: (_likeness(each), each.source),
    "line": lambda each: each.source or each.kind,
    "scope": lambda each: each.scope or (each.kind,),
}


def grouped(arrays: Iterable[LiveArray], by: By) -> tuple[ArrayGroup, ...]:
    if by not in _KEYS:
        raise ValueError(f"by must be one of {', '.join(_KEYS)}, not {by!r}")
    groups: dict[Hashable, list[LiveArray]] = {}
    for each in arrays:
        groups.setdefault(_KEYS[by](each), []).append(each)
    return tuple(sorted(map(_group, groups.values()), key=lambda each: -each.bytes))


def _group(arrays: list[LiveArray]) -> ArrayGroup:
    return ArrayGroup(
        tuple(arrays),
        arrays[0].shape if _shared(each.shape.plain for each in arrays) else None,
        sum(each.bytes for each in arrays),
        sum(each.padding for each in arrays),
        _shared(each.kind for each in arrays),
        _shared(each.source for each in arrays),
        folded(each.scope for each in arrays),
        folded(each.path or "" for each in arrays) or None,
    )


def _shared(traits: Iterable[_Trait]) -> _Trait | None:
    distinct = set(traits)
    return distinct.pop() if len(distinct) == 1 else None


def changes(old: Sequence[LiveArray], new: Sequence[LiveArray], by: By) -> tuple[MemoryChange, ...]:
    before, after = ({_KEYS[by](g.arrays[0]): g for g in grouped(each, by)} for each in (old, new))
    # An edit moves the lines below it, so what is left is paired whatever its line.
    left: dict[Hashable, list[ArrayGroup]] = {}
    for key, group in before.items():
        if key not in after:
            left.setdefault(_wherever(group), []).append(group)
    pairs: list[tuple[ArrayGroup | None, ArrayGroup | None]] = []
    for key, group in after.items():
        moved = left.get(_wherever(group)) if key not in before and by != "scope" else None
        pairs.append((moved.pop(0) if moved else before.get(key), group))
    pairs += ((group, None) for groups in left.values() for group in groups)
    found = (MemoryChange(a, b, (b.bytes if b else 0) - (a.bytes if a else 0)) for a, b in pairs)
    return tuple(sorted((each for each in found if each.bytes), key=lambda each: -abs(each.bytes)))


def _wherever(group: ArrayGroup) -> Hashable:
    return _likeness(group.arrays[0]), group.source and group.source.function
