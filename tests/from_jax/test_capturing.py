import functools
import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from click.testing import CliRunner

import hlokit
from hlokit.analysis.paths import paths_of
from hlokit.cli.main import main
from hlokit.debug import bisect, extract_snapshot, find_nonfinite, trace
from hlokit.jax import capture
from support.faults import DropsAbsOfSquare

jax = pytest.importorskip("jax")
jnp = jax.numpy


def replays(snapshot):
    return hlokit.compare(hlokit.run(snapshot), snapshot).matches


def test_pytrees_keywords_keys_and_closed_over_arrays():
    table = jnp.arange(3000.0)

    def f(params, unused, *, key, mode):
        noise = jax.random.normal(key, (3,))
        return {"y": params["w"] * table[:3] + noise * len(mode), "key": jax.random.fold_in(key, 1)}

    given = ({"w": jnp.ones(3)}, jnp.ones(7)), {"key": jax.random.key(3), "mode": "train"}
    snapshot = capture(f, *given[0], **given[1])
    parameters, outputs = paths_of(snapshot.module)
    assert parameters[-2:] == ("params['w']", "key")  # some versions of JAX pass the table first
    assert outputs == ("result['key']", "result['y']")
    np.testing.assert_allclose(hlokit.run(snapshot)[1], f(*given[0], **given[1])["y"], rtol=1e-5)
    assert replays(snapshot)


def test_static_and_donated_arguments():
    @functools.partial(jax.jit, static_argnums=1, static_argnames="flip", donate_argnums=0)
    def f(x, times, scale, flip):
        return (x[::-1] if flip else x) * times * scale

    x = jnp.arange(3.0)
    snapshot = capture(f, x, 2, 0.5, flip=True)
    assert [each.tolist() for each in snapshot.arguments] == [[0, 1, 2], 0.5]
    assert hlokit.run(snapshot).tolist() == snapshot.result.tolist() == [2, 1, 0]
    assert x.tolist() == [0, 1, 2]


def test_a_model_may_hold_functions_and_flags_both_ways():
    def step(model, x):
        return {**model, "w": model["act"](model["w"] + x) if model["on"] else x}

    snapshot = capture(step, {"w": jnp.zeros(2), "act": jnp.exp, "on": True}, jnp.zeros(2))
    assert paths_of(snapshot.module).outputs == ("result['w']",)
    assert hlokit.run(snapshot).tolist() == [1, 1]


def test_shapes_alone_give_the_module():
    snapshot = capture(jnp.sin, jax.ShapeDtypeStruct((2,), "float32"))
    assert snapshot.arguments is snapshot.result is None
    with pytest.raises(hlokit.HloError, match="no result"):
        hlokit.compare(np.zeros(2), snapshot)


def test_a_call_that_fails_is_kept_without_a_result():
    def refuse(x):
        raise ValueError("too large")

    with pytest.warns(hlokit.HloWarning, match="the call failed: .*too large"):
        snapshot = capture(lambda x: jax.pure_callback(refuse, x, x), jnp.ones(2))
    assert snapshot.result is None and snapshot.arguments[0].tolist() == [1, 1]


def test_mistakes_are_named():
    with pytest.raises(hlokit.HloError, match="takes a function"):
        capture("f")
    with pytest.raises(hlokit.HloError, match="outermost function"):
        jax.jit(lambda x: capture(jnp.sin, x))(1.0)
    with pytest.raises(TypeError, match=r"hlokit\.jax\.capture"):
        find_nonfinite(jnp.sin, np.ones(2))
    with pytest.raises(TypeError, match=r"hlokit\.jax\.capture"):
        hlokit.parse(jax.jit(jnp.sin).lower(1.0))


def test_parse_reads_stablehlo():
    module = hlokit.parse(jax.jit(lambda x: {"y": -x}).lower(1.0).as_text())
    assert hlokit.run(module, np.float32(2)) == -2
    assert paths_of(module).outputs == ("result['y']",)


def loss(params, x):
    with jax.named_scope("head"):
        distance = jnp.linalg.norm(params["w"] - x)
    jax.debug.print("distance {}", distance)
    with jax.named_scope("prior"):
        return distance + jnp.log(params["b"])


@pytest.mark.parametrize(
    ("f", "b", "direction", "scope", "output", "line"),
    [
        (jax.grad(loss), 1.0, "backward", "head", "result['w']", 2),
        (loss, -1.0, "forward", "prior", "result", 5),
        (jax.value_and_grad(loss), -1.0, "forward", "prior", "result[0]", 5),
    ],
)
def test_a_nan_has_its_pass_scope_line_and_outputs(f, b, direction, scope, output, line, tmp_path):
    snapshot = capture(f, {"w": jnp.ones(3), "b": jnp.array(b)}, jnp.ones(3))
    with pytest.warns(hlokit.HloWarning, match="skipped"):
        found = find_nonfinite(snapshot)
    assert (found.place.direction, found.place.scope) == (direction, scope)
    assert found.outputs == (output,)
    frame = found.place.stack[0]
    assert (frame.file, frame.line) == (__file__, loss.__code__.co_firstlineno + line)
    assert f"the {direction} pass" in str(found)

    hlokit.save(snapshot, file := str(tmp_path / "f.pb"))
    done = CliRunner().invoke(main, ["run", file, "--check", "nan", "--json"])
    (document,) = json.loads(done.stdout)
    check = document["check"]
    assert (check["direction"], check["scope"], check["outputs"]) == (direction, scope, [output])
    assert output in [each["path"] for each in document["outputs"]]


def test_the_stack_goes_on_outside_an_inner_jit():
    @jax.jit
    def inner(x):
        return jnp.log(x)

    def outer(a, b):
        fine = inner(a)
        return fine + inner(b)

    stack = find_nonfinite(capture(outer, jnp.ones(2), -jnp.ones(2))).place.stack
    start = outer.__code__.co_firstlineno
    assert [frame.line for frame in stack[:2]] == [start - 2, start + 2]


def test_a_nan_that_comes_in_is_named_by_its_path():
    snapshot = capture(lambda params: params["a"]["b"] + 1, {"a": {"b": jnp.array([0, jnp.nan])}})
    assert str(find_nonfinite(snapshot)).startswith("params['a']['b'] holds a NaN at element [1]")


def test_comparisons_and_parts_name_outputs():
    def f(x):
        return {"fine": x + 1, "later": jnp.abs(x * x) + 1, "size": jnp.abs((x + 2) * (x + 2))}

    def g(x):
        return {"fine": x + 1, "size": jnp.abs(x * x)}

    x = jnp.array([13, 3], jnp.int8)
    snapshot, faulty = capture(g, x), DropsAbsOfSquare()
    snapshot.result = hlokit.run(snapshot)  # some versions of XLA have this very fault
    assert [each.value.tolist() for each in trace(snapshot, pattern="abs")] == [[87, 9]]
    wrong = hlokit.compare(hlokit.run(snapshot, backend=faulty), snapshot)
    assert str(wrong).startswith("result['size'], s8[2]: 1 of 2 differ")
    assert "result['size']" in str(hlokit.replay_snapshot(snapshot, backend=faulty).recorded)
    assert str(bisect(snapshot, backend=faulty).comparison).startswith("result['size'], ")

    found = bisect(capture(f, x), backend=faulty)
    assert found.outputs == ("result['later']",)
    assert found.comparison.outputs[0].path is None  # the `abs` is not that output

    single = capture(lambda x: {"y": jnp.abs(x * x)}, x)
    square = single.module.entry.root.operands[0].name
    assert paths_of(extract_snapshot(single, square).module).outputs == (None,)


def test_sharded_arrays(tmp_path):
    program = """
        import jax, jax.numpy as jnp, hlokit
        from jax.sharding import NamedSharding, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.make_mesh((2,), "a", axis_types=(jax.sharding.AxisType.Auto,))
        total = lambda v: jax.lax.psum(jnp.sqrt(v), "a")
        f = jax.shard_map(total, mesh=mesh, in_specs=P("a"), out_specs=P())
        for values in ([-1.0, 4, 9, 16], [1.0, 4, -9, 16]):
            x = jax.device_put(jnp.array(values), NamedSharding(mesh, P("a")))
            snapshot = hlokit.jax.capture(f, x)
            place = hlokit.debug.find_nonfinite(snapshot).place
            print(hlokit.run(snapshot).tolist(), place.instruction.opcode, place.device)
        hlokit.debug.write_reproducer(snapshot, "repro.py")

        flip = lambda v: jax.pure_callback(lambda u: u[::-1], v, v)
        f = jax.shard_map(flip, mesh=mesh, in_specs=P("a"), out_specs=P("a"), check_vma=False)
        assert hlokit.jax.transform(f, lambda module: True)(x).tolist() == [4, 1, 16, -9]
        options = hlokit.RunOptions(custom_calls={"xla_ffi_python_cpu_callback": lambda u: -u})
        result = hlokit.run(hlokit.jax.capture(f, x), backend="xla", options=options)
        assert result.tolist() == [-1, -4, 9, -16]
    """
    settings = {"cwd": tmp_path, "text": True}
    shown = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], **settings)
    assert shown == "[nan, 6.0] sqrt 0\n[nan, 6.0] sqrt 1\n"
    assert "0 of 2 differ" in subprocess.check_output([sys.executable, "repro.py"], **settings)


def test_a_function_is_lowered_for_a_tpu_that_is_not_there():
    from jax.experimental.pallas import tpu

    def scaled(x, *, by):
        return x * by * tpu.get_tpu_info().generation

    snapshot = hlokit.jax.capture(scaled, np.float32(2), by=3, platform="tpu")
    assert snapshot.result is None
    assert hlokit.run(snapshot) == 30
    with pytest.raises(ValueError, match="Unsupported TPU device kind"):
        tpu.get_tpu_info()


def test_a_function_s_own_platform_gets_through():
    def named(x, platform):
        return x * len(platform)

    two = np.float32(2)
    assert hlokit.jax.capture(named, two, platform="tpu").result == 6
    assert hlokit.jax.capture(lambda x, **rest: named(x, **rest), two, platform="mine").result == 8
    bound = functools.partial(named, platform="ab")
    assert hlokit.run(hlokit.jax.capture(bound, two, platform="tpu")) == 4
    with pytest.raises(hlokit.HloError, match="must be cpu, gpu or tpu"):
        hlokit.jax.capture(abs, two, platform="tpuv5")


def test_a_step_that_updates_its_model_in_place_keeps_its_backward_pass():
    nnx, optax = (pytest.importorskip(x, exc_type=ImportError) for x in ("flax.nnx", "optax"))
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    optimizer, x = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param), jnp.ones((2, 4))

    @nnx.jit
    def step(model, optimizer, x):
        loss, gradients = nnx.value_and_grad(lambda m: m(x).sum())(model)
        optimizer.update(model, gradients)
        return loss

    snapshot = capture(step, model, optimizer, x)
    paths = paths_of(snapshot.module).outputs
    assert paths[0] == "result['result']"
    (kernel,) = (array for path, array in zip(paths, snapshot.result) if "kernel" in path)
    assert not np.allclose(kernel, model.layers[0].kernel[...])
    step(model, optimizer, x)
    np.testing.assert_allclose(kernel, model.layers[0].kernel[...], 1e-6)
    assert capture(nnx.jit(lambda m, x: m(x)), model, x).result.shape == (2, 4)
    assert len(capture(nnx.jit(nnx.grad(lambda m, x: m(x).sum())), model, x).result) == 2
