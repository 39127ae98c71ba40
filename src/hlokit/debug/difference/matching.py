"""Pairing the instructions of two computations.

Pairs start at instructions whose whole past or whole future is the same on both sides, and flood
along edges while the surroundings agree. What is left lies around the edits, and is paired best
first. A poor pairing can only make the report longer: every pair is checked afterwards.
"""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Sequence

from hlokit.debug.difference.labels import Labels
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction

_FREE = -1
_CONTROL = -1  # in place of an operand's position
_SIGHT = 2  # how many edges away the surroundings reach
_REACH = 3  # how many unpaired instructions a proposal may step over
_MOST_PROPOSED = 12  # from each side of one pair
_MOST_WEIGHED = 32  # users of one instruction


class _Graph:
    """A computation as lists. Nodes are numbered operands first; the last one reads the root."""

    def __init__(self, computation: Computation, labels: Labels, numbered: bool) -> None:
        self.instructions = order = computation.post_order()
        place = {each: at for at, each in enumerate(order)}.__getitem__
        self.operands = [tuple(map(place, each.operands)) for each in order]
        self.operands.append((place(computation.root),) if order else ())
        self.labels = [*map(labels.likeness.__getitem__, order), -1]
        if not numbered:
            for each in computation.parameters:
                self.labels[place(each)] = hash(each.shape)
        self.users: list[list[tuple[int, int]]] = [[] for _ in self.labels]
        for user, operands in enumerate(self.operands):
            for position, operand in enumerate(operands):
                self.users[operand].append((user, position))
        for user, each in enumerate(order):
            for earlier in each.control_predecessors:
                self.users[place(earlier)].append((user, _CONTROL))
        self.partner = [_FREE] * len(self.labels)

        self.past, self.future = self.labels.copy(), self.labels.copy()
        self._hash_operands(self.past, self.past)
        self._hash_users(self.future, self.future)
        self.above = self.below = self.labels
        for _ in range(_SIGHT):
            self.above = self._hash_operands(self.above, self.labels.copy())
            self.below = self._hash_users(self.below, self.labels.copy())
        self.surroundings = list(map(hash, zip(self.above, self.below)))

    def _hash_operands(self, source: list[int], target: list[int]) -> list[int]:
        value = source.__getitem__
        for node, operands in enumerate(self.operands):
            target[node] = hash((target[node], *map(value, operands)))
        return target

    def _hash_users(self, source: list[int], target: list[int]) -> list[int]:
        for node in reversed(range(len(target))):
            total = 0  # a sum, because users have no order
            for user, position in self.users[node]:
                total += hash((source[user], position))
            target[node] = hash((target[node], total))
        return target

    def unused_kinds(self) -> list[Hashable]:
        """The op and shape of each node that has no users, and for the others a key of its own."""
        nodes = zip(self.instructions, self.users)
        return [each if users else (each.op, each.shape) for each, users in nodes]

    def free(self, nodes: Iterable[int]) -> list[int]:
        return [node for node in nodes if self.partner[node] == _FREE]

    def free_users(self, node: int) -> list[int]:
        return [user for user, _ in self.users[node] if self.partner[user] == _FREE]

    def free_operands(self, node: int) -> list[int]:
        return self.free(self.operands[node])

    def nearby(self, starts: list[int], *, downwards: bool) -> list[int]:
        """`starts`, and the unpaired nodes a few steps beyond them."""
        step = self.free_users if downwards else self.free_operands
        found = front = starts[:_MOST_PROPOSED]
        for _ in range(_REACH - 1):
            front = [beyond for node in front for beyond in step(node)][:_MOST_PROPOSED]
            found = found + front
        return list(dict.fromkeys(found))[:_MOST_PROPOSED]


def match(
    old: Computation, new: Computation, labels: Labels, *, numbered: bool
) -> dict[Instruction, Instruction]:
    """`numbered` says that parameters are known by their numbers, and not only by their use."""
    a, b = _Graph(old, labels, numbered), _Graph(new, labels, numbered)
    _Matcher(a, b).run()
    return {each: b.instructions[at] for each, at in zip(a.instructions, a.partner) if at != _FREE}


class _Matcher:
    """In every method, `x` is a node of `a` and `y` one of `b`."""

    def __init__(self, a: _Graph, b: _Graph) -> None:
        self.a, self.b = a, b
        self._fresh: deque[tuple[int, int]] = deque()  # pairs that have not been flooded from
        self._shore: list[tuple[int, int]] = []  # pairs at which the flood stopped
        self._proposals: list[tuple[float, int, int]] = []

    def run(self) -> None:
        a, b = self.a, self.b
        xs, ys = range(len(a.instructions)), range(len(b.instructions))
        self._pair(len(xs), len(ys))
        for first, second in ((a.past, b.past), (a.future, b.future)):
            for x, y in _unique(zip(first, xs), zip(second, ys)):
                if a.partner[x] == b.partner[y] == _FREE:
                    self._pair(x, y)
        self._settle()
        self._pair_twins(list(zip(a.past, a.future)), list(zip(b.past, b.future)))
        self._pair_twins(a.labels, b.labels)
        self._pair_twins(a.unused_kinds(), b.unused_kinds())

    def _pair_twins(self, mine: Sequence[Hashable], theirs: Sequence[Hashable]) -> None:
        """What remains touches no pair, or is one of many alike: those pair in their order."""
        a, b = self.a, self.b
        waiting: dict[Hashable, deque[int]] = {}
        for y in b.free(range(len(theirs))):
            known = (_FREE if b.partner[each] == _FREE else each for each in b.operands[y])
            waiting.setdefault((theirs[y], *known), deque()).append(y)
        keys = {
            x: (mine[x], *(a.partner[each] for each in a.operands[x]))
            for x in a.free(range(len(mine)))
        }
        for x, key in keys.items():
            twins = waiting.get(key, deque())
            while twins and b.partner[twins[0]] != _FREE:
                twins.popleft()
            if twins and a.partner[x] == _FREE and self._score(x, twins[0]):
                self._pair(x, twins[0])
                self._settle()

    def _pair(self, x: int, y: int) -> None:
        self.a.partner[x], self.b.partner[y] = y, x
        self._fresh.append((x, y))

    def _settle(self) -> None:
        a, b, proposals = self.a, self.b, self._proposals
        while self._fresh or proposals:
            while self._fresh:
                self._flood(*self._fresh.popleft())
            while self._shore:
                self._propose(*self._shore.pop())
            while proposals and not self._fresh:
                promised, x, y = heapq.heappop(proposals)
                if a.partner[x] == b.partner[y] == _FREE and (score := self._score(x, y)):
                    if score >= -promised:
                        self._pair(x, y)
                    else:
                        heapq.heappush(proposals, (-score, x, y))

    def _flood(self, x: int, y: int) -> None:
        a, b = self.a, self.b
        left, right = a.partner, b.partner
        mine = [((a.surroundings[n], at), n) for n, at in a.users[x] if left[n] == _FREE]
        theirs = [((b.surroundings[n], at), n) for n, at in b.users[y] if right[n] == _FREE]
        stopped = len(a.operands[x]) != len(b.operands[y])
        if mine or theirs:
            found = sum(self._pair_if_plain(*each) for each in _unique(mine, theirs))
            stopped |= not found == len(mine) == len(theirs)
        for p, q in zip(a.operands[x], b.operands[y]):
            if left[p] != q and not self._pair_if_plain(p, q):
                stopped = True
        if stopped:
            self._shore.append((x, y))

    def _pair_if_plain(self, x: int, y: int) -> bool:
        a, b = self.a, self.b
        left, right = a.partner, b.partner
        if not left[x] == right[y] == _FREE or a.surroundings[x] != b.surroundings[y]:
            return False
        for p, q in zip(a.operands[x], b.operands[y]):
            if left[p] != q and not left[p] == right[q] == _FREE:
                return False
        self._pair(x, y)
        return True

    def _propose(self, x: int, y: int) -> None:
        a, b = self.a, self.b
        mine, theirs = a.free_operands(x), b.free_operands(y)
        groups = [(mine, theirs, False), (a.free_users(x), b.free_users(y), True)]
        if len(mine) > 1 and theirs:
            # Operands may have been added before these, or after them.
            for order in (1, -1):
                in_place = zip(a.operands[x][::order], b.operands[y][::order])
                groups += [(a.free([p]), b.free([q]), False) for p, q in in_place]
        pairs: set[tuple[int, int]] = set()
        for xs, ys, downwards in groups:
            if xs and ys:
                near = a.nearby(xs, downwards=downwards), b.nearby(ys, downwards=downwards)
                pairs.update(each for each in itertools.product(*near) if self._akin(*each))
                pairs.update(itertools.product(xs[:_REACH], ys[:_REACH]))
        for p, q in pairs:
            if score := self._score(p, q):
                heapq.heappush(self._proposals, (-score, p, q))

    def _akin(self, x: int, y: int) -> bool:
        return self.a.instructions[x].op is self.b.instructions[y].op

    def _score(self, x: int, y: int) -> float:
        """How likely they are one instruction; 0 where a removal and an addition tell it better."""
        a, b = self.a, self.b
        old, new = a.instructions[x], b.instructions[y]
        same_inputs, other_inputs = _inputs(a, b, x, y)
        same_uses, other_uses = map(sum, zip(_uses(a, b, x, y), _uses(b, a, y, x)))
        if old.op is not new.op:
            in_place = old.shape is new.shape and len(old.operands) == len(new.operands)
            is_used_alike = same_uses or not (a.users[x] or b.users[y])
            is_fed_alike = same_inputs or (same_uses and in_place and not other_inputs)
            if not (is_used_alike and is_fed_alike) or "parameter" in (old.opcode, new.opcode):
                return 0
        elif not same_uses:
            is_equal = a.labels[x] == b.labels[y]
            is_intact = is_equal and not other_inputs
            if other_uses and not (is_intact and (same_inputs or not (a.users[x] and b.users[y]))):
                return 0  # its users read something else
            if other_inputs and not same_inputs and a.below[x] != b.below[y]:
                return 0  # it reads something else, for another purpose
            if not (is_equal or same_inputs or old.shape is new.shape):
                return 0
        count = max(len(old.operands), len(new.operands), 1)
        return (
            10
            + 4 * (old.op is new.op)
            + (old.shape is new.shape)
            + 4 * (a.labels[x] == b.labels[y])
            + 2 * ((a.above[x] == b.above[y]) + (a.below[x] == b.below[y]))
            + (a.past[x] == b.past[y])
            + (a.future[x] == b.future[y])
            + 4 * (same_inputs - other_inputs) / count
            + 3 * (same_uses - other_uses) / max(len(a.users[x]) + len(b.users[y]), 1)
        )


def _inputs(a: _Graph, b: _Graph, x: int, y: int) -> tuple[float, int]:
    """How many operands are known to be the same, and how many to be others."""
    same, other = 0.0, 0
    theirs = set(b.operands[y])
    for p, q in zip(a.operands[x], b.operands[y]):
        if a.partner[p] in theirs:
            same += 1 if a.partner[p] == q else 0.5
        elif a.partner[p] != _FREE or b.partner[q] != _FREE:
            other += 1
    return same, other


def _uses(a: _Graph, b: _Graph, x: int, y: int) -> tuple[int, int]:
    """How many paired users of `x` read `y` on the other side, and how many another pair."""
    same = other = 0
    for user, position in a.users[x][:_MOST_WEIGHED]:
        if (twin := a.partner[user]) == _FREE or position == _CONTROL:
            continue
        read = b.operands[twin]
        if len(read) == len(a.operands[user]):
            read = read[position : position + 1]
        if y in read:
            same += 1
        elif not b.free(read):
            other += 1
    return same, other


def _unique(
    mine: Iterable[tuple[Hashable, int]], theirs: Iterable[tuple[Hashable, int]]
) -> Sequence[tuple[int, int]]:
    """The pairs of nodes whose key no other node has."""
    first: dict[Hashable, int] = {}
    second: dict[Hashable, int] = {}
    for nodes, keyed in ((first, mine), (second, theirs)):
        for key, node in keyed:
            nodes[key] = _FREE if key in nodes else node
    return [(x, y) for key, x in first.items() if _FREE not in (x, y := second.get(key, _FREE))]
