"""The builtin engine over XLA:CPU, on whole programs. It reads Linux's account of memory.

    python benchmarks/whole.py [FILE] [--only TEXT] [--lower-for {tpu,cuda} [--compile-for TARGET]]

FILE has `PROGRAMS`, as `whole_models.py` and the default, `whole_programs.py`, have.
The first answer, from the module before and after optimization, is set against XLA's compile and
run. Each form is timed in a new process, so loading LLVM counts. `--lower-for` takes the module
that JAX makes for that platform, and `--compile-for` has the chip's compiler optimize it, as
`hlo compile` does. The baseline is always XLA:CPU on its own module, whose result must agree.
"""

from __future__ import annotations

import argparse
import multiprocessing
import pickle
import runpy
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from engine import LOAD, THEIRS
from measure import once, process, race

import hlokit

FIRST, OPTIMIZED, EACH, MEMORY, COMMAND = COLUMNS = (
    "first answer (s)",
    "from the optimized module (s)",
    "each call (ms)",
    "memory (MiB)",
    "command (s)",
)


def names_in(file: str) -> list[str]:
    return [each.__name__ for each in runpy.run_path(file)["PROGRAMS"]]


def prepare(file: str, name: str, folder: Path, platform: str, target: str | None) -> list[float]:
    """Saves the modules. Gives XLA's seconds and bytes for the first answer, and both sides'
    seconds for each call."""
    import jax

    jax.config.update("jax_platforms", "cpu")
    program, arguments = runpy.run_path(file)[name]()
    placed, tree = jax.tree.flatten(jax.device_put(arguments))
    flat = jax.jit(lambda *a: jax.tree.leaves(program(*tree.unflatten(a))), keep_unused=True)
    traced, inputs = flat.trace(*placed), list(map(np.asarray, placed))
    lowered = traced.lower()
    expected, *first = once(lambda: jax.block_until_ready(lowered.compile()(*placed)))
    theirs = lowered.compile()
    (folder / "inputs").write_bytes(pickle.dumps(inputs))
    (folder / "expected").write_bytes(pickle.dumps(list(map(np.asarray, expected))))
    (folder / "cpu.hlo").write_text(lowered.compiler_ir("hlo").as_hlo_text(True))

    given = traced.lower(lowering_platforms=(platform,)).compiler_ir("hlo")
    module = hlokit.from_proto(given.as_serialized_hlo_module_proto())
    hlokit.save(module, folder / "before.pb")
    hlokit.save(hlokit.Snapshot(module, tuple(inputs)), folder / "snapshot.pb")
    if target:
        hlokit.save(hlokit.compile_for(module, target), folder / "after.pb")
    elif platform == "cpu":
        optimized = theirs.runtime_executable().hlo_modules()[0]
        (folder / "after.pb").write_bytes(optimized.as_serialized_hlo_module_proto())
    ours = partial(hlokit.compile(module), *inputs)
    return [*first, *race(ours, lambda: jax.block_until_ready(theirs(*placed)), rounds=7)]


def first_answer(file: Path) -> list[float]:
    inputs, expected = (
        pickle.loads(file.with_name(x).read_bytes()) for x in ("inputs", "expected")
    )
    result, *cost = once(partial(hlokit.run, hlokit.load(file), *inputs))
    for got, wanted in zip(result if isinstance(result, tuple) else [result], expected):
        if not np.linalg.norm(got - wanted) <= 0.02 * np.linalg.norm(wanted):
            raise ValueError(f"the result of {file.name} is not XLA's")
    return cost


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measure(name: str, options: argparse.Namespace) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        their_first, their_bytes, *each_call = apart(
            prepare, options.file, name, folder, options.lower_for, options.compile_for
        )
        our_first, our_bytes = apart(first_answer, folder / "before.pb")
        found = {
            FIRST: (our_first, their_first),
            EACH: tuple(1e3 * each for each in each_call),
            MEMORY: (our_bytes / 2**20, their_bytes / 2**20),
        }
        if (optimized := folder / "after.pb").exists():
            found[OPTIMIZED] = apart(first_answer, optimized)[0], their_first
        if options.lower_for == "cpu":
            commands = (
                partial(
                    process, Path(sys.executable).with_name("hlo"), "run", folder / "snapshot.pb"
                ),
                partial(process, "-c", LOAD + THEIRS, folder / "cpu.hlo", folder / "inputs"),
            )
            found[COMMAND] = tuple(race(*commands, rounds=2))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", default=Path(__file__).with_name("whole_programs.py"))
    parser.add_argument("--only", default="", help="measure the programs whose name contains this")
    parser.add_argument("--lower-for", choices=("cpu", "tpu", "cuda"), default="cpu")
    parser.add_argument("--compile-for", metavar="TARGET")
    options = parser.parse_args()
    print(f"| program | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    ratios: dict[str, list[float]] = {column: [] for column in COLUMNS}
    for name in (each for each in apart(names_in, options.file) if options.only in each):
        try:
            found = measure(name, options)
        except (hlokit.HloError, ValueError) as error:
            print(f"| {name} | not measured: {str(error)[:200]} |", flush=True)
            continue
        cells = dict.fromkeys(COLUMNS, "")
        for column, (ours, theirs) in found.items():
            ratios[column].append(ours / theirs)
            cells[column] = f"{ours / theirs:.2f} ({ours:.3g} / {theirs:.3g})"
        print(f"| {name} | {' | '.join(cells.values())} |", flush=True)
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        cells = (f"{summary(each):.2f}" if each else "" for each in ratios.values())
        print(f"| **{title}** | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
