import numpy as np
import pytest

import hlokit
from hlokit.backends.builtin.streamlining.copying import streamlined
from support.tiers import entry, in_tier

STATE = "(s32[], s32[9], s32[9])"
X, W = np.arange(9, dtype=np.int32), np.arange(9, 18, dtype=np.int32)


def loop(count, results):
    start = f"s = {STATE} parameter(0) i = s32[] get-tuple-element(s), index=0"
    return entry(
        *("x = s32[9] parameter(0)", "w = s32[9] parameter(1)", "zero = s32[] constant(0)"),
        f"s = {STATE} tuple(zero, x, w)",
        f"loop = {STATE} while(s), condition=test, body=body",
        before=f"""
        test {{ {start} n = s32[] constant({count}) c = pred[] compare(i, n), direction=LT }}
        body {{ {start} one = s32[] constant(1) next = s32[] add(i, one)
          x = s32[9] get-tuple-element(s), index=1
          w = s32[9] get-tuple-element(s), index=2
          square = s32[9] multiply(w, w)
          sum = s32[9] add(x, square)
          t = {STATE} tuple(next, {results}) }}""",
    )


def is_hoisted(text):
    copy = streamlined(hlokit.parse(text), often=False)
    (square,) = (each for each in copy.instructions() if each.opcode == "multiply")
    return square.parent is copy.entry


@pytest.mark.parametrize("count", [0, 3])
def test_work_on_what_the_loop_leaves_alone_is_done_before_it(count):
    text = loop(count, "sum, w")
    assert is_hoisted(text)
    trips, x, w = in_tier("numpy", text, X, W)
    assert (trips, x.tolist(), w.tolist()) == (count, (X + count * W * W).tolist(), W.tolist())


def test_an_array_that_is_passed_on_in_another_place_changes():
    text = loop(2, "w, sum")
    assert not is_hoisted(text)
    np.testing.assert_array_equal(in_tier("numpy", text, X, W)[2], W + (X + W * W) ** 2)
