"""How many compiles the search for a cure takes, beside trying each remedy in turn.

    python benchmarks/cures.py [FILE...]

First for made-up compilers of more and more passes, with the guilty one in each place in turn, and
with three more that the compiler cannot do without. Then on real XLA, for each FILE that it gets
wrong. `hlo bisect` shows these compiles on a terminal as they happen.
"""

from __future__ import annotations

import sys

import hlokit
from hlokit.debug.cure.diagnosis import diagnose
from hlokit.debug.cure.halving import fewest
from hlokit.debug.disagreement import Judge, Trial
from hlokit.replay.inputs import choose_inputs


def compiles(passes: int, guilty: int, essential: set[int]) -> int:
    tests = []

    def test(off):
        tests.append(off)
        if not essential.isdisjoint(off):
            return "broken"
        return "cured" if guilty in off else "same"

    assert fewest(range(passes), test) == [guilty]
    return len(tests)


def on_xla(file: str) -> str:
    snapshot, steps = hlokit.load_snapshot(file), []
    trial = Trial(Judge(on_test=steps.append), snapshot.module, choose_inputs(snapshot))
    if not (fault := trial.fault()):
        return "XLA is right"
    found = diagnose(trial, fault)
    count = sum(not each.startswith("running the dump") for each in steps)
    cure = found.cure.xla_flags if found.cure else "no cure"
    return f"{count} compiles for {len(found.tried)} passes and flags: {cure}"


def main() -> None:
    print("passes  worst case  with 3 essential")
    for passes in (16, 64, 256, 1024):
        worst = [
            max(compiles(passes, at, needed) for at in range(passes) if at not in needed)
            for needed in (set(), {passes // 5, passes // 2, passes - 2})
        ]
        print(f"{passes:6}  {worst[0]:10}  {worst[1]:16}")
    for file in sys.argv[1:]:
        print(f"{file}: {on_xla(file)}")


if __name__ == "__main__":
    main()
