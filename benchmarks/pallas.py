"""Splash attention and its gradient, replayed from the HLO, against Pallas's own interpreter.

    python benchmarks/pallas.py [TOKENS]

Ours is the time to a first answer, with reading the kernels and compiling. The interpreter's leaves
its compiling out. Then the time for each grid point, as grids grow. All are CPU times.
"""

from __future__ import annotations

import functools
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import splash_attention
from measure import race, show

import hlokit
import hlokit.jax
from hlokit.custom_calls.mosaic.kernel import read_kernel

HEADS = 2
cpu_race = functools.partial(race, clock=time.process_time)


def splash(tokens, **options):
    mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((tokens, tokens))] * HEADS)
    attend = splash_attention.make_splash_mha_single_device(mask, **options)
    return jax.value_and_grad(lambda *qkv: (attend(*qkv) ** 2).sum(), (0, 1, 2))


def heads(tokens):
    return np.random.default_rng(0).normal(0, 0.3, (3, HEADS, tokens, 128)).astype(np.float32)


def first_answer(snapshot):
    read_kernel.cache_clear()
    return hlokit.run(snapshot)


def against_the_interpreter(tokens):
    arguments = heads(tokens)
    snapshot = hlokit.jax.capture(splash(tokens), *arguments, platform="tpu")
    for label, mode in (
        ("Pallas's TPU interpreter", pltpu.InterpretParams()),
        ("interpret=True", True),
    ):
        theirs = jax.jit(splash(tokens, interpret=mode)).lower(*arguments).compile()
        answers = []
        times = cpu_race(
            lambda kept=answers: kept.append(first_answer(snapshot)),
            lambda kept=answers, f=theirs: kept.append(jax.block_until_ready(f(*arguments))),
            rounds=1,
        )
        for x, y in zip(*map(jax.tree.leaves, answers), strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-4)
        show(f"{tokens} tokens, over {label}", *times)


def attention_grid(scale):
    tokens = 512 * scale
    snapshot = hlokit.jax.capture(splash(tokens), *heads(tokens), platform="tpu")
    return snapshot, scale * (4 * scale + 1)  # causal, so half the blocks are skipped


def blocks_grid(scale):
    def kernel(x, out):
        out[...] = x[...] + 1

    block, x = pl.BlockSpec((8, 128), lambda i: (i, 0)), jnp.ones((8 * 256 * scale**2, 128))
    call = pl.pallas_call(kernel, x, grid=(len(x) // 8,), in_specs=[block], out_specs=block)
    return hlokit.jax.capture(call, x, platform="tpu"), scale**2


def in_place_grid(scale):
    def kernel(_, array, rows):
        chosen = array.at[pl.ds(pl.program_id(0) * 8, 8)]
        pltpu.sync_copy(chosen, rows)
        rows[...] += 1
        pltpu.sync_copy(rows, chosen)

    anywhere, x = pl.BlockSpec(memory_space=pl.ANY), jnp.ones((8 * 256 * scale**2, 128))
    call = pl.pallas_call(
        kernel,
        x,
        grid=(len(x) // 8,),
        in_specs=[anywhere],
        out_specs=anywhere,
        scratch_shapes=[pltpu.VMEM((8, 128), x.dtype)],
        input_output_aliases={0: 0},
    )
    return hlokit.jax.capture(call, x, platform="tpu"), scale**2


def growth(make, tier):
    """A ratio of 1 is linear."""
    sides, points = [], []
    for scale in (2, 8):
        snapshot, count = make(scale)
        function = hlokit.compile(snapshot, hlokit.BuiltinBackend(tier=tier))
        sides.append(functools.partial(function, *snapshot.arguments))
        points.append(count)
    small, large = cpu_race(*sides, rounds=2)
    label = f"{make.__name__}, {tier}: a point of {points[1] / points[0]:.0f} times as many"
    show(label, large / points[1] * points[0], small)


if __name__ == "__main__":
    against_the_interpreter(int(sys.argv[1]) if sys.argv[1:] else 2048)
    for grid in (attention_grid, blocks_grid, in_place_grid):
        for tier in ("native", "numpy"):
            growth(grid, tier)
