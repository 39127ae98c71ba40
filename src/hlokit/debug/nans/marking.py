"""An observer that marks each bad element with where it was made. The marks follow the data."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from hlokit.backends.builtin.ownership import claim
from hlokit.backends.following import Follower
from hlokit.debug.nans.carrying import Carrier, Found, is_exchange
from hlokit.debug.nans.causes import Causes
from hlokit.debug.nans.marks import (
    INDEX_BITS,
    UNMARKED,
    Birth,
    Marked,
    MarkStore,
    buffer_of,
    is_inexact,
    unmarked,
)
from hlokit.debug.nans.propagation import kernel_on_marks
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Array, Value, map_arrays
from hlokit.kernels.blocks import compact
from hlokit.replay.comparison import arrays_of

KINDS = {"inf": np.isinf, "nan": np.isnan}
_HAND_ON = frozenset("tuple get-tuple-element parameter call fusion while conditional".split())


class FirstFound(Exception):
    """Ends a run of which only the first bad element is wanted."""


class Marking(Follower):
    def __init__(
        self,
        module: Module,
        kinds: Collection[str],
        causes: Causes,
        carrier: Carrier,
        until_first: bool,
    ) -> None:
        super().__init__()
        self.first: Marked | None = None  # the first element that was computed or passed in
        self.at_root: list[tuple[str, int, Marked]] = []  # with the kind and the output's number
        self._kinds = [kind for kind in KINDS if kind in kinds]
        self._causes, self._carrier = causes, carrier
        self._until_first = until_first
        self._store, self._serials = MarkStore(), itertools.count()
        self._root = module.entry.root
        self._examined = {self._root, *module.entry.parameters, *causes.flushes}
        # The users that need more of a value than its memory will tell when they run.
        self._updates: dict[Instruction, list[Instruction]] = collections.defaultdict(list)
        self._sends: set[Instruction] = set()
        for each in module.instructions():
            if each.opcode not in _HAND_ON:
                self._examined.add(each)
            if _is_update(each):
                for operand in each.operands:
                    self._updates[operand].append(each)
            elif is_exchange(each) and not each.op.ends:
                self._sends.update(each.operands)
        self._updating: dict[object, Any] = {}
        self._executions: collections.Counter[object] = collections.Counter()
        self._sent: dict[object, dict[int, Found]] = {}  # for each execution and kind, by device

    def wants(self, instruction: Instruction) -> bool:
        return instruction.parent not in self._causes.flushing_bodies

    def needs_operands_of(self, instruction: Instruction) -> bool:
        """Holding those of a loop or an update would have the engine copy what it overwrites."""
        hands_on = instruction.opcode in _HAND_ON and instruction not in self._causes.flushes
        return not (hands_on or _is_update(instruction))

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        if instruction in self._examined:
            self._examine(instruction, operands, result)
        for update in self._updates.get(instruction, ()):
            known = {kind: self._store.get(result, kind) for kind in self._kinds}
            index = None if result.ndim or is_inexact(result) else np.array(result)
            self._updating[self._device, update, instruction] = known, index
        if instruction in self._sends:
            self._note_sent(instruction, result)
        if instruction is self._root:
            for (at, array), kind in itertools.product(enumerate(arrays_of(result)), self._kinds):
                marked = self._store.get(array, kind)
                if marked and is_inexact(array) and marked.earliest != UNMARKED:
                    self.at_root.append((kind, at, marked))

    def _examine(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        if _is_update(instruction):
            self._update(instruction, result)
            return
        if instruction.opcode == "constant":  # its array is the same each time
            self._examined.remove(instruction)
        self._causes.see(instruction, operands, result, self.place)
        for (at, array), kind in itertools.product(enumerate(arrays_of(result)), self._kinds):
            if self._store.get(array, kind):
                continue
            if is_inexact(array):
                self._mark(instruction, operands, at, array, kind)
            elif array.dtype == bool and kind == "nan":
                # A test such as `isnan` passes on the blame for the NaNs that it goes on to choose.
                tested = self._carried(instruction, operands, at, array, kind)
                self._store.put(array, kind, tested and tested.shortened())

    def _mark(
        self,
        instruction: Instruction,
        operands: tuple[Value, ...],
        at: int,
        array: Array,
        kind: str,
    ) -> None:
        if instruction.op.moves and not is_exchange(instruction):
            given = arrays_of(operands[instruction.op.moves])
            if all(x.dtype == array.dtype and not self._store.get(x, kind) for x in given):
                return
        if not (bad := np.asarray(KINDS[kind](compact(array)))).any():
            return
        carried = self._carried(instruction, operands, at, array, kind)
        marks = compact(carried.marks) if carried else np.asarray(True)
        reached = marks != unmarked(marks)
        if carried and not (reached ^ bad).any():
            is_short = instruction.op.elementwise and len(carried.births) == 1
            self._store.put(array, kind, carried if is_short else carried.shortened())
            return
        wide = np.where(bad, compact(carried.wide) if carried else UNMARKED, UNMARKED)
        wide, births = np.broadcast_to(wide, array.shape), dict(carried.births if carried else {})
        (new,) = np.nonzero(np.broadcast_to(bad & ~reached, array.shape).reshape(-1))
        if new.size:
            serial, wide = next(self._serials), np.array(wide, order="C")
            births[serial] = birth = self._birth(instruction, operands, at, array, kind)
            wide.reshape(-1)[new] = (serial << INDEX_BITS) + new
            is_meant = birth.cause == "chosen" or instruction.opcode == "constant"
            if not (self.first or is_meant):
                self.first = Marked(np.asarray(False), int(wide.flat[new[0]]), births)
                if self._until_first:
                    raise FirstFound
        self._store.put(array, kind, Marked(wide, None, births).shortened())

    def _birth(
        self,
        instruction: Instruction,
        operands: tuple[Value, ...],
        at: int,
        array: Array,
        kind: str,
    ) -> Birth:
        place = self.place(instruction)
        if instruction.opcode == "select":
            return Birth(kind, place, array.shape, "chosen", self._causes.of_choice(place))
        if not instruction.operands:
            return Birth(kind, place, array.shape, "given", self._causes.of_given(place))
        notes, infinities = self._causes.of_computing(place, kind), None
        if kind == "nan" and "inf" in self._kinds:
            infinities = self._carried(instruction, operands, at, array, "inf")
        # A view of a part would keep the whole from being updated in place.
        kept = map_arrays(lambda x: np.array(x) if buffer_of(x).size > x.size else x, operands)
        return Birth(kind, place, array.shape, "computed", notes, kept, infinities)

    def _carried(
        self,
        instruction: Instruction,
        operands: tuple[Value, ...],
        at: int,
        array: Array,
        kind: str,
    ) -> Marked | None:
        found = [self._store.get(each, kind) for each in arrays_of(operands)]
        is_choice = False
        if instruction.opcode == "select" and is_inexact(array):
            # It is to blame for a constant NaN, unless it was also handed a real one there.
            is_choice = kind == "nan" and any(each and each.is_constant for each in found[1:])
            if is_choice:
                found = [None if each and each.is_constant else each for each in found]
            else:
                found[0] = None
        by_device = self._received(instruction, kind) if is_exchange(instruction) else {}
        by_device[self._device] = found
        elementwise = is_choice or instruction in self._causes.flushes
        return self._carrier.carry(
            instruction, operands, by_device, self._device, array, at, elementwise=elementwise
        )

    def _note_sent(self, instruction: Instruction, result: Value) -> None:
        self._executions[self._device, instruction] += 1
        count = self._executions[self._device, instruction]
        for kind in self._kinds:
            # A device may be one execution ahead of another, and no more.
            self._sent.get((instruction, count - 2, kind), {}).pop(self._device, None)
            if any(found := [self._store.get(each, kind) for each in arrays_of(result)]):
                self._sent.setdefault((instruction, count, kind), {})[self._device] = found

    def _received(self, instruction: Instruction, kind: str) -> dict[int, Found]:
        parts = [
            (self._sent.get((each, self._executions[self._device, each], kind), {}), each.shape)
            for each in instruction.operands
        ]
        return {
            device: [
                marked
                for sent, shape in parts
                for marked in sent.get(device) or [None for _, x in shape.leaves() if x.is_array]
            ]
            for device in set().union(*(sent for sent, _ in parts))
        }

    def _update(self, update: Instruction, result: Array) -> None:
        """Takes time for the part alone, where the engine too updated in place."""
        given = {x: self._updating.pop((self._device, update, x)) for x in set(update.operands)}
        starts = [given[each][1] for each in update.operands[2:]]
        self._store.forget(result)
        for kind in self._kinds:
            part = given[update.operands[1]][0][kind]
            whole = given[update.operands[0]][0].pop(kind)
            if whole is part is None:
                continue
            if whole and whole.only is not None and whole.is_constant and kind == "nan":
                serial = next(self._serials)
                birth = Birth(kind, self.place(update), result.shape, "unwritten")
                whole = Marked(whole.marks, serial << INDEX_BITS, {serial: birth})
            box = [whole.wide if whole else np.broadcast_to(UNMARKED, result.shape)]
            births: Any = whole.births if whole else {}
            whole, before = None, id(box[0])
            claim(box, 0)
            births = births if id(box[0]) == before else dict(births)
            births.update(part.births if part else {})
            new = part.wide if part else np.asarray(UNMARKED)
            marks = kernel_on_marks(update, ElementType.S64)(box.pop(), new, *starts)
            self._store.put(result, kind, Marked(marks, None, births))


def _is_update(instruction: Instruction) -> bool:
    """Of a part of an array, as a scan stacks its outputs."""
    if instruction.opcode != "dynamic-update-slice":
        return False
    whole, part, *starts = (each.shape for each in instruction.operands)
    return whole.is_static and part.is_static and not any(each.rank for each in starts)
