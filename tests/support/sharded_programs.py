"""Sharded JAX programs, recorded on eight CPU devices in a process of their own.

python sharded_programs.py FILE [NAME...]     pickles the modules, arguments and results
"""

import os
import pickle
import sys
from pathlib import Path

import numpy as np


def programs(jax, mesh):
    """For each name a function, and the dimensions and partition spec of each argument."""
    from jax import lax
    from jax import numpy as jnp
    from jax.sharding import PartitionSpec as P

    def manual(body, in_specs, out_specs, **options):
        return jax.shard_map(body, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)

    def layers(x, up, down):
        def loss(up, down):
            return jnp.mean(jnp.roll(jax.nn.relu(x @ up) @ down, 1, 0) ** 2)

        return jax.value_and_grad(loss, (0, 1))(up, down)

    def collectives(block):
        swapped = lax.all_to_all(block, "y", 1, 0, tiled=True) + lax.axis_index("x")
        gathered = lax.all_gather(block, ("y", "x"), tiled=True)
        return (
            lax.ppermute(block, "y", [(0, 1), (1, 3), (3, 0)]),
            swapped,
            lax.psum_scatter(gathered, "y", tiled=True),
            block - lax.pmax(block, "x"),
            block * lax.psum(block.astype(jnp.bfloat16), ("x", "y")),
        )

    def ring(block):
        def step(carry, _):
            passed = lax.ppermute(carry, "y", [(i, (i + 1) % 4) for i in range(4)])
            return jnp.tanh(passed + block), passed.sum(0, keepdims=True)

        last, sums = lax.scan(step, block, length=3)
        chosen = lax.cond(lax.axis_index("x") == 0, lambda b: b + lax.psum(b, "y"), jnp.sin, last)
        return chosen + sums[1]

    def in_loop(x):
        average = manual(lambda b: b + lax.pmean(b, "y"), P("x", "y"), P("x", "y"))
        return lax.fori_loop(0, 3, lambda i, x: average(x).T / (i + 1), x)

    def nested(x):
        def inner(block):
            return block * lax.psum(block, "y") + lax.all_gather(block, "y").sum(0)

        def outer(rows):
            rows = rows + lax.psum(rows, "x")
            spec = P(None, "y")
            return jax.shard_map(inner, in_specs=spec, out_specs=spec, axis_names={"y"})(rows)

        return manual(outer, P("x"), P("x"), axis_names={"x"})(x)

    def partly_manual(x, w):
        def body(rows, w):
            return lax.psum(lax.with_sharding_constraint(rows @ w, P(None, "y")), "x")

        return manual(body, (P("x"), P()), P(), axis_names={"x"})(x, w)

    def without_operands(x):
        def body():
            return (10 * lax.axis_index("x") + lax.axis_index("y"))[None], jnp.ones(3)

        numbers, ones = manual(body, (), (P(("y", "x")), P()))()
        return x + numbers, ones

    def gradient(x, w):
        product = manual(lambda x, w: lax.psum(x @ w, "y"), (P("x", "y"), P("y")), P("x"))
        return jax.grad(lambda x, w: jnp.sum(jnp.sin(product(x, w))), (0, 1))(x, w)

    def resharded(x):
        moved = lax.with_sharding_constraint(x * 2, P("y", "x"))
        return jnp.sort(moved, 0), jnp.cumsum(moved[1:6], 0), moved[jnp.array([7, 0, 3])]

    both, grid = P(("x", "y")), ((8, 8), P("x", "y"))
    return {
        "layers": (layers, [((8, 12), P("x")), ((12, 16), P("x", "y")), ((16, 12), P("y"))]),
        "collectives": (manual(collectives, both, both), [((16, 8), both)]),
        "ring": (manual(ring, P("x", "y"), P("x", "y")), [grid]),
        "in_loop": (in_loop, [grid]),
        "nested": (nested, [grid]),
        "partly_manual": (partly_manual, [grid, ((8, 4), P())]),
        "without_operands": (without_operands, [((8,), P("y"))]),
        "gradient": (gradient, [grid, ((8, 4), P("y"))]),
        "resharded": (resharded, [grid]),
    }


def record(names=(), programs=programs):
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
    import jax
    from jax.sharding import Mesh, NamedSharding

    def by_device(arrays):
        shards = [{each.device: each.data for each in a.addressable_shards} for a in arrays]
        return [[np.asarray(of[device]) for of in shards] for device in mesh.devices.flat]

    mesh = Mesh(np.array(jax.devices("cpu")).reshape(2, 4), ("x", "y"))
    random = np.random.default_rng(0)
    records = {}
    for name, (function, specs) in programs(jax, mesh).items():
        if names and name not in names:
            continue
        whole = [random.normal(size=dimensions).astype(np.float32) for dimensions, _ in specs]
        inputs = [
            jax.device_put(a, NamedSharding(mesh, spec)) for a, (_, spec) in zip(whole, specs)
        ]
        texts = {}
        for spelling in ("gspmd", "shardy"):
            jax.config.update("jax_use_shardy_partitioner", spelling == "shardy")
            with jax.set_mesh(mesh):
                flat = jax.jit(lambda *a, f=function: jax.tree.leaves(f(*a)), keep_unused=True)
                lowered = flat.lower(*inputs)
            texts[spelling] = lowered.compiler_ir("hlo").as_hlo_text(print_large_constants=True)
        compiled = lowered.compile()
        results = compiled(*inputs)
        optimized = compiled.runtime_executable().hlo_modules()[0]
        records[name] = {
            **texts,
            "optimized": compiled.as_text(),
            "proto": optimized.as_serialized_hlo_module_proto(),
            "arguments": whole,
            "results": [np.asarray(each) for each in results],
            "device_arguments": by_device(inputs),
            "device_results": by_device(results),
        }
    return records


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(record(sys.argv[2:])))
