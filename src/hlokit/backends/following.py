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
        path = self._paths[self._device]
        if self._device:  # it joins the first device at a `shard_map`, wherever that lies
            start, first = (path[0].caller if path else instruction).parent, self._paths[0]
            depth = next((at + 1 for at, x in enumerate(first) if x.computation is start), 0)
            path = first[:depth] + path
        return Place(instruction, tuple(path), self._device)

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        self._paths[self._device].append(Call(caller, computation, iteration))

    def leave(self, caller: Instruction, computation: Computation) -> None:
        self._paths[self._device].pop()

    def switch(self, device: int) -> None:
        self._device = device
        self._paths.setdefault(device, [])
