"""The NaN check on what JAX really emits."""

import numpy as np
import pytest

import hlokit
from hlokit.debug import find_nonfinite

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def pool(v, fold, start):
    return lax.reduce_window(v, start, fold, (1, 2), (1, 2), "VALID")


def unpool(v):
    return jax.vjp(lambda u: pool(u, lax.max, -jnp.inf), jnp.ones((2, 8)))[1](
        v[:, ::2] + v[:, 1::2]
    )[0]


def stacked(v):
    return lax.scan(lambda c, row: (c, row * 2), 0, v)[1]


# Each keeps the two rows of its operand apart.
ROW_BY_ROW = {
    "scatter": lambda v: jnp.zeros((2, 8)).at[jnp.array([0, 1])].add(v),
    "convolution": lambda v: lax.conv(v[:, None], jnp.ones((1, 1, 3)), (1,), "SAME")[:, 0],
    "max_pool": lambda v: pool(v, lax.max, -jnp.inf),
    "whole_max_pool": lambda v: lax.reduce_window(v, -jnp.inf, lax.max, (1, 8), (1, 8), "VALID"),
    "sum_pool": lambda v: pool(v, lax.add, 0.0),
    "unpool": unpool,
    "cumsum": lambda v: jnp.cumsum(v, 1),
    "cummax": lambda v: lax.cummax(v, 1),
    "sort": lambda v: jnp.sort(v, 1),
    "top_k": lambda v: lax.top_k(v, 8)[0],
    "fft": lambda v: jnp.fft.fft(v).real,
    "rfft": lambda v: jnp.fft.irfft(jnp.fft.rfft(v)),
    "median": lambda v: jnp.median(v, 1),
    "solve": lambda v: jnp.linalg.solve(jnp.eye(8) + 0.1, v.T).T,
    "cholesky": lambda v: jnp.linalg.cholesky(jnp.eye(8) * (v[:, None] ** 2 + 1)),
    "ragged": lambda v: lax.ragged_dot(v, jnp.ones((2, 8, 3)), jnp.array([1, 1])),
    "bf16": lambda v: jnp.cumsum(v.astype("bfloat16"), 1),
    "scan": stacked,
}


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_discarded_nan_is_not_blamed(name):
    x, y = np.ones((2, 2, 8), "f4")
    x[0, 2], y[1, 5] = -1, -1
    snapshot = hlokit.jax.capture(lambda x, y: ROW_BY_ROW[name](jnp.sqrt(x) + jnp.log(y))[1], x, y)
    found = find_nonfinite(snapshot)
    assert (found.place.instruction.opcode, found.element) == ("log", (1, 5))


def test_nans_that_meet_blame_the_earlier_and_sorted_ones_stay_apart():
    x, y = np.float32([[1, -1, 1], [-1, 1, 1]])
    for then, blamed in (
        (jnp.cumsum, "sqrt"),
        (jnp.sort, "sqrt"),
        (lambda v: jnp.sort(v)[:2], "log"),
    ):
        snapshot = hlokit.jax.capture(lambda x, y, f=then: f(jnp.sqrt(x) + jnp.log(y))[-1], x, y)
        assert find_nonfinite(snapshot).place.instruction.opcode == blamed


def test_nan_that_a_sum_makes_beside_a_discarded_one():
    x = np.float32([[-1, 1], [np.inf, np.inf]])

    def f(x):
        terms = jnp.sqrt(x) * jnp.array([1, -1])
        return jnp.zeros(2).at[jnp.array([0, 0, 1, 1])].add(terms.ravel())[1]

    assert find_nonfinite(hlokit.jax.capture(f, x)).place.instruction.opcode == "scatter"


@pytest.mark.parametrize(
    ("f", "said"),
    [
        (
            lambda a: jnp.take(a, jnp.array([1, 7]), 0),
            "out of range: 7, where dimension 0 has size 2",
        ),
        (lambda a: jnp.linalg.cholesky(-a), "failed: the matrix is not positive definite"),
        (lambda a: jnp.where(a > 0, jnp.nan, a), "The choice was made by 'gt."),
    ],
)
def test_what_chose_a_constant_nan(f, said):
    found = find_nonfinite(hlokit.jax.capture(f, np.eye(2, dtype="f4")))
    assert found.cause == "chosen"
    assert said in str(found)
    assert found.place.source.startswith("test_nonfinite_in_jax.py:")


def test_rows_that_a_loop_never_writes():
    def fill(x):
        put = lambda i, out: lax.dynamic_update_slice(out, x, (i, 0))  # noqa: E731
        return lax.fori_loop(0, 3, put, jnp.full((5, 2), jnp.nan))

    found = find_nonfinite(hlokit.jax.capture(fill, np.ones((1, 2), "f4")))
    assert found.cause == "unwritten"
    assert "4 of an output's 10 elements, within [3:5, 0:2]" in str(found)


def test_flushed_subnormal_is_the_cause():
    def loss(logits, t):
        return -(t * jnp.log(jax.nn.softmax(logits))).sum()

    snapshot = hlokit.jax.capture(loss, jnp.array([0.0, 95]), jnp.array([0.0, 1]))
    found = find_nonfinite(snapshot)
    assert (found.place.instruction.opcode, found.element) == ("multiply", (0,))
    assert found.place.instruction.module is snapshot.module
    assert "the CPU flushes to zero, such as the 5.52e-42 that 'exp." in str(found)
    assert find_nonfinite(snapshot.module, *snapshot.arguments) is None
