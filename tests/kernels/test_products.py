"""Products that are large enough to be cut into parts."""

import numpy as np
import pytest

from support.kernels import integers, run


@pytest.mark.parametrize("shape", [(1100, 300), (300, 520)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_matrix_times_its_own_transpose(shape, axis):
    x, size = integers("f32", shape), shape[1 - axis]
    numbers = f"lhs_contracting_dims={{{axis}}}, rhs_contracting_dims={{{axis}}}"
    text = (
        f"ENTRY e {{ x = f32{[*shape]} parameter(0) y = f32[{size},{size}] dot(x, x), {numbers} }}"
    )
    exact = np.tensordot(x.astype(float), x.astype(float), (axis, axis))
    np.testing.assert_array_equal(run(text, x), exact)


def test_terms_that_lie_on_both_sides_of_the_rows():
    x, y = integers("f32", (8, 300, 256)), integers("f32", (256, 40, 8))
    text = """ENTRY e { x = f32[8,300,256] parameter(0) y = f32[256,40,8] parameter(1)
      z = f32[300,40] dot(x, y), lhs_contracting_dims={2,0}, rhs_contracting_dims={0,2} }"""
    np.testing.assert_array_equal(run(text, x, y), np.einsum("gmk,kng->mn", x, y))


@pytest.mark.parametrize("masked", ["lhs", "rhs"])
@pytest.mark.parametrize("spoiled", [None, "masked", "dense"])
def test_terms_that_a_mask_made_zero(masked, spoiled):
    """They are skipped, unless the other factor would make NaN of them."""
    groups = np.arange(700)[:, None] // 100 == np.arange(1400) // 200
    sparse, dense = integers("f32", (2, 700, 1400)) * groups, integers("f32", (2, 70, 1400))
    sparse[1, 5, 1399] = 3  # which a sample would miss
    if spoiled:
        (sparse if spoiled == "masked" else dense)[0, 3, 1300] = np.inf
    x, y = (sparse, dense) if masked == "lhs" else (dense, sparse)
    text = f"""ENTRY e {{ x = f32{[*x.shape]} parameter(0) y = f32{[*y.shape]} parameter(1)
      z = f32[2,{x.shape[1]},{y.shape[1]}] dot(x, y), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
        lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}} }}"""
    with np.errstate(invalid="ignore"):
        exact = x.astype(float) @ y.astype(float).mT
    np.testing.assert_array_equal(run(text, x, y), exact)
