"""An observer that knows where a run is."""

from __future__ import annotations

from hlokit.analysis.place import Call, Place
from hlokit.backends.interface import Observer
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction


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
