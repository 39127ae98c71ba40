"""Models of the size that people debug, for `whole.py` and `nans.py`."""

from __future__ import annotations

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from whole_programs import integers

_SEEDS = itertools.count()


def normal(*shape):
    return np.random.default_rng(next(_SEEDS)).standard_normal(shape, np.float32)


def weights(*shape, dtype=np.float32):
    is_filter = len(shape) == 4
    return (normal(*shape) / np.prod(shape[:-1] if is_filter else shape[-2]) ** 0.5).astype(dtype)


def standardized(x, axes=-1):
    wide = x.astype(jnp.float32)
    centred = wide - wide.mean(axes, keepdims=True)
    return (centred * lax.rsqrt((centred**2).mean(axes, keepdims=True) + 1e-5)).astype(x.dtype)


def convolve(x, w, stride=1):
    return lax.conv_general_dilated(
        x, w, (stride,) * 2, "SAME", None, None, ("NHWC", "HWIO", "NHWC")
    )


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def attention(x, qkv, out, heads, bias=0):
    q, k, v = jnp.moveaxis((x @ qkv).reshape(*x.shape[:-1], 3, heads, -1), -3, 0)
    scores = jnp.einsum("...qhd,...khd->...hqk", q, k) / q.shape[-1] ** 0.5 + bias
    shares = jax.nn.softmax(scores.astype(jnp.float32)).astype(x.dtype)
    return jnp.einsum("...hqk,...khd->...qhd", shares, v).reshape(x.shape) @ out


def encoder_weights(layers, width, dtype=np.float32):
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    return [weights(layers, *each, dtype=dtype) for each in shapes]


def encoder_layer(x, w, heads):
    x = x + attention(standardized(x), w[0], w[1], heads)
    return x + jax.nn.gelu(standardized(x) @ w[2]) @ w[3]


# Vision


def residual_network_gradient():
    def loss(stages, head, x, labels):
        for down, first, second in stages:
            x = jax.nn.relu(standardized(convolve(x, down, 2), (0, 1, 2)))
            y = jax.nn.relu(standardized(convolve(x, first), (0, 1, 2)))
            x = jax.nn.relu(x + standardized(convolve(y, second), (0, 1, 2)))
        return cross_entropy(x.mean((1, 2)) @ head, labels)

    stages = [
        (weights(3, 3, given, width), weights(3, 3, width, width), weights(3, 3, width, width))
        for given, width in itertools.pairwise((3, 64, 128, 256))
    ]
    return jax.grad(loss), (stages, weights(256, 100), normal(8, 64, 64, 3), integers(100, 8))


def vision_transformer_bf16():
    def encode(patches, layers, images):
        x = convolve(images.astype(jnp.bfloat16), patches, 16).reshape(4, 196, 384)
        x = lax.scan(lambda x, w: (encoder_layer(x, w, 6), None), x, layers)[0]
        return x.astype(jnp.float32).mean(1)

    layers = encoder_weights(6, 384, jnp.bfloat16)
    return encode, (weights(16, 16, 3, 384, dtype=jnp.bfloat16), layers, normal(4, 224, 224, 3))


def denoising_unet():
    def block(x, w, stride=1):
        groups = standardized(x.reshape(*x.shape[:-1], 8, -1), (1, 2, 4))
        return convolve(jax.nn.silu(groups.reshape(x.shape)), w, stride)

    def denoise(w, qkv, out, x):
        skip = block(convolve(x, w[0]), w[1])
        low = block(block(skip, w[2], 2), w[3])
        low += attention(low.reshape(2, -1, 128), qkv, out, 4).reshape(low.shape)
        high = jax.image.resize(low, (2, 64, 64, 128), "nearest")
        return block(block(jnp.concatenate([skip, high], -1), w[4]), w[5])

    widths = [(4, 64), (64, 64), (64, 128), (128, 128), (192, 64), (64, 4)]
    filters = [weights(3, 3, *each) for each in widths]
    return denoise, (filters, weights(128, 384), weights(128, 128), normal(2, 64, 64, 4))


# Speech


def speech_encoder():
    def encode(bands, first, second, layers, sound):
        frames = sound[jnp.arange(2000)[:, None] * 160 + jnp.arange(400)] * jnp.hanning(400)
        x = jnp.log(abs(jnp.fft.rfft(frames)) ** 2 @ bands**2 + 1e-6)[None, None]
        x = jax.nn.gelu(convolve(jax.nn.gelu(convolve(x, first)), second, 2))[0]
        for w in zip(*layers):
            x = encoder_layer(x, w, 6)
        return standardized(x)

    front = weights(201, 80), weights(1, 3, 80, 384), weights(1, 3, 384, 384)
    return encode, (*front, encoder_weights(3, 384), normal(320_400))


def recurrent_recognizer_gradient():
    def loss(w, frames, labels):
        def step(state, x):
            i, f, g, o = jnp.split(x + state[0] @ w[1], 4, -1)
            cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
            return (hidden, cell), hidden

        hidden = lax.scan(step, (jnp.zeros((16, 320)),) * 2, frames @ w[0])[1]
        return cross_entropy(hidden @ w[2], labels)

    w = weights(80, 1280), weights(320, 1280), weights(320, 1000)
    return jax.grad(loss), (w, normal(200, 16, 80), integers(1000, 200, 16))


# Proteins


def pair_representation_update():
    def update(w, qkv, pair):
        x = standardized(pair)
        left, right = (jax.nn.sigmoid(x @ w[at]) * (x @ w[at + 1]) for at in (0, 2))
        triangles = standardized(jnp.einsum("ikc,jkc->ijc", left, right))
        pair += jax.nn.sigmoid(x @ w[4]) * (triangles @ w[5])
        x = standardized(pair)
        return pair + attention(x, qkv, w[6], 4, jnp.moveaxis(x @ w[7, :, :4], -1, 0))

    return update, (weights(8, 64, 64), weights(64, 192), normal(160, 160, 64))


def residue_graph_gradient():
    def energy(w, mix, nodes, places):
        squares = ((places[:, None] - places) ** 2).sum(-1)
        nearness, neighbours = lax.top_k(-squares, 32)
        edges = jnp.exp(-((jnp.sqrt(1e-6 - nearness)[..., None] - jnp.linspace(0, 2, 128)) ** 2))
        for first, second in zip(w, mix):
            own = jnp.broadcast_to(nodes[:, None], edges.shape)
            messages = jax.nn.gelu(jnp.concatenate([own, nodes[neighbours], edges], -1) @ first)
            nodes = standardized(nodes + (messages @ second).mean(1))
        return nodes[:, 0].sum()

    w = weights(3, 384, 128), weights(3, 128, 128)
    return jax.grad(energy, (0, 1)), (*w, normal(512, 128), normal(512, 3))


# Recommendation


def click_model_step():
    def loss(w, dense, sparse, clicks):
        tables, bottom, top = w
        for each in bottom:
            dense = jax.nn.relu(dense @ each)
        bags = jax.vmap(lambda table, ids: table[ids].sum(1), out_axes=1)(tables, sparse)
        x = jnp.concatenate([dense[:, None], bags], 1)
        x = (x @ x.mT)[:, *np.tril_indices(17, -1)]
        for each in top[:-1]:
            x = jax.nn.relu(x @ each)
        return jax.nn.softplus((x @ top[-1])[:, 0] * (1 - 2 * clicks)).mean()

    def step(w, *batch):
        return jax.tree.map(lambda x, slope: x - slope, w, jax.grad(loss)(w, *batch))

    bottom = [weights(13, 512), weights(512, 256), weights(256, 64)]
    top = [weights(136, 512), weights(512, 256), weights(256, 1)]
    batch = normal(2048, 13), integers(20_000, 16, 2048, 4), integers(2, 2048)
    return step, ((normal(16, 20_000, 64) / 8, bottom, top), *batch)


def nearest_items():
    def retrieve(tower, users, items):
        query = jnp.tanh(users @ tower)
        scores = query @ (items / jnp.linalg.norm(items, axis=1, keepdims=True)).T
        return lax.top_k(scores, 20)[0], jax.nn.logsumexp(scores, 1)

    return retrieve, (weights(256, 96), normal(256, 256), normal(100_000, 96))


# Physics


def lattice_boltzmann():
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=2)))
    shares = np.float32([1, 4, 1, 4, 16, 4, 1, 4, 1]) / 36

    def step(f, _):
        density = f.sum(-1, keepdims=True)
        velocity = f @ moves / density
        along = velocity @ moves.T
        speed = (velocity**2).sum(-1, keepdims=True)
        f += 1.2 * (density * shares * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed) - f)
        return jnp.stack([jnp.roll(f[..., at], moves[at], (0, 1)) for at in range(9)], -1), None

    return lambda f: lax.scan(step, f, length=20)[0], (shares * (1 + normal(512, 512, 9) / 100),)


def gravitating_bodies():
    def simulate(x, v, masses):
        def step(state, _):
            x, v = state
            apart = x[None] - x[:, None]
            pull = masses**2 * ((apart**2).sum(-1) + 0.01) ** -1.5
            v += 1e-5 * (pull[..., None] * apart).sum(1)
            return (x + 1e-2 * v, v), None

        return lax.scan(step, (x, v), length=3)[0]

    return simulate, (normal(3000, 3), normal(3000, 3), normal(3000))


def neural_operator_gradient():
    def loss(w, spectral, x):
        for pointwise, (real, imaginary) in zip(w, spectral):
            modes = jnp.fft.rfft2(x, axes=(1, 2))[:, :16, :16]
            modes = jnp.einsum("bxyi,xyio->bxyo", modes, real + 1j * imaginary)
            x = jax.nn.gelu(x @ pointwise + jnp.fft.irfft2(modes, (64, 64), axes=(1, 2)))
        return (x**2).mean()

    w = weights(4, 32, 32), weights(4, 2, 16, 16, 32, 32)
    return jax.grad(loss, (0, 1)), (*w, normal(8, 64, 64, 32))


PROGRAMS = (
    *(residual_network_gradient, vision_transformer_bf16, denoising_unet),
    *(speech_encoder, recurrent_recognizer_gradient),
    *(pair_representation_update, residue_graph_gradient, click_model_step, nearest_items),
    *(lattice_boltzmann, gravitating_bodies, neural_operator_gradient),
)
