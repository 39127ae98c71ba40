"""A pass written in Python changes what a jitted function computes, inside JAX's own compiler."""

import jax
import jax.numpy as jnp

import hlokit
from hlokit import Builder, Module, Pattern


def sine_to_cosine(module: Module) -> bool:
    matches = list(Pattern("sine", "x").find_all(module))
    for match in matches:
        sine = match.instruction
        cosine = Builder(sine.parent).cosine(match["x"], shape=sine.shape)
        sine.parent.replace(sine, cosine)
    return bool(matches)


@jax.jit
def wave(x):
    return 2 * jnp.sin(x)


print("before:", wave(0.0))
with hlokit.register_jax_pass(sine_to_cosine):
    print("with the pass:", wave(0.0))
print("after:", wave(0.0))
