"""Patterns over instructions and their operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction, frozen
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot, own_module


class Match(dict[str, Instruction]):
    """What a `Pattern` matched: the `instruction`, and a dict of those that the pattern named.

    A match is true even if the pattern named none.
    """

    def __init__(self, instruction: Instruction, named: dict[str, Instruction]) -> None:
        super().__init__(named)
        self.instruction = instruction

    def __bool__(self) -> bool:
        return True


class Pattern:
    """Describes an instruction and its operands, so that matching ones can be found.

    `Pattern("add", "x", Pattern("constant", name="c"))` matches `x + c` and `c + x`.

    `opcode` is one opcode, several with spaces between, or None for any. With no `operands`,
    any operands match. A string stands for any instruction and names it, and a name used twice
    must be the same instruction. Further keywords are attributes that must have those values.
    """

    def __init__(
        self,
        opcode: str | None = None,
        /,
        *operands: Pattern | str,
        name: str | None = None,
        where: Callable[[Instruction], object] | None = None,
        **attributes: Any,
    ) -> None:
        self._opcodes = None if opcode is None else frozenset(opcode.split())
        self._operands: list[Pattern] = [
            Pattern(name=each) if isinstance(each, str) else each for each in operands
        ]
        self._name = name
        self._where = where
        self._attributes = {key: frozen(value) for key, value in attributes.items()}

    def match(self, instruction: Instruction) -> Match | None:
        """A `Match` if the instruction fits the pattern, or else None."""
        named = next(self._bindings(instruction, {}), None)
        return None if named is None else Match(instruction, named)

    def find_all(self, within: Module | Snapshot | Computation) -> Iterator[Match]:
        """Yields each match in a module or computation. The loop may edit what it finds."""
        instructions = (
            within if isinstance(within, Computation) else own_module(within).instructions()
        )
        return filter(None, map(self.match, instructions))

    def _bindings(
        self, instruction: Instruction, named: dict[str, Instruction]
    ) -> Iterator[dict[str, Instruction]]:
        if not self._admits(instruction):
            return
        if self._name is not None:
            if named.get(self._name, instruction) is not instruction:
                return
            named = {**named, self._name: instruction}
        yield from self._operand_bindings(instruction.operands, named)
        if self._operands and instruction.op.commutative:
            yield from self._operand_bindings(instruction.operands[::-1], named)

    def _operand_bindings(
        self, operands: Sequence[Instruction], named: dict[str, Instruction]
    ) -> list[dict[str, Instruction]]:
        ways = [named]
        for pattern, operand in zip(self._operands, operands):
            ways = [more for way in ways for more in pattern._bindings(operand, way)]
        return ways

    def _admits(self, instruction: Instruction) -> bool:
        if self._opcodes is not None and instruction.opcode not in self._opcodes:
            return False
        if self._operands and len(self._operands) != len(instruction.operands):
            return False
        for key, value in self._attributes.items():
            if key not in instruction.op.attributes or instruction[key] != value:
                return False
        return self._where is None or bool(self._where(instruction))
