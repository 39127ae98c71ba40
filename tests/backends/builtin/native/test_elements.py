"""Each elementwise op, on the corners of each type, against the NumPy tier."""

import ml_dtypes
import numpy as np
import pytest

from hlokit.backends.builtin.native.elements import KINDS
from hlokit.ir.element_type import ELEMENT_TYPES, ElementType
from support.tiers import assert_tiers_agree, entry, in_tier, of_operands

FLOATS = [each for each in KINDS if each.is_float]
INTEGERS = [each for each in KINDS if each.is_integer]


def corners(element_type):
    dtype = element_type.dtype
    if element_type is ElementType.PRED:
        return np.array([False, True, True])
    if element_type.bits < 8 or (element_type.is_float and element_type.bits == 8):
        return np.arange(1 << element_type.bits, dtype=np.uint8).view(dtype)
    if element_type.is_integer:
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
        # The last is just above a tie of bf16, which rounding twice would lose.
        above_tie = (257 << (element_type.bits - 10)) + 1 if element_type.bits > 8 else 9
        numbers = [0, 1, 2, 7, element_type.bits, element_type.bits - 1, least, greatest, above_tie]
        return np.concatenate([np.array(numbers, dtype), np.array([-1, -7]).astype(dtype)])
    info = ml_dtypes.finfo(dtype)
    numbers = [0.0, 0.5, 1.5, 2.5, 1 + 2**-8 + 2**-40, 127.5, 256, 2.0**31, 2.0**63, 2.0**64]
    numbers += [info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan]
    with np.errstate(over="ignore"):
        values = np.array(numbers, np.float64).astype(dtype)
    return np.concatenate([values, -values])


def compare_on_pairs(element_type, expressions):
    """Each expression is a result's type and an op on `x` and `y`."""
    values = corners(element_type)
    x, y = np.repeat(values, values.size), np.tile(values, values.size)
    lines = [f"{name} = {element_type}[{x.size}] parameter({at})" for at, name in enumerate("xy")]
    lines += [f"r{at} = {to}[{x.size}] {op}" for at, (to, op) in enumerate(expressions)]
    shapes = ", ".join(f"{to}[{x.size}]" for to, _ in expressions)
    lines.append(f"t = ({shapes}) tuple({', '.join(f'r{at}' for at in range(len(expressions)))})")
    assert_tiers_agree(entry(*lines), x, y)


def of_one_type(element_type, unary, binary):
    ops = [f"{op}(x)" for op in unary.split()] + [f"{op}(x, y)" for op in binary.split()]
    tests = [f"compare(x, y), direction={each}" for each in "EQ NE LT LE GT GE".split()]
    own = [(element_type, op) for op in (*ops, "clamp(y, x, x)")]
    return own + [("pred", test) for test in tests]


@pytest.mark.parametrize("element_type", INTEGERS, ids=str)
def test_integers(element_type):
    unary = "negate not popcnt count-leading-zeros" + " abs sign" * element_type.is_signed
    binary = "add subtract multiply divide remainder maximum minimum and or xor"
    shifts = " shift-left shift-right-logical shift-right-arithmetic"
    compare_on_pairs(element_type, of_one_type(element_type, unary, binary + shifts))


@pytest.mark.parametrize("element_type", FLOATS, ids=str)
def test_floats(element_type):
    unary = "abs negate sign floor ceil round-nearest-afz round-nearest-even sqrt rsqrt"
    binary = "add subtract multiply divide remainder maximum minimum"
    others = [
        ("pred", "is-finite(x)"),
        *[(element_type, "fma(x, y, x)")] * (element_type.bits == 32),
        ("pred", "compare(x, y), direction=LT, type=TOTALORDER"),
        *[(f"u{element_type.bits}", "bitcast-convert(x)")] * (element_type.bits != 6),
        (element_type, "reduce-precision(x), exponent_bits=4, mantissa_bits=2"),
        (element_type, "reduce-precision(x), exponent_bits=11, mantissa_bits=0"),
    ]
    compare_on_pairs(element_type, of_one_type(element_type, unary, binary) + others)


def test_predicates():
    compare_on_pairs(ElementType.PRED, of_one_type(ElementType.PRED, "not", "and or xor maximum"))


@pytest.mark.parametrize("source", KINDS, ids=str)
def test_conversions(source):
    """The small types all go by way of f32 or s8, so a few of them stand for the rest."""
    few = ("s4", "u2", "f4e2m1fn", "f8e4m3fn")
    targets = [each for each in KINDS if each.bits > 8 or each in ("pred", "s8", "u8", *few)]
    targets = KINDS if source in ("f32", "f64", "s64") else targets
    compare_on_pairs(source, [(target, "convert(x)") for target in targets])


def test_bf16_is_rounded_after_every_op():
    module = entry(
        "x = bf16[40] parameter(0)",
        "y = bf16[40] parameter(1)",
        "sum = bf16[40] add(x, y)",
        "back = bf16[40] subtract(sum, x)",
    )
    x, y = (np.full(40, each, ml_dtypes.bfloat16) for each in (256, 1))
    assert not in_tier("native", module, x, y).any()


def test_a_product_is_rounded_before_it_is_added():
    module = entry(
        "x = f32[40] parameter(0)",
        "y = f32[40] parameter(1)",
        "square = f32[40] multiply(x, x)",
        "rest = f32[40] subtract(square, y)",
    )
    x = np.full(40, 1 + 2**-13, np.float32)
    assert not in_tier("native", module, x, x * x).any()


@pytest.mark.parametrize(
    "line",
    [
        "bf16[40] multiply(p0, p1)",
        "f32[40] divide(p0, p0)",
        "bf16[40] select(p2, p1, p0)",
        "pred[40] compare(p0, p1), direction=LE",
    ],
)
def test_mixed_precision_is_rounded_once(line):
    wide = np.linspace(1, 9, 40, dtype=np.float32)
    operands = wide.astype(ELEMENT_TYPES["bf16"].dtype), wide, wide > 4
    assert_tiers_agree(of_operands(line, *operands), *operands)
