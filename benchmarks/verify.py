"""Verifying against parsing. It fails where verifying takes longer.

python benchmarks/verify.py DUMP...   large text dumps, or folders that hold them
"""

from __future__ import annotations

import sys
from pathlib import Path

from measure import race, show

import hlokit
from hlokit.ops.well_formed import VERDICTS

_SMALLEST = 200_000  # bytes: below this, either takes a few milliseconds


def ratio(path: Path) -> float:
    text = path.read_text()
    module = hlokit.parse(text)

    def verify() -> None:
        VERDICTS.clear()  # the one thing that a verification leaves for the next
        hlokit.verify(module, allow_mixed_precision=True)

    return show(path.name[:56], *race(verify, lambda: hlokit.parse(text), rounds=5))


def main(*names: str) -> int:
    found = [file for path in map(Path, names) for file in (path, *sorted(path.rglob("*")))]
    dumps = [file for file in found if file.suffix in (".hlo", ".txt")]
    ratios = [ratio(file) for file in dumps if file.stat().st_size >= _SMALLEST]
    if not ratios:
        sys.exit(__doc__)
    print(f"the most that verifying takes, over parsing: {max(ratios):.2f}")
    return int(max(ratios) > 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
