"""Whether a module from any source is valid, and whether two are the same."""

from __future__ import annotations

from hlokit import verifier
from hlokit.formats.sources import Source, as_module
from hlokit.ir import equality
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction


def verify(
    module: Source, layout_sensitive: bool = False, allow_mixed_precision: bool = False
) -> None:
    """Raises a `VerifyError` unless the module is valid. Its `errors` are all that were found.

    With `layout_sensitive`, shapes that must be the same must have the same layout too. With
    `allow_mixed_precision`, an op may mix floating-point types, as it may in optimized modules.
    """
    verifier.verify(as_module(module), layout_sensitive, allow_mixed_precision)


def structurally_equal(
    a: Source | Computation | Instruction,
    b: Source | Computation | Instruction,
    *,
    layouts: bool = True,
) -> bool:
    """Whether two modules or computations, or two instructions with all that they depend on, are
    the same graph. Constants are compared bit for bit. In a scheduled module, order counts."""
    first, second = (
        x if isinstance(x, Computation | Instruction) else as_module(x) for x in (a, b)
    )
    return equality.structurally_equal(first, second, layouts=layouts)
