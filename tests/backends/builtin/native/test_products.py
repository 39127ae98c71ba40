"""The arrangements of a product, and the work that it leaves out."""

import os
import random

import numpy as np
import pytest

from hlokit.backends.builtin.native import products, register_blocks, runtime
from support.tiers import assert_tiers_agree, in_tier, of_jax

jax = pytest.importorskip("jax")
jnp = jax.numpy


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float32)


def check(function, *arguments):
    result = assert_tiers_agree(of_jax(function, *arguments), *arguments)
    np.testing.assert_array_equal(result, function(*arguments))


@pytest.fixture
def skipping(monkeypatch):
    """Whether each product was given a mask of what it needs."""
    found, summed = [], products._summed

    def recording(block, product, needed=None):
        found.append(needed is not None)
        return summed(block, product, needed)

    monkeypatch.setattr(products, "_summed", recording)
    monkeypatch.setattr(products, "_LEAST_TO_SKIP", 1)
    return found


@pytest.mark.parametrize("accumulators", [6, 24])
def test_generated_products(accumulators, monkeypatch):
    monkeypatch.setattr(runtime, "accumulators", lambda: accumulators)
    monkeypatch.setattr(register_blocks, "_LEAST_FOR_PANELS", 1)
    monkeypatch.setattr(register_blocks, "_CACHED", 1 << 14)
    monkeypatch.setattr(products, "_MOST_TERMS", 60)
    monkeypatch.setattr(products, "_LEAST_TO_SKIP", 1)
    for seed in range(int(os.environ.get("HLOKIT_MODULES", 12))):
        choose = random.Random(seed)
        sizes = {each: choose.choice([1, 2, 3]) for each in "bmnk"}
        sizes |= {each: choose.choice([5, 16, 33, 64, 100, 256]) for each in "MNK"}
        x, stored, y, z = ("".join(choose.sample(s, 5)) for s in "bmMkK bmMkK bnNkK bmMnN".split())
        mask = whole_numbers(*(sizes[each] if each in "kM" else 1 for each in x)) > 0
        is_masked = choose.random() < 0.5

        def function(left, right, mask):
            left = jnp.einsum(f"{stored}->{x}", left)  # noqa: B023
            left = jnp.where(mask, left, 0) if is_masked else left  # noqa: B023
            return jnp.einsum(f"{x},{y}->{z}", left, right)  # noqa: B023

        check(function, *(whole_numbers(*map(sizes.get, each)) for each in (stored, y)), mask)


@pytest.mark.parametrize(
    ("function", "shape", "is_halved"),
    [
        (lambda x: x @ x.T, (600, 260), True),
        (lambda x: x.T @ x, (260, 272), True),
        (lambda x: (x.T @ x).T + jnp.arange(256), (4200, 256), True),
        (lambda x: x @ x.mT, (2, 259, 256), True),
        (lambda x: x @ x, (256, 256), False),
        (lambda x: x[1:] @ x[:-1].T, (257, 256), False),
        (lambda x: x @ x[::-1].mT, (2, 256, 256), False),
    ],
)
def test_only_a_matrix_times_its_own_transpose_is_halved(function, shape, is_halved, skipping):
    check(function, whole_numbers(*shape))
    assert skipping == [is_halved]


def experts(x, w, sizes):
    y, back = jax.vjp(lambda w: jax.lax.ragged_dot(x, w, sizes), w)
    return jnp.concatenate([y.ravel(), back(jnp.ones_like(y))[0].ravel()])


@pytest.mark.parametrize("odd", [1, np.inf, np.nan])
def test_masked_rows_are_skipped_unless_they_would_make_a_nan(odd, skipping):
    x, w, sizes = whole_numbers(256, 64), whole_numbers(4, 64, 80), np.int32([100, 0, 31, 90])
    w[1, 5, 7] = odd
    result = assert_tiers_agree(of_jax(experts, x, w, sizes), x, w, sizes)
    assert any(skipping)
    assert np.isnan(result).sum() == (0 if odd == 1 else 256)


def test_a_mask_that_data_gives_is_not_worth_looking_at(skipping):
    x, w = whole_numbers(64, 64), whole_numbers(64, 80)
    in_tier("native", of_jax(lambda x, w: jnp.where(x > 0, x, 0) @ w, x, w), x, w)
    assert skipping == [False]
