import ml_dtypes
import numpy as np
import pytest

import hlokit
from support.custom_calls import call

ONE, TINY = np.float32(1), np.finfo(np.float32).smallest_subnormal
STEP = np.spacing(ONE)


@pytest.mark.parametrize(
    ("check", "actual", "near", "far"),
    [
        ("eq", np.int64(2**60), 2**60, 2**60 + 1),
        ("eq", np.float32(np.nan), np.nan, 0),
        ("almost_eq", ONE, 1.0009, 1.0011),
        ("almost_eq", np.complex64(1j), 1.0009j, 1.0011j),
        ("close", ONE, 1 + 3 * STEP, 1 + 4 * STEP),
        ("close", TINY, -2 * TINY, -3 * TINY),
        ("close", np.float32(np.inf), np.inf, np.finfo(np.float32).max),
        ("close", ml_dtypes.bfloat16(1), 1 + 3 / 128, 1 + 4 / 128),
    ],
)
def test_a_check_fails_just_past_its_bound(check, actual, near, far):
    def run(expected):
        pair = (np.array([actual, each], actual.dtype) for each in (actual, expected))
        return call(f"check.expect_{check}", "()", *pair)

    assert run(near) == ()
    with pytest.raises(hlokit.RunError, match=r"1 of 2 elements differ.* at \[1\]"):
        run(far)


def test_the_oldest_check_has_a_result():
    assert call("check.eq", "pred[]", ONE, ONE + STEP)
    with pytest.raises(hlokit.RunError, match="should be 2"):
        call("check.eq", "pred[]", ONE, ONE + ONE)


@pytest.mark.parametrize("backend", ["builtin", "xla"])
@pytest.mark.parametrize(
    ("check", "near", "far"),
    [
        ("expect_eq_const %x, dense<[\n1.0]> : tensor<1xf32>", 1, 1 + STEP),
        ("expect_almost_eq %x, %one : tensor<1xf32>", 1.00009, 1.00011),
        ('"expect_eq"(%x, %one) : (tensor<1xf32>, tensor<1xf32>) -> ()', 1, 1 + STEP),
        (
            '"expect_eq_const"(%x) <{value = dense<2.0> : tensor<1xf32>}> : (tensor<1xf32>) -> ()',
            2,
            1,
        ),
        (
            "expect_almost_eq_const %x, dense<1.0> : tensor<1xf32> {tolerance = 0.1 : f64}",
            1.09,
            1.11,
        ),
        (
            "expect_close %x, %one, max_ulp_difference = 8 : tensor<1xf32>, tensor<1xf32>",
            *(1 + 8 * STEP, 1 + 9 * STEP),
        ),
    ],
)
def test_the_ops_of_the_check_dialect(backend, check, near, far):
    pytest.importorskip("jaxlib")
    module = hlokit.parse(f"""func.func @test(%x: tensor<1xf32>) {{
      %one = stablehlo.constant dense<1.0> : tensor<1xf32>
      {check.replace("expect", "check.expect")}
      func.return
    }}""")
    run = hlokit.compile(module, backend)
    assert run(np.float32([near])) == ()
    with pytest.raises(hlokit.RunError, match="1 of 1 elements differ"):
        run(np.float32([far]))
