import itertools
import math

import numpy as np
import pytest

from hlokit import ElementType
from hlokit.kernels.conversion import convert
from support.kernels import ARRAY_TYPES, array, assert_same, op

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("source", "target", "given", "expected"),
    [
        ("f32", "s32", [NAN, INF, -INF, 2**31, -2.9], [0, 2**31 - 1, -(2**31), 2**31 - 1, -2]),
        ("f64", "u64", [-1, 2.0**64, 2.0**63], np.uint64([0, 2**64 - 1, 2**63])),
        ("bf16", "s4", [100, -100, NAN, 3.5], [7, -8, 0, 3]),
        ("s32", "u4", [17, -1], [1, 15]),
        ("s4", "u16", [-1], [65535]),
        ("f32", "pred", [NAN, -0.0, 0.1], [1, 0, 1]),
        ("c64", "s8", [300 + 1j], [127]),
        # Each of these lies just above a tie, and a first rounding to f32 would put it on it.
        ("f64", "bf16", [1 + 2**-8 + 2**-40, -1 - 2**-8 - 2**-40], [1 + 2**-7, -1 - 2**-7]),
        ("f64", "f8e4m3fn", [1 + 2**-4 + 2**-40, 1 + 2**-4], [1.125, 1]),
        ("s32", "bf16", [2**24 + 2**16 + 1], [2**24 + 2**17]),
        (
            "s64",
            "bf16",
            [2**60 + 2**52 + 1, -(2**60) - 2**52 - 1],
            [2**60 + 2**53, -(2**60) - 2**53],
        ),
        ("f64", "bf16", [1e300, -1e-300, NAN], [INF, -0.0, NAN]),
    ],
)
def test_convert(source, target, given, expected):
    given, expected = array(source, given), array(target, expected)
    assert_same(op(target, "convert", given), expected)
    assert_same(op(target, "convert", given[0]), expected[0])
    assert_same(op(target, "convert", np.resize(given, 140_000)), np.resize(expected, 140_000))


def test_every_type_converts_to_every_other():
    for source, target in itertools.product(ARRAY_TYPES, ARRAY_TYPES):
        if ElementType.S1 not in (source, target):  # which has no 1
            one = convert(convert(np.ones(1), source), target)
            assert one.dtype == target.dtype
            assert convert(one, ElementType.F64) == 1, (source, target)


@pytest.mark.parametrize(
    ("narrow", "parts", "wide", "whole"),
    [
        ("s4", [[-1, 2]], "u8", [0x2F]),
        ("u2", [[1, 2, 3, 0]], "s8", [0b00111001]),
        ("f4e2m1fn", [[1, -6]], "u8", [0xF2]),
        ("u16", [[0, 0x3F80]], "f32", [1]),
    ],
)
def test_bitcast_convert_puts_the_low_bits_first(narrow, parts, wide, whole):
    parts, whole = array(narrow, parts), array(wide, whole)
    assert_same(op(f"{wide}[1]", "bitcast-convert", parts), whole)
    assert_same(op(f"{narrow}{list(parts.shape)}", "bitcast-convert", whole), parts)


def test_reduce_precision_rounds_to_even_and_has_no_subnormals():
    given = np.float32([1 + 2**-11, 1 + 3 * 2**-11, 65520, -65519, -(2**-15), NAN])
    result = op("f32", "reduce-precision", given, attributes="exponent_bits=5, mantissa_bits=10")
    assert_same(result, [1, 1 + 2**-9, INF, -65504, -0.0, NAN])


def test_stochastic_convert_rounds_away_where_the_noise_is_below_the_fraction():
    given = np.float32([1.25, 1.25, -1.25, 3, 500, NAN])
    noise = np.uint32([2**30 - 1, 2**30, 0, 0, 0, 0])
    assert_same(op("s8", "stochastic-convert", given, noise), [2, 1, -2, 3, 127, 0])
    assert_same(
        op("f8e5m2", "stochastic-convert", np.float32([9, 9]), np.uint32([0, 2**31])), [10, 8]
    )


@pytest.mark.parametrize("small", [x for x in ARRAY_TYPES if x.is_float and x.bits <= 8], ids=str)
def test_a_large_array_of_small_floats_converts_as_its_parts_do(small):
    halves = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    wide = (halves | np.uint32([0, 1, 0x8000, 0xFFFF])).view(np.float32)
    narrow = convert(wide, small)
    for source, target in ((wide, small), (narrow, ElementType.F32)):
        parts = [convert(each, target) for each in np.split(source, 64)]
        assert convert(source, target).tobytes() == np.concatenate(parts).tobytes()
