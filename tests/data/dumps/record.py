"""Records the dumps in this folder from a small JAX program: python record.py"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

UNOPTIMIZED = "--xla_dump_hlo_unoptimized_snapshots"
AS_PROTO = "--xla_dump_hlo_as_proto"
AS_TEXT = "--xla_dump_hlo_as_text"
# For each run its flags, and for each file to keep its pattern and its new name.
RUNS = {
    f"{AS_TEXT} {AS_PROTO} --xla_dump_hlo_snapshots": {
        "*mixed.before_optimizations.txt": "mixed.before_optimizations.txt",
        "*mixed.before_optimizations.hlo.pb": "mixed.before_optimizations.hlo.pb",
        "*mixed.cpu_after_optimizations.txt": "mixed.cpu_after_optimizations.txt",
        "*mixed.cpu_after_optimizations.hlo.pb": "mixed.cpu_after_optimizations.hlo.pb",
        "*mixed.*-buffer-assignment.txt": "mixed.buffer-assignment.txt",
        "*mixed.*-memory-usage-report.pb": "mixed.memory-usage-report.pb",
        "*mixed.snapshot.*.pb": "mixed.snapshot.0.pb",
        "*sharded.cpu_after_optimizations.hlo.pb": "sharded.cpu_after_optimizations.hlo.pb",
    },
    UNOPTIMIZED: {"*mixed.*unoptimized_snapshot*": "mixed.plain.pb"},
    f"{UNOPTIMIZED} {AS_PROTO}": {"*mixed.*unoptimized_snapshot*": "mixed.streamed.pb"},
    f"{UNOPTIMIZED} {AS_TEXT}": {"*mixed.*unoptimized_snapshot*": "mixed.readable.txt"},
}


def run():
    import jax
    import jax.numpy as jnp
    import numpy as np

    jax.config.update("jax_traceback_in_locations_limit", 1)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")

    def mixed(x, scale, mask, counts):
        total = jax.lax.fori_loop(0, 3, lambda _, y: y + x, x)
        return jnp.where(mask, total.sum(0), -1) * scale, counts - np.arange(12, dtype=np.int32)

    mesh = jax.sharding.Mesh(jax.devices(), ["rows"])

    def sharded(x):
        return jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("rows"))).sum()

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    scale = np.array([0.5, 2, -3], jnp.bfloat16)
    counts = np.arange(-6, 6, dtype=np.int32) * 1000
    jax.block_until_ready(jax.jit(mixed)(x, scale, np.array([True, False, True]), counts))
    jax.block_until_ready(jax.jit(sharded)(jax.device_put(x, jax.NamedSharding(mesh, jax.P()))))


def record():
    for flags, kept in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            flags += f" --xla_dump_to={folder} --xla_force_host_platform_device_count=2"
            environment = {**os.environ, "XLA_FLAGS": flags}
            subprocess.run([sys.executable, __file__, "run"], env=environment, check=True)
            for pattern, name in kept.items():
                shutil.copy(min(Path(folder).glob(pattern)), Path(__file__).with_name(name))


if __name__ == "__main__":
    run() if sys.argv[1:] else record()
