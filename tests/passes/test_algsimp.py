import numpy as np
import pytest

import hlokit

HARD = {
    "f32": np.float32([[0.0, -0.0, np.inf], [np.nan, -1e-40, 3]]),
    "s32": np.int32([[0, -1, 2**31 - 1], [-(2**31), 5, 7]]),
    "u8": np.uint8([[0, 255, 1], [2, 128, 7]]),
    "pred": np.array([[True, False, True], [False, False, True]]),
    "c64": np.complex64([[complex(np.inf, 1), -0j, 1], [2, 3, 4]]),
}
SCALAR = "c = T[] constant({})  k = S broadcast(c), dimensions={{}}  r = S {}"
SIMPLIFIED = [
    ("f32", SCALAR.format("-0", "add(k, x)"), "parameter"),
    ("s32", SCALAR.format(0, "add(x, k)"), "parameter"),
    ("f32", SCALAR.format(0, "subtract(x, k)"), "parameter"),
    ("f32", SCALAR.format(1, "multiply(k, x)"), "parameter"),
    ("s32", SCALAR.format(1, "divide(x, k)"), "parameter"),
    ("s32", SCALAR.format(0, "multiply(x, k)"), "broadcast"),
    ("s32", SCALAR.format(0, "shift-left(x, k)"), "parameter"),
    ("u8", SCALAR.format(255, "and(x, k)"), "parameter"),
    ("s32", SCALAR.format(-1, "or(x, k)"), "broadcast"),
    ("pred", SCALAR.format("true", "and(k, x)"), "parameter"),
    ("pred", SCALAR.format("false", "select(k, k, x)"), "parameter"),
    ("s32", "r = S subtract(x, x)", "broadcast"),
    ("s32", "r = pred[2,3] compare(x, x), direction=LE", "broadcast"),
    ("f32", "r = S maximum(x, x)", "parameter"),
    ("f32", "n = S negate(x)  r = S negate(n)", "parameter"),
    ("f32", "w = f64[2,3] convert(x)  r = S convert(w)", "parameter"),
    ("f32", "n = S negate(x)  z = c64[2,3] complex(n, x)  r = S imag(z)", "parameter"),
    ("f32", "a = T[6] reshape(x)  r = S reshape(a)", "parameter"),
    (
        "f32",
        "a = T[3,2] transpose(x), dimensions={1,0}  r = S transpose(a), dimensions={1,0}",
        "parameter",
    ),
    (
        "s32",
        "a = T[2,2] slice(x), slice={[0:2], [0:3:2]}  r = T[1,1] slice(a), slice={[1:2], [1:2]}",
        "slice",
    ),
    (
        "s32",
        "a = T[2,4,3] broadcast(x), dimensions={0,2} "
        " r = T[5,2,4,3] broadcast(a), dimensions={1,2,3}",
        "broadcast",
    ),
    (
        "s32",
        "i = T[] constant(9)  r = S dynamic-slice(x, i, i), dynamic_slice_sizes={2,3}",
        "parameter",
    ),
    (
        "s32",
        "e = T[0,3] iota(), iota_dimension=0  r = S concatenate(e, x), dimensions={0}",
        "parameter",
    ),
]
KEPT = [
    ("f32", SCALAR.format(0, "add(x, k)")),
    ("f32", SCALAR.format("-0", "subtract(x, k)")),
    ("f32", SCALAR.format(0, "subtract(k, x)")),
    ("f32", SCALAR.format(0, "multiply(x, k)")),
    ("c64", SCALAR.format("(1, 0)", "multiply(x, k)")),
    ("s32", SCALAR.format(1, "and(x, k)")),
    ("f32", "r = S subtract(x, x)"),
    ("f32", "r = pred[2,3] compare(x, x), direction=EQ"),
    ("f32", "w = bf16[2,3] convert(x)  r = S convert(w)"),
    ("s32", "w = f32[2,3] convert(x)  r = S convert(w)"),
    ("s32", "c = T[] constant(0)  r = S pad(x, c), padding=0_0x1_-1"),
    ("s32", "a = S{0,1} copy(x)  r = T[6] bitcast(a)"),
]


def module_of(hlo, element_type, body):
    body = body.replace("S{", "T[2,3]{").replace("S ", "T[2,3] ").replace("T[", f"{element_type}[")
    return hlo.parse_and_verify_module(f"ENTRY e {{ x = {element_type}[2,3] parameter(0) {body} }}")


@pytest.mark.parametrize(("element_type", "body", "opcode"), SIMPLIFIED, ids=str)
def test_a_rule_changes_no_bit(hlo, element_type, body, opcode):
    module = module_of(hlo, element_type, body)
    before = hlokit.run(module, HARD[element_type])
    assert hlo.run_pass("algsimp", module)
    assert module.entry.root.opcode == opcode
    assert hlokit.run(module, HARD[element_type]).tobytes() == before.tobytes()


@pytest.mark.parametrize(("element_type", "body"), KEPT, ids=str)
def test_what_is_only_nearly_true_stays(hlo, element_type, body):
    assert not hlo.run_pass("algsimp", module_of(hlo, element_type, body))


@pytest.mark.hlo(allow_mixed_precision=True)
def test_rounding_between_two_ops_stays(hlo):
    module = module_of(hlo, "f32", "n = bf16[2,3] negate(x)  r = S negate(n)")
    assert not hlo.run_pass("algsimp", module)
