"""exp, log, tanh and their relatives for `float` and `double`, without branches or tables.

Each reduces its argument to a short interval and sums a series there, so it runs on any number
of lanes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from hlokit.backends.builtin.native.ir_builder import Register, horner


class _Format(NamedTuple):
    mantissa_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {"float": _Format(23, 127, 7, 4), "double": _Format(52, 1023, 13, 10)}
# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2_HIGH = 2839 / 4096
_LN2_LOW = 3.19461849453094172321214581766e-05
_PI_HIGH = 1686629713 / 2**29  # and pi likewise
_PI_LOW = 1.21542010130123852e-10
MOST_ANGLE = 2.0**22


def _clamp(x: Register, low: float, high: float) -> Register:
    """Keeps NaN."""
    x = x.test("olt", low).choose(low, x)
    return x.test("ogt", high).choose(high, x)


def _split_exp(x: Register, base: float = math.e) -> tuple[Register, Register]:
    """An integer n and a small p for which base^x = 2^n (1 + p). The base is e or 2."""
    form = _FORMATS[x.kind]
    rounder = x.like(1.5 * 2**form.mantissa_bits)  # adding it leaves n in the low bits
    shifted = x.intrinsic("fmuladd", math.log2(base), rounder)
    n = shifted - rounder
    if base == 2:
        r = (x - n) * math.log(2)
    else:
        r = n.intrinsic("fmuladd", -_LN2_LOW, n.intrinsic("fmuladd", -_LN2_HIGH, x))
    series = horner(r, (1 / math.factorial(k) for k in range(2, form.exp_terms + 1)))
    return shifted.bits() - rounder.bits(), (r * r).intrinsic("fmuladd", series, r)


def _power_of_two(n: Register, kind: str) -> Register:
    form = _FORMATS[kind]
    return ((n + form.bias) << form.mantissa_bits).cast("bitcast", kind)


def exp(x: Register, base: float = math.e) -> Register:
    form = _FORMATS[x.kind]
    limit = (form.bias + form.mantissa_bits + 2) / math.log2(base)
    n, p = _split_exp(_clamp(x, -limit, limit), base)
    # Two factors reach the subnormals and infinity, which one exponent cannot.
    half = n.apply("ashr", 1)
    # A product that underflows takes a hundred cycles, and a masked softmax is full of them.
    last = x.test("olt", -limit).choose(0, _power_of_two(n - half, x.kind))
    return (p + 1) * _power_of_two(half, x.kind) * last


def _moderate_expm1(x: Register) -> Register:
    n, p = _split_exp(_clamp(x, -64, 64))
    scale = _power_of_two(n, x.kind)
    return scale.intrinsic("fmuladd", p, scale - 1)


def expm1(x: Register) -> Register:
    return x.test("oeq", 0).choose(x, x.test("ogt", 64).choose(exp(x), _moderate_expm1(x)))


def tanh(x: Register) -> Register:
    grown = _moderate_expm1(x.intrinsic("fabs") * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Register, base: float = math.e) -> Register:
    return _log(x, x.like(0), base)


def log1p(x: Register) -> Register:
    rounded = x + 1
    return x.test("oeq", 0).choose(x, _log(rounded, (x - (rounded - 1)) / rounded))


def _log(x: Register, correction: Register, base: float = math.e) -> Register:
    form = _FORMATS[x.kind]
    is_subnormal = x.test("olt", 2.0 ** (1 - form.bias))
    normal = is_subnormal.choose(x * 2.0**form.mantissa_bits, x).bits()
    # x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
    n = (normal - x.like(math.sqrt(0.5)).bits()).apply("ashr", form.mantissa_bits)
    f = (normal - (n << form.mantissa_bits)).cast("bitcast", x.kind) - 1
    n = n.cast("trunc", "i32").cast("sitofp", x.kind)
    n = is_subnormal.choose(n - form.mantissa_bits, n)
    s = f / (f + 2)  # log(1 + f) = 2 atanh(s), and 2 s = f - s f
    rest = s * s * horner(s * s, (2 / (2 * k + 3) for k in range(form.log_terms)))
    if base == 2:
        result = s.intrinsic("fmuladd", rest - f, f).intrinsic("fmuladd", 1 / math.log(2), n)
    else:
        small = s.intrinsic("fmuladd", rest - f, n.intrinsic("fmuladd", _LN2_LOW, correction))
        result = n.intrinsic("fmuladd", _LN2_HIGH, small + f)
    edge = x.test("oeq", 0).choose(x.like(-math.inf), x.test("olt", 0).choose(math.nan, x))
    return (x.test("ogt", 0) & x.test("olt", math.inf)).choose(result, edge)


def power(x: Register, y: Register) -> Register:
    """For `float` only. In `double`, the logarithm has enough digits for any result."""
    size = x.intrinsic("fabs")
    exponent = _log(size.cast("fpext", "double"), x.code.constant("double", 0), 2) * y.cast(
        "fpext", "double"
    )
    n, p = _split_exp(_clamp(exponent, -200, 200), 2)
    result = ((p + 1) * _power_of_two(n, "double")).cast("fptrunc", "float")
    is_whole = y.intrinsic("floor").test("oeq", y)
    is_odd = is_whole & (y * 0.5).intrinsic("floor").test("one", y * 0.5)
    is_unreal = x.test("olt", 0) & size.test("one", math.inf) & (is_whole ^ -1)
    result = is_unreal.choose(math.nan, is_odd.choose(result.intrinsic("copysign", x), result))
    is_endless = size.test("oeq", 1) & y.intrinsic("fabs").test("oeq", math.inf)
    return (y.test("oeq", 0) | x.test("oeq", 1) | is_endless).choose(1, result)


@functools.cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The polynomial that meets `function` at the interval's Chebyshev points."""
    import numpy as np

    angles = (np.arange(degree + 1) + 0.5) * np.pi / (degree + 1)
    points = low + (high - low) * (np.cos(angles) + 1) / 2
    return list(np.linalg.solve(np.vander(points, increasing=True), [*map(function, points)]))


def _sine_over_x(square: float) -> float:
    return math.sin(math.sqrt(square)) / math.sqrt(square)


def sine(x: Register, *, quarter_turn: bool) -> Register:
    """Of a `float` up to `MOST_ANGLE`, worked out in `double`; a quarter turn on, the cosine."""
    wide = x.cast("fpext", "double")
    rounder = wide.like(1.5 * 2**52)
    shifted = wide.intrinsic("fmuladd", 1 / math.pi, 0.5 * quarter_turn) + rounder
    turns = (shifted - rounder) - 0.5 * quarter_turn
    r = (wide - turns * _PI_HIGH) - turns * _PI_LOW
    value = r * horner(r * r, _fit(_sine_over_x, 0, 2.5, 5))
    return (
        (value.bits() ^ (shifted.bits() << 63)).cast("bitcast", "double").cast("fptrunc", "float")
    )


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _log_erfc_beyond_one(excess: float) -> float:
    return math.log(math.erfc(1 + excess))


def erf(x: Register) -> Register:
    """For `float` only."""
    size = x.intrinsic("fabs")
    near = x * horner(x * x, _fit(_erf_over_x, 0, 1, 6))
    tail = exp(horner(_clamp(size, 1, 4) - 1, _fit(_log_erfc_beyond_one, 0, 3, 8)))
    return size.test("olt", 1).choose(near, (x.like(1) - tail).intrinsic("copysign", x))
