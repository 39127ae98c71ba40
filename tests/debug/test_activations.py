import numpy as np
import pytest

import hlokit
from hlokit.debug import activations

jax = pytest.importorskip("jax")
jnp = jax.numpy
RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(4, 16, 16)).astype("f4") / 3
X, OTHER_X = RANDOM.normal(size=(2, 32, 16)).astype("f4")


def loss(w, x, wrap=lambda f: f):
    def layer(x, w):
        with jax.named_scope("block"):
            with jax.named_scope("dense"):
                h = x @ w
            return jnp.maximum(h, 0), None

    x = jax.lax.scan(wrap(layer), x, w)[0]
    with jax.named_scope("loss"):
        return (x * x).mean()


def step(w=W, x=X, **options):
    return hlokit.jax.capture(jax.value_and_grad(lambda w, x: loss(w, x, **options)), w, x)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint])
def test_figures_of_each_iteration(wrap):
    rows = {each.key: each.figures for each in activations(step(wrap=wrap)).layers}
    x = X
    for at, w in enumerate(W):
        x = np.maximum(h := x @ w, 0)
        for scope, value in (("block/dense", h), ("block", x)):
            wanted = (
                value.size,
                np.sqrt((value**2).mean()),
                abs(value).max(),
                (value == 0).mean(),
                0,
            )
            assert rows[scope, "forward", (at,)] == pytest.approx(wanted, rel=1e-4)
        assert rows["block", "backward", (at,)].rms > 0
    gradient = 2 * x / x.size
    assert rows["loss", "backward", ()].largest == pytest.approx(gradient.max(), rel=0.51)


def test_another_batch_is_no_jump():
    found = activations(step(x=OTHER_X), step())
    assert found.to_json()["first_change"] is None
    assert "No layer jumps" in str(found)


@pytest.mark.parametrize(("factor", "words"), [(30, "root mean square"), (np.nan, "non-finite")])
def test_first_layer_to_jump(factor, words):
    spiked = W.copy()
    spiked[2] *= factor
    first = activations(step(spiked, OTHER_X), step()).to_json()["first_change"]
    assert (first["scope"], first["direction"], first["iteration"]) == ("block/dense", "forward", 2)
    assert words in first["jump"]


def test_lines_stand_for_layers_where_there_are_no_scopes():
    (row,) = activations(hlokit.jax.capture(lambda x: jnp.tanh(x * 2), X)).layers
    assert row.scope.startswith("test_activations.py:")
    assert row.figures.largest == pytest.approx(np.tanh(2 * abs(X).max()))
