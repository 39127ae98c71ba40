"""A JAX program with a bug, for docs/nans.md: late in the scan, a NaN appears."""

import jax
import jax.numpy as jnp


def radiated(temperature):
    excess = temperature - 20.0
    return 0.9 * jnp.sqrt(excess)  # a step that overshoots makes `excess` negative


def entropy(shares):
    return -jnp.where(shares > 0, shares * jnp.log(shares), 0.0).sum()  # a NaN, but a masked one


@jax.jit
def cool(temperatures):
    def step(current, _):
        shares = jax.nn.relu(current - current.mean())
        return current - radiated(current), entropy(shares / shares.sum())

    return jax.lax.scan(step, temperatures, length=40)


print(cool(jnp.array([900.0, 650.0, 300.0, 480.0]))[0])
