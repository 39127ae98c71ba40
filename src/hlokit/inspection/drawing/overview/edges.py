"""The order of a group's children, and the edges between them."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from hlokit.inspection.drawing.overview.flow import FORWARD, Flow
from hlokit.inspection.drawing.overview.groups import Box, Edge, Group, members_of
from hlokit.ir.instruction import Instruction

_CROWDED = 1.5  # edges for each box


def links(boxes: Sequence[Box], flow: Flow) -> dict[Edge, bool]:
    """Each pair of boxes that data goes between, and whether it does so in the forward pass."""
    owners = {each: at for at, box in enumerate(boxes) for each in members_of(box)}
    found: dict[Edge, bool] = {}
    for user, end in owners.items():
        for maker in flow.makers[user]:
            if (start := owners.get(maker, end)) == end:
                continue
            # XLA shares a constant between layers that have nothing to do with each other.
            if maker not in flow.constants or boxes[start] is maker:
                found[start, end] = found.get((start, end)) or flow.passes[user] == FORWARD
    return found


def in_order(boxes: Sequence[Box], flow: Flow) -> list[Box]:
    """By the forward pass. Where that leaves a choice or goes in a circle, by the listed order."""
    keys = [(*_place(box, flow), at) for at, box in enumerate(boxes)]
    waiting = [0] * len(boxes)
    later: list[list[int]] = [[] for _ in boxes]
    for (start, end), is_forward in links(boxes, flow).items():
        if is_forward:
            later[start].append(end)
            waiting[end] += 1
    ready = sorted(key for key, count in zip(keys, waiting) if not count)
    stalled = iter(sorted(keys))
    placed: dict[int, Box] = {}
    while len(placed) < len(boxes):
        at = (heapq.heappop(ready) if ready else next(stalled))[-1]
        if at not in placed:
            placed[at] = boxes[at]
            for end in later[at]:
                waiting[end] -= 1
                if not waiting[end]:
                    heapq.heappush(ready, keys[end])
    return list(placed.values())


def _place(box: Box, flow: Flow) -> tuple[int, int]:
    if not isinstance(box, Group):
        return flow.passes[box], flow.position[box]
    working = [each for each in box.members if flow.makers[each] and each not in flow.constants]
    first = min(map(flow.passes.__getitem__, working or box.members))
    early = [each for each in working or box.members if flow.passes[each] == first]
    return first, flow.position[early[len(early) // 2]]


def places_between(
    layers: Sequence[Group], loose: Sequence[Instruction], flow: Flow
) -> dict[Instruction, tuple[int, int]]:
    """The pass of each loose instruction, and the last of the layers that it stands after.

    It stands after what it is computed from. It also stands after a layer that holds a weight that
    it reads, but not if it would then stand after what it feeds.
    """
    first = (FORWARD, -1)
    inside = {e: (FORWARD, at) for at, layer in enumerate(layers) for e in layer.members}
    least = {e: key for e, key in inside.items() if flow.makers[e] and e not in flow.constants}
    wanted = {e: key for e, key in inside.items() if e not in flow.constants}
    for each in loose:
        for keys in (least, wanted):
            latest = max([keys.get(e, first) for e in flow.makers[each]], default=first)
            keys[each] = (flow.passes[each], 0) if flow.passes[each] else (FORWARD, latest[1])
    found: dict[Instruction, tuple[int, int]] = {}
    for each in reversed(loose):
        users = flow.first_users(each)
        bounds = [found[e] for e in users if e in found]
        bounds += ((FORWARD, inside[e][1] - 1) for e in users if e in inside)
        bound = min(bounds, default=wanted[each])
        is_free = least[each] == first  # it follows no layer, and goes with its users
        found[each] = bound if is_free else max(least[each], min(wanted[each], bound))
    return found


def edges(boxes: Sequence[Box], flow: Flow) -> tuple[list[Edge], list[Edge]]:
    """Those that are drawn, and those that would only crowd the drawing.

    A layer's box holds both of its passes, so only the forward one is drawn between layers. A box
    that no such edge leads to, as the optimizer's, hangs on the last box that it reads.
    """
    found = links(boxes, flow)
    if not any(isinstance(each, Group) for each in boxes):
        return list(found), []
    drawn = [edge for edge, is_forward in found.items() if is_forward]
    reached = {end for _, end in drawn}
    last = {end: start for start, end in sorted(found) if start < end and end not in reached}
    drawn += ((start, end) for end, start in last.items())
    if len(drawn) > _CROWDED * len(boxes):
        drawn = _without_shortcuts(drawn, len(boxes))
    return sorted(drawn), sorted(found.keys() - drawn)


def _without_shortcuts(given: list[Edge], count: int) -> list[Edge]:
    """Leaves out what goes backwards, and each edge beside which there is a longer way."""
    kept, above = [], [0] * count  # a bit for each box that leads to this one
    for start, end in sorted(given, key=lambda edge: (edge[1], -edge[0])):
        if start < end and not above[end] >> start & 1:
            kept.append((start, end))
            above[end] |= above[start] | 1 << start
    return kept
