import ml_dtypes
import numpy as np
import pytest

import hlokit
from hlokit.replay.shaking import LOUDNESS, Shaker

ADD = "add { a = T[] parameter(0) b = T[] parameter(1) ROOT c = T[] add(a, b) }"
SUMS = {
    "reduce": "reduce(x, zero), dimensions={0}",
    "scatter": """scatter(T[256] broadcast(zero), s32[300,1] broadcast(s32[] constant(0)), x),
        update_window_dims={1}, inserted_window_dims={}, scatter_dims_to_operand_dims={0},
        index_vector_dim=1""",
}


def shaken(text, *arguments, seed=1, hardware=None, only_sums=False):
    shaker = Shaker(hlokit.parse(text), (), hardware, only_sums=only_sums)
    shaker.reseed(seed)
    return hlokit.run(shaker.module, *arguments)


def shaken_sum(opcode, name, terms):
    text = f"""{ADD} ENTRY main {{
      x = T[300,256] parameter(0)
      zero = T[] constant(0)
      ROOT sum = T[256] {SUMS[opcode]}, to_apply=add
    }}"""
    return shaken(text.replace("T[", f"{name}["), terms).astype(float)


@pytest.mark.parametrize("mean", [0, 0.5])
@pytest.mark.parametrize(
    ("opcode", "name", "dtype"),
    [("reduce", "f32", np.float32), ("scatter", "bf16", ml_dtypes.bfloat16)],
)
def test_a_sum_is_louder_than_one_taken_term_by_term(opcode, name, dtype, mean):
    terms = np.random.default_rng(0).normal(mean, 1, (300, 256)).astype(dtype)
    truth, stepwise = terms.astype(float).sum(0), sum(terms[1:], terms[0]).astype(float)
    ratio = np.std(shaken_sum(opcode, name, terms) - truth) / np.std(stepwise - truth)
    assert 0.7 < ratio / LOUDNESS < 2.5


def test_a_narrow_sum_whose_large_terms_cancel_is_loud_too():
    """As the gradient of a causal attention's key bias is, whose first terms are the largest."""
    terms = np.random.default_rng(0).normal(0, 1, (32, 256))
    terms[0], terms[-1] = 100, -100
    terms = terms.astype(ml_dtypes.bfloat16)
    truth, stepwise = terms.astype(float).sum(0), sum(terms[1:], terms[0]).astype(float)
    text = f"""{ADD} ENTRY main {{
      x = T[32,256] parameter(0)
      zero = T[] constant(0)
      ROOT sum = T[256] {SUMS["reduce"]}, to_apply=add
    }}"""
    moved = shaken(text.replace("T[", "bf16["), terms, only_sums=True).astype(float)
    assert 0.7 < np.std(moved - truth) / np.std(stepwise - truth) / LOUDNESS < 1.3


@pytest.mark.parametrize("opcode", SUMS)
def test_a_count_stays_exact(opcode):
    mask = np.random.default_rng(0).integers(0, 2, (300, 256)).astype(np.float32)
    assert (shaken_sum(opcode, "f32", mask) == mask.sum(0)).all()


@pytest.mark.parametrize("name", ["bf16", "f16", "f32", "f64"])
def test_exact_values_stay_and_equal_values_stay_equal(name):
    text = "ENTRY e { x = T[999] parameter(0) ROOT y = T[999] multiply(x, x) }".replace(
        "T[", f"{name}["
    )
    element_type = hlokit.ElementType[name.upper()]
    whole = np.arange(999) % 12
    assert (shaken(text, whole.astype(element_type.dtype)) == whole**2).all()
    x = np.tile(np.random.default_rng(0).uniform(1, 2, 333), 3).astype(element_type.dtype)
    first, second = (shaken(text, x, seed=seed).astype(float).reshape(3, -1) for seed in (1, 2))
    assert (first == first[0]).all() and np.mean(first != second) > 0.5
    errors = np.abs(first.ravel() / x.astype(float) ** 2 - 1)
    assert element_type.step < errors.max() <= (LOUDNESS + 2) * element_type.step / 2


def test_deliberate_rounding_is_not_shaken():
    text = """ENTRY e {
      x = f32[500] parameter(0)
      few = f32[500] reduce-precision(x), exponent_bits=8, mantissa_bits=7
      byte = f8e4m3fn[500] convert(x)
      ROOT both = tuple(few, byte)
    }"""
    x = np.random.default_rng(0).normal(size=500).astype(np.float32)
    plain = hlokit.run(hlokit.parse(text), x)
    assert hlokit.compare(shaken(text, x, hardware="tpu"), plain, rtol=0, atol=0).matches


@pytest.mark.parametrize(
    "fold",
    [
        "f32[64] reduce(x, zero), dimensions={0,1}",
        "f32[1,1,64] reduce-window(x, zero), window={size=32x32x1 stride=32x32x1 pad=1_1x0_0x0_0}",
    ],
)
def test_a_narrow_sum_stalls_as_xlas_does_however_it_is_spelt(fold):
    text = f"""add {{
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] convert(bf16[] convert(f32[] add(a, b)))
    }}
    ENTRY main {{
      x = f32[30,32,64] parameter(0)
      zero = f32[] constant(0)
      ROOT sum = {fold}, to_apply=add
    }}"""
    totals = shaken(text, np.ones((30, 32, 64), np.float32), only_sums=True)
    assert 200 < np.median(totals) < 320  # about 256, and not 960


def test_a_dynamic_dimension_keeps_its_size():
    text = f"""{ADD.replace("T[", "f32[")} ENTRY main {{
      x = f32[4,<=5] parameter(0)
      y = f32[4,<=5] multiply(x, x)
      ROOT sums = f32[<=5] reduce(y, f32[] constant(0)), dimensions={{0}}, to_apply=add
    }}"""
    x = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    np.testing.assert_allclose(shaken(text, x), (x * x).sum(0), rtol=1e-5)
