"""JAX programs for `engine.py`, one for each kind of work. Run it to write their HLO to a folder.

python benchmarks/engine_programs.py FOLDER
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

PROGRAMS: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {}


def program(*shapes: str) -> Callable[[Callable[..., Any]], None]:
    """Each argument's shape is written as `float32 8 128`."""
    words = map(str.split, shapes)
    arguments = tuple(jax.ShapeDtypeStruct(tuple(map(int, dims)), name) for name, *dims in words)
    return lambda function: PROGRAMS.update({function.__name__: (function, arguments)})


@program("float32 3")
def lorenz_rk4(start):
    def slope(s):
        return jnp.stack([10 * (s[1] - s[0]), s[0] * (14 - s[2]) - s[1], s[0] * s[1] - 3 * s[2]])

    def step(s, _, h=1e-3):
        a = slope(s)
        b = slope(s + h / 2 * a)
        c = slope(s + h / 2 * b)
        return s + h / 6 * (a + 2 * b + 2 * c + slope(s + h * c)), s

    return lax.scan(step, start, length=20_000)[1]


@program("float32 500 8 64", "float32 128 256")
def lstm_scan(xs, weights):
    def step(state, x):
        i, f, g, o = jnp.split(jnp.concatenate([x, state[0]], 1) @ weights, 4, 1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (h := jax.nn.sigmoid(o) * jnp.tanh(c), c), h

    return lax.scan(step, (jnp.zeros((8, 64)),) * 2, xs)[1]


@program("int32 20000")
def branching_walk(steps):
    def step(i, state):
        at, visits = state
        at = lax.switch(steps[i], [lambda: at + 1, lambda: at * 3, lambda: at // 2]) % 5000
        return at, lax.cond(at % 2 == 0, lambda: visits.at[at].add(1), lambda: visits)

    return lax.fori_loop(0, steps.size, step, (1, jnp.zeros(5000, jnp.int32)))


@program("float32 512 512")
def heat_stencil(grid):
    def step(_, u):
        around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return u + 0.1 * (around - 4 * u)

    return lax.fori_loop(0, 100, step, grid)


@program("float32 1024 3")
def pairwise_forces(x):
    apart = x[:, None] - x[None]
    return (apart * lax.rsqrt((apart**2).sum(-1, keepdims=True) + 1e-3) ** 3).sum(1)


@program("uint32 2")
def random_normal(key):
    return jax.random.normal(key, (1 << 20,))


@program("bfloat16 2048 2048", "bfloat16 2048")
def gelu_bf16(x, bias):
    return jax.nn.gelu(x + bias)


@program("float32 2048 2048")
def softmax(x):
    return jax.nn.log_softmax(x), x.argmax(1)


@program("float32 16 512 256")
def rotary_embedding(x):
    angles = x * jnp.arange(512.0)[:, None]
    return x * jnp.cos(angles) + jnp.flip(x, -1) * jnp.sin(angles)


@program("float32 32 28 28 128")
def batch_norm(x):
    return (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5)


@program("float32 2048 2048")
def transpose_add(x):
    return x + x.T


@program("float32 8 112 112 64")
def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


@program("float32 8 56 56 96", "float32 3 3 1 96")
def depthwise_convolution(x, kernel):
    labels = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, labels, 96)


@program("float32 8 32 32 32", "float32 4 3 3 32 32")
def convolution_stack(x, kernels):
    for kernel in kernels:
        y = lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        x = x + jax.nn.relu(y / 16)
    return x


@program("float32 20000 64", "int32 30000")
def embedding_gradient(table, words):
    words = (words + 7919 * jnp.arange(words.size)) % len(table)
    return jax.grad(lambda table: (table[words] ** 2).sum())(table)


@program("float32 256 256", "float32 256 1024", "float32 1024 256")
def mlp_training_step(x, first, second):
    def loss(weights):
        return ((jnp.tanh(x @ weights[0] / 16) @ weights[1] - x) ** 2).mean()

    return [w - 0.1 * g for w, g in zip((first, second), jax.grad(loss)((first, second)))]


@program("float32 8 256 64", "float32 8 256 64", "float32 8 256 64")
def causal_attention(q, k, v):
    scores = jnp.where(jnp.tri(256, dtype=bool), jnp.einsum("hqd,hkd->hqk", q, k) / 8, -jnp.inf)
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores), v)


@program("bfloat16 1 2048", "bfloat16 2048 8192", "bfloat16 8192 2048")
def decode_step_bf16(x, up, down):
    return jax.nn.silu(x @ up) @ down


@program("float32 256 4096")
def sort_and_top_k(x):
    return jnp.sort(x), lax.top_k(x, 8)[0]


@program("float32 256 4096")
def running_sum(x):
    return x.cumsum(1)


if __name__ == "__main__":
    for name, (function, arguments) in PROGRAMS.items():
        text = jax.jit(function).lower(*arguments).compiler_ir("hlo").as_hlo_text(True)
        Path(sys.argv[1], f"{name}.hlo").write_text(text)
