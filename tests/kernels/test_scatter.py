import numpy as np
import pytest

from support.kernels import array, assert_same, binary, integers, op, scalar_computation

ROWS = (
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
    "index_vector_dim=1, to_apply=f"
)
COMBINERS = {
    "r = s32[] add(a, b)": lambda a, b: a + b,
    "r = s32[] copy(b)": lambda a, b: b,
    "x = s32[] multiply(b, b)\n r = s32[] subtract(a, x)": lambda a, b: a - b * b,
    "r = s32[] subtract(b, a)": lambda a, b: b - a,
    "x = s32[] multiply(a, b)\n r = s32[] add(a, x)": lambda a, b: a + a * b,
}


@pytest.mark.parametrize("body", COMBINERS)
@pytest.mark.parametrize("count", [1, 2000])
def test_updates_to_one_row_are_applied_in_order(body, count):
    x, updates = integers("s32", (20, 40)), integers("s32", (count, 40), seed=1)
    rows = integers("s64", count, -2, 22)
    expected = x.copy()
    for row, update in zip(rows, updates):
        if 0 <= row < 20:
            expected[row] = COMBINERS[body](expected[row], update)
    calls = scalar_computation("f", ["s32"] * 2, body)
    assert_same(
        op("s32[20,40]", "scatter", x, rows, updates, attributes=ROWS, calls=calls), expected
    )


@pytest.mark.parametrize(("starts", "expected"), [([3], [0, 0, 0, 0]), ([3, -1, 1], [0, 1, 1, 0])])
def test_a_window_that_sticks_out_is_dropped_whole(starts, expected):
    operands = np.zeros(4, np.int32), np.int32(starts), np.ones((len(starts), 2), np.int32)
    attributes = ROWS.replace("inserted_window_dims={0}", "inserted_window_dims={}")
    assert_same(
        op("s32[4]", "scatter", *operands, attributes=attributes, calls=binary("s32", "add")),
        expected,
    )


def test_narrow_sums_do_not_stall():
    operands = array("bf16", [[0], [0]]), np.zeros(1024, np.int32), array("bf16", [[1]] * 1024)
    result = op("bf16[2,1]", "scatter", *operands, attributes=ROWS, calls=binary("bf16", "add"))
    assert_same(result, [[1024], [0]])
