"""Cutting a computation into regions, and the instructions between them that NumPy runs."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction

MOST_INSTRUCTIONS = 6000
"""In one region, once calls are inlined. LLVM's time grows faster than a function's length."""

# These cost nothing in either tier, so each region that needs one repeats it.
_FREE = frozenset("bitcast broadcast constant copy iota reshape slice transpose tuple".split())


Expansions = Mapping[Instruction, Computation]  # of custom calls


def inlined(instruction: Instruction, expansions: Expansions) -> tuple[Computation, ...]:
    """What a region that has the instruction must hold too."""
    if instruction in expansions:
        return (expansions[instruction],)
    return instruction.called_computations if instruction.op.delegates else ()


class Outline(NamedTuple):
    members: Sequence[Instruction]  # operands first
    inputs: Sequence[Instruction]
    outputs: Sequence[Instruction]


class _Runs:
    """A run of covered instructions grows until NumPy needs one of its values."""

    def __init__(self, free: Container[Instruction]) -> None:
        self.free = free
        self.pieces: list[Instruction | list[Instruction]] = []
        self.run: dict[Instruction, None] = {}
        self.size = 0
        self.in_numpy: set[Instruction] = set()

    def close(self) -> None:
        self.pieces.append(list(self.run))
        self.run, self.size = {}, 0

    def provide(self, wanted: Iterable[Instruction]) -> None:
        """Makes sure that the values exist outside any region."""
        reached = post_order(wanted, lambda each: each.operands if self._is_due(each) else ())
        if any(each in self.run for each in reached):
            self.close()
        due = list(filter(self._is_due, reached))
        self.pieces += due
        self.in_numpy.update(due)

    def _is_due(self, instruction: Instruction) -> bool:
        return instruction in self.free and instruction not in self.in_numpy


def partition(
    order: Sequence[Instruction], root: Instruction, sizes: Mapping[Instruction, int]
) -> list[Instruction | Outline]:
    """What to run, in order. `sizes` has the covered instructions, each with all that it calls."""
    free = {each for each in order if each in sizes and each.op.opcode in _FREE}
    runs = _Runs(free)
    for instruction in order:
        opcode = instruction.op.opcode
        if instruction in free:
            continue
        # A tuple from outside is taken apart outside, so that its elements can be given away.
        is_outer = opcode == "get-tuple-element" and instruction.operands[0] not in runs.run
        if instruction not in sizes or is_outer or opcode == "parameter":
            runs.provide(instruction.operands)
            runs.pieces.append(instruction)
            continue
        if runs.size + sizes[instruction] > MOST_INSTRUCTIONS:
            runs.close()
        runs.run[instruction] = None
        runs.size += sizes[instruction]
    runs.provide([root])

    needed = {root}
    parts: list[Instruction | Outline] = []
    for piece in reversed(runs.pieces):
        if isinstance(piece, Instruction):
            parts.append(piece)
            needed.update(piece.operands)
        elif outputs := [each for each in piece if each in needed]:
            parts.append(outline := _outline(set(piece), free, outputs))
            needed.update(outline.inputs)
    return parts[::-1]


def _outline(
    run: Container[Instruction], free: Container[Instruction], outputs: Sequence[Instruction]
) -> Outline:
    def is_member(instruction: Instruction) -> bool:
        return instruction in run or instruction in free

    reached = post_order(outputs, lambda each: each.operands if is_member(each) else ())
    inputs = [each for each in reached if not is_member(each)]
    return Outline(list(filter(is_member, reached)), inputs, outputs)
