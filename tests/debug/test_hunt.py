"""docs/nans.md finds a NaN in an optimized module. The one from before gives the same line."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import hlokit
from hlokit.debug import find_nonfinite

pytest.importorskip("jax")
EXAMPLE = Path(__file__).parents[2] / "examples" / "cooling.py"


def test_hunt_before_and_after_optimization(tmp_path):
    flags = f"--xla_dump_to={tmp_path} --xla_dump_hlo_snapshots --xla_dump_hlo_as_text"
    subprocess.run([sys.executable, EXAMPLE], env={**os.environ, "XLA_FLAGS": flags}, check=True)
    snapshot = hlokit.load_snapshot(next(tmp_path.glob("*jit_cool.snapshot.*.pb")))
    before = hlokit.load(next(tmp_path.glob("*jit_cool.before_optimizations.txt")))
    for module in (before, snapshot.module):
        place = find_nonfinite(module, *snapshot.arguments).place
        assert (Path(place.stack[0].file).name, place.stack[0].line) == ("cooling.py", 9)
        assert "[iteration 35]" in str(place)
