import ml_dtypes
import numpy as np
import pytest

import hlokit
from hlokit.passes import emulate_products

X, Y = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
DIMS = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
GEMM = """custom-call(x, y), custom_call_target="__cublas$gemm", backend_config={"alpha_real":1,
  "dot_dimension_numbers":{"lhs_contracting_dimensions":[1],"rhs_contracting_dimensions":[0]}"""


def bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


def f16(x):  # which has as many digits as tf32
    return x.astype(np.float16).astype(np.float64)


def cut(x):
    return (x.view(np.int32) & -(1 << 16)).view(np.float32).astype(np.float64)


def three_passes(narrow, high=None):
    x, y = map(high or narrow, (X, Y))
    return x @ y + x @ narrow(Y - y) + narrow(X - x) @ y


def emulated(root, hardware, x=X, y=Y, kind="f32"):
    module = hlokit.parse(f"""
    fused {{
      a = f32[8,8] parameter(0)
      b = f32[8,8] parameter(1)
      ROOT product = f32[8,8] dot(a, b), {DIMS}
    }}
    ENTRY main {{
      x = {kind}[8,8] parameter(0)
      y = {kind}[8,8] parameter(1)
      ROOT z = {kind}[8,8] {root}
    }}""")
    emulate_products(module, hardware)
    assert module.entry.root.name == "z"
    return hlokit.run(hlokit.parse(str(module)), x, y)


EXACT = X.astype(np.float64) @ Y
DOT = f"dot(x, y), {DIMS}"


@pytest.mark.parametrize(
    ("root", "hardware", "expected"),
    [
        (DOT, "tpu", bf16(X) @ bf16(Y)),
        (DOT, "tf32", f16(X) @ f16(Y)),
        (DOT + ", operand_precision={high,high}", "tpu", three_passes(bf16)),
        (DOT + ", operand_precision={high,high}", "tf32", f16(X) @ f16(Y)),
        (DOT + ", operand_precision={highest,highest}", "tpu", EXACT),
        (DOT + ", operand_precision={default,highest}", "tpu", bf16(X) @ Y),
        (DOT + ", operand_precision={default,highest}", "tf32", EXACT),
        (DOT + ", algorithm=dot_f32_f32_f32", "tpu", EXACT),
        (DOT + ", algorithm=dot_f16_f16_f32", "tpu", f16(X) @ f16(Y)),
        (DOT + ", algorithm=dot_bf16_bf16_f32", "tf32", bf16(X) @ bf16(Y)),
        (DOT + ", algorithm=dot_bf16_bf16_bf16", "tf32", bf16(bf16(X) @ bf16(Y))),
        (DOT + ", algorithm=dot_bf16_bf16_f32_x3", "tf32", three_passes(bf16, high=cut)),
        (DOT + ", algorithm=dot_bf16_bf16_f32_x3", "tpu", three_passes(bf16)),
        ("fusion(x, y), kind=kLoop, calls=fused", "tf32", EXACT),
        (DOT + ", algorithm=dot_bf16_bf16_f32_x9", "tf32", EXACT),
        (DOT + ", algorithm=dot_tf32_tf32_f32_x3", "tpu", three_passes(f16)),
        ("convolution(x, y), dim_labels=bf_io->bf", "tpu", bf16(X) @ bf16(Y)),
        ("fusion(x, y), kind=kOutput, calls=fused", "tpu", bf16(X) @ bf16(Y)),
        (GEMM + "}", "tf32", f16(X) @ f16(Y)),
        (GEMM + ',"precision_config":{"operand_precision":["HIGHEST","HIGHEST"]}}', "tf32", EXACT),
        (
            GEMM + ',"precision_config":{"algorithm":"ALG_DOT_BF16_BF16_F32"}}',
            "tf32",
            bf16(X) @ bf16(Y),
        ),
    ],
)
def test_products_round_as_the_hardware_does(root, hardware, expected):
    np.testing.assert_allclose(emulated(root, hardware), expected, rtol=0, atol=2e-6)


def test_only_f32_is_rounded_by_default():
    x, y = X.astype(np.float64), Y.astype(np.float64)
    np.testing.assert_allclose(emulated(DOT, "tpu", x, y, "f64"), EXACT, atol=1e-12)
    np.testing.assert_allclose(
        emulated(DOT, "tpu", X * 1j, Y + 0j, "c64"), 1j * bf16(X) @ bf16(Y), atol=2e-6
    )


def test_an_infinity_survives_several_passes():
    x = np.full((8, 8), np.inf, np.float32)
    assert (emulated(DOT + ", operand_precision={high,high}", "tpu", x, abs(Y)) == np.inf).all()


def test_unknown_hardware_is_refused():
    with pytest.raises(hlokit.HloError, match="cannot emulate 'npu'"):
        emulated(DOT, "npu")


# Each as the compiler of jaxlib 0.12 treats it for an H100.
@pytest.mark.parametrize(
    ("kind", "batch", "rows", "depth", "columns", "is_rounded"),
    [
        ("f32", 1, 1, 4096, 1, False),
        ("f32", 1, 1024, 1024, 1, False),
        ("f32", 1, 1, 512, 512, False),
        ("f32", 1, 4096, 4096, 1, True),
        ("c64", 1, 4096, 4096, 1, False),
        ("f32", 1, 512, 1, 512, False),
        ("f32", 1, 7, 7, 7, False),
        ("f32", 1, 5, 10, 5, True),
        ("f32", 64, 4, 4, 4, False),
        ("c64", 1, 2, 2, 2, True),
    ],
)
def test_only_some_dots_reach_tensor_cores(kind, batch, rows, depth, columns, is_rounded):
    module = hlokit.parse(f"""ENTRY main {{
      x = {kind}[{batch},{rows},{depth}] parameter(0)
      y = {kind}[{batch},{depth},{columns}] parameter(1)
      ROOT z = {kind}[{batch},{rows},{columns}] dot(x, y), lhs_batch_dims={{0}},
        rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}} }}""")
    assert emulate_products(module, "tf32") == is_rounded


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [("unset", f16(X) @ f16(Y)), ("dot_bf16_bf16_f32_x3", three_passes(bf16))],
)
def test_triton_rounds_whatever_it_is_given(algorithm, expected):
    module = hlokit.parse(f"""
    fused {{
      a = f32[1,8] parameter(0)
      b = f32[8,8] parameter(1)
      ROOT product = f32[1,8] dot(a, b), {DIMS}, algorithm={algorithm}
    }}
    ENTRY main {{
      x = f32[1,8] parameter(0)
      y = f32[8,8] parameter(1)
      ROOT z = f32[1,8] fusion(x, y), kind=kCustom, calls=fused,
        backend_config={{"fusion_backend_config":{{"kind":"__triton_nested_gemm_fusion"}}}}
    }}""")
    emulate_products(module, "tf32")
    np.testing.assert_allclose(hlokit.run(module, X[:1], Y), expected[:1], rtol=0, atol=2e-6)
