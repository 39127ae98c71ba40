"""The verifier: each op's rule applied, and the rules that span a module, a file for each topic."""

from __future__ import annotations

from hlokit.ir.module import Module
from hlokit.ir.symbolic import require_sizes
from hlokit.verifier import (
    asynchronous,
    buffers,
    calls,
    channels,
    entry,
    instructions,
    layouts,
    meshes,
)
from hlokit.verifier.audit import Audit

__all__ = ["verify"]


def verify(
    module: Module, layout_sensitive: bool = False, allow_mixed_precision: bool = False
) -> None:
    """As `hlokit.verify`."""
    if not module.computations:
        return
    require_sizes(module)
    audit = Audit(module, layout_sensitive, allow_mixed_precision)
    # The first finds out which instructions are sound enough for the others to look at.
    for topic in (instructions, calls, asynchronous, channels, buffers, entry, layouts, meshes):
        topic.check(audit)
    audit.conclude()
