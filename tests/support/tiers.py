"""Running a module in each tier of the builtin engine."""

import numpy as np

import hlokit
from hlokit.backends.builtin.backend import BuiltinBackend
from hlokit.ir.value import leaves


def in_tier(tier, module, *arguments, threads=None, **options):
    module = hlokit.parse(module) if isinstance(module, str) else module
    backend = BuiltinBackend(tier=tier, threads=threads)
    return hlokit.run(module, *arguments, backend=backend, options=hlokit.RunOptions(**options))


def entry(*lines, before=""):
    """The text of a module whose entry has these lines, the last being its root."""
    return f"HloModule m\n{before}\nENTRY main {{\n" + "\n".join(lines) + "\n}"


def assert_tiers_agree(module, *arguments):
    """Exactly, though any NaN is as good as another. Returns the result."""
    expected, actual = (in_tier(tier, module, *arguments) for tier in ("numpy", "native"))
    for wanted, got in zip(leaves(expected), leaves(actual), strict=True):
        if "float" in wanted.dtype.name:
            assert got.dtype == wanted.dtype
            with np.errstate(all="ignore"):
                wanted, got = wanted.astype(np.float64), got.astype(np.float64)
        np.testing.assert_array_equal(got, wanted, strict=True)
    return actual
