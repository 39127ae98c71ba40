"""`diff`: pairs computations through their callers, and checks every pair of instructions."""

from __future__ import annotations

import warnings
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hlokit.analysis.place import Call, Place
from hlokit.errors import HloWarning
from hlokit.formats.sources import Source, as_module
from hlokit.inspection.difference.changes import Change, Draft, Part, fold
from hlokit.inspection.difference.labels import Labels, settings
from hlokit.inspection.difference.matching import match
from hlokit.inspection.difference.pairings import Pairing, Way
from hlokit.inspection.difference.wording import (
    SIGNS,
    coloured,
    contrast,
    contrast_attributes,
    contrast_shapes,
    describe_change,
    headline,
)
from hlokit.ir.computation import Computation
from hlokit.ir.equality import PROVENANCE
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import MODULE_ATTRIBUTES, Module
from hlokit.ir.shape import Shape
from hlokit.reports import Lines, Report, Section
from hlokit.units import counted

_CHANNELS = "channels"  # the cause of a new channel id: they are handed out in sequence
_SIGNATURE = "signature"  # the cause of a header that describes other parameters or results
_ABOUT_SIGNATURE = ("entry_computation_layout", "input_output_alias", "buffer_donor", "allow_spmd")
_NAMES_SHOWN = 6
_CALLERS_KEPT = 32
_WAYS_SHOWN = 3
_Parts = tuple[Part | None, Part | None]


@dataclass(frozen=True, repr=False)
class Diff(Report):
    """How one module differs from another."""

    changes: tuple[Change, ...]
    _pairings: Mapping[_Parts, list[Pairing]] = field(default_factory=dict, compare=False)
    _top = 0  # they are no ranking, so the first say no more than the rest

    @property
    def same(self) -> bool:
        """Whether no difference was found."""
        return not self.changes

    def places(self, change: Change) -> list[Place]:
        """Where a change's instruction is: once for each caller in whose call it changed."""
        subject = change.subject
        if not isinstance(subject, Instruction):
            return []
        paths = [each.old if change.new is None else each.new for each in self._ways(change)]
        return [Place(subject, each) for each in dict.fromkeys(paths)] or [Place(subject)]

    def paths(self, change: Change) -> list[tuple[Call, ...]]:
        """The calls in the new module that lead to a change, or to where it was removed."""
        return list(dict.fromkeys(each.new for each in self._ways(change)))

    def _ways(self, change: Change) -> list[Way]:
        pairings = self._pairings.get((change.old, change.new), ())
        return [way for each in pairings for way in each.ways]

    def _sections(self, top: int | None) -> Iterator[Section]:
        lines, last = [], None
        for change in self.changes[:top]:
            subject = change.subject
            if isinstance(subject, Instruction) and (heading := self._heading(change)) != last:
                last = heading
                lines.append(f"in {heading or subject._owner().name}:")
            first, *rest = describe_change(change, self.places(change)).split("\n")
            lines += coloured(change, first), *rest
        counts: Counter[str] = Counter(change.kind for change in self.changes)
        summary = ", ".join(f"{counts[kind]} {kind}" for kind in SIGNS if counts[kind])
        if top and len(self.changes) > top:
            summary += f", of which these are the first {top:,}; --top 0 lists all"
        yield Lines([*lines, summary or "the modules are the same"])

    def _heading(self, change: Change) -> str:
        ways = self._ways(change)
        shown = (each.new[-_CALLERS_KEPT:] for each in ways[:_WAYS_SHOWN])
        named = ", ".join(" > ".join(call.caller.name for call in each) for each in shown)
        return named + (f" and {len(ways) - _WAYS_SHOWN:,} more" if len(ways) > _WAYS_SHOWN else "")

    def _data(self, top: int | None) -> Any:
        return {"same": self.same, "changes": list(map(self._change_data, self.changes[:top]))}

    def _change_data(self, change: Change) -> dict[str, Any]:
        return change._asdict() | {
            "old": change.old and _part_data(change.old),
            "new": change.new and _part_data(change.new),
            "callers": [each.name for each in change.callers],
            "places": self.places(change),
            "consequences": list(map(self._change_data, change.consequences)),
        }


def _part_data(part: Part) -> dict[str, Any]:
    found = {"type": type(part).__name__.lower(), "name": part.name, "text": headline(part)}
    if not isinstance(part, Instruction):
        return found
    return {**found, "computation": part.parent and part.parent.name, "stack": Place(part).stack}


def diff(old: Source, new: Source) -> Diff:
    """Matches two modules by structure, whatever their names, order and metadata."""
    old, new = as_module(old), as_module(new)
    comparer = _Comparer(old, new)
    result = Diff(fold(comparer.drafts), comparer.pairings)
    literals = (each.attributes.get("literal") for each in new.instructions())
    if result.same and (count := sum(bool(each and each.is_elided) for each in literals)):
        message = f"the dumps leave out the data of {counted(count, 'constant')}"
        hint = "which may differ: dump with --xla_dump_large_constants"
        warnings.warn(HloWarning(f"{message}, {hint}", file=new.source.file), stacklevel=2)
    return result


class _Task(NamedTuple):
    old: Computation
    new: Computation
    callers: tuple[Instruction, ...] = ()  # in the new module
    old_caller: Instruction | None = None
    is_permuted: bool = False  # whether the caller hands over its operands in another order
    outer: Pairing | None = None  # that holds the callers


class _Comparer:
    def __init__(self, old: Module, new: Module) -> None:
        self.drafts: list[Draft] = []
        self._labels = Labels(old, new)
        self._tasks: deque[_Task] = deque()
        self.pairings: dict[_Parts, list[Pairing]] = {}  # in which each draft was found
        self._seen: dict[tuple[Computation, Computation], Pairing] = {}
        self._header(old, new)
        if old.computations and new.computations:
            self._tasks.append(_Task(old.entry, new.entry))
            self._unused(_uncalled(old), _uncalled(new))
        else:
            self._unused(list(old.computations), list(new.computations))
        while self._tasks:
            task = self._tasks.popleft()
            if task[:2] not in self._seen and not self._labels.surely_same(task.old, task.new):
                self._seen[task[:2]] = Pairing(task.old, task.new)
                self._computation(task)
            if task.outer and task.old_caller and (pairing := self._seen.get(task[:2])):
                pairing.callers.append((task.outer, task.old_caller, task.callers[-1]))

    def _keep(self, draft: Draft, *pairings: Pairing) -> None:
        if draft.details:
            self.drafts.append(draft)
            self.pairings[draft.old, draft.new] = list(pairings)

    def _header(self, old: Module, new: Module) -> None:
        draft = Draft(old, new)
        for name, detail in contrast_attributes(_header(old), _header(new), MODULE_ATTRIBUTES):
            if _can_tell(old, name) and _can_tell(new, name):
                draft.note(detail, [_SIGNATURE] if name.startswith(_ABOUT_SIGNATURE) else [])
        self._keep(draft)

    def _unused(self, olds: list[Computation], news: list[Computation]) -> None:
        """Nothing calls these, so they pair by outline, and failing that by signature."""
        for key in (self._labels.outline.get, lambda each: len(each) and each.program_shape):
            waiting: dict[Hashable, deque[Computation]] = {}
            for each in news:
                waiting.setdefault(key(each), deque()).append(each)
            pairs = {each: found.popleft() for each in olds if (found := waiting.get(key(each)))}
            self._tasks += (_Task(*pair) for pair in pairs.items())
            olds = [each for each in olds if each not in pairs]
            news = [each for found in waiting.values() for each in found]
        # One whose only caller was added or removed follows from that.
        self.drafts += (Draft(each, None, causes=self._outlines([each])) for each in olds)
        self.drafts += (Draft(None, each, causes=self._outlines([each])) for each in news)

    def _outlines(self, computations: Sequence[Computation]) -> list[Hashable]:
        return [("outline", self._labels.outline[each]) for each in computations]

    def _computation(self, task: _Task) -> None:
        old, new, callers = task[:3]
        pairing = self._seen[old, new]
        numbered = len(old.parameters) == len(new.parameters) and not task.is_permuted
        pairs = match(old, new, self._labels, numbered=numbered)
        earlier = {after: before for before, after in pairs.items()}
        start, exact = len(self.drafts), self._labels.exact
        for each in old.instructions:
            if each not in pairs:
                self._alone(Draft(each, None, callers), each, pairing)
        for after in new.instructions:
            if (before := earlier.get(after)) is None:
                self._alone(Draft(None, after, callers), after, pairing)
                continue
            expected = tuple(map(pairs.get, before.operands))
            if (
                exact[before] != exact[after]
                or expected != after.operands
                or before.control_predecessors
                or after.control_predecessors
            ):
                draft = Draft(before, after, callers)
                _operation(draft, before, after, task)
                _edges(draft, before, after, pairs, earlier)
                self._keep(draft, pairing)
            if before.op.calls:
                is_permuted = expected != after.operands and set(expected) == set(after.operands)
                way = (*callers[-_CALLERS_KEPT:], after)
                called = zip(before.called_computations, after.called_computations)
                self._tasks += (_Task(*pair, way, before, is_permuted, pairing) for pair in called)
        draft = Draft(old, new, callers)
        if len(old) and len(new) and pairs.get(old.root) is not new.root:
            lonely = _unpaired(old.root, new.root, pairs, earlier)
            draft.note(contrast("root", old.root.name, new.root.name), lonely)
        for name in ("execution_thread", "backend_config"):
            if getattr(old, name) != getattr(new, name):
                draft.note(contrast(name, repr(getattr(old, name)), repr(getattr(new, name))))
        self._keep(draft, pairing)
        if new.parent and new is new.parent.entry and len(old) and len(new):
            for found in self.drafts[start:] if old.program_shape != new.program_shape else ():
                found.effects.append(_SIGNATURE)

    def _alone(self, draft: Draft, instruction: Instruction, pairing: Pairing) -> None:
        """It is reported once, though its computation may be compared with several."""
        pairings = self.pairings.setdefault((draft.old, draft.new), [])
        pairings.append(pairing)
        if len(pairings) == 1:
            draft.effects += self._outlines(instruction.called_computations)
            if "channel_id" in instruction.attributes:
                draft.effects.append(_CHANNELS)
            if instruction.opcode == "parameter":
                draft.effects.append(("parameters", pairing.new))
            self.drafts.append(draft)


def _header(module: Module) -> dict[str, Any]:
    header = {name: module[name] for name in MODULE_ATTRIBUTES if name not in PROVENANCE}
    if module.computations and len(module.entry):
        header["entry_computation_layout"] = (
            header["entry_computation_layout"] or module.entry.program_shape
        )
    for name in ("input_output_alias", "buffer_donor"):
        header[name] = tuple(sorted(header[name]))
    return header


def _can_tell(module: Module, name: str) -> bool:
    """A proto has no place for some of the compiler's options that a text header lists."""
    is_proto = module.source.file is not None and not module.source.text
    return not is_proto or not name.startswith("allow_spmd") or name in module.attributes


def _uncalled(module: Module) -> list[Computation]:
    """Besides the entry, the computations from which all others can be reached."""
    reached, found = set(module.reachable()), []
    if len(reached) < len(module.computations):
        for computation in reversed(module.post_order()):
            if computation not in reached:
                found.append(computation)
            reached.update(computation.callees)
    return found[::-1]


def _operation(draft: Draft, old: Instruction, new: Instruction, task: _Task) -> None:
    if old.opcode != new.opcode:
        draft.note(contrast("opcode", old.opcode, new.opcode))
    if old.shape is not new.shape:
        ways = set() if new.shape.is_tuple else _ways(old.shape, new.shape)
        sources = _sources(old, new, task)
        causes = [
            q for p, q in sources if p.shape is not q.shape and ways <= _ways(p.shape, q.shape)
        ]
        if len(old.operands) != len(new.operands):
            causes += new.operands
        draft.note(contrast_shapes(old.shape, new.shape), causes)
    declared = {**old.op.attributes, **new.op.attributes}
    for name, detail in contrast_attributes(settings(old), settings(new), declared):
        draft.note(detail, _renumbering(name, old, new, task) if old.op is new.op else ())
        if name == "channel_id":
            draft.effects.append(_CHANNELS)
    counts = len(old.called_computations), len(new.called_computations)
    if counts[0] != counts[1]:
        draft.note(contrast("called computations", *counts))


def _ways(old: Shape, new: Shape) -> set[str]:
    """In which respects two shapes differ."""
    if old.is_tuple or new.is_tuple:
        return {"type", "sizes", "layout"}
    ways = {"type"} if old.element_type is not new.element_type else set()
    if (old.dimensions, old.dynamic) != (new.dimensions, new.dynamic):
        return ways | {"sizes", "layout"}
    return ways | {"layout"} if old.layout != new.layout else ways


def _sources(
    old: Instruction, new: Instruction, task: _Task
) -> Iterator[tuple[Instruction, Instruction]]:
    """The pairs whose shapes decide the shape of this pair."""
    yield from zip(old.operands, new.operands)
    for before, after in zip(old.called_computations, new.called_computations):
        if len(before) and len(after):
            yield before.root, after.root
    if new.opcode == "parameter" and task.old_caller is not None:
        yield from zip(task.old_caller.operands, task.callers[-1].operands)


def _renumbering(name: str, old: Instruction, new: Instruction, task: _Task) -> list[Hashable]:
    """What may have shifted a number, where the attribute is one."""
    if name == "channel_id" and None not in (old[name], new[name]):
        return [_CHANNELS]
    if name == "number":
        return [("parameters", task.new), *(task.callers[-1:] if task.is_permuted else ())]
    if name == "index" and old.operands and new.operands:
        growth = len(new.operands[0].shape.tuple_shapes) - len(old.operands[0].shape.tuple_shapes)
        if min(growth, 0) <= new[name] - old[name] <= max(growth, 0):
            return [new.operands[0]]
    return []


_Pairs = dict[Instruction, Instruction]


def _edges(
    draft: Draft, old: Instruction, new: Instruction, pairs: _Pairs, earlier: _Pairs
) -> None:
    if len(old.operands) == len(new.operands):
        for position, (p, q) in enumerate(zip(old.operands, new.operands)):
            if pairs.get(p) is not q:
                detail = contrast(f"operand {position}", pairs.get(p, p).name, q.name)
                draft.note(detail, _unpaired(p, q, pairs, earlier))
    else:
        _lists(draft, "operands", old.operands, new.operands, pairs, earlier)
    before, after = old.control_predecessors, new.control_predecessors
    if set(map(pairs.get, before)) != set(after):
        _lists(draft, "control predecessors", before, after, pairs, earlier)


def _lists(
    draft: Draft,
    what: str,
    old: Sequence[Instruction],
    new: Sequence[Instruction],
    pairs: _Pairs,
    earlier: _Pairs,
) -> None:
    before, after = Counter(pairs.get(each, each) for each in old), Counter(new)
    lost, gained = list(before - after), list(after - before)
    words = [
        f"{verb} {', '.join(each.name for each in some[:_NAMES_SHOWN])}"
        + (", ..." if len(some) > _NAMES_SHOWN else "")
        for verb, some in (("without", lost), ("with", gained))
        if some
    ]
    lonely = [each for each in (*lost, *gained) if each not in earlier]
    detail = f"{contrast(what, len(old), len(new))}, {' and '.join(words)}"
    draft.note(detail, lonely if len(lonely) == len(lost) + len(gained) else ())


def _unpaired(
    old: Instruction, new: Instruction, pairs: _Pairs, earlier: _Pairs
) -> list[Instruction]:
    """An edge that now comes from an added instruction, or came from a removed one, follows."""
    return [each for each, paired in ((new, earlier), (old, pairs)) if each not in paired]
