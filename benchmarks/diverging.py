"""`hlo diverge` on distilbert/distilgpt2, against `hlo run` of both sides.

    python benchmarks/diverging.py FOLDER [TOKENS] [LAYERS...]

One side has the wrong GELU from its second layer on. It needs what precision.py needs, and leaves
the snapshots in FOLDER.
"""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Sequence
from pathlib import Path

from measure import process, show
from precision import HLO, write_snapshot

# It exits with 1 where the two part, which is what is measured here.
DIVERGE = ("-c", "import sys, hlokit; assert hlokit.debug.diverge(*sys.argv[1:]).first")


def snapshot(folder: str, length: int, layers: int, wrong: Sequence[int]) -> Path:
    path = Path(folder, f"distilgpt2.{length}.{layers}.{'wrong' if wrong else 'right'}.pb")
    if not path.exists():  # in a process of its own, whose memory is not counted below
        options = {"layers": layers, "exact_gelu": wrong}
        arguments = (path, length, "float32")
        writer = multiprocessing.Process(target=write_snapshot, args=arguments, kwargs=options)
        writer.start()
        writer.join()
    return path


def main(folder: str, length: str = "128", *depths: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    times = []
    for layers in map(int, depths or ("6", "60")):
        paths = [snapshot(folder, int(length), layers, x) for x in ((), range(1, layers))]
        run_seconds, run_peak = map(sum, zip(*(process(*HLO, "run", each) for each in paths)))
        seconds, peak = process(*DIVERGE, *paths)
        title = f"diverge over both runs, {layers} layers"
        show(f"{title}: time", seconds, run_seconds)
        show(f"{title}: memory", peak / 2**20, run_peak / 2**20, "MiB")
        times.append(seconds)
    if times[1:]:
        show("diverge, most layers over fewest: time", times[-1], times[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
