"""Layers of NNX and Equinox models have names, whether or not the arguments have paths."""

import collections

import pytest

import hlokit
from hlokit.analysis.visits import all_visits
from hlokit.formats.sources import as_module

jax = pytest.importorskip("jax")
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it may lag behind JAX
jnp = jax.numpy
X = jnp.ones((3, 8))


class Block(nnx.Module):
    def __init__(self, rngs):
        self.up, self.down = nnx.Linear(8, 12, rngs=rngs), nnx.Linear(12, 8, rngs=rngs)

    def __call__(self, x):
        return x + self.down(jnp.sin(self.up(jnp.tanh(x))))


class Model(nnx.Module):
    def __init__(self, rngs):
        self.blocks = nnx.List([Block(rngs) for _ in range(3)])
        self.head = nnx.Linear(8, 2, rngs=rngs)

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def counted(source, opcode):
    module = as_module(source)
    places = (
        v.place(x) for each in all_visits(module).values() for v in each for x in v.computation
    )
    found = (each for each in places if each.instruction.opcode == opcode)
    return collections.Counter((each.scope, each.direction) for each in found)


def expected_dots(layers):
    return {(x, way): n for x in layers for way, n in (("forward", 1), ("backward", 2))}


@pytest.mark.parametrize("optimized", [False, True])
def test_by_path(optimized):
    lowered = jax.jit(jax.value_and_grad(lambda model, x: (model(x) ** 2).sum(), (0, 1))).lower(
        Model(nnx.Rngs(0)), X
    )
    source = lowered.compile() if optimized else lowered
    blocks = [f"blocks.{at}" for at in range(3)]
    layers = [f"{block}/{name}" for block in blocks for name in ("up", "down")]
    assert counted(source, "dot") == expected_dots([*layers, "head"])
    # These read no weight, and the first follows straight on the block before.
    for opcode in ("tanh", "sine"):
        assert {scope for scope, _ in counted(source, opcode)} == set(blocks)
    assert "blocks.2/up" in hlokit.inspection.stats(source, by="scope").to_text(0)


def test_by_class_where_the_model_is_flattened():
    leaves, tree = jax.tree.flatten(Model(nnx.Rngs(0)))
    loss = jax.value_and_grad(lambda leaves, x: (tree.unflatten(leaves)(x) ** 2).sum(), (0, 1))
    layers = [f"Block_{at}/Linear_{n}" for at in range(3) for n in range(2)]
    compiled = jax.jit(loss).lower(leaves, X).compile()
    assert counted(compiled, "dot") == expected_dots([*layers, "Linear_0"])


def test_a_stack_of_layers_in_a_scan():
    blocks = nnx.vmap(lambda key: Block(nnx.Rngs(key)))(jax.random.split(jax.random.key(0), 3))

    def forward(blocks, x):
        return jax.lax.scan(lambda x, block: (block(x), None), x, blocks)[0]

    assert set(counted(jax.jit(forward).lower(blocks, X), "dot")) == {
        ("up", "forward"),
        ("down", "forward"),
    }


def test_the_first_of_like_layers_has_its_gradient():
    model = nnx.Sequential(*(nnx.Linear(8, 8, rngs=nnx.Rngs(0)) for _ in range(3)))
    lowered = jax.jit(jax.grad(lambda model, x: (model(x) ** 2).sum())).lower(model, X)
    wanted = expected_dots([f"layers.{at}" for at in range(3)]) | {("layers.0", "backward"): 1}
    assert counted(lowered, "dot") == wanted


def test_equinox():
    eqx = pytest.importorskip("equinox", exc_type=ImportError)
    mlp = eqx.nn.MLP(8, 8, 8, 2, key=jax.random.key(0))
    snapshot = hlokit.jax.capture(lambda model, x: jax.vmap(model)(x), mlp, X)
    assert counted(snapshot, "dot") == {(f"layers.{at}", "forward"): 1 for at in range(3)}
