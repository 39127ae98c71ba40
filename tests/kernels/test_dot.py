import numpy as np
import pytest

import hlokit
from support.kernels import array, assert_same, integers, op, with_peak

MATRICES = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


@pytest.mark.parametrize(
    ("element_type", "bound"), [("s8", 128), ("s32", 2**15), ("s32", 2**31), ("s64", 2**63)]
)
def test_integer_products_are_exact_and_wrap(element_type, bound):
    x, y = (integers(element_type, (50, 50), -bound, bound, seed) for seed in (0, 1))
    assert_same(op(element_type, "dot", x, y, attributes=MATRICES), x @ y)


def test_narrow_operands_are_summed_in_the_type_of_the_result():
    x = np.full((1, 300), -128, np.int8)
    assert_same(op("s32[1,1]", "dot", x, x.T, attributes=MATRICES), [[300 * 128 * 128]])
    ones = array("bf16", np.ones((1, 1024)))
    assert_same(op("bf16[1,1]", "dot", ones, ones.T, attributes=MATRICES), [[1024]])


def test_an_empty_sum_is_zero():
    x = np.zeros((2, 0), np.float32)
    assert_same(op("f32[2,2]", "dot", x, x.T, attributes=MATRICES), np.zeros((2, 2)))


@pytest.mark.parametrize("weights_first", [False, True])
def test_large_weights_are_not_widened_whole(weights_first):
    x, weights = integers("bf16", (2, 5, 256)), integers("bf16", (3, 256, 2, 3000))
    expected = np.einsum(
        "bmk,gkbn->bmgn", x.astype(np.float32), weights.astype(np.float32), optimize=True
    )
    sides = [
        (x, "batch_dims={0}", "contracting_dims={2}"),
        (weights, "batch_dims={2}", "contracting_dims={1}"),
    ]
    if weights_first:
        sides, expected = sides[::-1], expected.transpose(0, 2, 3, 1)
    attributes = ", ".join(
        f"{name}_{each}" for name, side in zip(("lhs", "rhs"), sides) for each in side[1:]
    )
    result, peak = with_peak(
        lambda: op(
            f"f32{list(expected.shape)}", "dot", sides[0][0], sides[1][0], attributes=attributes
        )
    )
    assert (result == expected).all()
    assert peak < weights.nbytes


def test_ragged_dot_gives_zeros_past_the_last_group():
    x, y = np.ones((4, 1), np.float32), np.float32([[[2]], [[3]], [[4]]])
    attributes = "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}, "
    attributes += "rhs_group_dims={0}"
    result = op("f32[4,1]", "ragged-dot", x, y, np.int32([1, 0, 2]), attributes=attributes)
    assert_same(result, [[2], [4], [4], [0]])


@pytest.mark.parametrize("kind", ["c64", "c128"])
@pytest.mark.parametrize("size", [1, 2, 40])
@pytest.mark.parametrize(
    "product",
    [
        "dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "convolution(x, y), dim_labels=bf_io->bf",
        "ragged-dot(x, groups, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1}, "
        "lhs_ragged_dims={0}, rhs_group_dims={0}",
    ],
)
def test_a_complex_product_keeps_an_infinity(kind, size, product):
    square = f"{kind}[{size},{size}]"
    module = hlokit.parse(f"""ENTRY main {{
        x = {square} parameter(0)
        y = {square} parameter(1)
        groups = {kind}[1,{size},{size}] reshape(y)
        sizes = s32[1] constant({{{size}}})
        ROOT r = {square} {product}
    }}""")
    x = np.ones((size, size), module.entry.root.shape.element_type.dtype)
    y = x * (3 - 1j)
    x[0, 0] = np.inf
    result = hlokit.run(module, x, y)
    assert result[0].tolist() == [complex(np.inf, -np.inf)] * size
    assert (result[1:] == size * (3 - 1j)).all()


@pytest.mark.parametrize(
    ("left", "right"),
    [((1, 3001), (3001, 700)), ((701, 300), (300, 130)), ((3, 150, 300), (3, 300, 301))],
)
def test_a_product_is_shared_among_threads(left, right):
    x, y, batch = integers("f32", left), integers("f32", right), len(left) - 2
    numbers = f"lhs_contracting_dims={{{batch + 1}}}, rhs_contracting_dims={{{batch}}}"
    numbers += ", lhs_batch_dims={0}, rhs_batch_dims={0}" * batch
    result = op(f"f32{[*left[:-1], right[-1]]}", "dot", x, y, attributes=numbers)
    np.testing.assert_array_equal(result, x @ y)


@pytest.mark.parametrize(("rows", "element_type"), [(1, "f32"), (3, "f32"), (1, "c64")])
def test_a_long_sum_of_like_terms_does_not_stall(rows, element_type):
    terms = 3_000_001
    x, y = np.full((rows, terms), 0.1, np.float32), np.ones((terms, 1), np.float32)
    x, y = (each.astype(hlokit.ElementType[element_type.upper()].dtype) for each in (x, y))
    result = op(f"{element_type}[{rows},1]", "dot", x, y, attributes=MATRICES)
    np.testing.assert_allclose(result, 0.1 * terms, rtol=1e-4)
