import numpy as np
import pytest

import hlokit
from hlokit.analysis.platforms import CPU, GPU
from hlokit.passes.flushing import flush_subnormals
from support.running import counting_loop, entry

TINY = np.float32(1e-40)


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("ROOT r = exponential(x)", -95, 0),
        ("ROOT r = log(x)", TINY, -np.inf),
        ("ROOT r = multiply(x, x)", 1e-20, 0),
        ("ROOT r = multiply(x, x)", 2.0**-63, 2.0**-126),
        ("ROOT r = f32[1] reshape(x)", TINY, TINY),
        ("z = c64[] complex(x, x) ROOT r = add(z, z)", TINY, 0),
    ],
)
def test_arithmetic_flushes_and_movement_does_not(body, x, expected):
    module = entry(f"x = f32[] parameter(0) {body}")
    names = {each.name for each in module.instructions()}
    flush_subnormals(module, CPU)
    assert hlokit.run(module, np.float32(x)) == expected
    assert names <= {each.name for each in module.instructions()}


@pytest.mark.parametrize(("platform", "is_zero"), [(CPU, True), (GPU, False)])
def test_in_a_loop_by_platform(platform, is_zero):
    module = counting_loop("f32[]", "half = f32[] constant(0.5) next = multiply(x, half)", 130)
    flush_subnormals(module, platform)
    assert (hlokit.run(module, 1) == 0) == is_zero
