import functools

import numpy as np
import pytest

import hlokit
from hlokit.jax import NaNError, watch

jax = pytest.importorskip("jax")
jnp = jax.numpy


@functools.partial(jax.jit, donate_argnums=0)
def step(state, rate):
    with jax.named_scope("decay"):
        return {"level": state["level"] - rate, "log": jnp.log(state["level"])}


def start():
    return {"level": jnp.array([9.0, 2.5]), "log": jnp.zeros(2)}


def fail(watched):
    state = start()
    with pytest.raises(NaNError) as caught:
        for _ in range(9):
            state = watched(state, 1.0)
    return caught.value


@pytest.mark.parametrize("f", [step, lambda state, rate: step(state, rate)])
def test_a_late_step_is_saved_though_its_arguments_were_donated(f, tmp_path):
    error = fail(watch(f, tmp_path / "new"))
    assert error.call == 3 and list((tmp_path / "new").iterdir()) == [error.path]
    assert error.arguments[0][0]["level"].tolist() == [6, -0.5]
    assert (error.finding.place.instruction.opcode, error.finding.place.scope) == ("log", "decay")
    for part in ("call 3 of", "result['log']", "test_watching.py", str(error.path)):
        assert part in str(error)
    saved = hlokit.load_snapshot(error.path)
    assert saved.arguments[0].tolist() == [6, -0.5] and np.isnan(saved.result[1][1])
    assert hlokit.replay_snapshot(saved).ok


def test_a_healthy_call_is_neither_traced_again_nor_saved(tmp_path):
    traces = []
    watched = watch(jax.jit(lambda x: traces.append(1) or (x / 0, x.astype(int))), tmp_path)
    for _ in range(3):
        assert watched(jnp.array([1.0, -1]))[0].tolist() == [np.inf, -np.inf]
    assert traces == [1] and not list(tmp_path.iterdir())


def test_an_earlier_snapshot_stays(tmp_path):
    assert len({fail(watch(step, tmp_path)).path for _ in range(2)}) == 2


def test_an_overflow_is_given_as_the_cause(tmp_path):
    with pytest.raises(NaNError, match=r"Before that, '\S+' makes an infinity"):
        watch(lambda x: jnp.exp(x) / jnp.exp(x).sum(), tmp_path)(jnp.array([100.0, 1]))


def test_a_model_with_functions_in_it(tmp_path):
    def update(model):
        return {**model, "w": model["act"](model["w"])}

    with pytest.raises(NaNError) as caught:
        watch(update, tmp_path)({"w": -jnp.ones(2), "act": jnp.sqrt, "rate": 0.1})
    assert caught.value.finding.outputs == ("result['w']",)
    assert np.isnan(caught.value.snapshot.result).all()


def test_no_failure_hides_the_nan(tmp_path):
    with pytest.raises(NaNError, match="could not be captured") as caught:
        watch(lambda x: float(jnp.log(x)), tmp_path)(jnp.array(-1.0))
    assert caught.value.arguments[0][0] == -1

    watched = watch(step, gone := tmp_path / "gone")
    gone.rmdir()
    error = fail(watched)
    assert "saving failed" in str(error) and error.path is None and error.snapshot and error.finding


def test_a_bad_folder_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(hlokit.HloError, match="file"):
        watch(step, tmp_path / "file")


def nnx_step():
    nnx, optax = (pytest.importorskip(x, exc_type=ImportError) for x in ("flax.nnx", "optax"))
    model = nnx.Sequential(nnx.Linear(4, 4, rngs=nnx.Rngs(0)))

    @nnx.jit
    def train(model, optimizer, x):
        def loss(model):
            return jnp.linalg.norm(model(x) * x, axis=-1).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    return train, model, nnx.Optimizer(model, optax.sgd(0.01), wrt=nnx.Param)


def test_state_that_is_updated_in_place_is_tested(tmp_path):
    train, *state = nnx_step()
    watched = watch(train, tmp_path)
    with pytest.raises(NaNError, match=r"call 2 of train left a NaN in model\.layers") as caught:
        for at in range(5):
            watched(*state, jnp.ones((2, 4)).at[1].set(float(at != 2)))
    place = caught.value.finding.place
    assert (place.line.function.rpartition(".")[2], place.direction) == ("loss", "backward")
    assert not any(np.isnan(each).any() for each in caught.value.snapshot.arguments)


def test_a_condition_saves_the_call_before_too(tmp_path):
    train, *state = nnx_step()
    watched = watch(train, tmp_path, when=lambda loss: loss > 100)
    with pytest.raises(hlokit.jax.WatchError, match="call 3 of train meets") as caught:
        for at in range(5):
            watched(*state, jnp.full((8, 4), 50.0 if at == 3 else 1.0))
    error = caught.value
    assert sorted(tmp_path.iterdir()) == [error.previous_path, error.path]
    saved = hlokit.load_snapshot(error.path)
    assert hlokit.compare(hlokit.run(saved), saved).matches
    assert (
        hlokit.debug.activations(error.path, error.previous_path).first_change.scope == "layers.0"
    )


def test_the_call_before_survives_donation(tmp_path):
    with pytest.raises(hlokit.jax.WatchError) as caught:
        fail(watch(step, tmp_path, when=lambda state: state["level"][0] < 7.5))
    assert hlokit.load_snapshot(caught.value.previous_path).arguments[0].tolist() == [9, 2.5]
