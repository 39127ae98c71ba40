"""The edges that cross the border of a group: where each enters it, or leaves it."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.inspection.drawing.overview.flow import FORWARD, Flow
from hlokit.inspection.drawing.overview.groups import Box, Group
from hlokit.ir.instruction import Instruction

_Chain = tuple[tuple[Group, int], ...]  # each group around it, and which child of that holds it


def add_crossings(root: Group, flow: Flow) -> None:
    """The far end of each is the largest box that holds that end and not this one."""
    chains = dict(_chains(root, ()))
    plain = {each for each in root.walk() if not each.groups}
    for user, makers in flow.makers.items():
        below, is_forward = chains[user], flow.passes[user] == FORWARD
        for maker in makers:
            above = chains[maker]
            if above[-1][0] is below[-1][0]:
                continue
            fork = next(at for at, (p, q) in enumerate(zip(above, below)) if p != q)
            source, target = _child(above, fork), _child(below, fork)
            # XLA shares a constant between layers that have nothing to do with each other.
            is_telling = maker not in flow.constants or source is maker
            ends = [(group, group.entries, (source, at)) for group, at in below[fork + 1 :]]
            ends += ((group, group.exits, (target, at)) for group, at in above[fork + 1 :])
            for group, crossings, key in ends:
                if group in plain:
                    crossings[key] = crossings.get(key) or is_telling
                elif is_telling:
                    crossings[key] = crossings.get(key) or is_forward


def _chains(group: Group, outer: _Chain) -> Iterator[tuple[Instruction, _Chain]]:
    for at, child in enumerate(group.children):
        if isinstance(child, Group):
            yield from _chains(child, (*outer, (group, at)))
        else:
            yield child, (*outer, (group, at))


def _child(chain: _Chain, depth: int) -> Box:
    group, at = chain[depth]
    return group.children[at]
