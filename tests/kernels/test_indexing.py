import numpy as np
import pytest

from support.kernels import array, assert_same, integers, op

ROWS = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"


@pytest.mark.parametrize(
    ("start", "first"),
    [(np.int32(-4), 0), (np.uint64(2**64 - 1), 3), (np.uint8(200), 3), (array("s4", 2), 2)],
)
def test_starts_are_clamped(start, first):
    x = np.arange(5, dtype=np.int32)
    sliced = op("s32[2]", "dynamic-slice", x, start, attributes="dynamic_slice_sizes={2}")
    assert_same(sliced, [first, first + 1])
    updated = op("s32[5]", "dynamic-update-slice", x, np.int32([-1, -1]), start)
    assert np.flatnonzero(updated < 0).tolist() == [first, first + 1]
    windows = "offset_dims={1}, collapsed_slice_dims={}, start_index_map={0}, index_vector_dim=1"
    for count in (1, 3):
        starts = np.full(count, start)
        gathered = op(
            f"s32[{count},2]", "gather", x, starts, attributes=f"{windows}, slice_sizes={{2}}"
        )
        assert_same(gathered, [sliced] * count)


def test_gather_from_a_transposed_table():
    table, rows = integers("f8e5m2", (6, 40)).T, integers("s32", 9, 0, 40)
    assert_same(
        op("f8e5m2[9,6]", "gather", table, rows, attributes=f"{ROWS}, slice_sizes={{1,6}}"),
        table[rows],
    )
