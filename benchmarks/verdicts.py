"""False alarms and misses of `hlo run`, on programs that are awkward to judge.

    python benchmarks/verdicts.py [PROGRAM...]

Each program runs on XLA:CPU in three types. Its result is judged against the module from before and
after optimization, and then again with its first output spoiled. It needs jax, flax and optax.
"""

from __future__ import annotations

import collections
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

import hlokit
import hlokit.jax
from hlokit.formats.sources import as_module

TYPES = ("float32", "float16", "bfloat16")


def normal(dtype, *shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), dtype)


def uniform(dtype, *shape):
    return jnp.asarray(np.random.default_rng(shape).uniform(size=shape), dtype)


def long_sums(dtype):
    return lambda x: (x.mean(), x.var(), x @ x[::-1] / 100), uniform(dtype, 200_000)


def like_terms(dtype):
    return lambda x: (jnp.cumsum(x)[::1000], x @ x), jnp.full(100_000, 0.1, dtype)


def sums_in_the_narrow_type(dtype):
    def sums(x):
        return [lax.reduce(x, np.zeros((), dtype), lax.add, axes) for axes in ((0,), (1,), (0, 1))]

    return sums, uniform(dtype, 700, 50)


def running_totals(dtype):
    def totals(x):
        return jnp.cumsum(x, 1), jnp.cumprod(1 + x / 100, 1), lax.cumlogsumexp(x, 1)

    return totals, normal(dtype, 8, 2000)


def segment_sums(dtype):
    def sums(x, ids):
        return [jax.ops.segment_sum(each, ids, 8) for each in (x, jnp.abs(x))]

    return sums, normal(dtype, 4000, 4), np.random.default_rng(0).integers(0, 8, 4000)


def logistic_map(dtype):
    def last(x):
        return lax.fori_loop(0, 200, lambda _, x: 3.9 * x - 3.9 * x * x, x)

    return last, 0.2 + uniform(dtype, 64) / 2


def lorenz(dtype):
    def step(state, _):
        x, y, z = state
        return (x + (y - x) / 10, y + (x * (28 - z) - y) / 100, z + (x * y - 2.6 * z) / 100), x

    return lambda x: lax.scan(step, (x, x + 1, x + 2), length=3000)[1], normal(dtype, 4)


def ties(dtype):
    def ranks(x, w):
        return (x @ w).argmax(-1), jnp.argsort(x @ w), lax.top_k(x @ w, 3)

    return ranks, normal(dtype, 256, 32), jnp.tile(normal(dtype, 32, 20), (1, 3))


def random_numbers(dtype):
    def draws(key, x):
        gamma, coins = jax.random.gamma(key, 2.0, (100,)), jax.random.bernoulli(key, nn.sigmoid(x))
        by_xla = lax.rng_uniform(x[0, 0], x[0, 0] + 1, (50,))
        return jax.random.categorical(key, x), gamma, coins, by_xla

    return draws, jax.random.PRNGKey(0), normal(dtype, 300, 50)


def attention_under_adam(dtype):
    model, adam = nn.MultiHeadDotProductAttention(num_heads=2, dtype=dtype), optax.adam(1e-3)

    def step(params, state, x):
        gradients = jax.grad(lambda p: jnp.mean((model.apply(p, x) - x) ** 2))(params)
        updates, state = adam.update(gradients, state)
        params = optax.apply_updates(params, updates)
        return params["params"]["out"]["kernel"], params, state

    x = normal("float32", 4, 16, 64)
    params = jax.jit(model.init)(jax.random.key(0), x)
    return step, params, adam.init(params), x


def convolution_gradient(dtype):
    def block(features):
        layers = nn.Conv(features, (3, 3), dtype=dtype), nn.GroupNorm(2, dtype=dtype), nn.relu
        return *layers, lambda x: nn.max_pool(x, (2, 2), (2, 2))

    model = nn.Sequential([*block(8), *block(16), nn.Dense(10, dtype=dtype), nn.log_softmax])
    x = normal("float32", 8, 16, 16, 3)
    gradient = jax.value_and_grad(lambda p, x: model.apply(p, x)[..., 0].mean())
    return gradient, jax.jit(model.init)(jax.random.key(0), x), x


def rewritten_algebra(dtype):
    def algebra(a, b):
        return a * b + a[::-1], a / 3, a * 0.1 * 0.7, jnp.floor(jnp.arange(200, dtype=dtype) / 7)

    return algebra, normal(dtype, 300_000), uniform(dtype, 300_000)


def special_functions(dtype):
    special = jax.scipy.special
    functions = jnp.tanh, nn.gelu, nn.softplus, jnp.tan, lax.erf, special.gammaln, special.i0e
    return lambda x: [each(x) for each in functions], 3 * normal(dtype, 20_000)


def sharp_softmax(dtype):
    return lambda x, w: nn.softmax(5 * x @ w), normal(dtype, 64, 64), normal(dtype, 64, 500)


def rows_masked_whole(dtype):
    def attend(q, k):
        return nn.softmax(q @ k.T + jnp.where(np.tri(32, k=-4), 0, -1e4).astype(dtype)) @ k

    return attend, normal(dtype, 32, 16), uniform(dtype, 32, 16)


def spectra_and_factors(dtype):
    def factors(a):
        a = a.astype("float32") * 1.1
        return jnp.linalg.solve(a, a[0]), jnp.linalg.eigh(a @ a.T), jnp.abs(jnp.fft.fft2(a))

    return factors, normal(dtype, 40, 40)


def quantized(dtype):
    def layers(x, w):
        return (x @ w).astype(jnp.float8_e4m3fn).astype(dtype) @ w, (x @ w).round().astype("int8")

    return layers, normal(dtype, 128, 64), normal(dtype, 64, 64)


PROGRAMS = (
    *(long_sums, like_terms, sums_in_the_narrow_type, running_totals, segment_sums, logistic_map),
    *(lorenz, ties, random_numbers, attention_under_adam, convolution_gradient, rewritten_algebra),
    *(special_functions, sharp_softmax, rows_masked_whole, spectra_and_factors, quantized),
)


def spoiled(array):
    values = array.astype(np.float64)
    halved = values.copy()
    halved.flat[np.abs(values).argmax()] /= 2
    yield "the largest element halved", halved.astype(array.dtype)
    if array.dtype.kind != "i":
        yield "3% too large", (values * 1.03).astype(array.dtype)


def main():
    healthy, faulty = collections.Counter(), collections.Counter()
    for program in PROGRAMS:
        if sys.argv[1:] and program.__name__ not in sys.argv:
            continue
        for dtype in TYPES:
            function, *arguments = program(dtype)
            snapshot = hlokit.jax.capture(function, *arguments)
            compiled = jax.jit(function, keep_unused=True).lower(*arguments).compile()
            optimized = as_module(compiled)
            first, *others = jax.tree.leaves(snapshot.result)
            cases = [
                ("as lowered", snapshot.module, first, healthy),
                ("optimized", optimized, first, healthy),
                *((name, snapshot.module, wrong, faulty) for name, wrong in spoiled(first)),
            ]
            for name, module, output, tally in cases:
                case = hlokit.Snapshot(module, snapshot.arguments, (output, *others))
                verdict = hlokit.replay_snapshot(case).recorded.verdict
                tally[verdict] += 1
                if verdict == "unjudged" or (verdict == "mismatch") != (tally is faulty):
                    print(f"{program.__name__} in {dtype}, {name}: {verdict}", flush=True)
    print(f"healthy results: {dict(healthy)}\nspoiled results: {dict(faulty)}")


if __name__ == "__main__":
    main()
