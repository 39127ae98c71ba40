"""Declaring how an op is lowered to the graph, and the rule of the elementwise ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from hlokit.backends.builtin.native import elements
from hlokit.backends.builtin.native.graph import Block, Node, Tree
from hlokit.backends.builtin.native.values import Complex
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.numbers import working_type
from hlokit.ops.elementwise import is_total_order
from hlokit.ops.registry import Opcodes, selected

_Lower = TypeVar("_Lower", bound=Callable[..., Any])


class Rule(NamedTuple):
    """`lower` takes a block, the instruction, a `Callee` for each computation if it `calls` them,
    and the operands. The result is never empty."""

    lower: Callable[..., Any]
    covers: Callable[[Instruction], bool] = lambda _: True
    takes_empty: bool = False  # operands of no elements
    calls: bool = False  # so its computations must be covered too
    # Whether it is for real types only, complex ones only, both, or each part of a complex array.
    types: Literal["real", "complex", "any", "by part"] = "real"


class Callee(NamedTuple):
    computation: Computation
    inline: Callable[[Block, Computation, Sequence[Tree]], Tree]

    def __call__(self, block: Block, *arguments: Tree) -> list[Tree]:
        """The parts of its result, or the one result."""
        result = self.inline(block, self.computation, arguments)
        return list(result) if self.computation.root.shape.is_tuple else [result]


_RULES: defaultdict[str, list[Rule]] = defaultdict(list)


def rule(opcodes: Opcodes, **fields: Any) -> Callable[[_Lower], _Lower]:
    """Rules that call their computations are general, and so are tried after the others."""

    def register(lower: _Lower) -> _Lower:
        for opcode in selected(opcodes):
            _RULES[opcode].append(Rule(lower, **fields))
            _RULES[opcode].sort(key=lambda each: each.calls)
        return lower

    return register


def _candidates(instruction: Instruction) -> list[Rule]:
    shapes = [each.shape for each in (instruction, *instruction.operands)]
    barred = "real" if any(each.element_type.is_complex for each in shapes) else "complex"
    if instruction.shape.is_tuple and any(
        x.element_type.is_complex for x in shapes[0].tuple_shapes
    ):
        barred = "real"
    return [each for each in _RULES.get(instruction.op.opcode, ()) if each.types != barred]


def rule_for(instruction: Instruction, *, is_covered: bool = False) -> Rule | None:
    """Where it `is_covered`, the last rule need not be asked."""
    found = _candidates(instruction)
    known = found[-1] if is_covered else None
    return next((each for each in found if each is known or each.covers(instruction)), None)


def lower(
    block: Block, instruction: Instruction, operands: Sequence[Tree], inline: Any = None
) -> Tree:
    found = rule_for(instruction, is_covered=True)
    assert found is not None
    if found.calls:
        operands = [*(Callee(each, inline) for each in instruction.called_computations), *operands]
    if found.types != "by part" or not instruction.shape.element_type.is_complex:
        return found.lower(block, instruction, *operands)
    parts = zip(*(each if isinstance(each, Complex) else (each, each) for each in operands))
    return Complex(*(found.lower(block, instruction, *each) for each in parts))


def packed(instruction: Instruction, results: Sequence[Tree]) -> Tree:
    """The results of a variadic op, as its shape has them: a tuple, or the one array."""
    return tuple(results) if instruction.shape.is_tuple else results[0]


_ATTRIBUTES: dict[str, Callable[[Instruction], Sequence[Any]]] = {
    "compare": lambda each: (each["direction"], is_total_order(each)),
    "reduce-precision": lambda each: (each["exponent_bits"], each["mantissa_bits"]),
}
_RETYPING = frozenset({"compare", "convert", "is-finite"})


def _working_type(instruction: Instruction) -> ElementType | None:
    """The type that the op is applied in. Floats of mixed precision are widened, as in NumPy."""
    opcode, result = instruction.op.opcode, instruction.shape.element_type
    values = instruction.operands[1:] if opcode == "select" else instruction.operands
    types = {each.shape.element_type for each in values}
    types |= set() if opcode in _RETYPING else {result}
    if len(types) == 1:
        return types.pop()
    if not all(each.is_float for each in types):
        return None
    return result if opcode == "select" else working_type(*types)


def covers_elementwise(instruction: Instruction) -> bool:
    opcode, result = instruction.op.opcode, instruction.shape
    if opcode in ("bitcast", "bitcast-convert"):
        types = (instruction.operands[0].shape.element_type, result.element_type)
        return types[0].bits == types[1].bits and ElementType.PRED not in types
    if not result.is_array or (work := _working_type(instruction)) is None:
        return False
    return opcode in ("clamp", "real", "imag") or elements.covers(opcode, work)


@rule(lambda op: op.elementwise, covers=covers_elementwise)
def _elementwise(block: Block, instruction: Instruction, *given: Node) -> Node:
    """The operands may be larger than the instruction's, as where a reducer is lifted."""
    opcode, to = instruction.op.opcode, instruction.shape.element_type
    size, work = max(each.size for each in given), _working_type(instruction)
    assert work is not None
    operands, first = [block.repeat(each, size) for each in given], int(opcode == "select")
    operands[first:] = (block.convert(each, work) for each in operands[first:])
    if opcode in ("convert", "real"):
        result = operands[0]
    elif opcode == "imag":
        result = block.repeat(block.scalar(work, 0), size)
    elif opcode == "clamp":
        low, x, high = operands
        result = block.map("minimum", block.map("maximum", x, low), high)
    else:
        using = _ATTRIBUTES[opcode](instruction) if opcode in _ATTRIBUTES else ()
        result = block.map(opcode, *operands, to=to if opcode in _RETYPING else work, using=using)
    return block.convert(result, to)
