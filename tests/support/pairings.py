"""One small model, written in several ways. Each way has a line that may be at fault.

python pairings.py FOLDER     saves the ways that need four devices
"""

import os
import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp

import hlokit

BATCH, TOKENS, WIDTH, LAYERS = 4, 6, 16, 3
_random = np.random.default_rng(0)
X = _random.normal(size=(BATCH, TOKENS, WIDTH)).astype("f4")
WEIGHTS = [
    {name: _random.normal(size=(WIDTH, WIDTH)).astype("f4") / 5 for name in ("q", "k", "v", "up")}
    for _ in range(LAYERS)
]
STACKED = jax.tree.map(lambda *each: np.stack(each), *WEIGHTS)


def line(mark):
    """The `source` of the line of this file that ends in the comment `mark`."""
    lines = Path(__file__).read_text().splitlines()
    (number,) = (at for at, text in enumerate(lines, 1) if text.endswith(f"# {mark}"))
    return f"pairings.py:{number}"


def norm(x, epsilon=1e-5):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon)  # norm


def mlp(w, x, fault=False):
    h = norm(x) @ w["up"]
    return x + (jnp.sin(h) if fault else jnp.tanh(h))  # activation


def block(w, x, fault=False):
    h = norm(x)
    q, k, v = h @ w["q"], h @ w["k"], h @ w["v"]  # projections
    scores = jnp.where(jnp.tri(TOKENS, dtype=bool), q @ k.mT / 4, -1e9)
    return mlp(w, x + jax.nn.softmax(scores) @ v, fault)


def unrolled(weights, x, faulty=None):
    for at, w in enumerate(weights):
        with jax.named_scope(f"layer_{at}"):
            x = block(w, x, at == faulty)
    return x


def scanned(weights, x, fault=False):
    def layer(x, given):
        w, at = given
        return block(w, x) * jnp.where(fault & (at == 1), 1.01, 1), None  # scanned

    return jax.lax.scan(layer, x, (weights, jnp.arange(LAYERS)))[0]


def mapped(weights, x, faulty=None):
    return jax.lax.map(lambda one: unrolled(weights, one, faulty), x)


def decoded(weights, x, fault=False):
    """It scales the queries and not the scores, and so has values that the others lack."""

    def token(caches, given):
        x, at = given
        kept = []
        for layer, (w, (keys, values)) in enumerate(zip(weights, caches)):
            with jax.named_scope(f"layer_{layer}"):
                h = norm(x)
                keys = keys.at[:, at].set(h @ w["k"])
                read = x if fault and layer == 1 else h
                values = values.at[:, at].set(read @ w["v"])  # cached values
                scores = jnp.einsum("bd,btd->bt", h @ w["q"] * 0.25, keys)
                shares = jax.nn.softmax(jnp.where(jnp.arange(TOKENS) <= at, scores, -jnp.inf))
                x = mlp(w, x + jnp.einsum("bt,btd->bd", shares, values))
                kept.append((keys, values))
        return kept, x

    empty = [(jnp.zeros_like(x),) * 2] * LAYERS
    return jax.lax.scan(token, empty, (x.swapaxes(0, 1), jnp.arange(TOKENS)))[1]


def optimized(jitted, *arguments):
    """With no arguments of its own."""
    return hlokit.parse(jitted.lower(*arguments).compile().as_text())


def centred(weights, x, mean=lambda x: x.mean(0)):
    x = block(weights[0], x)
    return block(weights[1], x - mean(x))  # centring


def save_sharded(folder):
    from jax.sharding import Mesh, NamedSharding
    from jax.sharding import PartitionSpec as P

    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
    rows, columns = (NamedSharding(mesh, each) for each in (P("data"), P(None, "model")))
    weights, x = jax.device_put(WEIGHTS, columns), jax.device_put(X, rows)
    for fault in (False, True):

        def mean(x, fault=fault):
            own = x.mean(0)
            return own if fault else jax.lax.pmean(own, "data")

        manual = jax.shard_map(
            lambda w, x, mean=mean: centred(w, x, mean),
            mesh=mesh,
            in_specs=(P(), P("data")),
            out_specs=P("data"),
        )
        hlokit.save(hlokit.jax.capture(manual, WEIGHTS, x), f"{folder}/manual.{fault}.pb")
        automatic = jax.jit(lambda weights, x, at=fault or None: unrolled(weights, x, at))
        for name, function in (("manual", jax.jit(manual)), ("automatic", automatic)):
            placed = weights if name == "automatic" else WEIGHTS
            compiled = function.lower(placed, x).compile()
            module = as_module(compiled)
            hlokit.save(module, f"{folder}/{name}.partitioned.{fault}.pb")


if __name__ == "__main__":
    from hlokit.formats.sources import as_module

    save_sharded(sys.argv[1])
