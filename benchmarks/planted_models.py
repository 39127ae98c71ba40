"""Models for planted_faults.py, which edits this text. Each gives a function and arguments."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

RANDOM = np.random.default_rng(1)


def normal(*shape):
    return jnp.asarray(RANDOM.normal(size=shape), "f4")


def perturbed(tree):
    """So that no scale is one and no bias zero."""
    return jax.tree.map(lambda x: x + normal(*x.shape) / 10 if eqx.is_inexact_array(x) else x, tree)


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(8, (3, 3), padding="SAME")(x)
        for _ in range(2):
            y = nn.GroupNorm(num_groups=2, epsilon=1e-5)(x)
            y = nn.Conv(8, (3, 3))(nn.relu(y))
            x = x + y
        x = nn.avg_pool(x, (2, 2), strides=(2, 2))
        x = x.reshape(len(x), -1)
        return nn.Dense(5)(x)


def resnet():
    images, labels = normal(4, 8, 8, 3), jnp.arange(4)
    params = perturbed(ResNet().init(jax.random.key(0), images))

    def loss(params, images):
        targets = optax.smooth_labels(jax.nn.one_hot(labels, 5), 0.1)
        return optax.softmax_cross_entropy(ResNet().apply(params, images), targets).mean()

    return jax.value_and_grad(loss), params, images


class Llama(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.RMSNorm(32, rngs=rngs)
        self.q, self.o, self.gate, self.up, self.down = (
            nnx.Linear(32, 32, rngs=rngs) for _ in range(5)
        )
        self.k, self.v = (nnx.Linear(32, 16, rngs=rngs) for _ in range(2))

    def __call__(self, x):
        h, length = self.norm(x), len(x)
        q = rotate(self.q(h).reshape(length, 4, 8))
        k = rotate(self.k(h).reshape(length, 2, 8))
        v = self.v(h).reshape(length, 2, 8)
        k = jnp.repeat(k, 2, axis=1)
        scores = jnp.einsum("thd,shd->hts", q, k)
        scores = scores / 8**0.5
        seen = jnp.arange(length)[:, None] >= jnp.arange(length)
        shares = jax.nn.softmax(jnp.where(seen, scores, -1e30), axis=-1)
        mixed = jnp.einsum("hts,shd->thd", shares, jnp.repeat(v, 2, axis=1))
        x = x + self.o(mixed.reshape(length, 32))
        return x + self.down(jax.nn.silu(self.gate(x)) * self.up(x))


def rotate(x):
    rates = 10000.0 ** (-jnp.arange(4) / 4)
    angles = jnp.arange(len(x))[:, None, None] * rates
    u, v = x[..., :4], x[..., 4:]
    first = u * jnp.cos(angles) - v * jnp.sin(angles)
    return jnp.concatenate([first, u * jnp.sin(angles) + v * jnp.cos(angles)], -1)


def llama():
    rngs = nnx.Rngs(0)
    model = perturbed(nnx.Sequential(Llama(rngs), Llama(rngs)))
    return lambda model, x: jax.vmap(model)(x), model, normal(2, 10, 32)


class Recurrent(eqx.Module):
    gates: eqx.nn.Linear

    def __call__(self, xs):
        def cell(state, x):
            h, c = state
            i, f, g, o = jnp.split(self.gates(jnp.concatenate([x, h])), 4)
            kept = jax.nn.sigmoid(f + 1) * c
            c = kept + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        hs = jax.lax.scan(cell, (jnp.zeros(12), jnp.zeros(12)), xs)[1]
        return hs.var(0, ddof=0)


def recurrent():
    model = Recurrent(eqx.nn.Linear(18, 48, key=jax.random.key(0)))
    return lambda model, xs: jax.vmap(model)(xs), model, normal(3, 7, 6)


def experts():
    def mix(w, x):
        weights, chosen = jax.lax.top_k(jax.nn.softmax(x @ w["router"]), 2)
        weights = weights / weights.sum(-1, keepdims=True)
        each = jnp.einsum("td,tkde->tke", x, w["experts"][chosen])
        return (jax.nn.gelu(each) * weights[..., None]).sum(1)

    def step(w, x):
        gradients = jax.grad(lambda w: (mix(w, x) ** 2).mean())(w)
        optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.1))
        return optax.apply_updates(w, optimizer.update(gradients, optimizer.init(w))[0])

    return step, {"router": normal(8, 4), "experts": normal(4, 8, 8)}, normal(16, 8)
