"""What each array in memory is for, and which instruction of the user's program it holds."""

from __future__ import annotations

import functools
from typing import Literal

from hlokit.analysis.costs import beneath_bitcasts, results
from hlokit.analysis.dataflow import Position, same_memory
from hlokit.analysis.liveness import Value
from hlokit.analysis.memory.live_ranges import LiveRanges
from hlokit.analysis.scopes import op_name
from hlokit.analysis.source_lines import own_line
from hlokit.analysis.visits import Visit, Visits, all_visits
from hlokit.ir.calls import operands_of
from hlokit.ir.gaps import incomplete
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

Kind = Literal["argument", "constant", "output", "saved", "temporary"]
KINDS: dict[Kind, str] = {  # in the order in which a plot stacks them
    "argument": "arguments",
    "constant": "constants",
    "output": "outputs",
    "saved": "saved for the backward pass",
    "temporary": "temporaries",
}
_LONGEST_WAY = 64  # back to an origin; the state of a loop may go round for ever


class Origins:
    def __init__(self, module: Module, ranges: LiveRanges) -> None:
        self._module, self._ranges, self._incomplete = module, ranges, incomplete(module)
        self._is_named = any(e.metadata for each in module.computations for e in each._instructions)
        self._outputs = self._with_versions({each for each in ranges.values if each.is_output})
        # The zeros that a loop starts from are there for what the loop puts in their place.
        self._filled = {v.overwrites: v for v in ranges.values if v.holds and v.overwrites}

    def _with_versions(self, values: set[Value]) -> set[Value]:
        return values.union(*(each for each in self._ranges.aliases if not values.isdisjoint(each)))

    @functools.cached_property
    def _visits(self) -> Visits:
        return all_visits(self._module, self._ranges.callers)

    def visit(self, instruction: Instruction) -> Visit:
        """By the calls whose steps are in the schedule."""
        return self._visits[instruction._owner()][0]

    def place(self, value: Value) -> tuple[Visit, Instruction]:
        """Of its origin. It looks into a later call of a shared computation, which is one step."""
        at, index = self._origin(value), value.index
        visit = self.visit(at)
        while at.opcode == "call" and at not in self._incomplete and index != (-1,):
            outputs = results(at["to_apply"])
            inner = outputs[index[0] if index and index[0] < len(outputs) else 0]
            if inner.opcode == "parameter":
                break
            visit, at, index = Visit(inner._owner(), (visit, at)), inner, ()
            if at.opcode == "get-tuple-element":
                at, index = at.operands[0], (at["index"],)
        return visit, at

    def kind(self, value: Value) -> Kind:
        if value.is_argument:
            return "argument"
        if value.is_fixed:
            return "constant"
        if value in self._outputs and not self._module.source.shortage:  # a report has no results
            return "output"
        is_needed = value in self._needed_backward
        is_saved = is_needed and Visit.scope(*self.place(value)).direction == "forward"
        return "saved" if is_saved else "temporary"

    @functools.cached_property
    def _needed_backward(self) -> set[Value]:
        ranges, needed = self._ranges, set[Value]()
        firsts = (visits[0] for visits in self._visits.values()) if self._is_named else ()
        backward = {e for visit in firsts for e in visit.computation if visit.scope(e).backward}
        for each in reversed(ranges.schedule if backward else ()):
            if each.opcode == "fusion":  # it is named after just one of its instructions
                reads = any(
                    not backward.isdisjoint(e.instructions) for e in each.called_computations
                )
            else:
                reads = each in backward and (each in ranges.repeated or not each.op.free)
            is_copy = each.op.moves or each.op.starts or not op_name(each)
            if reads or (is_copy and not each.op.free and not needed.isdisjoint(ranges.held(each))):
                needed.update(value for operand in each.operands for value in ranges.held(operand))
        return self._with_versions(needed)

    def _origin(self, value: Value) -> Instruction:
        """Looks through what XLA and `scan` add: copies, loop state and stacks of slices."""
        if value.is_argument or not self._is_named:
            return value.instruction
        if not value.holds and _is_blank(value.instruction):
            value = self._filled.get(value, value)
        at, index = value.instruction, value.index
        best, is_stacked = at, False
        fusions: list[Instruction] = []  # that the way is inside
        for _ in range(_LONGEST_WAY):
            op = at.op
            if not fusions and (found := self._ranges.value(at, index)):
                if found.is_argument:
                    return best if is_stacked or op_name(best) else found.instruction
                made = found.holds or found
                if (made.instruction, made.index) != (at, index):
                    at, index = made.instruction, made.index
                    continue
            if is_named := op.opcode != "parameter" and _is_named(at):
                best = at
            if at in self._incomplete:
                break
            if op.opcode == "parameter" and fusions:
                at, index = operands_of(fusions.pop(), at)[0], ()
            elif op.opcode == "fusion" and (
                inner := _inside(at, index, is_stacked or not is_named)
            ):
                fusions.append(at)
                at, index = inner
            elif _stacks(at):
                at, index, is_stacked = at.operands[1], (), True
            elif (is_stacked and _is_copy(at)) or (not is_named and at.operands):
                at, index = (fusions and same_memory(at, index)) or (at.operands[0], ())
            else:
                break
        if _is_named(best):
            return best
        return next(filter(op_name, value.instruction.users), best)  # which it is made for


def _is_named(instruction: Instruction) -> bool:
    return bool(instruction.metadata and (op_name(instruction) or own_line(instruction)))


def _is_copy(instruction: Instruction) -> bool:
    op = instruction.op
    is_moved = op.moves == slice(1) or op.shares_buffer
    return is_moved and instruction.shape.size == instruction.operands[0].shape.size


def _is_blank(instruction: Instruction) -> bool:
    """Whether it is made from scalars or from nothing, as zeros and empty buffers are."""
    if instruction.opcode == "copy" and not instruction.operands[0].op.free:
        instruction = instruction.operands[0]
    return not any(each.shape.is_tuple or each.shape.size > 1 for each in instruction.operands)


def _stacks(update: Instruction) -> bool:
    """Whether it puts one whole slice on a stack, as `scan` does."""
    if update.opcode != "dynamic-update-slice":
        return False
    whole, part = (each.shape.dimensions for each in update.operands[:2])
    return part == (1, *whole[1:])


def _inside(fusion: Instruction, index: tuple[int, ...], always: bool) -> Position | None:
    """The instruction that makes this result, where that says more than the fusion does."""
    outputs = results(fusion["calls"])
    is_split = bool(index) and index[0] < len(outputs) > 1
    inner = outputs[index[0] if is_split else 0]
    if always or _stacks(beneath_bitcasts(inner)):
        return beneath_bitcasts(inner), () if is_split else index
    return (inner, ()) if is_split and op_name(inner) else None
