"""Carrying a mark on each bad element through an instruction.

Any op can be asked which elements reach which: it runs in f64, with a number in the payload of
each NaN. The commonest ops have rules, which give the same answer sooner.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hlokit.debug.nans.marks import INDEX_BITS, UNMARKED, is_inexact, unmarked
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, shape_of
from hlokit.kernels.blocks import compact
from hlokit.kernels.registry import Function, build_kernel
from hlokit.ops import OPS
from hlokit.replay.comparison import widen

_QUIET_NAN = 0x7FF8 << 48
_PAYLOAD = (1 << 51) - 1
Marks = Sequence["Array | None"]  # of each operand, in one type; None for a clean one


def by_rule(
    instruction: Instruction, operands: Sequence[Array], marks: Marks, result: Array, at: int
) -> Array | None:
    """For each element of `result`, which is array `at` of the value, the least mark of those that
    it was made from. The answer may need broadcasting, and is None where there is no rule."""
    op, opcode = instruction.op, instruction.opcode
    marked = {number: each for number, each in enumerate(marks) if each is not None}
    if op.collective or not all(x.shape.is_static for x in (instruction, *instruction.operands)):
        return None
    if op.forwards:
        return marked.get(at, unmarked(next(iter(marked.values()))))
    if op.moves and operands[op.moves][0].dtype == result.dtype:
        return _moved(instruction, operands, marks)
    if op.elementwise:
        reach = list(marked.values())
    elif opcode == "reduce" and (len(marks) == 2 or not _selects(instruction)):
        axes = instruction["dimensions"]
        reach = [x.min(axes if x.ndim else (), initial=unmarked(x).item()) for x in marked.values()]
    elif opcode == "dot" and len(marks) == 2:
        reach = [_contracted(instruction, *each, result.ndim) for each in marked.items()]
    else:
        return None
    return least(reach)


def by_payload(
    instruction: Instruction,
    function: Callable[[list[Array]], Array],
    operands: Sequence[Array],
    marks: Marks,
) -> Array:
    """As `by_rule`, for int64 marks. `function` computes the result from widened operands."""
    table = np.concatenate([[UNMARKED], *(x[x != UNMARKED] for x in marks if x is not None)])

    is_descending = instruction.opcode == "topk" and instruction["largest"]

    def run(limit: int) -> tuple[Array, Array]:
        """With NaNs only for the marks below `limit`: the result's marks, and NaNs without one."""
        given, used = [], 1
        for operand, mark in zip(operands, marks):
            given.append(widen(operand) if is_inexact(operand) else operand)
            if mark is not None and is_inexact(operand):
                bad = mark != UNMARKED
                numbers = np.arange(used, used := used + int(bad.sum()))
                given[-1] = np.array(given[-1])
                nans = _nans(numbers, np.signbit(given[-1][bad].real), is_descending)
                given[-1][bad] = np.where(table[numbers] < limit, nans, 1)
        result = np.asarray(function(given))
        is_nan = np.isnan(result)
        numbers = np.maximum(*(_numbers(part) for part in (result.real, result.imag)))
        found = table[np.where(numbers < table.size, numbers, 0)]
        return found, is_nan & (found == UNMARKED)

    found, nameless = run(UNMARKED)
    earliest = table.min()
    if nameless.any():
        # Those that come without the operands' NaNs too are the op's own. But a library may fail
        # on the numbers that stand in for them.
        if instruction.opcode not in ("custom-call", "cholesky"):
            nameless &= ~run(0)[1]
        found = np.where(nameless, earliest, found)
    # Where two NaNs meet, either payload may survive, so the earliest birth also runs alone.
    later = ((earliest >> INDEX_BITS) + 1) << INDEX_BITS
    if (table[1:] >= later).any() and not _selects(instruction):
        found = np.minimum(found, run(later)[0])
    return np.asarray(found)


def least(marks: Sequence[Array]) -> Array:
    distinct = {id(each): each for each in marks}.values()
    return np.asarray(functools.reduce(np.minimum, map(compact, distinct)))


def kernel_on_marks(instruction: Instruction, to: ElementType) -> Function:
    """Of an op that only moves elements, and so does to marks just what it does to the data."""
    moved = range(len(instruction.operands))[instruction.op.moves or slice(0)]

    def parameter(at: int, shape: Shape) -> Instruction:
        return Instruction(
            "p", OPS["parameter"], shape.with_element_type(to) if at in moved else shape
        )

    parameters = (parameter(at, each.shape) for at, each in enumerate(instruction.operands))
    on_marks = instruction.clone(*parameters, shape=instruction.shape.with_element_type(to))
    return build_kernel(on_marks, NotImplemented)[0]  # these ops call nothing


def _moved(instruction: Instruction, operands: Sequence[Array], marks: Marks) -> Array:
    none = unmarked(next(each for each in marks if each is not None))
    given, moves = list(operands), instruction.op.moves or slice(0)
    given[moves] = (
        np.broadcast_to(none if mark is None else mark, operand.shape)
        for operand, mark in zip(operands[moves], marks[moves])
    )
    if instruction.op.updates:
        given[0] = np.array(given[0], order="C")
    moved = np.asarray(kernel_on_marks(instruction, shape_of(none).element_type)(*given))
    # A view would keep the marks of the whole from being updated in place.
    return np.array(moved) if instruction.op.reads_part else moved


def _contracted(dot: Instruction, position: int, marks: Array, rank: int) -> Array:
    side = "rhs" if position else "lhs"
    batch, contracting = dot[f"{side}_batch_dims"], dot[f"{side}_contracting_dims"]
    free = [axis for axis in range(marks.ndim) if axis not in batch + contracting]
    kept = len(batch) + len(free)
    lines = marks.transpose(*batch, *free, *contracting).min(tuple(range(kept, marks.ndim)))
    start = len(batch) if position else kept
    return np.expand_dims(lines, tuple(range(start, start + rank - kept)))


def _selects(instruction: Instruction) -> bool:
    """Whether it chooses among elements, so that it would choose others if some were no NaNs."""
    applied = (each for callee in instruction.called_computations for each in callee)
    return instruction.opcode == "topk" or any(each.opcode == "compare" for each in applied)


def _nans(numbers: Array, negative: Array, is_descending: bool) -> Array:
    """A total order ranks NaNs by sign and payload. These stay in the order of a stable sort."""
    payloads = np.where(negative != is_descending, _PAYLOAD - numbers, numbers)
    return np.copysign((payloads | _QUIET_NAN).view(np.float64), np.where(negative, -1, 1))


def _numbers(part: Array) -> Array:
    payloads = np.asarray(part, np.float64).view(np.int64) & _PAYLOAD
    return np.where(np.isnan(part), np.minimum(payloads, _PAYLOAD - payloads), 0)
