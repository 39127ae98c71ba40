import numpy as np
import pytest

import hlokit


def generate(algorithm, state, shape):
    words = f"u64[{len(state)}]"
    text = f"""ENTRY main {{ state = {words} parameter(0)
        ROOT r = ({words}, {shape}) rng-bit-generator(state), algorithm=rng_{algorithm} }}"""
    return hlokit.run(hlokit.parse(text), np.array(state, np.uint64))


@pytest.mark.parametrize(
    ("algorithm", "state", "following", "first"),
    [
        ("philox", [1, 2], [1, 4], [2100602697, 2847456232, 2074354647, 800269529, 1828267006]),
        (
            "default",
            [1, 2, 3],
            [1, 4, 3],
            [4031113034, 1366700262, 495645701, 3051723414, 89414891],
        ),
        ("three_fry", [1, 2], [1, 6], [43444564, 2150618427, 3979645651, 3745730563, 1672743891]),
    ],
)
def test_bits_that_xla_gave(algorithm, state, following, first):
    new_state, bits = generate(algorithm, state, "u32[7]")
    assert (new_state.tolist(), bits[:5].tolist()) == (following, first)
    assert generate(algorithm, state, "u8[7]")[1][:5].tolist() == [each % 256 for each in first]
    assert generate(algorithm, state, "f32[7]")[1].tobytes() == bits.tobytes()


def test_the_philox_counter_carries_into_its_upper_half():
    state, bits = generate("philox", [5, 2**64 - 1, 7], "u64[4]")
    assert state.tolist() == [5, 1, 8]
    assert bits[2:].tolist() == generate("philox", [5, 0, 8], "u64[2]")[1].tolist()


@pytest.mark.parametrize("algorithm", ["philox", "three_fry"])
def test_every_width_and_odd_shapes_match_xla(algorithm):
    jax = pytest.importorskip("jax")
    state = [0x123456789ABCDEF0, 2**64 - 3]
    cases = [(8, ()), (16, (3, 4, 5)), (32, (3, 5, 5)), (32, (70001,)), (64, (3, 3))]
    chosen = jax.lax.RandomAlgorithm[f"RNG_{algorithm.upper()}"]

    def draw(key):
        return [jax.lax.rng_bit_generator(key, sizes, f"uint{n}", chosen) for n, sizes in cases]

    with jax.enable_x64(True):
        expected = jax.jit(draw)(np.array(state, np.uint64))
    for (width, sizes), pair in zip(cases, expected):
        for got, wanted in zip(generate(algorithm, state, f"u{width}{list(sizes)}"), pair):
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_state_of_another_size_is_refused():
    with pytest.raises(hlokit.RunError, match=r"must be u64\[2\] or u64\[3\]"):
        generate("philox", [1], "u32[2]")


def draw(element_type, first, second, distribution, seed=0):
    text = f"""ENTRY main {{ a = {element_type}[] constant({first})
        b = {element_type}[] constant({second})
        ROOT r = {element_type}[4000] rng(a, b), distribution=rng_{distribution} }}"""
    return hlokit.run(hlokit.parse(text), options=hlokit.RunOptions(seed=seed))


@pytest.mark.parametrize(
    ("element_type", "low", "high", "values"),
    [
        ("s4", -2, 1, {-2, -1, 0}),
        ("u64", 2**64 - 3, 2**64 - 1, {2**64 - 3, 2**64 - 2}),
        ("bf16", 256, 260, {256, 258}),
    ],
)
def test_uniform_covers_the_interval_without_its_upper_end(element_type, low, high, values):
    assert set(draw(element_type, low, high, "uniform").tolist()) == values


def test_normal_has_its_moments_and_follows_the_seed():
    values = draw("f32", 10, 2, "normal")
    assert (values.mean(), values.std()) == pytest.approx((10, 2), abs=0.15)
    assert (values == draw("f32", 10, 2, "normal")).all()
    assert (values != draw("f32", 10, 2, "normal", seed=1)).any()
