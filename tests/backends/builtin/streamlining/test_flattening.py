import numpy as np

import hlokit
from hlokit.backends.builtin.streamlining.copying import streamlined
from support.tiers import assert_tiers_agree, entry, in_tier

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def flat(text):
    return list(streamlined(hlokit.parse(text), often=False).entry)


def test_what_two_calls_both_compute_is_computed_once():
    text = entry(
        "x = f32[2,3] parameter(0)",
        "a = f32[2,3] call(x), to_apply=f",
        "b = f32[2,3] fusion(x), kind=kLoop, calls=g",
        "c = f32[2,3] add(a, b)",
        before="".join(f"{f} {{ p = f32[2,3] parameter(0) n = f32[2,3] negate(p) }}" for f in "fg"),
    )
    assert [each.opcode for each in flat(text)] == ["parameter", "negate", "add"]
    np.testing.assert_array_equal(assert_tiers_agree(text, X), -2 * X)


def test_the_two_zeros_are_not_merged():
    text = entry("a = f32[] constant(0)", "b = f32[] constant(-0)", "c = f32[] multiply(a, b)")
    assert np.signbit(assert_tiers_agree(text, compiles=None))


def test_a_bitcast_sees_the_layout_of_its_own_computation():
    text = entry(
        "x = f32[2,3]{1,0} parameter(0)",
        "y = s32[6] call(x), to_apply=f",
        before="f { p = f32[2,3]{0,1} parameter(0) b = s32[6] bitcast(p) }",
    )
    np.testing.assert_array_equal(in_tier("numpy", text, X), X.T.ravel().view(np.int32))


def test_a_mask_is_computed_without_the_dimension_that_it_repeats_along():
    text = entry(
        "n = s32[2] parameter(0)",
        "ends = s32[2,3,5] broadcast(n), dimensions={0}",
        "at = s32[2,3,5] iota(), iota_dimension=1",
        "mask = pred[2,3,5] compare(at, ends), direction=LT",
    )
    assert [x.shape.dimensions for x in flat(text) if x.opcode == "compare"] == [(2, 3)]
    mask = assert_tiers_agree(text, np.int32([1, 2]))
    assert (mask == np.bool([[1, 0, 0], [1, 1, 0]])[..., None]).all()
