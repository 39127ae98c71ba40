"""Observers that know where a run is, and several observers as one."""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.analysis.place import Call, Place
from hlokit.backends.interface import Observer
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value


class Follower(Observer):
    def __init__(self) -> None:
        self._device = 0
        self._paths: dict[int, list[Call]] = {0: []}

    def place(self, instruction: Instruction) -> Place:
        return Place(instruction, tuple(self._paths[self._device]), self._device)

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        self._paths[self._device].append(Call(caller, computation, iteration))

    def leave(self, caller: Instruction, computation: Computation) -> None:
        self._paths[self._device].pop()

    def switch(self, device: int) -> None:
        self._device = device
        self._paths.setdefault(device, [])


class Observers(Observer):
    def __init__(self, members: Sequence[Observer]) -> None:
        self._members = members
        self._wanting: dict[Instruction, list[Observer]] = {}
        self.needs_operands = any(member.needs_operands for member in members)

    def wants(self, instruction: Instruction) -> bool:
        self._wanting[instruction] = [each for each in self._members if each.wants(instruction)]
        return bool(self._wanting[instruction])

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        for member in self._wanting[instruction]:
            member(instruction, operands, result)

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        for member in self._members:
            member.enter(caller, computation, iteration)

    def leave(self, caller: Instruction, computation: Computation) -> None:
        for member in self._members:
            member.leave(caller, computation)

    def switch(self, device: int) -> None:
        for member in self._members:
            member.switch(device)
