"""The words in an instruction's box, whatever the format."""

from __future__ import annotations

import re

from hlokit.analysis.scopes import op_name
from hlokit.errors import printable_lines
from hlokit.formats.text.literal_printer import format_constant
from hlokit.ir.calls import CALLS
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction

_WIDTH = 34  # characters
_TELLING = ("number", "index", "direction", "kind", "custom_call_target")


def caption(instruction: Instruction) -> tuple[str, ...]:
    """Three lines: what it does, its name and its shape."""
    return tuple(map(fitted, (action(instruction), instruction.name, str(instruction.shape))))


def action(instruction: Instruction) -> str:
    """Its opcode, and the attribute that says most."""
    what, given = instruction.opcode, instruction.attributes
    if what == "constant" and "literal" in given and instruction.shape.nbytes <= 32:
        return f"{what} {format_constant(given['literal'])}"
    if instruction.op.applications and len(called := instruction.called_computations) == 1:
        return f"{what} ({called[0].root.opcode})" if is_trivial(called[0]) else what
    return what + "".join([f" {given[name]}" for name in _TELLING if name in given])


def work(instruction: Instruction) -> str:
    """One word for it. `fusion` and `call` say little, so they go by the user's function or op."""
    if instruction.opcode not in CALLS:
        return instruction.opcode
    last = op_name(instruction).partition(";")[0].rpartition("/")[2]
    named = re.fullmatch(r"(?:\w+\()*(\w+)\)*", last)
    return named[1] if named else instruction.opcode


def is_trivial(computation: Computation) -> bool:
    """One op on two scalars, as most reducers are."""
    if len(computation) != 3 or not computation.root.op.elementwise:
        return False
    return computation.root.shape.rank == 0 and len(computation.parameters) == 2


def fitted(text: str) -> str:
    return printable_lines(text if len(text) <= _WIDTH else f"{text[: _WIDTH - 1]}…").replace(
        "\n", " "
    )
