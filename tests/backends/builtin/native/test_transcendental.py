"""The accuracy that docs/engine.md states."""

import numpy as np
import pytest
import scipy.special

from support.kernels import assert_same
from support.tiers import entry, in_tier, of_operands

MOST_ULPS = {
    "exponential": (np.exp, 1.5),
    "exponential-minus-one": (np.expm1, 2),
    "log": (np.log, 1),
    "log-plus-one": (np.log1p, 1),
    "exp2": (np.exp2, 1.5),
    "log2": (np.log2, 2),
    "tanh": (np.tanh, 3),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "erf": (scipy.special.erf, 3),
    "sine": (np.sin, 1),
    "cosine": (np.cos, 1),
}
OWN_IN_F64 = list(MOST_ULPS)[:-3]


def samples(dtype):
    generator = np.random.default_rng(0)
    any_bits = np.frombuffer(generator.bytes(400_000), dtype)
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 88.72, -103.9, 709.78, -745.1, 1e-40]
    zeros_of_sine = np.arange(1, 2**21, 101) * (np.pi / 2)
    ranges = [generator.uniform(-reach, reach, 50_000) for reach in (2, 100, 750)]
    return np.concatenate([any_bits, np.concatenate([edges, zeros_of_sine, *ranges]).astype(dtype)])


@pytest.mark.parametrize(
    ("name", "opcode"),
    [*(("f32", each) for each in MOST_ULPS), *(("f64", each) for each in OWN_IN_F64)],
)
@np.errstate(all="ignore")
def test_stated_accuracy(name, opcode):
    dtype, wide = (np.float32, np.float64) if name == "f32" else (np.float64, np.longdouble)
    if np.finfo(wide).eps >= np.finfo(dtype).eps:
        pytest.skip("this platform has no type wider than f64")
    x, (function, most) = samples(dtype), MOST_ULPS[opcode]
    if opcode == "logistic":  # both tiers give 0 for a subnormal result
        x = x[~(x < np.log(np.finfo(dtype).tiny))]
    module = entry(f"x = {name}[{x.size}] parameter(0)", f"y = {name}[{x.size}] {opcode}(x)")
    actual, exact = in_tier("native", module, x), function(x.astype(wide))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    assert (np.abs(actual - exact) / np.spacing(np.abs(rounded)))[finite].max() <= most
    assert np.array_equal(np.signbit(actual[x == 0]), np.signbit(rounded[x == 0]))


@np.errstate(all="ignore")
def test_power_in_f32():
    corners = np.float32([0, 1, 2, 3, 0.5, 1.5, 1e-45, 3e38, 2**24 + 2, 2**23 + 1, np.inf, np.nan])
    corners, others = np.concatenate([corners, -corners]), samples(np.float32)
    x = np.concatenate([corners.repeat(len(corners)), others, abs(others)])
    y = np.concatenate([np.tile(corners, len(corners)), others[::-1].round(), others[::-1] / 9])
    x[np.isnan(x)], y[np.isnan(y)] = np.nan, np.nan  # C libraries differ on signalling ones
    actual = in_tier("native", of_operands(f"f32[{x.size}] power(p0, p1)", x, y), x, y)
    rounded = np.power(x.astype(float), y.astype(float)).astype(np.float32)
    is_plain = np.isfinite(rounded) & (rounded != 0)
    assert_same(actual[~is_plain], rounded[~is_plain])
    np.testing.assert_array_max_ulp(actual[is_plain], rounded[is_plain], 1)
