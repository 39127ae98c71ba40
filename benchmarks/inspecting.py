"""`stats`, `memory`, `lint`, `view` and `diff` on a large dump, over the time to load it.

    python benchmarks/inspecting.py hlo_mixtral_8x7b_bf16_2x8.hlo

The first three may take 3 times as long. `view` and `diff` may take 10 times. Against a
renamed and reordered copy with five edits, `diff` must find those five and nothing else.
"""

from __future__ import annotations

import argparse
import random
import sys
from pathlib import Path

from measure import race, show

import hlokit
from hlokit.inspection import diff, lint, memory, stats, view

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.edits import disguised, edit_five

LIMITS = {"stats": 3, "memory": 3, "lint": 3, "view": 10, "diff": 10}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dump", help="such as the Mixtral module of XLA's benchmarks")
    parser.add_argument("--seed", type=int, default=0, help="chooses the edits")
    given = parser.parse_args()
    module, chance = hlokit.load(given.dump), random.Random(given.seed)
    copy, renamed = disguised(module, chance)
    expected = edit_five(copy, chance, {new: old for old, new in renamed.items()})
    copy = hlokit.parse(hlokit.to_text(copy))

    found = {(each.kind, each.subject.name) for each in diff(module, copy).changes}
    print(f"{module!r}: {len(found)} findings, {len(found & expected)} of the 5 edits")
    load, *times = race(
        lambda: hlokit.load(given.dump),
        lambda: stats(module),
        lambda: memory(module).to_svg(),
        lambda: lint(module),
        lambda: view(module),
        lambda: diff(module, copy),
    )
    over = [
        show(f"{name} over load (at most {limit})", seconds, load) > limit
        for (name, limit), seconds in zip(LIMITS.items(), times)
    ]
    return found != expected or any(over)


if __name__ == "__main__":
    sys.exit(main())
