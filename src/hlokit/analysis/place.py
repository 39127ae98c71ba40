"""Where an instruction is: the calls that lead to it, and so its scope and its Python line."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from hlokit.analysis.layers import scope_of
from hlokit.analysis.paths import parameter_paths
from hlokit.analysis.scopes import op_name, read_scope
from hlokit.analysis.source_lines import OuterFrames, file_and_line, in_library
from hlokit.custom_calls.mosaic import GRID
from hlokit.errors import printable, shorten
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.module import Module

_MOST_SHOWN = 12
_OUTPUTS_SHOWN = 4
_has_derivative: weakref.WeakKeyDictionary[Module, bool] = weakref.WeakKeyDictionary()


class Call(NamedTuple):
    caller: Instruction
    computation: Computation
    iteration: int | None = None  # of a loop, from 0

    def __str__(self) -> str:
        return self.caller.name + (
            "" if self.iteration is None else f"[iteration {self.iteration}]"
        )


class Place(NamedTuple):
    """An instruction, and the `path` of calls that leads to it from the entry computation."""

    instruction: Instruction
    path: tuple[Call, ...] = ()
    device: int = 0

    @property
    def stack(self) -> list[Frame]:
        """The user's code, innermost first: the instruction's own, or else its nearest caller's."""
        return list(self._outer_frames().stack_of(self.instruction))

    @property
    def line(self) -> Frame | None:
        """The innermost frame that is the user's own, and not in a library such as Flax."""
        return self._outer_frames().line_of(self.instruction)

    def _outer_frames(self) -> OuterFrames:
        frames = OuterFrames()
        for call in self.path:
            frames = frames.inside(call.caller)
        return frames

    @property
    def source(self) -> str | None:
        """That line, as `model.py:12`."""
        return file_and_line(self.line)

    @property
    def scope(self) -> str:
        """The user's names around it, as `Model/Block_0`. It is empty if there are none."""
        return str(scope_of(self.instruction, (call.caller for call in self.path)))

    @property
    def direction(self) -> str | None:
        """The pass that it is in, "forward" or "backward". It is None outside a module's
        derivatives, as in an optimizer's update, and where the module does not say."""
        callers = [call.caller for call in self.path]
        if stated := scope_of(self.instruction, callers).direction:
            return stated
        module = self.instruction.module
        is_named = any(map(op_name, (self.instruction, *callers)))
        if module is None or not is_named or self.instruction.opcode == "parameter":
            return None
        if module not in _has_derivative:
            scopes = map(read_scope, map(op_name, module.instructions()))
            _has_derivative[module] = any(each.differentiated for each in scopes)
        return None if _has_derivative[module] else "forward"

    @property
    def grid_point(self) -> tuple[int, ...]:
        """Where a Pallas kernel is in its grid. It is empty outside a kernel."""
        loops = (call for call in self.path if call.caller.name.startswith(GRID))
        return tuple(call.iteration for call in loops if call.iteration is not None)

    def within(self, module: Module) -> Place:
        """The place of the same names in another copy of its module."""

        def twin(each: Instruction) -> Instruction:
            return module.instruction(f"{each._owner().name}/{each.name}")

        path = (Call(twin(x), module.computation(y.name), n) for x, y, n in self.path)
        return Place(twin(self.instruction), tuple(path), self.device)

    def to_json(self) -> dict[str, Any]:
        """The form that a place has in every report."""
        return {
            "instruction": self.instruction.name,
            "opcode": self.instruction.opcode,
            "scope": self.scope,
            "source": self.source,
            "direction": self.direction,
            "device": self.device,
            "path": [{"caller": x.caller.name, "iteration": x.iteration} for x in self.path],
            "stack": [frame._asdict() for frame in self.stack],
        }

    def __str__(self) -> str:
        device = f"device {self.device}: " if self.device else ""
        return device + " > ".join([*map(str, self.path), self.instruction.name])


def describe(
    place: Place,
    instructions: Sequence[Instruction],
    operands: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> str:
    """Indented rows for a report: the code, the way to it, and the user's own stack."""
    direction = place.direction
    if len(outputs) > _OUTPUTS_SHOWN:
        outputs = [*outputs[:_OUTPUTS_SHOWN], f"and {len(outputs) - _OUTPUTS_SHOWN} more"]
    rows = {
        "instructions" if len(instructions) > 1 else "instruction": [
            str(each).split(", metadata=")[0] for each in instructions[-_MOST_SHOWN:]
        ],
        "path": [str(place)] if place.path or place.device else [],
        "grid point": [f"({', '.join(map(str, place.grid_point))})"] if place.grid_point else [],
        "in": [f"the {direction} pass"] if direction else [],
        "scope": [place.scope] if place.scope else [],
        "operands": operands[:_MOST_SHOWN],
        "arguments": _arguments(instructions)[:_MOST_SHOWN],
        "outputs": outputs,
        "Python stack": [text for text, _ in itertools.groupby(map(str, _telling(place.stack)))],
    }
    return "\n".join(
        f"  {'' if at else label:14}{printable(shorten(text, 400))}"
        for label, texts in rows.items()
        for at, text in enumerate(texts)
    )


def _telling(stack: list[Frame]) -> list[Frame]:
    """Without the libraries' frames between the user's own, which only pass a call on."""
    inner = list(itertools.takewhile(in_library, stack))
    return [*inner, *itertools.filterfalse(in_library, stack[len(inner) :])]


def _arguments(instructions: Sequence[Instruction]) -> list[str]:
    """The paths of the entry's parameters that these read."""
    module = instructions[-1].module
    paths = dict(zip(module.entry.parameters, parameter_paths(module))) if module else {}
    read = dict.fromkeys(operand for each in instructions for operand in each.operands)
    return [f"{each.name} is {paths[each]}" for each in read if paths.get(each)]
