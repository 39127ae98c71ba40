"""What lies behind a birth: an index out of range, a failed factorization, a flushed subnormal."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Collection, Iterator

import numpy as np

from hlokit.analysis.place import Call, Place
from hlokit.ir.calls import CALLS
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value

_MOST_VISITED = 2000
_NOT_DEFINITE = "the matrix is not positive definite"


class Causes:
    """`flushes` are the calls that `flush_subnormals` put into the module, for `platform`."""

    def __init__(self, flushes: Collection[Instruction] = (), platform: str = "") -> None:
        self.flushes, self._platform = flushes, platform.upper()
        self.flushing_bodies = {each["to_apply"] for each in flushes}
        self._flushed: dict[object, tuple[Place, complex]] = {}  # the latest at each place
        self._indices: dict[Instruction, Array] = {}  # of each gather's latest execution

    def see(
        self,
        instruction: Instruction,
        operands: tuple[Value, ...],
        result: Value,
        place_of: Callable[[Instruction], Place],
    ) -> None:
        if instruction.opcode == "gather":
            self._indices[instruction] = np.array(operands[1])
        elif instruction in self.flushes and (lost := (result == 0) & (operands[0] != 0)).any():
            place = place_of(instruction)
            self._flushed[_key(place)] = place, operands[0][lost].flat[0].item()

    def of_computing(self, place: Place, kind: str) -> list[str]:
        if place.instruction.opcode == "cholesky" and kind == "nan":
            return [f"The Cholesky factorization failed: {_NOT_DEFINITE}."]
        return self._of_flushing(place)

    def of_given(self, place: Place) -> list[str]:
        """A constant has no line, but what reads it has."""
        reader = place.instruction
        if reader.opcode != "constant":
            return []
        while len(reader.operands) < 2 and reader.users:
            reader = reader.users[0]
        is_read = reader is not place.instruction and reader.opcode != "tuple"
        return [f"It is read by {_named(place._replace(instruction=reader))}."] if is_read else []

    def of_choice(self, place: Place) -> list[str]:
        """Why a `select` took a constant NaN."""
        condition, *branches = (place._replace(instruction=x) for x in place.instruction.operands)
        deciding = list(_upstream([condition], lambda each: not each.shape.element_type.is_inexact))
        for each in deciding:
            if each.instruction.opcode == "custom-call":
                target = each.instruction["custom_call_target"]
                reason = f": {_NOT_DEFINITE}" if "potrf" in target else ""
                return [f"The factorization {_named(each)}, a call of {target}, failed{reason}."]
        for each in _upstream(branches, lambda each: each.opcode != "gather" and _only_moves(each)):
            if each.instruction in self._indices and (index := self._outside(each.instruction)):
                return [f"An index of {_named(each)} is out of range: {index}."]
        test = next((x for x in deciding if x.instruction.opcode in ("compare", "is-finite")), None)
        notes = [f"The choice was made by {_named(test)}."] if test else []
        return notes + self._of_flushing(place)

    def _outside(self, gather: Instruction) -> str | None:
        indices, axis = self._indices[gather], gather["index_vector_dim"]
        columns = np.moveaxis(indices, axis, 0) if axis < indices.ndim else indices[None]
        for column, dimension in zip(columns, gather["start_index_map"]):
            size = gather.operands[0].shape.dimensions[dimension]
            starts = np.ravel(column).astype(np.int64)
            wrong = starts[(starts < 0) | (starts > size - gather["slice_sizes"][dimension])]
            if wrong.size:
                return f"{wrong[0]}, where dimension {dimension} has size {size}"
        return None

    def _of_flushing(self, place: Place) -> list[str]:
        if not self._flushed:
            return []
        keys = map(_key, _upstream([place], lambda _: True))
        nearest = next((self._flushed[key] for key in keys if key in self._flushed), None)
        flush, value = nearest or next(iter(self._flushed.values()))
        source = _named(flush._replace(instruction=flush.instruction.operands[0]))
        return [
            f"The cause is a subnormal that the {self._platform} flushes to zero, such as the "
            f"{value:.3g} that {source} gives. With subnormals kept, it is not made."
        ]


def _upstream(starts: list[Place], passes: Callable[[Instruction], bool]) -> Iterator[Place]:
    """What the values are made from, nearest first, through calls and whatever `passes`."""

    def walk() -> Iterator[Place]:
        pending, seen = collections.deque(starts), set()
        while pending:
            if (key := _key(place := pending.popleft())) not in seen:
                seen.add(key)
                yield place
                if passes(place.instruction):
                    pending += _sources(place)

    return itertools.islice(walk(), _MOST_VISITED)


def _sources(place: Place) -> list[Place]:
    instruction, path, device = place
    if instruction.opcode in CALLS:
        (callee,) = instruction.called_computations
        return [Place(callee.root, (*path, Call(instruction, callee)), device)]
    if instruction.opcode == "parameter" and path and path[-1].caller.opcode in CALLS:
        return [Place(path[-1].caller.operands[instruction["number"]], path[:-1], device)]
    return [Place(each, path, device) for each in instruction.operands]


def _only_moves(instruction: Instruction) -> bool:
    return bool(instruction.op.moves) or instruction.opcode in (*CALLS, "parameter", "convert")


def _key(place: Place) -> object:
    return place.instruction, *(call.caller for call in place.path)


def _named(place: Place) -> str:
    source = place.source
    return f"'{place.instruction.name}' at {source}" if source else f"'{place.instruction.name}'"
