"""Passes and edits at ten times the size. Linear is a ratio near 10.

python benchmarks/passes.py
"""

from __future__ import annotations

import gc
import time
from collections.abc import Callable

from measure import show

import hlokit
from hlokit.passes import Pass, get_pass

SIZE = 10_000


def chains(size: int) -> str:
    """Two equal chains, and a third that is dead."""
    count = size // 3
    lines = [f"{c}0 = f32[8] negate(x)" for c in "abc"]
    lines += [f"{c}{at + 1} = f32[8] sine({c}{at})" for at in range(count) for c in "abc"]
    return _entry(lines, f"f32[8] add(a{count}, b{count})")


def fan(size: int) -> str:
    """Equal readers of one value. Half of them are operands of one wide root."""
    lines = [f"v{at} = f32[8] sine(x)" for at in range(size)]
    used = ", ".join(f"v{at}" for at in range(0, size, 2))
    return _entry(lines, f"f32[{size * 4}] concatenate({used}), dimensions={{0}}")


def fusions(size: int) -> str:
    """Equal fusions, each with a computation of its own. Half of them are dead."""
    count = size // 4
    body = "{{ p{0} = f32[8] parameter(0)\n ROOT s{0} = f32[8] sine(p{0}) }}"
    bodies = [f"f{at} {body.format(at)}" for at in range(count)]
    lines = [f"v{at} = f32[8] fusion(x), kind=kLoop, calls=f{at}" for at in range(count)]
    used = ", ".join(f"v{at}" for at in range(0, count, 2))
    root = f"f32[{count * 4}] concatenate({used}), dimensions={{0}}"
    return "\n".join([*bodies, _entry(lines, root)])


def _entry(lines: list[str], root: str) -> str:
    return "\n".join(["ENTRY e {", "x = f32[8] parameter(0)", *lines, f"ROOT r = {root}", "}"])


def by_hand(module: hlokit.Module) -> bool:
    """What a user's pass does: new instructions in the place of each match."""
    builder = hlokit.Builder(module.entry)
    for match in hlokit.Pattern("sine", "x").find_all(module.entry):
        module.entry.replace(
            match.instruction, builder.abs(builder.negate(builder.cosine(match["x"])))
        )
    return True


def seconds(run: Pass, make: Callable[[int], str], size: int) -> float:
    """The best of three, each on a module of its own."""
    text, best = make(size), float("inf")
    for _ in range(3):
        module = hlokit.parse(text)
        gc.collect()
        start = time.process_time()
        changed = run(module)
        best = min(best, time.process_time() - start)
        assert changed
    return best


if __name__ == "__main__":
    cases = [
        (name, get_pass(name), make) for name in ("dce", "cse") for make in (chains, fan, fusions)
    ]
    cases += [("defuser", get_pass("defuser"), fusions), ("edits by hand", by_hand, chains)]
    for name, run, make in cases:
        small, large = (seconds(run, make, size) for size in (SIZE, 10 * SIZE))
        show(f"{name}, {make.__name__}: {10 * SIZE:,} over {SIZE:,} instructions", large, small)
