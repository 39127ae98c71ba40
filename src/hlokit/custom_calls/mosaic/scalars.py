"""Integer arithmetic on what is known before a run. Pallas leaves all of it to the compiler."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction

Index = int | Instruction

_FUNCTIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "minimum": min,
    "maximum": max,
    "convert": int,
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}
_NEUTRAL = {"add": 0, "or": 0, "xor": 0, "multiply": 1}


def is_integral(instruction: Instruction) -> bool:
    """Whether it is one integer, or one truth value."""
    shape = instruction.shape
    return shape.is_array and not shape.rank and not shape.element_type.is_inexact


def known(x: Index) -> int | None:
    if not isinstance(x, Instruction):
        return x
    if x.opcode != "constant" or not is_integral(x):
        return None
    return int(x["literal"].value)


def wrapped(number: int, element: ElementType) -> int:
    if element is ElementType.PRED:
        return number & 1
    lowest = -(1 << element.bits - 1) if element.is_signed else 0
    return (number - lowest) % (1 << element.bits) + lowest


def simplified(opcode: str, operands: Sequence[Instruction], direction: Any) -> Index | None:
    """The number or the operand that an op on scalars comes to, if it does."""
    numbers = list(map(known, operands))
    if opcode == "select":
        return None if numbers[0] is None else operands[1 if numbers[0] else 2]
    given = [each for each in numbers if each is not None]
    if len(given) == len(operands):
        if opcode in ("divide", "remainder") and given[0] >= 0 < given[1]:
            return given[0] // given[1] if opcode == "divide" else given[0] % given[1]
        function = _FUNCTIONS.get(direction or opcode)
        return int(function(*given)) if function else None
    if len(operands) != 2 or not given:
        return None
    other = operands[numbers.index(None)]
    if operands[0].shape.element_type is ElementType.PRED and opcode in ("and", "or"):
        return other if given[0] == (opcode == "and") else given[0]
    return other if _NEUTRAL.get(opcode) == given[0] else None
