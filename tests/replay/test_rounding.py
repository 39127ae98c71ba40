"""Healthy programs match what XLA recorded, and faulty ones do not."""

import functools

import numpy as np
import pytest

import hlokit
import hlokit.jax
from support.running import hlo

jax = pytest.importorskip("jax")
jnp = jax.numpy


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def recorded(snapshot, result, **options):
    return hlokit.replay_snapshot(
        hlokit.Snapshot(snapshot.module, snapshot.arguments, result), **options
    )


@functools.cache
def adam_step(dtype, rate=1e-3):
    nn, optax = pytest.importorskip("flax.linen"), pytest.importorskip("optax")
    model, adam = nn.MultiHeadDotProductAttention(num_heads=2, dtype=dtype), optax.adam(rate)

    def step(params, state, x):
        gradients = jax.grad(lambda p: jnp.mean((model.apply(p, x) - x) ** 2))(params)
        updates, state = adam.update(gradients, state)
        return optax.apply_updates(params, updates), state

    x = normal(4, 8, 16)
    params = jax.jit(model.init)(jax.random.key(0), x)
    return hlokit.jax.capture(step, params, adam.init(params), x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention_under_adam_is_no_alarm(dtype, tmp_path):
    hlokit.save(adam_step(dtype), path := tmp_path / "step.pb")
    done = hlo("run", path)
    assert done.exit_code == 0
    assert "matches the recorded one, apart from rounding" in done.stderr
    assert any(
        "['key']['bias']" in line and line.endswith("cannot be judged")
        for line in done.stderr.splitlines()
    )
    assert hlo("run", path, "--rtol", 1e-3).exit_code == 1  # a given tolerance is final


def test_any_output_that_is_one_percent_off_is_an_alarm():
    snapshot = adam_step("float32")
    off = tuple((each * 1.01).astype(each.dtype) for each in snapshot.result)
    report = recorded(snapshot, off)
    passed = {x.path for x in report.recorded.outputs if x.rounding or not x.mismatches}
    assert not report.ok
    assert all(path.endswith(("['key']['bias']", "count")) for path in passed)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_slightly_wrong_learning_rate_is_an_alarm(dtype):
    assert not recorded(adam_step(dtype), adam_step(dtype, 1.05e-3).result).ok


def test_the_oracle_judges_a_recorded_result(tmp_path):
    snapshot = adam_step("float32")
    first, *others = snapshot.result
    off = hlokit.Snapshot(
        snapshot.module, snapshot.arguments, (first, *others[:-1], others[-1] * 2)
    )
    hlokit.save(off, path := tmp_path / "off.pb")
    done = hlo("run", path, "--oracle", "f64")
    assert done.exit_code == 1
    assert "builtin is nearer" in (last := done.stdout.splitlines()[-1])
    assert last.endswith("1 in the recorded result)")


def deep(weights, x, activation=jax.nn.gelu):
    def layer(h, w):
        return h + activation(jax.nn.standardize(h) @ w / 8) @ w.T / 8, None

    return jax.lax.scan(layer, x, weights)[0].astype(np.float32)


def test_a_deep_bf16_model_is_no_alarm_unless_it_is_wrong():
    arguments = normal(24, 64, 64, dtype=jnp.bfloat16), normal(32, 64, dtype=jnp.bfloat16)
    snapshot = hlokit.jax.capture(deep, *arguments)
    (output,) = hlokit.replay_snapshot(snapshot).recorded.outputs
    assert output.rounding and not output.mismatches
    assert not recorded(snapshot, snapshot.result * np.float32(1.01)).ok
    assert not recorded(snapshot, np.asarray(deep(*arguments, jax.nn.relu))).ok
    for wrong in (-snapshot.result[3, 5] + 10, np.nan):
        result = snapshot.result.copy()
        result[3, 5] = wrong
        assert not recorded(snapshot, result).ok


IDS = np.arange(4096) % 8
LIBERTIES = {
    "a sum that cancels": (lambda x: (x - x.mean(1, keepdims=True)).sum(1), normal(64, 300)),
    "a shift that softmax ignores": (
        jax.grad(lambda shift, x: (jax.nn.softmax(x + shift) * x).sum()),
        np.ones((64, 1), np.float32),
        normal(64, 8),
    ),
    "an approximated function": (lambda x: jnp.arctanh(jnp.tanh(x)) - x, normal(500)),
    "a scatter that rounds each step": (
        lambda x: jax.ops.segment_sum(x, IDS, 8),
        normal(4096, 32, dtype=jnp.bfloat16),
    ),
}


@pytest.mark.parametrize("case", LIBERTIES)
def test_xlas_liberties_are_no_alarm(case):
    snapshot = hlokit.jax.capture(*LIBERTIES[case])
    assert hlokit.replay_snapshot(snapshot).ok
    far = snapshot.result + np.abs(snapshot.result).max() * 100
    assert not recorded(snapshot, far.astype(snapshot.result.dtype)).ok


def test_one_sign_that_flips_in_a_small_output_is_not_a_wrong_factor():
    def update(x):
        return jnp.sign(x.astype(jnp.bfloat16).astype(np.float32).sum(0)) * 1e-3

    x = normal(256, 64)
    x[0, :4] -= x[:, :4].astype(jnp.bfloat16).astype(np.float32).sum(0) - 0.05
    snapshot = hlokit.jax.capture(update, x)
    flipped = snapshot.result.copy()
    flipped[0] *= -1
    assert recorded(snapshot, flipped).ok
    assert not recorded(snapshot, snapshot.result * np.float32(1.01)).ok
    assert not recorded(snapshot, -snapshot.result).ok


def with_result(text, *arguments, spoil=lambda result: None, **fields):
    snapshot = hlokit.Snapshot(hlokit.parse(text), arguments, **fields)
    snapshot.result = hlokit.run(snapshot)
    spoil(snapshot.result)
    return snapshot


@pytest.mark.parametrize("size", [8, 100_000])
@pytest.mark.parametrize("wrong", [0, 1.002])
def test_noise_in_some_elements_excuses_no_other(size, wrong):
    def variance(mean_square, mean):
        return mean_square - mean * mean

    mean = np.float32(3000 + normal(size))
    mean[5] = 0
    snapshot = hlokit.jax.capture(variance, np.float32(mean.astype(float) ** 2 + 1), mean)
    assert hlokit.replay_snapshot(snapshot).recorded.verdict != "mismatch"
    result = snapshot.result.copy()
    result[5] = wrong
    (output,) = recorded(snapshot, result).recorded.outputs
    assert (output.mismatches, output.first.element) == (1, (5,))


def test_a_mask_hides_nothing():
    def masked(x, w):
        return jnp.where(np.arange(50) < 2, x @ w, -1e9)

    snapshot = hlokit.jax.capture(masked, normal(4, 64), normal(64, 50))
    result = snapshot.result.copy()
    result[2, 1] *= np.float32(1.001)
    assert hlokit.replay_snapshot(snapshot).ok and not recorded(snapshot, result).ok


def test_a_step_that_never_updated_is_an_alarm():
    def step(w, x):
        return w - 1e-7 * jax.grad(lambda w: jnp.sum(jnp.tanh(x @ w)))(w)

    w = normal(32, 32) / 100
    snapshot = hlokit.jax.capture(step, w, normal(16, 32))
    assert hlokit.replay_snapshot(snapshot).ok and not recorded(snapshot, w).ok


def test_an_integer_may_differ_only_at_a_near_tie():
    w = normal(64, 10)
    w[:, 1] = np.nextafter(w[:, 0], np.inf)
    snapshot = hlokit.jax.capture(lambda x, w: (x @ w).argmax(-1), normal(200, 64), w)
    tied = snapshot.result < 2
    flipped = np.where(tied, 1 - snapshot.result, snapshot.result)
    (output,) = recorded(snapshot, flipped).recorded.outputs
    assert output.mismatches == 0 and 0 < output.unjudged <= tied.sum()
    flipped[np.flatnonzero(~tied)[0]] = 0
    assert recorded(snapshot, flipped).recorded.outputs[0].mismatches == 1


def test_errors_that_point_one_way_are_a_fault():
    x, w = (normal(*shape, dtype=jnp.bfloat16) for shape in ((64, 64), (64, 200)))
    snapshot = hlokit.jax.capture(lambda x, w: jnp.tanh(x @ w / 8) * 3 + 4, x, w)
    one_step_up = np.nextafter(snapshot.result, np.array(np.inf, jnp.bfloat16))
    two_steps_up = np.nextafter(one_step_up, np.array(np.inf, jnp.bfloat16))
    assert "point one way" in recorded(snapshot, two_steps_up).recorded.outputs[0].pattern


@pytest.mark.parametrize(("platform", "emulate"), [("gpu", "tf32"), ("tpu", "tpu")])
def test_a_chips_products_are_allowed_for_only_where_it_recorded(platform, emulate):
    def model(x, w, precision=None):
        return jnp.dot(jnp.tanh(jnp.dot(x, w, precision=precision)), w, precision=precision)

    def verdict(snapshot, result, name):
        on = hlokit.Snapshot(snapshot.module, snapshot.arguments, result, execution_platform=name)
        return hlokit.replay_snapshot(on).recorded.verdict

    arguments = normal(32, 64), normal(64, 64) / 8
    snapshot = hlokit.jax.capture(model, *arguments)
    (rounded,) = hlokit.replay_snapshot(snapshot, emulate=emulate).run.results
    assert verdict(snapshot, rounded, platform) == "rounding"
    assert verdict(snapshot, rounded, "cpu") == "mismatch"
    assert verdict(snapshot, rounded * np.float32(1.03), platform) == "mismatch"
    exact = hlokit.jax.capture(functools.partial(model, precision="highest"), *arguments)
    assert verdict(exact, rounded, platform) == "mismatch"


def test_chaos_is_neither_a_match_nor_a_mismatch():
    def logistic(x):
        return jax.lax.fori_loop(0, 200, lambda _, x: 3.9 * x * (1 - x), x)

    x = np.linspace(0.2, 0.7, 64, dtype=np.float32)
    snapshot = hlokit.jax.capture(logistic, x)
    report = recorded(snapshot, np.asarray(logistic(x + np.float32(4e-7))))
    assert (report.recorded.verdict, report.ok) == ("unjudged", False)


def test_what_hangs_on_rng_is_counted_and_the_rest_is_judged():
    def noisy(x):
        return x * 2, jax.lax.rng_uniform(x[0], x[0] + 1, (50,))

    snapshot = hlokit.jax.capture(noisy, normal(50))
    comparison = hlokit.replay_snapshot(snapshot).recorded
    assert comparison.matches and [each.unjudged for each in comparison.outputs] == [0, 50]
    assert not recorded(snapshot, (-snapshot.result[0], snapshot.result[1])).ok


def test_a_stubbed_kernel_gives_no_verdict():
    text = """ENTRY e { x = f32[9] parameter(0)
      ROOT y = f32[9] custom-call(x), custom_call_target="unknown" }"""
    snapshot = hlokit.Snapshot(hlokit.parse(text), (normal(9),), normal(9))
    with pytest.warns(hlokit.HloWarning):
        report = hlokit.replay_snapshot(snapshot, options=hlokit.RunOptions(stub_custom_calls=True))
    assert report.recorded.unchecked == "it hangs on stubbed custom calls"


ROOTS = "ENTRY e { x = f32[4] parameter(0) ROOT y = f32[4] sqrt(x) }"


def test_nans_on_both_sides_check_nothing_and_on_one_side_are_wrong():
    assert hlokit.replay_snapshot(with_result(ROOTS, -np.ones(4, "f4"))).recorded.unchecked
    some = with_result(ROOTS, np.float32([-1, 1, 2, 3]))
    assert "1 of 4 elements cannot be judged" in str(hlokit.replay_snapshot(some))
    for wrong in (np.nan, np.inf):
        spoiled = with_result(ROOTS, np.ones(4, "f4"), spoil=lambda y, x=wrong: y.put(0, x))
        assert hlokit.replay_snapshot(spoiled).recorded.verdict == "mismatch"


@pytest.mark.parametrize("error", [MemoryError(), hlokit.RunTimeoutError("timeout")])
def test_a_judge_that_fails_gives_no_verdict(error, monkeypatch):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("hlokit.replay.rounding.replay", fail)
    snapshot = with_result(ROOTS, np.ones(4, "f4"), spoil=lambda y: y.put(0, 2))
    assert hlokit.replay_snapshot(snapshot).recorded.verdict == "unjudged"
    snapshot.result[1] = np.nan
    assert hlokit.replay_snapshot(snapshot).recorded.outputs[0].mismatches == 1


def test_a_recorded_call_is_replayed_with_its_platforms_flushing():
    snapshot = hlokit.jax.capture(lambda x: jnp.log(jax.nn.softmax(x)), np.float32([0, 1, -95]))
    assert snapshot.result[2] == -np.inf
    report = hlokit.replay_snapshot(snapshot)
    assert report.ok and report.is_flushed


def test_a_step_whose_weights_are_all_nan_is_no_match():
    snapshot = hlokit.jax.capture(lambda w, rate: (w * np.nan, rate / 3), normal(64), np.float32(1))
    assert hlokit.replay_snapshot(snapshot).recorded.verdict == "unjudged"
    wrong_rate = snapshot.result[0], np.float32(2)
    assert recorded(snapshot, wrong_rate).recorded.verdict == "mismatch"


def test_chaos_hides_no_small_factor_behind_a_match():
    def logistic(x):
        return jax.lax.fori_loop(0, 100, lambda _, x: 3.9 * x * (1 - x), x)

    snapshot = hlokit.jax.capture(logistic, np.linspace(0.2, 0.7, 64, dtype=np.float16))
    assert not recorded(snapshot, snapshot.result * np.float16(1.03)).ok
