"""Pallas kernels, lowered for a TPU that is not there. Importing this skips a file without JAX."""

import warnings

import numpy as np
import pytest

import hlokit
import hlokit.jax
from support.tiers import in_tier

jax = pytest.importorskip("jax")
jnp = pytest.importorskip("jax.numpy")
pl = pytest.importorskip("jax.experimental.pallas")
pltpu = pytest.importorskip("jax.experimental.pallas.tpu")

ANYWHERE = pl.BlockSpec(memory_space=pl.ANY)
IN_SMEM = pl.BlockSpec(memory_space=pltpu.SMEM)
DMA = pltpu.SemaphoreType.DMA


def counting(*dimensions, dtype=np.float32):
    return (np.arange(np.prod(dimensions)) % 251).reshape(dimensions).astype(dtype)


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def captured(function, *arguments):
    return hlokit.jax.capture(function, *arguments, platform="tpu")


def replayed(function, *arguments, rtol=0, on_xla=False):
    """The result, on which the tiers agree, and for which there is no warning."""
    snapshot = captured(function, *arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("error", hlokit.HloWarning)
        result = in_tier("numpy", snapshot)
        others = [in_tier("native", snapshot, compiles=None)]
        if on_xla:
            others.append(hlokit.run(snapshot, backend="xla"))
    for other in others:
        for ours, theirs in zip(jax.tree.leaves(result), jax.tree.leaves(other), strict=True):
            np.testing.assert_allclose(theirs.astype(float), ours.astype(float), rtol, rtol)
    return result


def on_values(function, *arguments, rtol=0):
    """What a kernel that loads its inputs, applies `function` and stores the result gives."""

    def kernel(*refs):
        refs[-1][...] = function(*(each[...] for each in refs[:-1]))

    shape = like(jax.eval_shape(function, *arguments))
    return replayed(pl.pallas_call(kernel, shape), *arguments, rtol=rtol)
