"""What the passes share: sweeping a module with a rule, and keeping its computations in order."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from hlokit.custom_calls.expansion import expansion_of as expansion_of
from hlokit.custom_calls.kernel_names import supplied_as as supplied_as
from hlokit.custom_calls.targets import target_of as target_of
from hlokit.errors import EditError
from hlokit.ir.computation import Computation
from hlokit.ir.copying import map_calls as map_calls
from hlokit.ir.equality import Structure as Structure
from hlokit.ir.graph import post_order as post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import BitcastStep as BitcastStep
from hlokit.ir.layout import bitcast_steps as bitcast_steps
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot, own_module
from hlokit.ir.sweep import Rule
from hlokit.ir.sweep import sweep as sweep
from hlokit.ops.making import converted as converted
from hlokit.ops.making import make as make
from hlokit.passes.pruning import prune

MAX_INSTRUCTIONS = 5_000_000
"""How far a pass that copies computations lets a module grow. Copies can double at each level."""


def rewrite(module: Module | Snapshot, rule: Rule, *, control_edges: bool = False) -> bool:
    """Applies `rule` to each instruction, operands first, and says whether any was replaced.

    The rule returns None to keep an instruction, or what takes its place: an earlier instruction,
    a new one from `make`, or a list of new ones whose last gives the value. It sees the new ones
    next. Instructions with control edges are left alone, unless `control_edges` is true.
    """
    module = own_module(module)

    def if_understood(instruction: Instruction) -> Instruction | Sequence[Instruction] | None:
        return None if instruction["unknown_attributes"] else rule(instruction)

    wrapped = async_computations(module)  # each must stay one instruction
    changed = False
    with dropping_orphans(module):
        for each in module.post_order():
            if each not in wrapped:
                changed |= sweep(each, if_understood, control_edges=control_edges)
        if changed:
            prune(module, only_fusions=True)
    return changed


def async_computations(module: Module) -> set[Computation]:
    return {each["calls"] for each in module.instructions() if each.opcode == "async-start"}


def whole_computations(module: Module) -> list[Computation]:
    """Those that run on whole values, which leaves out reducers and the like. Callees are first."""

    def callees(computation: Computation) -> list[Computation]:
        callers = (each for each in computation if each.op.calls_whole)
        return [callee for each in callers for callee in each.called_computations]

    return post_order([module.entry], callees)


def can_stand_for(new: Instruction, old: Instruction) -> bool:
    """Whether `new` has the shape, layout and sharding that the users of `old` rely on."""
    return new.shape is old.shape and old["sharding"] in (None, new["sharding"])


def uncalled(module: Module) -> list[Computation]:
    """The entry, and the computations that nothing calls."""
    called = {callee for each in module.computations for callee in each.callees}
    return [each for each in module.computations if each not in called or each is module.entry]


@contextlib.contextmanager
def dropping_orphans(module: Module | Snapshot) -> Iterator[None]:
    """Removes the computations that lose their last caller within the block."""
    module = own_module(module)
    starts = uncalled(module)
    if starts:
        module.set_entry(module.entry)  # or a computation added at the end would become it
    yield
    needed = set(post_order(starts, lambda each: each.callees))
    if orphans := [each for each in module.computations if each not in needed]:
        module.remove_computations(*orphans)


def unshare(module: Module | Snapshot, needs_own: Callable[[Instruction], bool]) -> bool:
    """Copies computations until each chosen caller has its own, and says whether it made any."""
    module = own_module(module)
    refuse_growth(module, needs_own)
    count = len(module.computations)
    pending = uncalled(module)
    taken = set(pending)

    def claim(callee: Computation, *, alone: bool) -> Computation:
        if alone and callee in taken:
            module.set_entry(module.entry)  # or the copy, being last, would become it
            callee = module.add_computation(callee.clone())
        if callee not in taken:
            taken.add(callee)
            pending.append(callee)
        return callee

    while pending:
        for each in pending.pop():
            if each.op.calls:
                map_calls(each, functools.partial(claim, alone=needs_own(each)))
    return len(module.computations) > count


def refuse_growth(module: Module, is_copied: Callable[[Instruction], bool]) -> None:
    """Raises where a copy of its computations for each chosen instruction would be too much."""
    sizes: dict[Computation, int] = {}
    for computation in module.post_order():
        chosen = (each for each in computation if each.op.calls and is_copied(each))
        copies = sum(sizes.get(callee, 0) for each in chosen for callee in each.called_computations)
        sizes[computation] = len(computation) + copies
        if copies > MAX_INSTRUCTIONS:
            raise EditError(
                f"a copy of each computation that '{computation.name}' calls, for each call, "
                f"comes to more than {MAX_INSTRUCTIONS:,} instructions",
                **module.source.locate(computation.position),
            )
