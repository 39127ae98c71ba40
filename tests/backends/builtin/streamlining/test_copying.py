"""The streamlined copy gives the module's answer, and the module is left as it was."""

import os
import random

import numpy as np
import pytest

import hlokit
from hlokit.backends.builtin.streamlining.copying import streamlined
from hlokit.ir.value import leaves
from support.kernels import assert_same
from support.random_modules import random_module
from support.tiers import entry, in_tier


def test_generated_modules_keep_their_answers():
    tiled = 0
    for seed in range(int(os.environ.get("HLOKIT_MODULES", 60))):
        module, arguments = random_module(random.Random(seed), 16, sizes=(2, 4, 6, 12, 16))
        text = str(module)
        tiled += any(x.opcode == "tiles" for x in streamlined(module, often=False).instructions())
        # An observer is shown the module as it is.
        expected = in_tier("numpy", module, *arguments, observer=lambda *_: None)
        for tier in ("numpy", "native"):
            actual = in_tier(tier, module, *arguments, compiles=None)
            for got, wanted in zip(leaves(actual), leaves(expected), strict=True):
                assert_same(got, wanted)
        assert str(module) == text
    assert tiled > 10


def test_a_failure_is_reported_at_the_users_line():
    text = entry(
        "x = f32[64] parameter(0)",
        "y = f32[128] call(x), to_apply=f",
        before="f { x = f32[64] parameter(0)\n n = f32[64] negate(x)\n b = f32[128] bitcast(n) }",
    )
    module = hlokit.parse(text)
    backend = hlokit.BuiltinBackend()
    with pytest.raises(hlokit.RunError, match=r"'b'.* too few bytes") as raised:
        backend.compile_once(module, hlokit.RunOptions())(np.zeros(64, np.float32))
    assert raised.value.line == 4


def test_a_computation_with_side_effects_keeps_its_order():
    draws = [f"r{at} = f32[16,16] rng(zero, one), distribution=rng_uniform" for at in range(2)]
    text = entry(
        *("zero = f32[] constant(0)", "one = f32[] constant(1)", *draws),
        "d = f32[16,16] subtract(r0, r1)",
    )
    expected = in_tier("numpy", text, observer=lambda *_: None)
    assert expected.all()
    np.testing.assert_array_equal(in_tier("numpy", text), expected)
