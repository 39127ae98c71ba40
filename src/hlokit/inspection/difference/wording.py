"""How differences read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hlokit.analysis.place import Place
from hlokit.analysis.source_lines import short_line
from hlokit.errors import shorten
from hlokit.formats.text.attribute_printer import WRITERS
from hlokit.formats.text.literal_printer import format_literal
from hlokit.inspection.difference.changes import Change, Part
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.metadata import Frame
from hlokit.ir.op import Attribute, Kind
from hlokit.ir.shape import Shape
from hlokit.reports import styled

SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_COLOURS = {"added": "green", "removed": "red", "changed": "yellow"}
_CONSEQUENCES_SHOWN = 3
_WIDTH = 100


def contrast(what: str, old: object, new: object) -> str:
    """`what: old -> new`. Of long texts it shows the part where they begin to differ."""
    texts = str(old), str(new)
    if max(map(len, texts)) > _WIDTH:
        start = next((at for at, (p, q) in enumerate(zip(*texts)) if p != q), min(map(len, texts)))
        start = max(start - _WIDTH // 3, 0)
        texts = _excerpt(texts[0], start), _excerpt(texts[1], start)
    return f"{what}: {texts[0]} -> {texts[1]}"


def contrast_shapes(old: Shape, new: Shape) -> str:
    if old.is_tuple and new.is_tuple:
        if len(old.tuple_shapes) != len(new.tuple_shapes):
            return contrast("tuple elements", len(old.tuple_shapes), len(new.tuple_shapes))
        for (index, before), (_, after) in zip(old.leaves(), new.leaves()):
            if before is not after:
                return contrast(f"shape at {{{','.join(map(str, index))}}}", before, after)
    return contrast("shape", old, new)


def contrast_attributes(
    old: Mapping[str, Any], new: Mapping[str, Any], declared: Mapping[str, Attribute]
) -> Iterator[tuple[str, str]]:
    """The name of each attribute that differs, and how it does."""
    for name in {**old, **new}:
        before, after, kind = old.get(name), new.get(name), declared[name].kind
        if before == after:
            continue
        if kind is Kind.LITERAL:
            yield name, _contrast_literals(before, after)
        else:
            texts = ("unset" if each is None else WRITERS[kind](each) for each in (before, after))
            yield name, contrast(name, *texts)


def headline(part: Part) -> str:
    if isinstance(part, Instruction):
        bare = part.clone()
        bare.metadata = None
        return shorten(str(bare), 2 * _WIDTH)
    if isinstance(part, Computation):
        return f"computation {part.name}, of {len(part)} instructions"
    return f"HloModule {part.name}"


def coloured(change: Change, text: str) -> str:
    return styled(text, _COLOURS[change.kind])


def describe_change(change: Change, places: Sequence[Place] = ()) -> str:
    subject, old = change.subject, change.old
    lines = list(change.details)
    if change.kind == "changed" and isinstance(old, Instruction) and old.name != subject.name:
        lines.append(f"was called {old.name}")
    followers = change.consequences
    lines += (
        f"so in {each.subject.name}, {'; '.join(each.details) or 'nothing calls it'}"
        for each in followers[:_CONSEQUENCES_SHOWN]
    )
    if len(followers) > _CONSEQUENCES_SHOWN:
        lines.append(f"and {len(followers) - _CONSEQUENCES_SHOWN} more follow from it")
    scopes: dict[Frame, list[str]] = {}
    for place in places:
        if line := place.line:
            scopes.setdefault(line, []).append(place.scope)
    for line, names in list(scopes.items())[:_CONSEQUENCES_SHOWN]:
        named = ", ".join(dict.fromkeys(filter(None, (short_line(line), *names))))
        lines.append(f"from {shorten(named, 2 * _WIDTH)}")
    return "\n    ".join([f"{SIGNS[change.kind]} {headline(subject)}", *lines])


def _excerpt(text: str, start: int) -> str:
    part = text[start : start + _WIDTH] + ("..." if len(text) > start + _WIDTH else "")
    return f"...{part}" if start else part


def _contrast_literals(old: Literal | None, new: Literal | None) -> str:
    if old and new and old.data and new.data and old.data != new.data:
        before, after = old.value, new.value
        if before.shape == after.shape != () and before.dtype == after.dtype:
            import numpy as np

            bits = [
                np.frombuffer(e, np.uint8).reshape(before.size, -1) for e in (old.data, new.data)
            ]
            (unequal,) = np.nonzero((bits[0] != bits[1]).any(axis=1))
            at = tuple(map(int, np.unravel_index(unequal[0], before.shape)))
            what = f"{len(unequal)} of {before.size} elements, the first at {list(at)}"
            return contrast(what, before[at], after[at])
    return contrast("value", _literal(old), _literal(new))


def _literal(literal: Literal | None) -> str:
    if literal is None or literal.is_elided:
        return "unset" if literal is None else "{...}"
    return " ".join(format_literal(literal, limit=12).split())
