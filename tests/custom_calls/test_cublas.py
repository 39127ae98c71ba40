import json
import math

import ml_dtypes
import numpy as np
import pytest

import hlokit
from support.custom_calls import GEMM_CONFIG, call

A, B, C = np.random.default_rng(0).normal(size=(3, 3, 3)).astype(np.float32)
BIAS = np.array([1, -2, 3], np.float32)
PLAIN = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}


def matmul(shape, *operands, target="__cublas$lt$matmul", numbers=PLAIN, wrap=True, **config):
    config = {"alpha_real": 1, "dot_dimension_numbers": numbers, **config}
    config = json.dumps({"gemm_backend_config": config} if wrap else config)
    return call(target, shape, *operands, attributes=f"backend_config={config}")


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize("wrap", [True, False])
def test_gemm_scales_adds_and_has_a_workspace(wrap):
    options = {"target": "__cublas$gemm", "alpha_real": 2, "beta": 0.5, "wrap": wrap}
    result, workspace = matmul("(f32[3,3], s8[4])", A, B, C, **options)
    np.testing.assert_allclose(result, 2 * A @ B + C / 2, atol=1e-5)
    assert workspace.shape == (4,)


@pytest.mark.parametrize(
    ("epilogue", "expected"),
    [
        ("BIAS", A @ B + BIAS),
        ("RELU", np.maximum(A @ B, 0)),
        ("BIAS_RELU", np.maximum(A @ B + BIAS, 0)),
        ("GELU", gelu(A @ B)),
        (6, gelu(A @ B + BIAS)),
        ("SILU", A @ B / (1 + np.exp(-A @ B))),
    ],
)
def test_epilogues(epilogue, expected):
    np.testing.assert_allclose(
        matmul("f32[3,3]", A, B, BIAS, epilogue=epilogue), expected, atol=1e-5
    )


def test_an_auxiliary_result_is_what_the_activation_got():
    shape = "(f32[3,3], f32[3,3], s8[4])"
    result, before, _ = matmul(shape, A, B, C, BIAS, beta=1, epilogue="BIAS_GELU_AUX")
    np.testing.assert_allclose([before, result], [A @ B + C + BIAS, gelu(before)], atol=1e-5)


def test_the_bias_runs_along_the_minor_dimension():
    result = matmul("f32[3,3]{0,1}", A, B, BIAS, epilogue="BIAS")
    np.testing.assert_allclose(result, A @ B + BIAS[:, None], atol=1e-5)


def test_batches_complex_factors_and_narrow_types():
    numbers = {
        f"{s}_{r}_dimensions": [n]
        for s in ("lhs", "rhs")
        for n, r in enumerate(("batch", "contracting"))
    }
    a = (A + 1j * B).astype(np.complex64)
    result = matmul("c64[3]", a, a, numbers=numbers, alpha_real=0, alpha_imag=1)
    np.testing.assert_allclose(result, 1j * (a * a).sum(1), atol=1e-5)
    bytes_ = np.full((1, 3), 100, np.int8)
    assert matmul("s32[1,1]", bytes_, bytes_.T).tolist() == [[30000]]
    row, ones = np.array([[256, 1]], ml_dtypes.bfloat16), np.ones((2, 1), ml_dtypes.bfloat16)
    assert matmul("bf16[1,1]", row, ones, ones[:1], beta=1).tolist() == [[258]]


@pytest.mark.parametrize(
    ("shape", "config", "message"),
    [
        ("f32[3,3]", {"epilogue": "RELU6"}, "no epilogue 'RELU6'"),
        ("f32[3,3]", {"beta": 1}, "calls for 3 operands"),
        ("f32[3,2]", {}, r"f32\[3,3\]"),
    ],
)
def test_a_malformed_call(shape, config, message):
    with pytest.raises(hlokit.RunError, match=message):
        matmul(shape, A, B, **config)


def test_a_dynamic_product_keeps_its_size():
    config = {"alpha_real": 2, "epilogue": "BIAS_RELU", "dot_dimension_numbers": PLAIN}
    module = hlokit.parse(f"""ENTRY main {{ a = f32[<=4,3] parameter(0)\n b = f32[3,3] parameter(1)
        bias = f32[3] parameter(2)\n ROOT c = f32[<=4,3] custom-call(a, b, bias),
        custom_call_target="__cublas$lt$matmul", backend_config={json.dumps(config)} }}""")
    expected = np.maximum(2 * A @ B + BIAS, 0)
    np.testing.assert_allclose(hlokit.run(module, A, B, BIAS), expected, atol=1e-5)


def test_a_variant_that_cannot_run_still_has_its_flops():
    config = json.dumps({"dot_dimension_numbers": PLAIN})
    module = hlokit.parse(f"""ENTRY main {{ a = f8e4m3fn[4,4] parameter(0)
        c = f32[4,4] custom-call(a, a), custom_call_target="__cublas$new", backend_config={config}
        }}""")
    assert hlokit.inspection.stats(module).flops == 2 * 4**3


@pytest.mark.parametrize("lone", [A, A[None]])
def test_a_factor_without_a_batch_serves_the_whole_batch(lone):
    batch = np.stack([B, C])
    numbers = {
        "lhs_contracting_dimensions": [lone.ndim - 1],
        "lhs_batch_dimensions": [0] * (lone.ndim - 2),
        "rhs_contracting_dimensions": [1],
        "rhs_batch_dimensions": [0],
    }
    actual = matmul("f32[2,3,3]", lone, batch, numbers=numbers)
    np.testing.assert_allclose(actual, A @ batch, atol=1e-5)


def test_a_short_bias_leaves_out_the_padding():
    actual = matmul("f32[3,3]", A, B, BIAS[:2], epilogue="BIAS")
    np.testing.assert_allclose(actual[:, :2], (A @ B + BIAS)[:, :2], atol=1e-5)


F8 = {"target": "__cublas$lt$matmul$f8"}
A8, B8 = A.astype(ml_dtypes.float8_e4m3fn), B.astype(ml_dtypes.float8_e5m2)
ONE, HALF, SIX = np.float32([1, 0.5, 6])
SCALED = 3 * A8.astype(np.float32) @ B8.astype(np.float32)


@pytest.mark.parametrize(
    ("rest", "beta", "expected"),
    [
        ((HALF, SIX, BIAS), 0, SCALED + BIAS),
        ((C, HALF, SIX, BIAS), 1, SCALED + C + BIAS),
        ((HALF, SIX, BIAS, SIX), 0, 6 * (SCALED + BIAS)),
        ((C, HALF, SIX, HALF, SIX, BIAS), 1, 6 * (SCALED + C / 2 + BIAS)),
        ((C, HALF, SIX, ONE, ONE, BIAS), 0, SCALED + BIAS),
    ],
)
def test_f8_scales_in_each_order_that_xla_has_had(rest, beta, expected):
    actual = matmul("f32[3,3]", A8, B8, *rest, beta=beta, epilogue="BIAS", **F8)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_an_f8_result_saturates_and_its_maximum_comes_before_the_scale():
    options = {"epilogue": "RELU", "damax_output": True, **F8}
    shape, scale = "(f8e4m3fn[3,3], f32[], s8[4])", np.float32(1024)
    actual, most, _ = matmul(shape, A8, B8, HALF, SIX, scale, **options)
    assert SCALED.max() * scale > 480
    np.testing.assert_array_equal(actual, np.clip(SCALED * scale, 0, 448).astype(A8.dtype))
    assert most == SCALED.max()


def test_scales_for_blocks():
    x, y = np.ones((1, 4), A8.dtype), np.ones((4, 1), A8.dtype)
    scales = np.array([[2, 8]], ml_dtypes.float8_e8m0fnu)
    actual = matmul("f32[1,1]", x, y, scales, scales.T, target="__cublas$lt$matmul$mx")
    assert actual.tolist() == [[2 * 2 * 2 + 2 * 8 * 8]]


def test_each_group_of_rows_has_its_own_matrix():
    numbers = {
        "dot_dimension_numbers": {**PLAIN, "rhs_contracting_dimensions": [1]},
        "lhs_ragged_dimensions": [0],
        "rhs_group_dimensions": [0],
    }
    config = {
        "gemm_backend_config": {"alpha_real": 1, "epilogue": "BIAS"},
        "ragged_dot_dimension_numbers": numbers,
    }
    attributes = f"backend_config={json.dumps({'grouped_gemm_backend_config': config})}"
    operands = (A, np.stack([B, C]), np.int32([1, 2]), BIAS)
    actual = call("__cublas$lt$groupedMatmul", "f32[3,3]", *operands, attributes=attributes)
    np.testing.assert_allclose(actual, np.vstack([A[:1] @ B, A[1:] @ C]) + BIAS, atol=1e-5)


def test_triangular_solve():
    attributes = 'backend_config={"leftSide": true, "transposeA": "TRANSPOSE"}'
    x, _ = call("__cublas$triangularSolve", "(f32[3,3], s8[0])", A, B, attributes=attributes)
    np.testing.assert_allclose(np.triu(A).T @ x, B, atol=1e-4)


def test_only_bytes_are_taken_for_a_workspace():
    with pytest.raises(hlokit.RunError, match=r"it gives no result of f32\[3,3\]"):
        matmul("(f32[3,3], f32[3,3])", A, B)


def test_a_bias_of_rank_0_is_added_everywhere():
    operands = np.float32([[1, 2], [3, 4]]), np.float32([1, 1]), np.float32(10)
    config = GEMM_CONFIG.replace('"alpha_real"', '"epilogue": "BIAS", "alpha_real"')
    assert call("__cublas$lt$matmul", "f32[2]", *operands, attributes=config).tolist() == [13, 17]
