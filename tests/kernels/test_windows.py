import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.kernels import argmax, assert_same, binary, integers, op, scalar_computation

# The same function as `maximum`, in a spelling that is not one of NumPy's reducers.
LARGER = scalar_computation(
    "f", ["s32"] * 2, "p = pred[] compare(a, b), direction=GT\n r = s32[] select(p, a, b)"
)


def reduce_window(shape, window, calls, *operands):
    attributes = f"window={{{window}}}, to_apply=f"
    return op(shape, "reduce-window", *operands, attributes=attributes, calls=calls)


@pytest.mark.parametrize("calls", [binary("s32", "maximum"), LARGER])
@pytest.mark.parametrize(
    ("size", "stride", "low", "high", "dilation"),
    [
        (3, 2, 1, 1, 1),
        (77, 1, 5, -3, 1),
        (70, 3, 0, 9, 2),
        (100, 100, 0, 0, 1),
        (300, 1, 0, 299, 1),
    ],
)
def test_long_windows(calls, size, stride, low, high, dilation):
    x = integers("s32", (4, 300), 0, 10_000)
    padded = np.pad(x, [(0, 0), (low, max(high, 0))])[:, : low + 300 + high]
    windows = sliding_window_view(padded, (size - 1) * dilation + 1, 1)[:, ::stride, ::dilation]
    window = f"size=1x{size} stride=1x{stride} pad=0_0x{low}_{high} rhs_dilate=1x{dilation}"
    result = reduce_window(f"s32[4,{windows.shape[1]}]", window, calls, x, np.int32(0))
    assert_same(result, windows.max(-1))


@pytest.mark.parametrize("dimensions", [(300_000, 1), (50, 600)])
def test_a_cumulative_sum_is_not_quadratic(dimensions):
    x, length = integers("f32", dimensions), dimensions[0]
    window = f"size={length}x1 pad={length - 1}_0x0_0"
    result = reduce_window(f"f32{list(dimensions)}", window, binary("f32", "add"), x, np.float32(0))
    assert (result == x.cumsum(0)).all()


def test_a_cumulative_argmax():
    x, window = integers("f32", 999, 0, 5000), "size=999 pad=998_0"
    operands = x, np.arange(999, dtype=np.int32), np.float32(-1), np.int32(0)
    _, found = reduce_window("(f32[999], s32[999])", window, argmax("f32"), *operands)
    assert found.tolist() == [x[: end + 1].argmax() for end in range(999)]


def test_the_initial_value_counts_once_and_padding_not_at_all():
    window, x = "size=2 pad=2_0 lhs_dilate=2", np.int32([1, 2])
    assert_same(
        reduce_window("s32[4]", window, binary("s32", "add"), x, np.int32(10)), [10, 11, 11, 12]
    )


def test_pooling_a_large_batch():
    x = integers("bf16", (40, 32, 32, 8))
    calls, window = binary("bf16", "maximum"), "size=1x2x2x1 stride=1x2x2x1"
    result = reduce_window("bf16[40,16,16,8]", window, calls, x, x.min())
    assert_same(result, x.reshape(40, 16, 2, 16, 2, 8).max((2, 4)))
