"""The types of 8 bits or fewer in compiled code, against the NumPy tier."""

import numpy as np
import pytest

from hlokit.backends.builtin.native.elements import KINDS
from hlokit.ir.element_type import ELEMENT_TYPES
from support.tiers import assert_tiers_agree, entry, in_tier, of_operands

SMALL_FLOATS = [each for each in KINDS if each.is_float and each.bits <= 8]


def every_code(element_type):
    return np.arange(1 << element_type.bits, dtype=np.uint8).view(element_type.dtype)


@pytest.mark.parametrize("element_type", SMALL_FLOATS, ids=str)
def test_every_tie_and_its_neighbours_round_to_the_same_code(element_type):
    ties = np.arange(1 << 16, dtype=np.uint32) << 16
    x = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(element_type.dtype)
    actual = in_tier("native", of_operands(f"{element_type}[{x.size}] convert(p0)", x), x)
    np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8))


@pytest.mark.parametrize("element_type", SMALL_FLOATS, ids=str)
def test_moving_keeps_every_code(element_type):
    x = every_code(element_type)
    module = of_operands(f"{element_type}[{x.size}] reverse(p0), dimensions={{0}}", x)
    assert in_tier("native", module, x).tobytes() == x[::-1].tobytes()


@pytest.mark.parametrize("name", ["s4", "u2", "f4e2m1fn", "f8e4m3fn", "f8e5m2fnuz", "f8e8m0fnu"])
def test_folds_sorts_and_products(name):
    codes = every_code(ELEMENT_TYPES[name])
    codes = codes[np.abs(np.log2(np.abs(codes.astype(np.float32)) + 1e-9)) < 3.1]
    x = np.random.default_rng(0).choice(codes, (8, 8))
    pair = f"a = {name}[] parameter(0)\nb = {name}[] parameter(1)"
    before = "\n".join(
        f"{op} {{\n{pair}\nROOT c = {name}[] {op}(a, b)\n}}" for op in ("add", "maximum")
    )
    before += f"\nless {{\n{pair}\nROOT c = pred[] compare(a, b), direction=LT\n}}"
    results = {
        f"{name}[8]": "reduce(x, one), dimensions={1}, to_apply=maximum",
        f"{name}[]": "reduce(x, one), dimensions={0,1}, to_apply=add",
        f"{name}[8,9]": "reduce-window(x, one), window={size=1x2 pad=0_0x1_1}, to_apply=maximum",
        f"{name}[8,8]": "sort(x), dimensions={1}, to_apply=less",
        f"({name}[8,3], s32[8,3])": "topk(x), k=3, largest=true",
        "f32[8,8]": "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        f"{name}[9,8]": "pad(x, one), padding=1_0x0_0",
        f"{name}[3]": "iota(), iota_dimension=0",
    }
    module = entry(
        f"x = {name}[8,8] parameter(0)",
        f"one = {name}[] constant(1)",
        *(f"r{at} = {shape} {op}" for at, (shape, op) in enumerate(results.items())),
        f"t = ({', '.join(results)}) tuple({', '.join(f'r{at}' for at in range(len(results)))})",
        before=before,
    )
    assert_tiers_agree(module, x)


def test_packed_weights_are_unpacked_and_packed():
    module = entry(
        "x = u8[256] parameter(0)",
        "halves = s4[256,2] bitcast-convert(x)",
        "floats = f4e2m1fn[256,2] bitcast-convert(x)",
        "back = u8[256] bitcast-convert(halves)",
        "t = (s4[256,2], f4e2m1fn[256,2], u8[256]) tuple(halves, floats, back)",
    )
    halves, _, back = assert_tiers_agree(module, np.arange(256, dtype=np.uint8))
    assert halves[0x7E].tolist() == [-2, 7]
    assert back.tolist() == list(range(256))


def test_a_negative_narrow_index_is_clamped():
    x, start = np.arange(9, dtype=np.float32), np.array(-1, ELEMENT_TYPES["s4"].dtype)
    module = of_operands("f32[2] dynamic-slice(p0, p1), dynamic_slice_sizes={2}", x, start)
    assert in_tier("native", module, x, start).tolist() == [0, 1]
