"""Which instructions can be part of a region."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable

from hlokit.backends.builtin.native.callbacks import can_call_back
from hlokit.backends.builtin.native.elements import KINDS
from hlokit.backends.builtin.native.lowering import rule_for
from hlokit.backends.builtin.native.partition import MOST_INSTRUCTIONS, Expansions, inlined
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape

_MOST_NESTING = 24  # of calls, loops and branches, which are lowered by recursion
_COPIES = 8  # of a reducer or a comparator, roughly, that a general rule inlines
_MOST_ELEMENTS = 1 << 40  # so that no offset overflows


def covered_sizes(
    computations: Iterable[Computation],
    expansions: Expansions,
    is_barred: Callable[[Instruction], bool],
    called_back: set[Instruction],
) -> dict[Instruction, int]:
    """Each covered instruction, and how many it stands for once its calls are inlined.

    `computations` has callees first. Those that have no rule are added to `called_back`.
    """
    sizes: dict[Instruction, int] = {}
    depths: dict[Computation, int] = {}  # of those that are covered whole
    totals: dict[Computation, int] = {}
    calling_back: set[Computation] = set()
    for computation in computations:
        depth = 0
        for each in computation.instructions:
            called = inlined(each, expansions)
            shapes = (each.shape, *(operand.shape for operand in each.operands))
            if is_barred(each) or not all(map(_is_covered_shape, shapes)):
                continue
            if _is_unfinished(each, sizes):
                continue
            copies = 1
            if not called and each.op.opcode not in ("parameter", "constant"):
                if (found := rule_for(each)) is None or not (found.takes_empty or _is_full(each)):
                    if can_call_back(each):
                        sizes[each] = 1
                        called_back.add(each)
                        calling_back.add(computation)
                    continue
                called, copies = each.called_computations if found.calls else (), _COPIES
            if not calling_back.isdisjoint(called):
                if copies > 1:  # it is applied to whole arrays, or on other threads
                    continue
                calling_back.add(computation)
            if all(map(totals.__contains__, called)):
                sizes[each] = 1 + copies * sum(totals[callee] for callee in called)
                depth = max([depth, *(depths[callee] + 1 for callee in called)])
        if all(each in sizes for each in computation.instructions):
            total = sum(sizes[each] for each in computation.instructions)
            if total <= MOST_INSTRUCTIONS and depth < _MOST_NESTING:
                totals[computation], depths[computation] = total, depth
    return sizes


def _is_unfinished(instruction: Instruction, covered: Container[Instruction]) -> bool:
    """Whether it starts work that lacks operands, or waits for work that runs elsewhere."""
    if instruction.op.opcode == "async-start":
        return len(instruction.operands) < len(instruction["calls"].parameters)
    start = instruction.operands[0] if instruction.op.opcode == "async-done" else None
    return start is not None and (start.op.opcode != "async-start" or start not in covered)


def _is_full(instruction: Instruction) -> bool:
    """Whether its rule will meet no empty array."""
    if instruction.shape.is_array and not instruction.shape.size:
        return True
    is_plumbing = instruction.op.opcode == "get-tuple-element" or instruction.op.forwards
    shapes = (each.shape for each in (instruction, *instruction.operands))
    return is_plumbing or all(leaf.size for each in shapes for _, leaf in each.leaves())


@functools.lru_cache(maxsize=1024)  # a tuple is asked about for each of its elements
def _is_covered_shape(shape: Shape) -> bool:
    if shape.is_tuple:
        return all(map(_is_covered_shape, shape.tuple_shapes))
    if shape.element_type is ElementType.F16:
        try:
            from hlokit.backends.builtin.native.runtime import has_half
        except (ImportError, OSError):
            return True  # so that the attempt to compile says that LLVM is missing
        if not has_half():
            return False
    return shape.is_static and shape.element_type.component in KINDS and shape.size < _MOST_ELEMENTS
