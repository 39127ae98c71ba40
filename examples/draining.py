"""A loop in which XLA copies a whole queue twice in each iteration."""

import jax
from jax import lax


def drain(queue, places):
    def take(queue, at):
        head = queue[at]
        rest = lax.dynamic_slice(queue, (at + 1,), (16,))
        return lax.dynamic_update_slice(queue, rest, (at,)), head

    return lax.scan(take, queue, places)


shapes = jax.ShapeDtypeStruct((500_000,), "f4"), jax.ShapeDtypeStruct((3000,), "i4")
jax.jit(drain, donate_argnums=0).lower(*shapes).compile()
