"""Makes the streamlined copy of a module."""

from __future__ import annotations

from collections.abc import Container

from hlokit.backends.builtin.streamlining.flattening import flattened
from hlokit.backends.builtin.streamlining.grouping import in_tiles
from hlokit.backends.builtin.streamlining.hoisting import LEAST_HOISTED, hoisted
from hlokit.custom_calls.targets import target_of
from hlokit.ir.computation import Computation
from hlokit.ir.copying import map_calls
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

_LEAST = 1 << 18  # elements in the largest array, for this to repay its own time
_MOST_INLINED = 1000  # instructions of one callee, so that nested calls cannot multiply for ever


def streamlined(module: Module, *, often: bool) -> Module:
    """Its instructions keep their names and positions. Code that is run `often` is compiled."""
    computations = module.reachable()
    instructions = [each for computation in computations for each in computation.instructions]
    may_hoist = not often and any(each.op.opcode == "while" for each in instructions)
    arrays = (each.shape for each in instructions if each.operands and each.shape.is_array)
    largest = max((each.size for each in arrays), default=0)
    if largest < (LEAST_HOISTED if may_hoist else _LEAST) or any(map(_is_manual, instructions)):
        return module
    effectful = module.effectful_instructions()
    flat: dict[Computation, Computation] = {}
    inlinable: dict[Computation, Computation] = {}

    def of_loop(loop: Instruction) -> list[Instruction]:
        """The native tier hoists work itself."""
        if often or not all(each in flat for each in loop.called_computations):
            return []
        made = hoisted(loop, flat[loop["condition"]], flat[loop["body"]])
        flat.update(
            (x, x) for each in made if each.opcode == "while" for x in each.called_computations
        )
        return made

    for computation in computations:
        if not any(x in effectful or _is_ordered(x, flat) for x in computation.instructions):
            flat[computation] = flattened(computation, inlinable, of_loop)
            # Some custom calls stand for the fusion around them.
            is_plain = all(each.op.opcode != "custom-call" for each in flat[computation])
            if is_plain and len(flat[computation]) <= _MOST_INLINED:
                inlinable[computation] = flat[computation]

    def callees(computation: Computation) -> list[Computation]:
        callers = filter(_can_change, flat.get(computation, computation).instructions)
        return [callee for each in callers for callee in each.called_computations]

    copies: dict[Computation, Computation] = {}
    made: list[Computation] = []
    for computation in post_order([module.entry], callees):
        if computation in flat:
            made += in_tiles(flat[computation], often=often)
        else:
            made.append(computation.clone())
        for each in filter(_can_change, made[-1].instructions):
            map_calls(each, copies.__getitem__)
        copies[computation] = made[-1]
    copy = Module(module.name, made, copies[module.entry], attributes=module.attributes)
    copy.source, copy.stack_frames = module.source, module.stack_frames
    return copy


def _can_change(caller: Instruction) -> bool:
    """Whether nothing but the engine looks at its computations."""
    return caller.op.opcode in ("call", "conditional", "fusion", "while")


def _is_manual(instruction: Instruction) -> bool:
    return instruction.op.opcode == "custom-call" and bool(target_of(instruction).edge)


def _is_ordered(instruction: Instruction, flat: Container[Computation]) -> bool:
    op = instruction.op
    if op.opcode == "fusion" and instruction["calls"] not in flat:
        return True
    return bool(instruction.control_predecessors or op.collective or op.starts or op.ends)
