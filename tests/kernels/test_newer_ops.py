from fractions import Fraction

import numpy as np
import pytest

import hlokit


def run(opcode, *operands):
    b = hlokit.Builder()
    b.op(opcode, *map(b.constant, operands))
    return hlokit.run(b.build_module())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fma_rounds_once(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 50)).astype(dtype)
    exact = [Fraction(x) * Fraction(y) - Fraction(z) for x, y, z in np.c_[a, b, a * b].tolist()]
    assert run("fma", a, b, -(a * b)).tolist() == list(map(float, exact))


def test_fma_on_scalars_infinities_and_integers():
    assert run("fma", *np.float64([np.inf, 2, 1])) == np.inf
    assert run("fma", *np.float64([1e305, 2, 1])) == 2e305
    assert run("fma", *np.int8([100, 2, 1])) == -55


def test_base_two():
    assert (run("exp2", 3.0), run("log2", 8.0)) == (8, 3)
