import ml_dtypes
import numpy as np
import pytest

import hlokit
from hlokit.replay.comparison import compare


def test_reports_where_and_how_large():
    expected = np.float32([[1, 100], [0.5, 2]])
    (output,) = compare(np.float32([[1, 103], [1, 2]]), expected).outputs
    assert output.mismatches == 2
    assert output.first.element == (0, 1)
    assert output.absolute[:2] == (3, (0, 1))
    assert output.relative[:2] == (1, (1, 0))
    assert output.ulp[:2] == (2**23, (1, 0))


@pytest.mark.parametrize(
    ("actual", "expected", "matches"),
    [
        (np.float32([np.nan, np.inf, -0.0]), np.float32([np.nan, np.inf, 0]), True),
        (np.float32([np.nan]), np.float32([1]), False),
        (np.float32([1]), np.float32([np.inf]), False),
        (np.float32([1, 1e-6]), np.float32([1, 2e-6]), False),
        (np.float32([1, 1, 1e-6]), np.float32([1, 1, 2e-6]), False),
        (np.float32([-1e38, 1, 2]), np.float32([-1e38, 1, 3]), False),
        (np.float64([1 + 1e-6]), np.float64([1]), False),
        (np.array([1.01], ml_dtypes.bfloat16), np.array([1], ml_dtypes.bfloat16), True),
        (np.int64([2**62 + 1]), np.int64([2**62]), False),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), False),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 2]), False),
        (np.array([True]), np.array([False]), False),
        (np.complex64([1 + 1j]), np.complex64([1 - 1j]), False),
        (np.float32([1]), np.float64([1]), False),
        ((np.float32(1),), np.float32(1), True),
    ],
)
def test_default_tolerances(actual, expected, matches):
    assert compare(actual, expected).matches == matches


def test_given_tolerances():
    pair = np.float32([1.1]), np.float32([1])
    assert compare(*pair, rtol=0.2, atol=0).matches
    assert not compare(*pair, rtol=0.05, atol=0).matches


def test_many_outputs_that_rounding_explains_do_not_bury_a_wrong_one():
    outputs = hlokit.compare((np.float32(1),) * 40, (np.float32(2),) * 40).outputs
    judged = [each._replace(rounding=True, mismatches=0) for each in outputs[:39]] + [outputs[39]]
    lines = str(hlokit.Comparison(tuple(judged))).splitlines()
    assert lines[0].startswith("output 39,") and len(lines) < 10


@pytest.mark.parametrize("rows", [3, 1000, 400_000])
@pytest.mark.parametrize("noise", [0, 1e-4])
def test_large_elements_hide_no_small_one(rows, noise):
    expected = np.full((rows, 3), 1e6, np.float32)
    expected[-1, 1] = 1
    actual = expected * np.float32(1 + noise)
    assert compare(actual, expected).matches
    actual[-1, 1] = 0
    assert compare(actual, expected).outputs[0].mismatches == 1


def test_sums_that_cancel_match_where_others_show_as_much_noise():
    x, w = np.random.default_rng(0).normal(size=(2, 400, 400)).astype(np.float32)
    exact = (x.astype(float) @ w).astype(np.float32)
    assert compare(x @ w, exact).matches and not compare(x @ w, exact, atol=0).matches
