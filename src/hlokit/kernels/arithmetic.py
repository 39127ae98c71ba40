"""The elementwise functions that NumPy lacks, or defines otherwise than HLO."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from hlokit.ir.value import Value
from hlokit.kernels.numbers import bits_of, choose

# Each takes arrays or NumPy scalars in a working type, and Python numbers never widen those.


def clamp(low: Value, x: Value, high: Value) -> Value:
    return np.minimum(np.maximum(x, low), high)


def divide_integers(x: Value, y: Value) -> Value:
    """Toward zero. Division by zero sets every bit."""
    quotient = x // y
    if x.dtype.kind == "i":
        quotient = quotient + (((x ^ y) < 0) & (quotient * y != x))
    return quotient if y.all() else quotient | -(y == 0).astype(x.dtype)


def remainder_of_integers(x: Value, y: Value) -> Value:
    # NumPy vectorises division by one number, but not the remainder.
    return x - divide_integers(x, y) * y


def power_of_integers(x: Value, y: Value) -> Value:
    """A negative power is a fraction, and so 0, unless the base is 1 or -1."""
    if x.dtype.kind == "u":
        return np.power(x, y)
    negative = y < 0
    return np.power(x, np.where(negative, y & 1, y)) * (~negative | (x == 1) | (x == -1))


def power(x: Value, y: Value) -> Value:
    """For a repeated exponent of a half NumPy takes the square root, wrong at -0 and -inf."""
    if (y.size == 1 or 0 in y.strides) and (halves := y == 0.5).any():
        x = choose(halves & (x == -np.inf), -x, choose(halves, x + 0, x))
    return np.power(x, y)


def multiply_high(x: Value, y: Value, *, bits: int) -> Value:
    """The upper half of the product at twice the width."""
    if bits < 64:
        wide = f"{x.dtype.kind}8"
        return ((x.astype(wide) * y.astype(wide)) >> bits).astype(x.dtype)
    mask = (1 << 32) - 1
    x_high, x_low, y_high, y_low = x >> 32, x & mask, y >> 32, y & mask
    carry = (bits_of(x_low * y_low) >> 32).astype(x.dtype)
    middle = x_high * y_low + carry
    return x_high * y_high + (middle >> 32) + ((x_low * y_high + (middle & mask)) >> 32)


def count_ones(x: Value) -> Value:
    return np.bitwise_count(x).astype(x.dtype)


def count_leading_zeros(x: Value, *, bits: int) -> Value:
    for doubling in range((bits - 1).bit_length()):
        x = x | (x >> (1 << doubling))
    return bits - count_ones(x)


def sign(x: Value) -> Value:
    """Keeps the sign of zero."""
    return np.copysign(np.sign(x), x)


def round_half_away(x: Value) -> Value:
    # Adding a full half would carry the number just below a half up to 1.
    almost_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return np.trunc(x + np.copysign(almost_half, x))


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, where a product of floats is not rounded before the sum."""
    if a.dtype == np.float32:
        return (a.astype(np.float64) * b + c).astype(np.float32)
    product = a * b
    total = product + c
    if a.dtype != np.float64:
        return total
    # With no wider type, find what the two roundings lost (Dekker's and Knuth's ways) and add it.
    a_high, b_high = (x * (2**27 + 1) - (x * (2**27 + 1) - x) for x in (a, b))
    a_low, b_low, part = a - a_high, b - b_high, total - product
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    lost = lost + ((product - (total - part)) + (c - part))
    return np.where(np.isfinite(lost) & (lost != 0), total + lost, total)[()]


def rsqrt(x: Value) -> Value:
    return 1 / np.sqrt(x)


def logistic(x: Value) -> Value:
    return 1 / (1 + np.exp(-x))


_ERF_STEPS = 128  # nodes in each unit
_ERF_END = 6  # from here on, erf rounds to 1 in f64


def erf(x: Value) -> Value:
    """Taylor's series about the nearest node. SciPy's takes longer to import than most runs."""
    highest, *others = _erf_series(x.dtype)
    size = np.minimum(np.abs(x), _ERF_END)
    node = np.rint(size * _ERF_STEPS)
    offset = size - node / _ERF_STEPS
    index = node.astype(np.intp)  # NaN picks any node, and lives on in the offset
    total = highest.take(index, mode="clip")
    for coefficients in others:
        total *= offset
        total += coefficients.take(index, mode="clip")
    return np.copysign(total, x)


@functools.cache
def _erf_series(dtype: np.dtype[Any]) -> list[Value]:
    """The coefficients at each node, highest power first. The derivatives of erf are Hermite
    polynomials times its slope."""
    nodes = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    series = [np.array([math.erf(node) for node in nodes.tolist()])]
    before, derivative = np.zeros_like(nodes), 2 / math.sqrt(math.pi) * np.exp(-nodes * nodes)
    for order in range(1, 4 if dtype.itemsize == 4 else 8):
        series.append(derivative / math.factorial(order))
        before, derivative = derivative, -2 * (nodes * derivative + (order - 1) * before)
    return [each.astype(dtype) for each in reversed(series)]


def make_complex(real: Value, imaginary: Value) -> Value:
    # `real + 1j * imaginary` would turn an infinite imaginary part into a NaN real one.
    result = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def complex_multiply(x: Value, y: Value) -> Value:
    """NumPy's own fuses a product with a sum, so that `z * conj(z)` is not real."""
    return make_complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def complex_divide(x: Value, y: Value) -> Value:
    """As in C, a number with an infinite part is infinite, even if its other part is NaN."""
    quotient = x / y
    if np.isfinite(quotient).all():
        return quotient
    lost = np.isnan(quotient.real) & np.isnan(quotient.imag)

    def heading(z: Value) -> Value:
        return make_complex(*(np.copysign(np.isinf(part), part) for part in (z.real, z.imag)))

    def scaled(z: Value, factor: Value) -> Value:
        return make_complex(z.real * factor, z.imag * factor)

    infinite = scaled(heading(x) * np.conj(y), np.inf)
    vanishing = scaled(x * np.conj(heading(y)), 0)
    quotient = np.where(lost & np.isinf(x) & np.isfinite(y), infinite, quotient)
    quotient = np.where(lost & np.isfinite(x) & np.isinf(y), vanishing, quotient)
    return np.where(y == 0, scaled(x, np.copysign(np.inf, y.real)), quotient)


def complex_exp(z: Value) -> Value:
    """NumPy's own takes one element at a time, which only the corners need."""
    if z.size < 256 or z.dtype != np.complex64:
        return np.exp(z)
    size, angle = np.exp(z.real.copy()), z.imag.copy()
    result = make_complex(size * np.cos(angle), size * np.sin(angle))
    return result if np.isfinite(result).all() else np.exp(z)


def complex_logistic(z: Value) -> Value:
    return complex_divide(np.complex128(1), 1 + np.exp(-z))


def complex_sign(z: Value) -> Value:
    size = np.abs(z)
    return np.where(size == 0, z, make_complex(z.real / size, z.imag / size))


def complex_log1p(z: Value) -> Value:
    x, y = z.real, z.imag
    near_zero = 0.5 * np.log1p(x * (2 + x) + y * y)
    real = np.where(np.abs(z) < 0.5, near_zero, np.log(np.hypot(1 + x, y)))
    return make_complex(real, np.arctan2(y, 1 + x))


def complex_expm1(z: Value) -> Value:
    """On the real axis the imaginary part stays zero, even where the real part overflows."""
    return np.where(z.imag == 0, make_complex(np.expm1(z.real), z.imag), np.expm1(z))


def complex_rsqrt(z: Value) -> Value:
    root = np.sqrt(z)
    vanishing = make_complex(np.zeros_like(z.real), np.copysign(0, -z.imag))
    return np.where(np.isinf(root), vanishing, 1 / root)


def complex_cbrt(z: Value) -> Value:
    size, angle = np.cbrt(np.abs(z)), np.angle(z) / 3
    return make_complex(size * np.cos(angle), np.where(angle == 0, angle, size * np.sin(angle)))


def complex_atan2(y: Value, x: Value) -> Value:
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


def complex_power(x: Value, y: Value) -> Value:
    """`1 ** y` and `x ** 0` are 1 whatever the other is, and positive reals stay real."""
    real = (x.imag == 0) & (x.real >= 0) & (y.imag == 0)
    result = np.where(real, np.power(np.abs(x.real), y.real), np.power(x, y))
    return np.where((x == 1) | (y == 0), 1, result)
