"""The constraints that a module's use of each value puts on fake data, traced to their sources."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hlokit.analysis.costs import results
from hlokit.analysis.dataflow import Position, leaves_of, sources
from hlokit.custom_calls.targets import target_of
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import ShapeIndex
from hlokit.ops import OPS


class Constraint(NamedTuple):
    largest_index: int | None = None
    identity: str | None = None  # of this opcode
    distinct: bool = False
    positive: bool = False
    fan_in: int = 1  # how many of its elements one sum of products takes

    def merge(self, other: Constraint) -> Constraint:
        indices = [each.largest_index for each in (self, other) if each.largest_index is not None]
        return Constraint(
            min(indices, default=None),
            self.identity or other.identity,
            self.distinct or other.distinct,
            self.positive or other.positive,
            max(self.fan_in, other.fan_in),
        )


_Constraints = Iterator[tuple[Instruction, Constraint]]

_NONE = Constraint()
_POSITIVE = Constraint(positive=True)
_REDUCERS = frozenset({"add", "multiply", "maximum", "minimum", "and", "or", "xor"})
_NEARLY_MOVES = {"convert": slice(1), "reduce-precision": slice(1), "clamp": slice(1, 2)}
_KEEPS_SIGN = frozenset({"add", "multiply", "divide", "maximum", "minimum", "reduce", "all-reduce"})


def find_constraints(module: Module) -> dict[Position, Constraint]:
    """For each position that has any. The module must be valid."""
    callers = module.call_graph()
    found: dict[Position, Constraint] = {}
    pending: list[tuple[Position, Constraint]] = [
        ((operand, ()), constraint)
        for instruction in module.instructions()
        if instruction.opcode in _SINKS
        for operand, constraint in _SINKS[instruction.opcode](instruction)
    ]
    while pending:
        position, constraint = pending.pop()
        before = found.get(position, _NONE)
        found[position] = constraint = before.merge(constraint)
        if constraint == before:
            continue
        instruction, operands = position[0], position[0].operands
        pending += ((each, constraint) for each in sources(*position, callers))
        pending += ((each, constraint) for each in _carried(*position))
        is_square = instruction.opcode == "multiply" and operands[0] is operands[1]
        if constraint.positive and instruction.opcode in _KEEPS_SIGN and not is_square:
            pending += (((operand, ()), _POSITIVE) for operand in operands)
    return found


def _carried(instruction: Instruction, index: ShapeIndex) -> Iterator[Position]:
    """The operands whose elements reach this part of its result, at most rounded."""
    op, operands = instruction.op, instruction.operands
    if op.starts and op.starts.does and op.starts.result == index[:1]:
        op, index = OPS[op.starts.does], index[1:]
    carried = operands[op.moves or _NEARLY_MOVES.get(op.opcode, slice(0))]
    if op.opcode == "custom-call" and len(operands) == 1:  # with the same shape, an annotation
        carried = operands if operands[0].shape.plain is instruction.shape.plain else ()
    if index and op.collective:  # each operand has its own result
        carried, index = carried[index[0] : index[0] + 1], index[1:]
    return ((each, index) for each in carried if index in leaves_of(each.shape))


def _start_indices(instruction: Instruction) -> _Constraints:
    updates = instruction.opcode == "dynamic-update-slice"
    window = instruction.operands[1] if updates else instruction
    room = [
        size - taken
        for size, taken in zip(instruction.operands[0].shape.dimensions, window.shape.dimensions)
    ]
    starts = instruction.operands[1 + updates :]
    if len(starts) != len(room):  # one vector holds them all
        room = [min(room, default=0)]
    return zip(starts, map(Constraint, room))


def _gather(instruction: Instruction) -> _Constraints:
    sizes, taken = instruction.operands[0].shape.dimensions, instruction["slice_sizes"]
    room = (sizes[axis] - taken[axis] for axis in instruction["start_index_map"])
    yield instruction.operands[1], Constraint(min(room, default=0))


def _scatter(instruction: Instruction) -> _Constraints:
    operands = instruction.operands
    sizes = operands[0].shape.dimensions
    unit = (*instruction["inserted_window_dims"], *instruction["input_batching_dims"])
    window = (operands[-1].shape.dimensions[axis] for axis in instruction["update_window_dims"])
    taken = dict(zip((axis for axis in range(len(sizes)) if axis not in unit), window))
    axes = instruction["scatter_dims_to_operand_dims"]
    room = min((sizes[axis] - taken.get(axis, 1) for axis in axes), default=0)
    yield operands[len(operands) // 2], Constraint(room, distinct=instruction["unique_indices"])


def _inits(instruction: Instruction) -> _Constraints:
    scatters = instruction.opcode == "select-and-scatter"
    inits = instruction.operands[2 if scatters else len(instruction.operands) // 2 :]
    for init, result in zip(inits, results(instruction.called_computations[-1])):
        while result.opcode == "convert":
            result = result.operands[0]
        if result.opcode in _REDUCERS:
            yield init, Constraint(identity=result.opcode)


def _dot(instruction: Instruction) -> _Constraints:
    sizes = instruction.operands[0].shape.dimensions
    fan_in = math.prod(sizes[axis] for axis in instruction["lhs_contracting_dims"])
    return ((operand, Constraint(fan_in=fan_in)) for operand in instruction.operands[:2])


def _convolution(instruction: Instruction) -> _Constraints:
    kernel = instruction.operands[1]
    outputs = kernel.shape.dimensions[instruction["dim_labels"].kernel_output_feature]
    yield kernel, Constraint(fan_in=kernel.shape.size // max(outputs, 1))


def _bound(instruction: Instruction) -> _Constraints:
    (along,) = instruction["dimensions"]
    yield instruction.operands[1], Constraint(instruction.shape.dimensions[along])


def _branch(instruction: Instruction) -> _Constraints:
    yield instruction.operands[0], Constraint(len(instruction.called_computations) - 1)


def _kernel_tables(instruction: Instruction) -> _Constraints:
    """A Pallas kernel's integer scalars are indices and lengths, of which 0 and 1 suit most."""
    if not target_of(instruction).users_code:
        return
    from hlokit.custom_calls.mosaic.kernel import read_kernel

    kernel = read_kernel(instruction["backend_config"])
    spaces = ["smem"] * kernel.first_input + [str(each.ref.type.space) for each in kernel.windows]
    for operand, space in zip(instruction.operands, spaces):
        if space == "smem" and operand.shape.element_type.is_integer:
            yield operand, Constraint(largest_index=1)


def _on(position: int, constraint: Constraint) -> Callable[[Instruction], _Constraints]:
    return lambda instruction: iter([(instruction.operands[position], constraint)])


_SINKS: dict[str, Callable[[Instruction], _Constraints]] = {
    **dict.fromkeys(("dynamic-slice", "dynamic-update-slice"), _start_indices),
    **dict.fromkeys(("reduce", "reduce-window", "select-and-scatter"), _inits),
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log-plus-one", "power"), _on(0, _POSITIVE)),
    **dict.fromkeys(("divide", "remainder"), _on(1, _POSITIVE)),
    **dict.fromkeys(("sort", "topk"), _on(0, Constraint(distinct=True))),
    **dict.fromkeys(("dot", "dot-general", "ragged-dot", "scaled-dot"), _dot),
    "batch-norm-inference": _on(4, _POSITIVE),
    "batch-norm-grad": _on(3, _POSITIVE),
    "convolution": _convolution,
    "gather": _gather,
    "scatter": _scatter,
    "set-dimension-size": _bound,
    "conditional": _branch,
    "custom-call": _kernel_tables,
}
