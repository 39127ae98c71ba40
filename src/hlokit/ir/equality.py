"""Structural equality: the same graph, whatever its names, metadata and listed order."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import MODULE_ATTRIBUTES, ONLY_IN_PROTOS, Module
from hlokit.ir.op import Kind
from hlokit.ir.shape import ProgramShape, Shape

_Node = Module | Computation | Instruction

# They say where an instruction came from, not what it does, or are lost on the way to text.
PROVENANCE = frozenset(
    {"origin", "statistics", "proto_fields", "origin_recovery_table", *ONLY_IN_PROTOS}
)


def structurally_equal(a: _Node, b: _Node, *, layouts: bool = True) -> bool:
    structure = Structure(layouts=layouts)
    return structure.key(a) == structure.key(b)


class Structure:
    """Gives hashable keys, which are equal where the structure is."""

    def __init__(self, *, layouts: bool = True, distinct: Iterable[Computation] = ()) -> None:
        """Each of `distinct` is taken to be like no other computation."""
        self._layouts = layouts
        self._numbers: dict[Computation, Hashable] = {each: each for each in distinct}
        self._known: dict[Hashable, int] = {}

    def key(self, node: Module | Computation | Instruction) -> Hashable:
        """A key that is equal for structurally equal modules, computations or instructions."""
        if isinstance(node, Instruction):
            return self._graph(post_order([node], Instruction.predecessors))
        if isinstance(node, Computation):
            return self._number(node)
        if not node.computations:
            return None
        header = {name: node[name] for name in MODULE_ATTRIBUTES if name not in PROVENANCE}
        signature = header["entry_computation_layout"] or node.entry.program_shape
        header["entry_computation_layout"] = ProgramShape(
            tuple(map(self._shape, signature.parameters)), self._shape(signature.result)
        )
        numbers = sorted({hash(self._number(each)) for each in node.computations})
        return tuple(header.values()), self._number(node.entry), tuple(numbers)

    def operation(self, instruction: Instruction) -> Hashable:
        """A key for the instruction alone, without its operands and control edges."""
        op = instruction.op
        attributes = frozenset(
            (name, self._value(op.attributes[name].kind, value))
            for name, value in instruction._attributes.items()
            if name not in PROVENANCE and value != op.defaults.get(name)
        )
        return op.opcode, self._shape(instruction.shape), attributes

    def _shape(self, shape: Shape) -> Shape:
        return shape if self._layouts else shape.map_arrays(lambda each: each.with_layout(None))

    def _value(self, kind: Kind, value: Any) -> Any:
        if kind is Kind.COMPUTATION:
            return self._number(value)
        if kind is Kind.COMPUTATIONS:
            return tuple(map(self._number, value))
        if kind is Kind.LITERAL and not self._layouts:
            parts = post_order([value], lambda literal: literal.elements)
            return tuple((each.data, each.dynamic_sizes) for each in parts)
        return value

    def _number(self, computation: Computation) -> Hashable:
        numbers = self._numbers
        if computation not in numbers:
            order = post_order([computation], lambda each: () if each in numbers else each.callees)
            fresh = [each for each in order if each not in numbers]
            numbers.update(dict.fromkeys(fresh))  # a broken module may call in a circle
            for each in fresh:
                numbers[each] = self._known.setdefault(self._body(each), len(self._known))
        return numbers[computation]

    def _body(self, computation: Computation) -> Hashable:
        if not len(computation):
            return None
        order = list(computation.instructions)
        if computation.parent is None or not computation.parent["is_scheduled"]:
            starts = [*computation.parameters, computation.root, *order]
            order = post_order(starts, Instruction.predecessors)
        return computation.execution_thread, order.index(computation.root), self._graph(order)

    def _graph(self, order: list[Instruction]) -> Hashable:
        place = {each: at for at, each in enumerate(order)}.get
        return tuple(
            (
                self.operation(each),
                tuple(map(place, each.operands)),
                frozenset(map(place, each.control_predecessors)),
            )
            for each in order
        )
