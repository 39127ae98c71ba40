"""Finding instructions that can run together a tile at a time, so that the large arrays between
them stay in the cache and are never made whole.

A group starts at a large array, and follows its users for as long as the same cuts fit them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hlokit.backends.builtin.streamlining.flattening import assembled
from hlokit.backends.builtin.streamlining.outlining import Members, is_view, outlined, outputs_of
from hlokit.backends.builtin.streamlining.separable import Cutting, cutting, is_separable
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.kernels.tiles import Cut, tile_of

# Counts of elements.
_LARGE = 1 << 21
_TILE = 1 << 17
_NUMPY_TILE = 1 << 19  # where each step of a tile costs Python's time too
_MOST_REREAD = 1 << 18  # of a factor that every tile needs whole

_LEAST_ROWS = 32  # for a product to be worth reading its other factor again
_LEAST_LINE = 64  # of a last dimension, which the cache reads along
_MOST_MEMBERS = 200
_FARTHEST = 100  # instructions from one member to the next
_NEARLY = 0.7  # of the best saving, that a further cut must keep
_PRODUCTS = ("convolution", "dot")


class _Group(NamedTuple):
    members: Members
    stop: int  # in the order, after the last member
    saving: int  # elements that are never made whole


def in_tiles(computation: Computation, *, often: bool) -> list[Computation]:
    """The work of one tile for each group, and then what takes the place of `computation`."""
    search, bodies, at = _Search(computation, _TILE if often else _NUMPY_TILE), [], 0
    while at < len(search.order):
        seed = search.order[at]
        is_seed = is_separable(seed) and seed.shape.size >= _LARGE and not is_view(seed)
        group = search.best(at) if is_seed else None
        # Compiled code fuses the others as it is.
        folds = (*_PRODUCTS, "reduce")
        if group and (not often or any(each.op.opcode in folds for each in group.members)):
            bodies.append(search.replace(at, group.stop, group.members))
        else:
            at += 1
    return [*bodies, assembled(computation.name, search.order, search.root)]


class _Search:
    def __init__(self, computation: Computation, tile: int) -> None:
        self.tile = tile
        self.order, self.root = list(computation.instructions), computation.root
        self.users: defaultdict[Instruction, set[Instruction | None]] = defaultdict(set)
        self._note_users(self.order)
        self.users[self.root].add(None)

    def _note_users(self, instructions: Sequence[Instruction]) -> None:
        for user in instructions:
            for operand in user.operands:
                self.users[operand].add(user)

    def best(self, start: int) -> _Group | None:
        """Cuts the dimensions that reach furthest, or else any that save an array."""
        seed, savings = self.order[start], {}
        for at, size in enumerate(seed.shape.dimensions):
            if count := next((n for n in range(2, min(size, 1000) + 1) if size % n == 0), 0):
                savings[at] = self._grown(start, [Cut(at, 1, count)], is_trial=True).saving
        ambitious = max(seed.shape.size, int(_NEARLY * max(savings.values(), default=0)))
        for least in dict.fromkeys([ambitious, seed.shape.size]):
            if group := self._cut(start, [at for at in savings if savings[at] >= least], least):
                return group
        return None

    def _cut(self, start: int, dimensions: Sequence[int], least: int) -> _Group | None:
        """Outermost first, until a tile is small."""
        shape = self.order[start].shape
        cuts: list[Cut] = []
        best, left = None, shape.size
        for at in dimensions:
            size = shape.dimensions[at]
            most = min(size // (_LEAST_LINE if at == shape.rank - 1 else 1), 16 * left // self.tile)
            counts = [n for n in range(2, most + 1) if size % n == 0]
            enough = [n for n in counts if left // n <= self.tile]
            for count in (*enough[:1], *counts[: len(counts) - len(enough)][-1:]):
                if (group := self._grown(start, [*cuts, Cut(at, 1, count)])).saving >= least:
                    cuts.append(Cut(at, 1, count))
                    best, left = group, left // count
                    break
            if left <= self.tile:
                break
        return best if left <= 2 * self.tile else None

    def _grown(self, start: int, cuts: Sequence[Cut], *, is_trial: bool = False) -> _Group:
        """A trial asks only whether the dimension can be followed."""
        seed, members, stop = self.order[start], Members(), start + 1
        later: set[Instruction] = set()  # others, that need a member's value
        if not (first := cutting(seed, 0, cuts)) or not _pays(seed, first, is_trial):
            return _Group(members, start, 0)
        members[seed] = first
        for at in range(start + 1, len(self.order)):
            each = self.order[at]
            if at - stop > _FARTHEST or len(members) >= _MOST_MEMBERS:
                break
            if not later.isdisjoint(each.operands):
                later.add(each)
            elif not members.keys().isdisjoint(each.operands):
                found = _following(each, members) if _is_like(each, seed) else None
                if found and _pays(each, found, is_trial):
                    members[each], stop = found, at + 1
                else:
                    later.add(each)
        self._draw_in(members, seed, is_trial)
        outputs = set(outputs_of(members, self.users))
        inner = (each for each in members if each not in outputs and not is_view(each))
        saving = sum(each.shape.size for each in inner if 4 * each.shape.size >= seed.shape.size)
        saving -= sum(each.shape.size for each in outputs)  # which are copied once more
        return _Group(members, stop, saving)

    def _draw_in(self, members: Members, seed: Instruction, is_trial: bool) -> None:
        """Adds the large operands that only members read."""
        pending = list(members)
        while pending and len(members) < _MOST_MEMBERS:
            user = pending.pop()
            for each, cuts in zip(user.operands, members[user].operands):
                if each in members or None in cuts or 4 * each.shape.size < seed.shape.size:
                    continue
                if not self.users[each] <= members.keys() or not _is_like(each, seed):
                    continue
                found = cutting(each, 0, [cut for cut in cuts if cut])
                if found and _pays(each, found, is_trial) and self._suits(each, found, members):
                    members[each] = found
                    pending.append(each)

    def _suits(self, new: Instruction, found: Cutting, members: Members) -> bool:
        """Whether its users all cut it alike. Its own operands come from outside."""
        return members.keys().isdisjoint(new.operands) and all(
            cuts == found.result
            for user in self.users[new]
            if user
            for operand, cuts in zip(user.operands, members[user].operands)
            if operand is new
        )

    def replace(self, start: int, stop: int, members: Members) -> Computation:
        """Puts the group's instruction after all that it needs, and before all that needs it."""
        outputs = outputs_of(members, self.users)
        whole, parts = outlined(members, outputs)
        later = set(outputs)
        before: list[Instruction] = []
        after: list[Instruction] = []
        for each in members:
            for operand in () if is_view(each) else each.operands:
                self.users[operand].discard(each)
        for each in self.order[start:stop]:
            if each not in members or is_view(each):
                if each in members or not later.isdisjoint(each.operands):
                    later.add(each)
                (after if each in later else before).append(each)
        for output, part in zip(outputs, parts):
            self.users[part] = self.users.pop(output)
            for user in filter(None, self.users[part]):
                user._operands = tuple(part if each is output else each for each in user.operands)
            self.root = part if self.root is output else self.root
        self._note_users([whole, *parts])
        self.order[start:stop] = [*before, whole, *parts, *after]
        body: Computation = whole["to_apply"]
        return body


def _is_like(instruction: Instruction, seed: Instruction) -> bool:
    """Whether the seed's cuts would leave its tiles small too."""
    return instruction.shape.is_array and instruction.shape.size <= 3 * seed.shape.size


def _following(user: Instruction, members: Members) -> Cutting | None:
    sides = [(at, members[x].result) for at, x in enumerate(user.operands) if x in members]
    found = cutting(user, sides[0][0] + 1, sides[0][1])
    return found if found and all(found.operands[at] == cuts for at, cuts in sides) else None


def _pays(instruction: Instruction, found: Cutting, is_trial: bool) -> bool:
    """A product reads a factor again for each tile that does not cut it."""
    if instruction.op.opcode not in _PRODUCTS:
        return True
    if is_trial and instruction.op.opcode == "dot" and instruction["lhs_batch_dims"]:
        return True  # other cuts may yet divide the batch
    tiles = [tile_of(x.shape, cuts).size for x, cuts in zip(instruction.operands, found.operands)]
    result = tile_of(instruction.shape, found.result).size
    for size, other, cuts in zip(tiles, tiles[::-1], found.operands):
        # Each of its elements serves so many rows, unless the product has a batch.
        rows = math.isqrt(other * result // size)
        if None in cuts and (size > _MOST_REREAD or (rows < _LEAST_ROWS and size > _TILE // 64)):
            return False
    return True
