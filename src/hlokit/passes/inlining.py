"""Putting the body of a call or fusion in its place."""

from __future__ import annotations

from collections.abc import Callable

from hlokit.ir.calls import bindings
from hlokit.ir.computation import Computation
from hlokit.ir.copying import map_calls
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Metadata
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot, own_module
from hlokit.ir.sweep import sweep
from hlokit.passes.pruning import prune
from hlokit.passes.rewriting import (
    async_computations,
    dropping_orphans,
    make,
    refuse_growth,
    uncalled,
    unshare,
)
from hlokit.passes.scopes import Scopes


def inline(module: Module | Snapshot, is_chosen: Callable[[Instruction], bool]) -> bool:
    """Inlines the chosen calls and fusions, and those chosen inside them. Says whether any was.

    What comes out of a call keeps the call's scope (`op_name`) and Python stack, around its own.
    """
    module = own_module(module)
    scopes = Scopes(module)
    # Callers first, so that a chain of calls is copied once and not once for each link.
    pending = module.post_order()
    shared = _shared(module)

    def rule(caller: Instruction) -> list[Instruction] | None:
        if not is_chosen(caller):
            return None
        body = _body_of(caller)
        inside = body[:-1] if caller.opcode == "call" and caller.metadata else []
        while inside:
            each = inside.pop()
            own, each.metadata = each.metadata, scopes.join(caller.metadata, each.metadata)
            if _has_scoped_parts(each, own) and each.metadata != own:
                map_calls(each, own_copy)
                inside += (part for called in each.called_computations for part in called)
        for each in body[:-1]:
            each.metadata = each.metadata or caller.metadata
        return body

    def own_copy(computation: Computation) -> Computation:
        if computation in shared:
            pending.append(computation := module.add_computation(computation.clone()))
        return computation

    refuse_growth(module, lambda each: is_chosen(each) or _has_scoped_parts(each, each.metadata))
    wrapped = async_computations(module)
    changed = False
    with dropping_orphans(module):
        needed = set(uncalled(module))
        while pending:
            if (computation := pending.pop()) in needed:
                if computation not in wrapped:
                    changed |= sweep(computation, rule, control_edges=True)
                needed.update(computation.callees)
    module.stack_frames = module.stack_frames._replace(stack_frames=tuple(scopes.frames))
    if changed:
        # HLO lets nothing else call what these call.
        unshare(module, lambda caller: caller.opcode in ("fusion", "async-start"))
        with dropping_orphans(module):
            prune(module, only_fusions=True)
    return changed


def _has_scoped_parts(instruction: Instruction, metadata: Metadata | None) -> bool:
    """The names in a loop or a branch are relative to the enclosing call, as its own name is."""
    return bool(metadata) and instruction.opcode in ("while", "conditional")


def _shared(module: Module) -> set[Computation]:
    """Those that more than one path of calls leads to."""
    callers, shared = module.call_graph(), set()
    for each in reversed(module.post_order()):
        if len(callers[each]) > 1 or any(caller.parent in shared for caller in callers[each]):
            shared.add(each)
    return shared


def _body_of(caller: Instruction) -> list[Instruction]:
    """Copies of the callee's instructions, and then the one that gives the value."""
    (callee,) = caller.called_computations
    copies = {
        parameter: _laid_out(operand, parameter.shape, caller)
        for parameter, operand in bindings(caller)
    }
    body = []
    for each in callee.post_order():
        if each not in copies:
            copy = copies[each] = each.clone(*map(copies.__getitem__, each.operands))
            copy._control_predecessors = tuple(map(copies.__getitem__, each.control_predecessors))
            body.append(copy)
    result = copies[callee.root]
    if result.parent is None and result["sharding"] is None:
        result["sharding"] = caller["sharding"]
    return [*body, _laid_out(result, caller.shape, caller)]


def _laid_out(value: Instruction, shape: Shape, caller: Instruction) -> Instruction:
    """A value may change its layout at the edge of a computation, and a bitcast would notice."""
    if shape.is_array and value.shape.layout != shape.layout:
        return make(caller, "copy", value.shape.with_layout(shape.layout), value)
    return value
