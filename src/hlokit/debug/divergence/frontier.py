"""Where the values that agree end, on the way to the outputs that do not.

Two right programs can use other algebra, so a value with no equal is not yet a fault. It is a
suspect only if it reaches a wrong output through others with no equal, and feeds nothing that
agrees again.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hlokit.debug.divergence.matching import Matches
from hlokit.debug.divergence.recording import Node, Recording


def reached(starts: Iterable[Node], further: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(pending := list(starts))
    while pending:
        for each in further(pending.pop()):
            if each not in found:
                found.add(each)
                pending.append(each)
    return found


def unviewed(nodes: Iterable[Node]) -> list[Node]:
    """Those with values of their own, that these are or are views of. The latest is first."""
    behind = reached(nodes, lambda each: each.parents if each.is_view else ())
    return sorted((x for x in behind if not x.is_view), key=lambda each: -each.number)


def read_from(node: Node) -> Node | None:
    """The argument or constant that it is, or is only moved from."""
    while node.moves and (node.opcode != "concatenate" or not node.parents[1:]):
        if node.instruction.op.updates:
            return None
        node = node.parents[0]
    return None if node.parents or node.opcode == "iota" else node


class Frontier:
    """One side's suspects. `wrong` has the nodes of its outputs that differ.

    With `in_part`, the other side computes only a part of the outputs, and so of each value.
    """

    def __init__(
        self, recording: Recording, matches: Matches, wrong: list[Node], in_part: bool
    ) -> None:
        self.recording, self._matches = recording, matches
        links = matches.links
        self.found = {
            x for x in recording.nodes if x in links and (in_part or matches.is_covered(x))
        }
        self._outputs = unviewed(wrong)
        telling = {x for x in self.found if any(each.is_telling for each in links[x])}
        self.agreeing: set[Node] = set()
        for node in recording.nodes:  # a match that may be chance counts if its inputs agree
            is_plain = node.is_view or node in self.found or node in matches.swamped
            if node in telling or (is_plain and self.agreeing.issuperset(node.parents)):
                self.agreeing.add(node)
        # A part that is read proves nothing about the rest.
        met_again = reached(
            telling, lambda x: () if x.parents and x.instruction.op.reads_part else x.parents
        )
        self._apart = reached(
            (x for x in wrong if x not in self.agreeing),
            lambda node: (x for x in node.parents if x not in self.agreeing),
        )
        self.suspects = {x for x in self._apart - met_again - self.found if not x.is_view}
        self.suspects -= matches.swamped

    def doubt_inputs(self, root: Node) -> bool:
        """Suspects what it reads, though that met the other side's again elsewhere: a
        norm hides a wrong factor, which the residual carries on. Says whether there is any."""
        behind = reached(root.parents, lambda x: x.parents if x in self._apart else ())
        unequal = (behind & self._apart) - self.found - self.suspects - self._matches.swamped
        unequal = {x for x in unequal if not x.is_view}
        doubted = {x for x in unequal if x.is_data and x.step and not read_from(x)} or unequal
        self.suspects |= doubted
        return bool(doubted)

    @property
    def roots(self) -> list[Node]:
        """The suspects that compute on data, and follow from no other that does. In order."""
        roots = []
        tainted: set[Node] = set()
        for node in sorted(self._apart, key=lambda each: each.number):
            if not tainted.isdisjoint(node.parents):
                tainted.add(node)
            elif node in self.suspects and node.is_data and not read_from(node):
                tainted.add(node)
                roots.append(node)
        return roots

    @functools.cached_property
    def users(self) -> dict[Node, list[Node]]:
        users = collections.defaultdict(list)
        for node in self.recording.nodes:
            for parent in node.parents:
                users[parent].append(node)
        return users

    def readers(self, nodes: Iterable[Node]) -> set[Node]:
        """What computes from these, as they are or moved."""
        moved = reached(nodes, lambda x: (e for e in self.users[x] if e.is_view or e.moves))
        return {user for each in moved for user in self.users[each] if not user.is_view}

    def origins(self, root: Node) -> list[Node]:
        """The suspects behind it that are made from no data, as masks and tables are, or that are
        only read from the arguments. In order."""
        behind = reached([root], lambda node: (x for x in node.parents if x in self._apart))
        return sorted(behind & self.suspects - {root}, key=lambda each: each.number)

    def agreeing_inputs(self, node: Node) -> list[Node]:
        """The nearest values behind it that the other side has too. The latest is first."""
        behind = reached(node.parents, lambda x: () if x in self.found else x.parents)
        return sorted(behind & self.found, key=lambda each: -each.number)

    @property
    def last_resort(self) -> Node:
        """Where no computed value is to blame, the output itself is."""
        return max(self.suspects or self._outputs, key=lambda each: each.number)


class Meeting(NamedTuple):
    """A node of each side, that stand for each other."""

    a: Node
    b: Node


def first_pair(a: Frontier, b: Frontier, matches: Matches) -> Meeting:
    """Where the two do the same, and nothing else is amiss, their inputs are to blame after all."""
    while True:
        x, y = meeting = _likeliest(a, b, matches)
        is_explained = x.opcode != y.opcode or a.origins(x) or b.origins(y)
        if is_explained or not a.doubt_inputs(x) | b.doubt_inputs(y):
            return meeting


def _likeliest(a: Frontier, b: Frontier, matches: Matches) -> Meeting:
    """The first roots that read the same value. Failing those, a first root and what is most like
    it: one side may read the wrong value, and so get one that the other has elsewhere."""
    offers = []
    for own, other in ((a, b), (b, a)):
        others = set(other.roots)
        for rank, root in enumerate(own.roots):
            twin, likeness = _twin(root, own, other, others, matches)
            if twin and (twin in others or not rank):
                lateness = _share_before(root, own) + _share_before(twin, other)
                meeting = Meeting(root, twin) if own is a else Meeting(twin, root)
                offers.append(((twin in others, likeness[1], -lateness), meeting))
                if twin in others:
                    break
    if offers:
        return max(offers, key=lambda each: each[0])[1]
    return Meeting(*(each.roots[0] if each.roots else each.last_resort for each in (a, b)))


def _share_before(node: Node, frontier: Frontier) -> float:
    return node.number / len(frontier.recording.nodes)


def _twin(
    root: Node, own: Frontier, other: Frontier, roots: set[Node], matches: Matches
) -> tuple[Node | None, tuple[float, ...]]:
    shared: collections.Counter[Node] = collections.Counter()
    for parent in unviewed(root.parents):
        if parent.is_data:
            shared.update(other.readers(each.other for each in matches.equals(parent)))
    assert root.place is not None
    scope = root.place.scope

    def likeness(node: Node) -> tuple[float, ...]:
        assert node.place is not None
        return (
            node in roots,
            node.opcode == root.opcode,
            node.place.scope == scope,
            math.prod(node.shape) == math.prod(root.shape),
            node not in other.found,
            shared[node],
            -node.number
            if node in roots
            else -abs(_share_before(node, other) - _share_before(root, own)),
        )

    twin = max(shared, key=likeness, default=None)
    return twin, likeness(twin) if twin else ()
