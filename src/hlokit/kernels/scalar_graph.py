"""A computation that works element by element, as a flat graph of scalar terms.

Calls and fusions are inlined, and tuples and reshapes of single elements vanish. What is left is
simple both to run on whole arrays (`lifting`) and to recognise (`reducers`, `comparators`).
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hlokit.analysis.dataflow import Position, leaves_of, same_value
from hlokit.custom_calls.targets import forwards
from hlokit.ir.calls import CALLS
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape, ShapeIndex
from hlokit.kernels.registry import Called

_INLINED = (*CALLS, "map")
_MOST_TERMS = 100_000  # inlining can be exponential
_MOST_NESTING = 32  # of loops and branches, which run by recursion


@dataclass(eq=False, slots=True)
class Term:
    """One scalar. A loop or a branch has several, which `part` terms pick by `number`."""

    opcode: str
    element_type: ElementType
    instruction: Instruction
    operands: tuple[Term, ...] = ()
    number: int = 0
    called: tuple[Trace, ...] = ()


class Trace(NamedTuple):
    """The leaves of a computation's parameters and of its result."""

    parameters: tuple[Term, ...]
    results: tuple[Term, ...]


class _UntraceableError(Exception):
    pass


def terms_of(results: Sequence[Term]) -> list[Term]:
    """All that `results` need, operands first."""
    return post_order(results, lambda term: term.operands)


def trace(called: Called) -> Trace | None:
    """None where an element of the result may depend on more than one of each argument, or
    where the computation does more than compute."""
    computation = called.computation
    if any(each in called.runner.supplied for each in computation.instructions):
        return None
    dimensions = {
        leaf.dimensions for each in computation.parameters for _, leaf in each.shape.leaves()
    }
    if len(dimensions) > 1:
        return None
    try:
        return _Tracer(next(iter(dimensions), ())).trace(computation, 0)
    except _UntraceableError:
        return None


_Walk = Generator[tuple[Computation, list[list[Term]]], list[Term], list[Term]]


def _same_scalar(instruction: Instruction, index: ShapeIndex) -> Position | None:
    operands = instruction.operands
    if forwards(instruction):
        return operands[0], index  # JAX annotates even the reducer of a collective
    if instruction.opcode == "broadcast" and operands[0].shape.size == 1:
        return operands[0], index
    return same_value(instruction, index)


class _Tracer:
    def __init__(self, dimensions: tuple[int, ...]) -> None:
        self.dimensions = dimensions  # those of every argument: none, except in the body of a scan
        self.budget = _MOST_TERMS

    def trace(self, computation: Computation, depth: int) -> Trace:
        numbers = itertools.count()
        arguments = [
            [Term("parameter", kind, each, (), next(numbers)) for kind in _types(each)]
            for each in computation.parameters
        ]
        stack = [self.walk(computation, arguments, depth)]
        results: Any = None
        while stack:
            try:
                stack.append(self.walk(*stack[-1].send(results), depth))
                results = None
            except StopIteration as finished:
                stack.pop()
                results = finished.value
        return Trace(tuple(itertools.chain(*arguments)), tuple(results))

    def walk(self, computation: Computation, arguments: list[list[Term]], depth: int) -> _Walk:
        """Yields each call that it meets, and is sent the result."""
        terms: dict[Instruction, dict[ShapeIndex, Term]] = {}
        for instruction in computation.post_order():
            self.budget -= 1
            leaves = leaves_of(instruction.shape)
            if self.budget < 0 or not all(map(self.fits, leaves.values())):
                raise _UntraceableError
            operands = [list(terms[each].values()) for each in instruction.operands]
            if instruction.opcode == "parameter":
                made = arguments[instruction["number"]]
            elif instruction.opcode in _INLINED:
                made = yield instruction.called_computations[0], operands
            else:
                handed_on = filter(None, (_same_scalar(instruction, index) for index in leaves))
                made = [terms[each][index] for each, index in handed_on]
                if len(made) < len(leaves) or not (made or instruction.op.free):
                    made = self.step(instruction, tuple(itertools.chain(*operands)), depth)
            if [each.element_type for each in made] != _types(instruction):
                raise _UntraceableError
            terms[instruction] = dict(zip(leaves, made))
        return list(terms[computation.root].values())

    def fits(self, shape: Shape) -> bool:
        single = shape.size == 1 or shape.dimensions == self.dimensions
        return shape.is_array and shape.is_static and single

    def step(self, instruction: Instruction, operands: tuple[Term, ...], depth: int) -> list[Term]:
        opcode, shape = instruction.opcode, instruction.shape
        if opcode in ("while", "conditional") and not self.dimensions and depth < _MOST_NESTING:
            called = tuple(self.trace(each, depth + 1) for each in instruction.called_computations)
            whole = Term(opcode, ElementType.TUPLE, instruction, operands, 0, called)
            return [
                Term("part", kind, instruction, (whole,), number)
                for number, kind in enumerate(_types(instruction))
            ]
        if opcode == "bitcast" and shape.size == 1:  # how optimized dumps spell it
            opcode = "bitcast-convert"
        if shape.is_array and (
            instruction.op.elementwise
            or (opcode == "constant" and shape.size == 1 and not instruction["literal"].is_elided)
            or (
                opcode == "bitcast-convert"
                and operands[0].element_type.bits == shape.element_type.bits
            )
        ):
            return [Term(opcode, shape.element_type, instruction, operands)]
        raise _UntraceableError


def _types(instruction: Instruction) -> list[ElementType]:
    return [leaf.element_type for leaf in leaves_of(instruction.shape).values()]
