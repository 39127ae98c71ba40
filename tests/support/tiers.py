"""Running a module in each tier of the builtin engine."""

from unittest import mock

import numpy as np

import hlokit
from hlokit.backends.builtin.backend import BuiltinBackend
from hlokit.backends.builtin.native.region import Region
from hlokit.ir.value import leaves, shape_of
from support.kernels import assert_same


def in_tier(tier, module, *arguments, threads=None, compiles=True, **options):
    """The native tier must run compiled code if `compiles`, and else none. None allows both."""
    module = hlokit.parse(module) if isinstance(module, str) else module
    backend = BuiltinBackend(tier=tier, threads=threads)
    ran, run = [], Region.run
    # A mock would keep the arguments alive, and so turn updates in place into copies.
    with mock.patch.object(Region, "run", lambda *given: ran.append(True) or run(*given)):
        result = hlokit.run(
            module, *arguments, backend=backend, options=hlokit.RunOptions(**options)
        )
    if tier != "auto" and compiles is not None:
        assert bool(ran) == (tier == "native" and compiles), f"{len(ran)} regions ran"
    return result


def entry(*lines, before=""):
    """The text of a module whose entry has these lines, the last being its root."""
    return f"HloModule m\n{before}\nENTRY main {{\n" + "\n".join(lines) + "\n}"


def assert_tiers_agree(module, *arguments, compiles=True):
    """Exactly, though any NaN is as good as another. Returns the result."""
    expected = in_tier("numpy", module, *arguments)
    actual = in_tier("native", module, *arguments, compiles=compiles)
    for wanted, got in zip(leaves(expected), leaves(actual), strict=True):
        assert got.dtype == wanted.dtype
        assert_same(got, wanted)
    return actual


def assert_tiers_are_close(module, *arguments, tolerance=1e-5):
    """Each part of a complex number is judged by the size of the whole."""
    expected = in_tier("numpy", module, *arguments)
    actual = in_tier("native", module, *arguments)
    for wanted, got in zip(leaves(expected), leaves(actual), strict=True):
        assert got.dtype == wanted.dtype
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(got), part(wanted), 0, tolerance * float(scale))
    return actual


def of_operands(line, *operands, before=""):
    """The text of a module of one instruction, whose operands are p0, p1 and so on."""
    parameters = (f"p{at} = {shape_of(x)} parameter({at})" for at, x in enumerate(operands))
    return entry(*parameters, f"r = {line}", before=before)


def of_jax(function, *arguments):
    """The module that JAX writes for it."""
    import jax

    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    return hlokit.from_proto(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
