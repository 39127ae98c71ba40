"""Large compiled products in f32, as a share of the most that the processor can multiply and add.

    python benchmarks/products.py [--avx2]

The peak is measured too, by a loop of independent multiply-adds on every core. `--avx2` hides
AVX-512 from the compiler, for both.
"""

from __future__ import annotations

import argparse
import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from measure import race

import hlokit
from hlokit.backends.builtin.native import runtime
from hlokit.kernels.blocks import core_count

SHAPES = ((1024, 1024, 1024), (1024, 2048, 2048), (512, 512, 16000), (4096, 384, 1536))
ROUNDS = 1 << 22


def multiply_adds() -> tuple[Callable[[], object], int]:
    """Work that keeps the registers full and touches no memory, and its FLOPs."""
    sums, vector = range(runtime.accumulators()), "<16 x float>"
    lines = [
        f"declare {vector} @llvm.fma.v16f32({vector}, {vector}, {vector})",
        "define void @region(ptr %data) {",
        *(f"%at{n} = getelementptr {vector}, ptr %data, i64 {n}" for n in sums),
        *(f"%first{n} = load {vector}, ptr %at{n}, align 4" for n in sums),
        "br label %start\nstart:\nbr label %loop\nloop:",
        "%round = phi i64 [0, %start], [%next, %loop]",
        *(f"%a{n} = phi {vector} [%first{n}, %start], [%b{n}, %loop]" for n in sums),
        *(
            f"%b{n} = call {vector} @llvm.fma.v16f32({vector} %first0, {vector} %first0, "
            f"{vector} %a{n})"
            for n in sums
        ),
        f"%next = add i64 %round, 1\n%done = icmp eq i64 %next, {ROUNDS}",
        "br i1 %done, label %end, label %loop\nend:",
        *(f"store {vector} %b{n}, ptr %at{n}, align 4" for n in sums),
        "ret void\n}",
    ]
    compiled = runtime.compile_region("\n".join(lines), quickly=False)
    function = ctypes.cast(compiled, ctypes.CFUNCTYPE(None, ctypes.c_void_p))  # frees the lock
    data = np.ones((core_count(), len(sums), 16), np.float32)

    def work() -> None:
        with ThreadPoolExecutor(len(data)) as pool:
            list(pool.map(function, [each.ctypes.data for each in data]))

    return work, 2 * data.size * ROUNDS


def product(rows: int, terms: int, columns: int) -> Callable[[], object]:
    module = hlokit.parse(f"""ENTRY e {{
      x = f32[{rows},{terms}] parameter(0)
      y = f32[{terms},{columns}] parameter(1)
      z = f32[{rows},{columns}] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    }}""")
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    return partial(hlokit.compile(module), normal((rows, terms)), normal((terms, columns)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--avx2", action="store_true")
    if parser.parse_args().avx2:
        target, name, features = runtime._host()
        runtime._host = lambda: (target, name, features.replace("+avx512", "-avx512"))
    ideal, flops = multiply_adds()
    for rows, terms, columns in SHAPES:
        ours, least = race(product(rows, terms, columns), ideal, rounds=15)
        rate, peak = 2e-9 * rows * terms * columns / ours, 1e-9 * flops / least
        print(f"{rows} x {terms} x {columns}: {rate:.0f} of {peak:.0f} GFLOP/s = {rate / peak:.0%}")


if __name__ == "__main__":
    main()
