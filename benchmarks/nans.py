"""The NaN check over a plain run, in CPU time.

    python benchmarks/nans.py [FILE] [--only TEXT]

FILE has `PROGRAMS`, as `whole_programs.py` has, which is the default. Each is checked as it is, and
with a NaN in its first floating-point argument.
"""

from __future__ import annotations

import argparse
import runpy
import statistics
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
from measure import race, show

import hlokit
from hlokit.debug import find_nonfinite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", default=Path(__file__).with_name("whole_programs.py"))
    parser.add_argument("--only", default="", help="measure the programs whose name contains this")
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {"healthy": [], "with a NaN": []}
    for make in runpy.run_path(options.file)["PROGRAMS"]:
        if options.only not in make.__name__:
            continue
        program, arguments = make()
        snapshot = hlokit.jax.capture(program, *jax.device_put(arguments))
        spoiled = [each.copy() for each in snapshot.arguments]
        checks = [partial(find_nonfinite, snapshot)]
        if floats := [each for each in spoiled if each.dtype.kind == "f"]:
            floats[0].flat[floats[0].size // 2] = np.nan
            checks.append(partial(find_nonfinite, snapshot.module, *spoiled))
        sides = (partial(hlokit.run, snapshot), *checks)
        plain, *times = race(*sides, rounds=2, clock=time.process_time)
        for (case, seen), seconds in zip(ratios.items(), times):
            seen.append(show(f"{make.__name__}, {case}", seconds, plain))
    for case, seen in ratios.items():
        if seen:
            print(f"{case}: mean {statistics.geometric_mean(seen):.2f}, worst {max(seen):.2f}")


if __name__ == "__main__":
    main()
