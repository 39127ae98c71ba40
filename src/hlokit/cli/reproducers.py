"""What the commands that write a reproducer say about it."""

from __future__ import annotations

import importlib.metadata

from hlokit.cli.diagnostics import note
from hlokit.replay.comparison import Comparison


def note_reproducer(path: str, trial: Comparison) -> None:
    version = importlib.metadata.version("jaxlib")
    if trial.problem:
        verdict = f"it fails: {trial.problem}"
    elif trial.verdict == "unjudged":
        verdict = str(trial)
    else:
        verdict = "XLA agrees, so it exits with 0" if trial.matches else "it shows the mismatch"
    note(f"wrote {path}; with jaxlib {version}, {verdict}")
