"""Several observers as one."""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.backends.interface import Observer
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value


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
