import numpy as np
import pytest

import hlokit
from hlokit.kernels.registry import build_kernel
from support.kernels import array, assert_same, integers, op, run


def bitcast(source, target, value):
    return run(f"ENTRY e {{\n x = {source} parameter(0)\n ROOT y = {target} bitcast(x)\n}}", value)


def kernel_of(source, line):
    module = hlokit.parse(f"ENTRY e {{\n x = {source} parameter(0)\n ROOT y = {line}\n}}")
    return build_kernel(module.entry.root, None)[0]


def test_bitcast_follows_both_layouts():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_same(bitcast("s32[2,3]{0,1}", "s32[6]{0}", x), [0, 3, 1, 4, 2, 5])
    assert_same(bitcast("s32[2,3]{1,0}", "s32[3,2]{0,1}", x), x.T)
    assert_same(bitcast("s32[2,3]{1,0}", "u16[2,6]{0,1}", x), [range(6), [0] * 6])


def test_bitcast_follows_tiles():
    x = np.arange(8, dtype=np.int32).reshape(2, 4)
    tiles = [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]
    assert_same(bitcast("s32[2,4]{1,0:T(2,2)}", "s32[2,2,2]{2,1,0:T(2,2)}", x), tiles)
    assert_same(bitcast("s32[2,2,2]{2,1,0:T(2,2)}", "s32[2,4]{1,0:T(2,2)}", np.int32(tiles)), x)
    assert_same(bitcast("s32[2,4]{1,0:T(128)}", "s32[8]{0:T(128)}", x), range(8))


def test_bitcast_packs_sub_byte_elements():
    assert_same(bitcast("s4[4]{0:E(4)}", "u8[2]{0}", array("s4", [1, 2, -1, 0])), [0x21, 0x0F])


def test_iota_wraps_or_rounds_in_its_type():
    assert_same(op("u2[6]", "iota", attributes="iota_dimension=0"), [0, 1, 2, 3, 0, 1])
    assert_same(op("bf16[2,260]", "iota", attributes="iota_dimension=1")[1, -3:], [256, 258, 260])
    assert op("f32[0,3]", "iota", attributes="iota_dimension=1").shape == (0, 3)


@pytest.mark.parametrize(
    "line",
    [
        "f32[9,40,50] broadcast(x), dimensions={1,2}",
        "f32[50,40] transpose(x), dimensions={1,0}",
        "f32[40,50] reverse(x), dimensions={0}",
        "f32[40,25] slice(x), slice={[0:40], [0:50:2]}",
    ],
)
def test_large_rearrangements_are_views(line):
    x = np.ones((40, 50), np.float32)
    assert np.shares_memory(kernel_of("f32[40,50]", line)(x), x)


def test_a_small_slice_lets_a_large_buffer_go():
    x = np.ones((40, 50), np.float32)
    assert not np.shares_memory(
        kernel_of("f32[40,50]", "f32[1,50] slice(x), slice={[0:1], [0:50]}")(x), x
    )


def test_a_large_pad():
    x = integers("s32", (300, 300))
    padded = op("s32[303,299]", "pad", x, np.int32(77), attributes="padding=1_2x-3_2")
    assert_same(padded, np.pad(x[:, 3:], [(1, 2), (0, 2)], constant_values=77))
