"""`flatten-call-graph`."""

from __future__ import annotations

from hlokit.ir.computation import Computation
from hlokit.ir.copying import map_calls
from hlokit.ir.module import Module
from hlokit.passes.rewriting import dropping_orphans, refuse_growth, uncalled


def flatten_call_graph(module: Module) -> bool:
    """Gives each call site a computation of its own, so that the call graph is a tree."""
    refuse_growth(module, lambda caller: True)
    count = len(module.computations)
    pending = uncalled(module)
    taken = set(pending)

    def own(callee: Computation) -> Computation:
        if callee in taken:
            callee = module.add_computation(callee.clone())
        taken.add(callee)
        pending.append(callee)
        return callee

    with dropping_orphans(module):
        while pending:
            for instruction in pending.pop():
                map_calls(instruction, own)
    return len(module.computations) > count
