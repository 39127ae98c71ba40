"""The builtin engine over jaxlib: time and peak memory from a new process, and time once compiled.

    python benchmarks/engine.py [FILE_OR_FOLDER...] [--only TEXT] [--warm]

Without paths it measures the JAX programs of `engine_programs.py`. Each side gets the same
arguments, and the results must agree. This process stays small, because a child's peak memory
starts from its parent's.
"""

from __future__ import annotations

import argparse
import json
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from measure import process, race

HERE = Path(__file__).parent
LOAD = "import pickle, sys; path, arguments = sys.argv[1], pickle.load(open(sys.argv[2], 'rb'))\n"
OURS = "import hlokit; hlokit.run(hlokit.load(path), *arguments)"
# What a user of jaxlib does with HLO text. It defines `call`, of arrays placed on the device.
JAXLIB = """
import jax, numpy
from jaxlib import _hlo, _jax, xla_client
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
device = jax.devices("cpu")[0]
proto = _hlo.hlo_module_from_text(open(path).read()).as_serialized_hlo_module_proto()
devices, options = xla_client.DeviceList((device,)), xla_client.CompileOptions()
executable = device.client.compile_and_load(_jax.mlir.hlo_to_stablehlo(proto), devices, options)
def place(arguments):
    return jax.block_until_ready([jax.numpy.array(each) for each in jax.tree.leaves(arguments)])
def call(placed):
    shards = executable.execute_sharded(placed).disassemble_into_single_device_arrays()
    return [numpy.asarray(each[0]) for each in shards]
"""
THEIRS = JAXLIB + "call([jax.device_put(each, device) for each in jax.tree.leaves(arguments)])"
WARM_ROUNDS = 9


def make_arguments(module: Any) -> tuple[Any, ...]:
    """Small positive values, on which deep models neither overflow nor cancel."""
    import numpy as np

    from hlokit.ir.value import build_value

    generator = np.random.default_rng(0)

    def make(shape: Any) -> Any:
        low, high = (0.01, 0.1) if shape.element_type.is_float else (0, 3)
        return np.asarray(generator.uniform(low, high, shape.dimensions), shape.element_type.dtype)

    return tuple(build_value(each.shape, make) for each in module.entry.parameters)


def warm_race(path: str, arguments_file: str) -> None:
    """Runs in a child. Saves the arguments, and prints each side's best time."""
    import numpy as np

    import hlokit
    from hlokit.ir.value import leaves

    module = hlokit.load(path)
    arguments = make_arguments(module)
    Path(arguments_file).write_bytes(pickle.dumps(arguments))
    jaxlib: dict[str, Any] = {"path": path}
    exec(JAXLIB, jaxlib)
    ours, call = hlokit.compile(module), jaxlib["call"]
    place = jaxlib["place"]
    for got, wanted in zip(leaves(ours(*arguments)), call(place(arguments)), strict=True):
        tolerance = 0.05 if wanted.itemsize < 4 else 1e-3
        scale = np.abs(np.nan_to_num(wanted.astype(complex), posinf=0, neginf=0)).max(initial=0)
        np.testing.assert_allclose(got.astype(complex), wanted, tolerance, tolerance * scale)
    # XLA may consume its arguments, so each of its runs gets its own, placed beforehand.
    rounds = [
        race(partial(ours, *arguments), partial(call, place(arguments)), rounds=1)
        for _ in range(WARM_ROUNDS)
    ]
    print(json.dumps(list(map(min, zip(*rounds)))))


def measure(path: Path, scratch: Path, *, cold: bool) -> list[tuple[float, float]]:
    """Ours and jaxlib's: milliseconds once compiled, then seconds and MiB from a new process."""
    arguments = scratch / "arguments.pickle"
    command = [sys.executable, "-c", "import engine, sys; engine.warm_race(*sys.argv[1:])"]
    done = subprocess.run([*command, path.resolve(), arguments], cwd=HERE, capture_output=True)
    if done.returncode:
        last_words = done.stderr.decode().strip().rpartition("\n")[2][:100]
        raise RuntimeError(last_words or f"exit status {done.returncode}")
    ours, theirs = json.loads(done.stdout)
    pairs = [(1e3 * ours, 1e3 * theirs)]
    if cold:
        sides = [LOAD + OURS, LOAD + THEIRS]
        runs = [process("-c", side, path, arguments) for side in sides * 3]
        (our_time, our_peak), (their_time, their_peak) = min(runs[::2]), min(runs[1::2])
        pairs += [(our_time, their_time), (our_peak / 2**20, their_peak / 2**20)]
    return pairs


def report(files: list[Path], measure_one: Callable[[Path], list[tuple[float, float]]]) -> None:
    """Prints a Markdown table. Each cell is the ratio, then ours and jaxlib's."""
    print("| module | compiled (ms) | new process (s) | peak memory (MiB) |\n|---|---|---|---|")
    rows = []
    for path in files:
        try:
            pairs = measure_one(path)
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"| {path.stem} | not measured: {error} |", flush=True)
            continue
        rows.append([ours / theirs for ours, theirs in pairs])
        cells = (f"{ours / theirs:.2f} ({ours:.3g} / {theirs:.3g})" for ours, theirs in pairs)
        print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print(f"| **{title}** | {' | '.join(f'{summary(each):.2f}' for each in zip(*rows))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="*", type=Path, help="HLO text, or folders of *.hlo")
    parser.add_argument("--only", default="", help="measure the modules whose name contains this")
    parser.add_argument("--warm", action="store_true", help="measure only the compiled calls")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if not options.paths:
            process(HERE / "engine_programs.py", scratch)
        listed = (
            sorted(p.glob("*.hlo")) if p.is_dir() else [p] for p in options.paths or [scratch]
        )
        files = [each for group in listed for each in group if options.only in each.stem]
        report(files, lambda path: measure(path, scratch, cold=not options.warm))


if __name__ == "__main__":
    main()
