"""A one-layer transformer that learns to sort eight digits.

    python examples/digit_sorter.py

trains it, then has XLA dump one prediction as digit_sorter.snapshot.pb (the optimized module with
its arguments and result) and digit_sorter.hlo (the module before optimization). Needs jax.
"""

import os
import shutil
import tempfile
from pathlib import Path

dumps = Path(tempfile.mkdtemp())
os.environ["XLA_FLAGS"] = (
    f"--xla_dump_to={dumps} --xla_dump_hlo_module_re=jit_sort_digits --xla_dump_hlo_as_text "
    "--xla_dump_hlo_snapshots --xla_dump_large_constants"
)

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402

# Metadata then names files without their folders.
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")

LENGTH, WIDTH, HEADS, STEPS = 8, 32, 4, 4000
SIZES = {
    "digits": (10, WIDTH),
    "places": (LENGTH, WIDTH),
    "attention": (3, WIDTH, HEADS, WIDTH // HEADS),
    "up": (WIDTH, 4 * WIDTH),
    "down": (4 * WIDTH, 10),
}


def logits(weights, digits):
    x = weights["digits"][digits] + weights["places"]
    queries, keys, values = jnp.einsum("bld,tdhw->tblhw", x, weights["attention"])
    x += jax.nn.dot_product_attention(queries, keys, values).reshape(x.shape)
    return jax.nn.gelu(jax.nn.standardize(x) @ weights["up"]) @ weights["down"]


@jax.jit
def sort_digits(weights, digits):
    probabilities = jax.nn.softmax(logits(weights, digits))
    return probabilities.argmax(-1), probabilities.max(-1).mean(-1)


def loss(weights, digits):
    wanted = jax.nn.one_hot(jnp.sort(digits), 10)
    return -(wanted * jax.nn.log_softmax(logits(weights, digits))).sum(-1).mean()


@jax.jit
def train(weights):
    def step(state, count):
        weights, squares = state
        batch = jax.random.randint(jax.random.key(count), (64, LENGTH), 0, 10)
        slopes = jax.grad(loss)(weights, batch)
        squares = {name: 0.99 * squares[name] + 0.01 * slopes[name] ** 2 for name in SIZES}
        rate = 0.004 * (1 - count / STEPS)
        moves = {name: slopes[name] / (jnp.sqrt(squares[name]) + 1e-6) for name in SIZES}
        return ({name: weights[name] - rate * moves[name] for name in SIZES}, squares), None

    squares = jax.tree.map(jnp.zeros_like, weights)
    return jax.lax.scan(step, (weights, squares), jnp.arange(STEPS))[0][0]


if __name__ == "__main__":
    keys = jax.random.split(jax.random.key(0), len(SIZES))
    start = {name: 0.2 * jax.random.normal(key, SIZES[name]) for name, key in zip(SIZES, keys)}
    print(
        sort_digits(train(start), jnp.array([[3, 1, 4, 1, 5, 9, 2, 6], [2, 7, 1, 8, 2, 8, 1, 8]]))
    )
    here = Path(__file__).parent
    shutil.copy(next(dumps.glob("*.snapshot.*.pb")), here / "digit_sorter.snapshot.pb")
    shutil.copy(next(dumps.glob("*.before_optimizations.txt")), here / "digit_sorter.hlo")
    shutil.rmtree(dumps)
