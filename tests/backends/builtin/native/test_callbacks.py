"""Compiled code calls a NumPy kernel for what has no rule."""

import numpy as np
import pytest

import hlokit
from hlokit.kernels import arithmetic, elementwise
from support.kernels import scalar_computation
from support.tiers import assert_tiers_agree, entry, in_tier, of_operands

X = np.arange(5, dtype=np.int32)


def loop(count):
    state = "(s32[], s32[5])"
    start = f"s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0"
    return entry(
        *("x = s32[5] parameter(0)", "zero = s32[] constant(0)", f"s = {state} tuple(zero, x)"),
        f"loop = {state} while(s), condition=test, body=body",
        before=f"""
        test {{ {start} n = s32[] constant({count}) c = pred[] compare(i, n), direction=LT }}
        body {{ {start} one = s32[] constant(1) next = s32[] add(i, one)
          x = s32[5] get-tuple-element(s), index=1
          times = s32[5] broadcast(next), dimensions={{}}
          p = s32[5] power(x, times)
          y = s32[5] add(x, p)
          t = {state} tuple(next, y) }}""",
    )


def test_the_loop_around_it_is_one_region(compiled):
    _, result = assert_tiers_agree(loop(2), X)
    np.testing.assert_array_equal(result, 2 * X + 4 * X * X)
    assert len(compiled) == 1


def test_a_timeout_names_the_loop():
    with pytest.raises(hlokit.RunTimeoutError, match=r"iteration \d+ of loop 'loop'"):
        in_tier("native", loop(2**31 - 1), X, timeout=0.5)


def test_a_failure_is_that_of_its_instruction(monkeypatch):
    monkeypatch.setitem(elementwise._INTEGER, "power", lambda x, y: 1 / 0)
    monkeypatch.setattr(elementwise, "_typed", elementwise._typed.__wrapped__)
    in_tier("native", loop(0), X)
    with pytest.raises(hlokit.RunError, match="'p': power failed: ZeroDivisionError"):
        in_tier("native", loop(1), X)


def test_a_computation_that_is_applied_to_elements_stays_in_numpy():
    before = scalar_computation("f", ["s32"] * 2, "r = s32[] power(a, b)")
    text = of_operands("s32[5] map(p0, p1), dimensions={0}, to_apply=f", X, X, before=before)
    result = assert_tiers_agree(text, X, X, compiles=False)
    np.testing.assert_array_equal(result, arithmetic.power_of_integers(X, X))
