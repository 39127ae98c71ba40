import math

import numpy as np
import pytest

from support.kernels import array, assert_same, integers, op, run

INF, NAN = math.inf, math.nan
MIN, MAX = -(2**31), 2**31 - 1

# The op, its element type, and rows of operands followed by the result.
TABLE = [
    ("add", "s8", [(127, 1, -128)]),
    ("add", "s4", [(7, 1, -8), (-8, -1, 7)]),
    ("add", "pred", [(1, 1, 1), (0, 0, 0)]),
    ("add", "bf16", [(256, 1, 256), (256, 3, 260)]),
    ("multiply", "u2", [(3, 3, 1)]),
    ("multiply", "f32", [(2.0**-126, 0.5, 2.0**-127)]),
    ("multiply", "f8e4m3fn", [(448, 2, NAN), (3, 3, 9)]),
    ("abs", "s8", [(-128, -128), (-5, 5)]),
    (
        "divide",
        "s32",
        [(7, 2, 3), (-7, 2, -3), (7, -2, -3), (-6, 2, -3), (5, 0, -1), (MIN, -1, MIN)],
    ),
    ("divide", "u8", [(7, 0, 255), (255, 2, 127)]),
    ("divide", "s4", [(-8, -1, -8), (3, 0, -1)]),
    ("remainder", "s32", [(-7, 2, -1), (7, -2, 1), (5, 0, 5), (MIN, -1, 0)]),
    ("remainder", "f32", [(-7, 2, -1), (-4, 2, -0.0), (1, 0, NAN)]),
    ("power", "s32", [(2, -1, 0), (1, -5, 1), (-1, -3, -1), (-1, -2, 1), (0, 0, 1), (2, 31, MIN)]),
    ("power", "f32", [(-INF, 0.5, INF), (-0.0, 0.5, 0), (NAN, 0, 1), (1, NAN, 1), (-8, 0.5, NAN)]),
    ("maximum", "f32", [(NAN, 1, NAN), (1, NAN, NAN), (-INF, 2, 2)]),
    ("minimum", "bf16", [(NAN, 1, NAN), (1, NAN, NAN)]),
    ("clamp", "f32", [(0, NAN, 1, NAN), (0, 5, 1, 1), (3, 2, 1, 1)]),
    ("shift-left", "s32", [(1, 31, MIN), (1, 32, 0), (1, -1, 0)]),
    ("shift-right-logical", "s8", [(-1, 1, 127), (-1, 8, 0)]),
    ("shift-right-logical", "s4", [(-1, 1, 7), (-1, 4, 0)]),
    ("shift-right-arithmetic", "u8", [(128, 1, 192), (128, 200, 255), (127, 9, 0)]),
    ("popcnt", "s32", [(-1, 32), (5, 2)]),
    ("popcnt", "s4", [(-1, 4)]),
    ("count-leading-zeros", "s64", [(0, 64), (1, 63), (-1, 0)]),
    ("count-leading-zeros", "u4", [(0, 4), (3, 2)]),
    ("mulhi", "s64", [(-1, 1, -1), (-(2**63), -(2**63), 2**62), (2**63 - 1, -(2**63), -(2**62))]),
    ("mulhi", "u64", [(2**64 - 1, 2**64 - 1, 2**64 - 2)]),
    ("mulhi", "s8", [(-128, 127, -64)]),
    ("not", "u4", [(5, 10)]),
    ("sign", "f32", [(-0.0, -0.0), (NAN, NAN), (-3, -1)]),
    ("round-nearest-afz", "f32", [(2.5, 3), (-0.5, -1), (0.49999997, 0), (8388609, 8388609)]),
    ("round-nearest-even", "f16", [(2.5, 2), (-0.5, -0.0)]),
    ("rsqrt", "f32", [(0, INF), (-0.0, -INF), (4, 0.5)]),
    ("logistic", "f32", [(-INF, 0), (INF, 1), (0, 0.5)]),
    ("erf", "f32", [(-0.0, -0.0), (INF, 1), (-INF, -1), (NAN, NAN)]),
    ("atan2", "f32", [(0, 0, 0), (-0.0, 1, -0.0)]),
    ("imag", "f32", [(3, 0)]),
    ("power", "c64", [(1, complex(NAN, 1), 1), (INF, 2, INF), (INF, -2, 0), (0, 0, 1)]),
    (
        "divide",
        "c64",
        [(complex(INF, NAN), 1 + 1j, complex(INF, -INF)), (1, complex(INF, INF), complex(0, -0.0))],
    ),
    ("sign", "c128", [(0, 0), (3 + 4j, 0.6 + 0.8j)]),
    ("log-plus-one", "c128", [(1e-20, 1e-20)]),
    ("exponential-minus-one", "c64", [(1000, INF)]),
]


@pytest.mark.parametrize(("opcode", "element_type", "rows"), TABLE)
def test_edge_cases_as_scalars_vectors_and_large_arrays(opcode, element_type, rows):
    *operands, expected = (array(element_type, column) for column in zip(*rows))
    assert_same(op(element_type, opcode, *operands), expected)
    for at in range(len(rows)):
        assert_same(op(element_type, opcode, *(x[at] for x in operands)), expected[at])
    large = op(element_type, opcode, *(np.resize(x, 140_000) for x in operands))
    assert_same(large, np.resize(expected, 140_000))


@pytest.mark.parametrize("element_type", ["f32", "f64", "bf16", "f8e5m2"])
def test_total_order(element_type):
    ordered = array(element_type, [-NAN, -INF, -1, -0.0, 0, 1, INF, NAN])
    left, right = np.broadcast_arrays(ordered[:, None], ordered)
    less = op("pred", "compare", left, right, attributes="direction=LT, type=TOTALORDER")
    assert_same(less, np.triu(np.ones((8, 8)), 1))


@pytest.mark.parametrize(("element_type", "tolerance"), [("f32", 2e-7), ("f64", 5e-16)])
def test_erf_is_accurate(element_type, tolerance):
    x = array(element_type, np.r_[np.linspace(-7, 7, 20_001), np.geomspace(1e-30, 1, 999)])
    expected = [math.erf(each) for each in x.tolist()]
    np.testing.assert_allclose(op(element_type, "erf", x), expected, rtol=tolerance)


def test_complex_keeps_an_infinite_part_apart():
    result = op("c64", "complex", np.float32([1]), np.float32([INF]))
    assert (result.real, result.imag) == (1, INF)


def test_mixed_precision_is_rounded_once():
    x, y = array("bf16", [256]), np.float32([1.001])
    assert_same(op("bf16", "add", x, y), [258])
    assert_same(op("f32", "select", np.array([True]), x, y), [256])


@pytest.mark.parametrize("element_type", ["pred", "bf16", "f32", "c128"])
def test_a_large_select(element_type):
    x, y = (integers(element_type, (300, 500), seed=seed) for seed in (1, 2))
    mask = integers("pred", (300, 500), 0, 2)
    assert_same(op(element_type, "select", mask, x, y), np.where(mask, x, y))


def test_large_operands_that_are_views():
    text = """ENTRY main {
      x = bf16[900,700] parameter(0)
      y = bf16[900] parameter(1)
      turned = bf16[700,900] transpose(x), dimensions={1,0}
      rows = bf16[700,900] broadcast(y), dimensions={1}
      squares = bf16[700,900] multiply(rows, rows)
      ROOT r = bf16[700,900] subtract(turned, squares)
    }"""
    x, y = integers("bf16", (900, 700)), integers("bf16", 900)
    assert_same(run(text, x, y), x.T - y * y)


@pytest.mark.parametrize("element_type", ["c64", "c128"])
def test_a_number_times_its_conjugate_is_real(element_type):
    z = array(element_type, np.random.default_rng(0).normal(size=(100, 2)) @ [1, 1j])
    assert not op(element_type, "multiply", z, z.conj()).imag.any()
