"""A vocabulary ten times as long may take at most twelve times as long to inline."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import race, show

from hlokit.tables import inline_mlir, inline_saved_model

DATA = Path(__file__).resolve().parents[1] / "tests" / "data" / "tables"
LIMIT = 12


def mlir(model: Path) -> Callable[[], object]:
    text = (DATA / "saved_model_tf1_asset" / "input.mlir").read_text()
    return lambda: inline_mlir(text, saved_model_dir=model)


def saved_model(model: Path) -> Callable[[], object]:
    return lambda: inline_saved_model(model, tempfile.mkdtemp(dir=model.parent))


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        models = []
        for lines in (1_000_000, 100_000):
            model = Path(shutil.copytree(DATA / "models" / "tf1", Path(scratch, str(lines))))
            words = "".join(f"word{number:07}\n" for number in range(lines))
            (model / "assets" / "colors.txt").write_text(words)
            models.append(model)
        ratios = [
            show(
                f"{form.__name__}: 1,000,000 lines over 100,000",
                *race(*map(form, models), rounds=5),
            )
            for form in (mlir, saved_model)
        ]
    return max(ratios) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
