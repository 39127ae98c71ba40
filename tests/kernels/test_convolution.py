import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import hlokit
from support.kernels import assert_same, integers, op, with_peak

WINDOW = "window={size=3x3 pad=1_1x1_1}"


@pytest.mark.parametrize("features_first", [False, True])
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(1, 16, 16), (1, 1, 16), (24, 1, 1), (4, 3, 2)]
)
def test_large_convolutions(features_first, groups, inputs, outputs):
    x, w = (
        integers("f32", (2, 70, 70, groups * inputs)),
        integers("f32", (3, 3, inputs, groups * outputs)),
    )
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]).reshape(2, 72, 72, groups, inputs)
    patches, filters = (
        sliding_window_view(padded, (3, 3), (1, 2)),
        w.reshape(3, 3, inputs, groups, -1),
    )
    expected = np.einsum("nhwgixy,xyigo->nhwgo", patches, filters, optimize=True).reshape(
        2, 70, 70, -1
    )
    labels = "b01f_01io->b01f"
    if features_first:
        x, expected = np.moveaxis(x, 3, 1).copy(), np.moveaxis(expected, 3, 1)
        labels = "bf01_01io->bf01"
    attributes = f"{WINDOW}, dim_labels={labels}, feature_group_count={groups}"
    assert (
        op(f"f32{list(expected.shape)}", "convolution", x, w, attributes=attributes) == expected
    ).all()


def test_no_whole_patch_matrix_is_made():
    x, w = np.ones((1, 200, 200, 16), np.float32), np.ones((3, 3, 16, 4), np.float32)
    attributes = f"{WINDOW}, dim_labels=b01f_01io->b01f"
    result, peak = with_peak(
        lambda: op("f32[1,200,200,4]", "convolution", x, w, attributes=attributes)
    )
    assert result[0, :2, 0, 0].tolist() == [4 * 16, 6 * 16]
    assert peak < 3 * x.nbytes


def test_a_sparse_kernel_has_one_value_in_each_block():
    def convolve(positions):
        kernel = np.float32([[10], [100]]), np.int32(positions)
        attributes = (
            "dim_labels=bf_io->bf, sparsity_config={rhs={sparsity=1x2 dimension=0 stride=1}}"
        )
        return op(
            "f32[1,1]", "convolution", np.float32([[1, 2, 3, 4]]), kernel, attributes=attributes
        )

    assert_same(convolve([[1], [0]]), [[320]])
    with pytest.raises(hlokit.RunError, match="outside its block"):
        convolve([[2], [0]])
