"""The hunt in docs/debugging.md, run as it is written there."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hlokit
from hlokit.debug import find_nonfinite

pytest.importorskip("jax")
ROOT = Path(__file__).parents[2]


def test_hunt(tmp_path):
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples" / "cooling.py", tmp_path / "examples")
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs" / "debugging.md").read_text(), re.S)
    steps = [step.splitlines() for step in re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]]
    assert len(steps) == 6
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command, *excerpts in steps:
        done = subprocess.run(
            command,
            shell=True,
            cwd=tmp_path,
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == ("--check" in command), done.stderr
        for excerpt in excerpts:
            assert excerpt in done.stdout + done.stderr

    # The commands used the optimized module. The one from before gives the same line.
    snapshot = hlokit.load_snapshot(next(tmp_path.glob("dump/*jit_cool.snapshot.*.pb")))
    module = hlokit.load(next(tmp_path.glob("dump/*jit_cool.before_optimizations.txt")))
    place = find_nonfinite(module, *snapshot.arguments).place
    assert (Path(place.stack[0].file).name, place.stack[0].line) == ("cooling.py", 9)
    assert "[iteration 35]" in str(place)
