"""What goes a tile at a time, on programs as JAX writes them."""

import numpy as np
import pytest

import hlokit
from hlokit.backends.builtin.native import region_writer, tiles
from hlokit.backends.builtin.streamlining.copying import streamlined
from hlokit.ir.value import leaves
from support.tiers import in_tier, of_jax

jax = pytest.importorskip("jax")
jnp = jax.numpy


def attention(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def gated(x, up, gate):
    return (jax.nn.silu(x @ gate) * (x @ up)) @ up.T


def spectrum(x):
    return abs(jnp.fft.fft(jnp.pad(jnp.sin(x), [(0, 0), (2, 2)]))[:, 1:5] * 1j).sum(1)


def pooled(x, w):
    y = jax.nn.relu(jax.lax.conv(x, w, (1, 1), "SAME"))
    return jax.lax.reduce_window(y, 0.0, jax.lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").mean(1)


def looked_up(table, x):
    rows = table[(x > 0).astype(int) + (x > 1)]
    return jnp.concatenate([rows, -rows[..., ::-1]], -1).max(-1)


def needs_the_whole_between(x):
    y = jnp.exp(jnp.sin(x) / 2).T
    return (jnp.cos(y * y.sum()) + y).sum(1), y


def with_its_own_transpose(x):
    y = jnp.sin(jnp.cos(x * 2))
    return jnp.sin(y + y.T).sum(0)


CASES = {
    attention: [(2, 16, 4, 2), (2, 16, 2, 2), (2, 16, 2, 2)],
    gated: [(64, 2), (2, 8), (2, 8)],
    spectrum: [(32, 8)],
    pooled: [(16, 1, 4, 4), (2, 1, 3, 3)],
    looked_up: [(3, 4), (32, 4)],
    needs_the_whole_between: [(32, 12)],
    with_its_own_transpose: [(16, 16)],
}


def case(function):
    generator = np.random.default_rng(0)
    arguments = [generator.standard_normal(each, np.float32) for each in CASES[function]]
    return of_jax(function, *arguments), arguments


@pytest.mark.parametrize("tier", ["numpy", "native"])
@pytest.mark.parametrize("function", CASES)
def test_tiles_give_the_answer_of_the_whole(function, tier):
    module, arguments = case(function)
    assert any(each.opcode == "tiles" for each in streamlined(module, often=False).instructions())
    for got, wanted in zip(
        leaves(in_tier(tier, module, *arguments)), leaves(function(*arguments)), strict=True
    ):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)


@pytest.mark.parametrize("often", [False, True])
def test_the_scores_of_attention_are_never_made_whole(often):
    entry = streamlined(case(attention)[0], often=often).entry
    arrays = (leaf for x in entry if x.opcode != "broadcast" for _, leaf in x.shape.leaves())
    assert max(each.size for each in arrays if each.element_type.is_float) < 2 * 4 * 16 * 16


def test_the_bits_depend_on_neither_threads_nor_cores(monkeypatch):
    module, arguments = case(attention)
    expected = in_tier("native", module, *arguments, threads=1)
    for cores in (1, 4, 1000):
        for each in (tiles, region_writer):
            monkeypatch.setattr(each, "core_count", lambda cores=cores: cores)
        np.testing.assert_array_equal(in_tier("native", module, *arguments, threads=4), expected)


@pytest.mark.parametrize("tier", ["numpy", "native"])
def test_a_timeout_stops_tiles(tier, monkeypatch):
    monkeypatch.setattr("hlokit.backends.builtin.streamlining.grouping._TILE", 1 << 17)
    monkeypatch.setattr("hlokit.backends.builtin.streamlining.grouping._NUMPY_TILE", 1 << 17)
    x = np.zeros(1 << 17, np.float32)
    module = of_jax(lambda x: jax.nn.softmax(jnp.sin(x[:, None] - x)).max(1), x[: 1 << 16])
    with pytest.raises(hlokit.RunTimeoutError):
        in_tier(tier, module, x[: 1 << 16], timeout=0.3)
