"""The cost of simulating 64 devices over that of 8, at the same size for each: at most 10."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

import numpy as np
from measure import race, show

import hlokit

LIMIT = 10
STEPS = 20

# A step of a model that is parallel over all devices. Only the all-gather stays in groups of 8,
# since over all of them its result, and the work on it, would grow with their number.
MODULE = """HloModule step, num_partitions={count}

add {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}}

more {{
  state = (s32[], {block}) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  steps = s32[] constant({steps})
  ROOT going = pred[] compare(i, steps), direction=LT
}}

body {{
  state = (s32[], {block}) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = {block} get-tuple-element(state), index=1
  total = {block} all-reduce(x), channel_id=1, replica_groups=[1,{count}]<=[{count}],
    use_global_device_ids=true, to_apply=add
  mixed = {block} subtract(x, total)
  passed = {block} collective-permute(mixed), channel_id=2, source_target_pairs={{{ring}}}
  swapped = {block} all-to-all(passed), channel_id=3, replica_groups=[1,{count}]<=[{count}],
    dimensions={{0}}
  part = f32[8,{width}] reduce-scatter(swapped), channel_id=4,
    replica_groups=[{groups},8]<=[{count}], use_global_device_ids=true, dimensions={{0}},
    to_apply=add
  bounded = f32[8,{width}] tanh(part)
  y = {block} all-gather(bounded), channel_id=5, replica_groups=[{groups},8]<=[{count}],
    use_global_device_ids=true, dimensions={{0}}
  one = s32[] constant(1)
  next = s32[] add(i, one)
  ROOT result = (s32[], {block}) tuple(next, y)
}}

ENTRY main {{
  x = {block} parameter(0)
  zero = s32[] constant(0)
  start = (s32[], {block}) tuple(zero, x)
  ROOT end = (s32[], {block}) while(start), condition=more, body=body
}}
"""


def simulation(count: int, width: int) -> Callable[[], object]:
    ring = ",".join(f"{{{device},{(device + 1) % count}}}" for device in range(count))
    sizes = {"count": count, "groups": count // 8, "width": width, "steps": STEPS}
    module = hlokit.parse(MODULE.format(block=f"f32[64,{width}]", ring=ring, **sizes))
    blocks = np.random.default_rng(0).standard_normal((count, 1, 64, width), np.float32)
    return functools.partial(hlokit.run_devices, module, list(map(list, blocks)))


def main() -> int:
    ratios = []
    for width in (4, 64, 512, 4096):
        few, many = race(simulation(8, width), simulation(64, width), rounds=5)
        ratios.append(show(f"64 devices / 8 devices, f32[64,{width}] on each", many, few))
    # At the last size only the 8 devices fit in cache, so that ratio measures the memory too.
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
