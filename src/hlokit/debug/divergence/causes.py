"""The arguments and constants that make the first values differ."""

from __future__ import annotations

import math

from hlokit.debug.divergence.arranging import (
    range_text,
)
from hlokit.debug.divergence.explaining import measured
from hlokit.debug.divergence.frontier import Frontier, Meeting, read_from, unviewed
from hlokit.debug.divergence.matching import Matches
from hlokit.debug.divergence.recording import Node


def causes(meeting: Meeting, a: Frontier, b: Frontier, matches: Matches) -> list[str]:
    """The arguments and constants that one reads and the other does not."""

    def unshared(node: Node, other: Node) -> list[Node]:
        theirs = set(unviewed(other.parents))
        own = (x for x in unviewed(node.parents or [node]) if read_from(x))
        return [x for x in own if theirs.isdisjoint(e.other for e in matches.equals(x))]

    ours, theirs = unshared(*meeting), unshared(*meeting[::-1])
    said = []
    for x in ours[::-1]:
        alike = (y for y in theirs[::-1] if y.is_data == x.is_data and _are_alike(x, y))
        if y := min(alike, key=lambda y: y.shape != x.shape, default=None):
            theirs.remove(y)
            said.append(_cause(x, y, matches))
    for name, own, node in (("A", a, meeting.a), ("B", b, meeting.b)):
        lone = (x for x in own.origins(node) if x.label) if not said else ()
        said += [f"nothing on the other side equals {name}'s argument {x.label}" for x in lone][:1]
    return list(dict.fromkeys(filter(None, said)))


def _are_alike(x: Node, y: Node) -> bool:
    """Whether one may be the other, or a shard of it."""
    smaller, larger = sorted(max(math.prod(each.shape), 1) for each in (x, y))
    ranks = {sum(size > 1 for size in each.shape) for each in (x, y)}
    return smaller == larger or (larger % smaller == 0 and len(ranks) == 1)


def _cause(x: Node, y: Node, matches: Matches) -> str | None:
    ours, theirs = _read(x, matches), _read(y, matches)
    if not x.is_data:
        return f"a constant differs: A has {ours}, and B has {theirs}" if ours != theirs else None
    if x not in matches.links and y not in matches.links and ours == theirs:
        source, other = read_from(x), read_from(y)
        assert source and other
        if source in matches.links and other in matches.links:
            return f"they read different parts of the argument {source.label}"
        gap = measured(source, other, matches)[1]
        return f"the argument {source.label} differs" + (f" {gap}" if gap else "")
    if ours != theirs:
        return f"A reads {ours}, where B reads {theirs}"
    held = [_read(each.other, matches) for each in matches.equals(y)]
    if held := [each for each in held if each not in ("", ours)]:
        return f"B's argument {theirs} holds what A has in {held[0]}"
    return f"the argument {ours} differs"


def _read(node: Node, matches: Matches) -> str:
    """What the user calls a value that is only read, as `w[1]`."""
    if not (source := read_from(node)):
        return ""
    if not source.is_data:
        value = matches.value(node)
        return str(value.flat[0]) if value.size == 1 else f"{node.instruction.shape.plain}"
    indices = []
    while node is not source:
        indices.append(_index(node, matches))
        node = node.parents[0]
    return (source.label or source.instruction.name) + "".join(reversed(indices))


def _index(node: Node, matches: Matches) -> str:
    """Which part of its operand it is, if it is a slice."""
    whole, *offsets = node.parents
    if node.opcode == "slice":
        starts = [each.start for each in node.instruction["slice"]]
    elif node.opcode == "dynamic-slice" and not any(each.is_view for each in offsets):
        starts = [int(at) for each in offsets for at in matches.value(each).flat]
    else:
        return ""
    cuts = zip(starts, node.shape, whole.shape)
    texts = [range_text(start, start + size, limit) for start, size, limit in cuts]
    while texts[-1:] == [":"]:
        texts.pop()
    return f"[{', '.join(texts)}]" if texts else ""
