"""A loop's induction variable, and how many times it goes round where that can be told."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from hlokit.analysis.dataflow import Callers, Dataflow, same_value
from hlokit.custom_calls.config import read_config
from hlokit.ir.calls import CALLS, operands_of
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import ShapeIndex

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE", "EQ": "EQ"}
_MOST_CALLS = 1000


class InductionVariable(NamedTuple):
    """The part of the state that takes constant steps to a constant limit."""

    part: ShapeIndex
    start: int
    step: int
    trips: int


class _Value(NamedTuple):
    """A part of an instruction's result, inside the calls that were entered to reach it."""

    instruction: Instruction
    part: ShapeIndex = ()
    calls: tuple[Instruction, ...] = ()


class Loops:
    """Answers for any number of loops. With `callers`, a start may be a caller's constant."""

    def __init__(self, callers: Callers | None = None) -> None:
        self._callers, self._flow = callers or {}, Dataflow(same_value)

    def trip_count(self, loop: Instruction) -> int | None:
        """From XLA's own note in the backend config, or else from the induction variable."""
        try:
            return max(int(read_config(loop["backend_config"])["known_trip_count"].get("n", 0)), 0)
        except (ValueError, LookupError, TypeError, AttributeError):
            variable = self.induction_variable(loop)
            return variable.trips if variable else None

    def induction_variable(
        self, loop: Instruction, state: Callable[[ShapeIndex], int] | None = None
    ) -> InductionVariable | None:
        """`state` reads the state of a loop that is running, in place of its initial constants."""

        def is_state(value: _Value) -> bool:
            maker = value.instruction
            return maker.opcode == "parameter" and maker.parent in loop.called_computations

        def initial(part: ShapeIndex) -> int | None:
            return state(part) if state else _integer(self._origin(loop.operands[0], part))

        def invariant(value: _Value) -> int | None:
            if not is_state(value):
                return _integer(value)
            return initial(value.part) if self._flow.is_unchanged(loop, value.part) else None

        def step_of(part: ShapeIndex) -> int | None:
            update = self._origin(loop["body"].root, part)
            if (opcode := update.instruction.opcode) not in ("add", "subtract"):
                return None
            if len(sides := self._operands(update)) != 2:  # in an excerpt
                return None
            for counter, amount in (sides, sides[::-1]) if opcode == "add" else (sides,):
                if is_state(counter) and counter.part == part and (step := invariant(amount)):
                    return step if opcode == "add" else -step
            return None

        test = self._origin(loop["condition"].root)
        if test.instruction.opcode != "compare" or len(test.instruction.operands) != 2:
            return None
        (left, right), sense = self._operands(test), test.instruction["direction"]
        kind = test.instruction.operands[0].shape.element_type
        lowest = -(1 << kind.bits - 1) if kind.is_signed else 0
        for counter, bound, direction in ((left, right, sense), (right, left, _MIRRORED[sense])):
            if kind.is_integer and is_state(counter) and (step := step_of(counter.part)):
                start, limit = initial(counter.part), invariant(bound)
                if start is not None and limit is not None:
                    trips = _trips(start, limit, step, direction)
                    if trips is not None and 0 <= start + trips * step - lowest < 1 << kind.bits:
                        return InductionVariable(counter.part, start, step, trips)
        return None  # as for a counter that would wrap around

    def _operands(self, value: _Value) -> list[_Value]:
        return [self._origin(each, (), value.calls) for each in value.instruction.operands]

    def _origin(
        self, at: Instruction, part: ShapeIndex = (), calls: tuple[Instruction, ...] = ()
    ) -> _Value:
        """The definition, followed into calls and fusions, and out to a caller that is known."""
        for _ in range(_MOST_CALLS):
            at, part = self._flow.definition((at, part))
            sites = calls[-1:] or self._callers.get(at._owner(), ())
            if at.opcode in CALLS:
                at, calls = at.called_computations[0].root, (*calls, at)
            elif at.opcode == "parameter" and len(sites) == 1 and sites[0].opcode in CALLS:
                at, calls = operands_of(sites[0], at)[0], calls[:-1]
            else:
                break
        return _Value(at, part, calls)


def _integer(value: _Value) -> int | None:
    if value.instruction.opcode != "constant":
        return None
    literal = value.instruction["literal"]
    for position in value.part:
        literal = literal.elements[position]
    kind = literal.shape.element_type
    if not kind.is_integer or kind.bits < 8 or literal.shape.size != 1 or literal.data is None:
        return None
    return int.from_bytes(literal.data, "little", signed=kind.is_signed)


def _trips(start: int, stop: int, step: int, direction: str) -> int | None:
    """None where the counter never gets there."""
    if direction == "EQ":
        return int(start == stop)
    if direction == "NE":
        trips, rest = divmod(stop - start, step)
        return trips if trips >= 0 and not rest else None
    if direction in ("GT", "GE"):
        start, stop, step = -start, -stop, -step
    stop += direction in ("LE", "GE")
    if start >= stop:
        return 0
    return -((start - stop) // step) if step > 0 else None
