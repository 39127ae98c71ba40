"""Fuzzes the reader of Pallas kernels: nothing but an HloError may come out.

    python fuzz/kernels.py CORPUS_FOLDER -max_total_time=600    # any of libFuzzer's flags

An empty corpus is started from kernels that JAX lowers here. What is read is then printed, counted
and written as HLO.
"""

import base64
import contextlib
import json
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hlokit.custom_calls"]):
    import hlokit
    from hlokit.custom_calls.expansion import expansion_of
    from hlokit.custom_calls.mosaic import cost, grid, is_kernel  # noqa: F401
    from hlokit.inspection import memory, show_kernels, stats

MODULE = hlokit.parse("""ENTRY e {
  rows = s32[2] parameter(0)
  x = f32[20,128] parameter(1)
  ROOT y = f32[20,128] custom-call(rows, x), custom_call_target="tpu_custom_call"
}""")


def samples():
    """Of kernels that take MODULE's operands."""
    import jax
    import jax.numpy as jnp
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu as pltpu

    def blocks(rows, x, out, *_):
        y = pltpu.bitcast(x[...].astype(jnp.bfloat16), jnp.uint32).sum(dtype=jnp.int32)
        out[...] = jax.lax.fori_loop(0, rows[0], lambda i, z: jnp.exp(z @ z.T @ z) + y, x[...])
        pl.when(y > 0)(lambda: out.__setitem__((pl.ds(0, 4, 2),), pltpu.roll(x[:4], 1, 1)))

    def copies(rows, x, out, buffer, done):
        pltpu.async_copy(x.at[pl.ds(0, rows[1])], buffer.at[0, pl.ds(0, rows[1])], done).wait()
        other = (jax.lax.axis_index("x") ^ rows[0],)
        pltpu.async_remote_copy(buffer.at[1], out, done, done, device_id=other).wait()

    chosen = pl.BlockSpec((8, 128), lambda i, rows: (rows[i], 0))
    x = jax.ShapeDtypeStruct((20, 128), jnp.float32)
    scratch = [pltpu.VMEM((2, 20, 128), jnp.float32), pltpu.SemaphoreType.DMA]
    mesh = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
    specs = (jax.P(), jax.P("x"))
    for kernel, spec in ((blocks, chosen), (copies, pl.BlockSpec(memory_space=pl.ANY))):
        settings = pltpu.PrefetchScalarGridSpec(1, (2,), [spec], spec, scratch)
        call = pl.pallas_call(kernel, x, grid_spec=settings)
        call = jax.shard_map(call, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)
        module = hlokit.jax.capture(
            call, jnp.int32([0, 1]), jnp.ones((40, 128)), platform="tpu"
        ).module
        (found,) = filter(is_kernel, module.instructions())
        yield base64.b64decode(json.loads(found["backend_config"])["custom_call_config"]["body"])


def read(data):
    config = {"custom_call_config": {"body": base64.b64encode(data).decode()}}
    MODULE.entry.root["backend_config"] = json.dumps(config)
    show_kernels(MODULE), stats(MODULE), memory(MODULE).kernels
    return expansion_of(MODULE.entry.root)


def check(data):
    with contextlib.suppress(hlokit.HloError):
        read(data)


def mutate(data, most, seed):
    """Mostly in place, because the sizes of the sections refuse any other change at once."""
    chance = random.Random(seed)
    if not data or chance.random() < 0.2:
        return atheris.Mutate(data, most)
    changed = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        changed[at] = chance.choice([chance.randrange(256), data[at] + 2, data[at] - 2]) % 256
    return bytes(changed)


if __name__ == "__main__":
    if not (corpus := Path(sys.argv[1])).is_file():
        corpus.mkdir(exist_ok=True)
        if not any(corpus.iterdir()):
            for number, sample in enumerate(samples()):
                assert read(sample)  # a sample that is refused would explore nothing
                (corpus / str(number)).write_bytes(sample)
    atheris.Setup([*sys.argv, "-timeout=60"], check, custom_mutator=mutate)
    atheris.Fuzz()
