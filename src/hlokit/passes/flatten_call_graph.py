"""`flatten-call-graph`."""

from __future__ import annotations

from hlokit.ir.module import Module
from hlokit.passes.rewriting import refuse_growth, unshare


def flatten_call_graph(module: Module) -> bool:
    """Gives each call site a computation of its own, so that the call graph is a tree."""
    refuse_growth(module, lambda caller: True)
    return unshare(module, lambda caller: True)
