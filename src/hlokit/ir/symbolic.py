"""A program with symbolic dimensions, as `jax.export` makes them.

HLO cannot say one. Its module has the program's signature, with `?` for those dimensions, and one
custom call that holds the StableHLO, so that it prints and saves like any other.
"""

from __future__ import annotations

from hlokit.errors import HloError
from hlokit.ir.module import Module
from hlokit.ir.strings import to_bytes

SYMBOLIC = "hlokit.symbolic"


def symbolic_text(module: Module) -> bytes | None:
    """The StableHLO that the module stands for, or None for any ordinary module."""
    if not module.computations or all(each.shape.is_static for each in module.entry.parameters):
        return None
    calls = (e for e in module.entry if e.attributes.get("custom_call_target") == SYMBOLIC)
    return next((to_bytes(each["backend_config"]) for each in calls), None)


def require_sizes(module: Module) -> None:
    if symbolic_text(module):
        first = next(each for each in module.entry.parameters if not each.shape.is_static)
        raise HloError(
            f"'{module.name}' has symbolic dimensions, as in parameter {first['number']}, "
            f"{first.shape.with_layout(None)}, which only its inputs can fix: "
            "give them to `hlo run` with --inputs, or to hlokit.with_sizes",
            file=module.source.file,
        )
