"""Each slow program, compiled by XLA, has its finding. Its twin takes the advice, and has none."""

import inspect
import re
import warnings

import numpy as np
import pytest

import hlokit
from hlokit.inspection import lint

jax = pytest.importorskip("jax")
jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec
BF16 = jnp.bfloat16
LARGE_COPY = r"\[(\d{5,}|8,512)[\d,]*\]\S* copy\("


def shaped(*sizes, dtype="f4", sharding=None):
    return jax.ShapeDtypeStruct(sizes, dtype, sharding=sharding)


def line_of(program, text):
    lines, first = inspect.getsourcelines(program)
    return f"test_twins.py:{first + next(at for at, each in enumerate(lines) if text in each)}"


def check(program, rule, blamed, *words, chip=None):
    slow = program(False)
    if rule == "copy-in-loop" and not re.search(LARGE_COPY, slow.compile().as_text()):
        assert not lint(slow).findings
        pytest.skip("this XLA needs no copy")
    if rule == "large-constant" and len(hlokit.load(slow).entry.parameters) > 1:
        assert not lint(slow).findings
        pytest.skip("this JAX passes a captured array as an argument")
    (finding,) = lint(slow, chip).findings
    assert finding.rule == rule
    assert finding.place.source == line_of(program, blamed)
    assert all(each in str(finding) for each in words), str(finding)
    mended = lint(program(True), chip)
    assert not mended.findings and not mended.unchecked, str(mended)
    return finding


def lowered(f, *arguments, donated=()):
    return jax.jit(f, donate_argnums=donated).lower(*arguments)


def late_read(mended):
    def take(state, at):
        queue, head = state
        if not mended:
            head = queue[at]
        rest = lax.dynamic_slice(queue, (at + 1,), (16,))
        queue = lax.dynamic_update_slice(queue, rest, (at,))
        return (queue, queue[at + 1] if mended else head), head

    def drain(queue, places):
        return lax.scan(take, (queue, queue[0]), places)

    return lowered(drain, shaped(50_000), shaped(300, dtype="i4"), donated=0)


def test_a_read_of_the_old_array():
    finding = check(late_read, "copy-in-loop", "head = queue[at]", "300 iterations")
    assert line_of(late_read, "dynamic_update_slice") in finding.cause
    assert finding.cost.bytes == 300 * 2 * 2 * 200_000  # two copies, each read and written


def repeated_update(mended):
    def layer(state, at):
        x, whole = state
        if mended:
            x += whole[at].sum(0)
            return (x, whole.at[at, 3].set(x)), None
        whole = whole.at[at, 3].set(x)
        return (x + whole[at].sum(0), whole), None

    def run(whole, x):
        return lax.scan(layer, (x, whole), jnp.arange(8))[0]

    return lowered(run, shaped(8, 512, 128), shaped(128), donated=0)


def test_an_update_that_xla_repeats_in_its_reader():
    check(repeated_update, "copy-in-loop", "(x + whole", "repeats the update")


def branching(mended):
    def step(at, x):
        if mended:
            spot, value = lax.cond(x[at] > 0, lambda: (at, 1.0), lambda: (at + 1, x[at]))
            return x.at[spot].set(value)
        return lax.cond(x[at] > 0, lambda: x.at[at].set(1), lambda: x.at[at + 1].set(x[at]))

    return lowered(lambda x: lax.fori_loop(0, 100, step, x), shaped(100_000), donated=0)


def test_branches_that_give_the_whole_array():
    check(branching, "copy-in-loop", "return lax.cond", "only the part that changes")


def swap(mended):
    def leap(_, state):
        return state[1], jnp.sin(state[1]) - state[0]

    def run(a, b):
        return lax.fori_loop(0, 100, leap, (a, b), unroll=2 if mended else 1)

    return lowered(run, shaped(100_000), shaped(100_000), donated=(0, 1))


def test_a_swap():
    check(swap, "copy-in-loop", "fori_loop", "swaps its state", "unroll=2")


def power(mended):
    def multiply(_, x):
        return x @ x[:8]

    def run(x):
        return lax.fori_loop(0, 100, multiply, x, unroll=2 if mended else 1)

    return lowered(run, shaped(20_000, 8), donated=0)


def test_a_result_that_cannot_overwrite_its_operand():
    check(power, "copy-in-loop", "x @ x", "unroll=2")


def update(mended):
    def step(params, x):
        grads = jax.grad(lambda w: jnp.sum(jnp.tanh(x @ w) ** 2))(params["w"])
        return {"w": params["w"] - 0.1 * grads}

    return lowered(step, {"w": shaped(1024, 1024)}, shaped(8, 1024), donated=(0,) if mended else ())


def test_an_argument_that_is_not_donated():
    finding = check(update, "not-donated", "- 0.1", "params['w']", "donate_argnums")
    assert finding.cost.bytes == 4 << 20


def test_a_gradient_does_not_replace_its_parameter():
    gradient = jax.grad(lambda w, x: jnp.sum(jnp.tanh(x @ w)))
    assert not lint(lowered(gradient, shaped(1024, 1024), shaped(8, 1024))).findings


@pytest.mark.parametrize("change", [lambda x: x.astype(BF16), lambda x: x[1:]])
def test_a_donation_that_no_result_can_use(change):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # JAX's own, where it drops the donation
        slow = lowered(lambda x: change(x * 2), shaped(1024, 1024), donated=0)
    for stage in (slow, slow.compile()):
        (finding,) = lint(stage).findings
        assert finding.rule == "not-donated" and "is not used" in finding.message
    assert not lint(lowered(lambda x: x * 2, shaped(1024, 1024), donated=0)).findings


def cache(mended):
    def scanned(x, past):
        past = past.at[3].set(x)
        return past @ x @ past, past

    def carried(state, at):
        whole = lax.dynamic_update_slice(state[1], state[0][None, None], (at, 3, 0))
        return (whole[at] @ state[0] @ whole[at], whole), None

    def step(whole, x):
        if mended:
            return lax.scan(carried, (x, whole), jnp.arange(8))[0]
        return lax.scan(scanned, x, whole)

    return lowered(step, shaped(8, 512, 128), shaped(128), donated=0)


def test_a_donated_cache_that_is_scanned_over():
    first = lint(cache(False)).findings[0]
    assert (first.rule, first.place.source) == ("not-donated", line_of(cache, "scan(scanned"))
    assert "carry it" in first.advice
    assert not lint(cache(True)).findings


MESH = jax.sharding.AbstractMesh((2, 4), ("a", "b"), (jax.sharding.AxisType.Auto,) * 2)


def on_mesh(*spec):
    return jax.sharding.NamedSharding(MESH, P(*spec))


def for_cpu(f, *arguments):
    return jax.jit(f).trace(*arguments).lower(lowering_platforms=("cpu",))


def relayout(mended):
    def f(x):
        y = jnp.sin(x)
        if mended:
            y = lax.with_sharding_constraint(y, on_mesh("a", "b", None))
        return lax.with_sharding_constraint(y, on_mesh(None, ("b", "a"))) * 2

    return for_cpu(f, shaped(8, 32, 8, sharding=on_mesh("a", None, "b")))


def test_a_full_rematerialization():
    specs = "from P('a', None, 'b') to P(None, ('b', 'a'), None)"
    check(relayout, "resharding", '("b", "a")', specs, "one mesh axis at a time", chip="cpu")


def test_both_shardings_where_only_the_optimized_module_is_at_hand():
    (finding,) = lint(hlokit.compile_for(relayout(False), "cpu")).findings
    assert "from P('a', None, 'b') to P(None, ('b', 'a'), None)" in finding.message


def sharded_stack(mended):
    def f(x, layers):
        return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, layers)[0]

    sharding = on_mesh(None, "b") if mended else on_mesh("b")
    return for_cpu(f, shaped(8, 64), shaped(8, 64, 64, sharding=sharding))


def test_a_scan_over_a_sharded_axis():
    check(sharded_stack, "resharding", "scan", "P('b', None, None)", "another axis", chip="cpu")


def promoted(mended):
    def f(x, w, bias):
        h = jnp.tanh(x @ w) + (bias.astype(BF16) if mended else bias)
        h = jnp.tanh(h @ w)
        return (h @ w).sum()

    square = shaped(512, 512, dtype=BF16)
    return lowered(f, square, square, shaped(512))


def test_products_that_a_bias_has_widened():
    finding = check(promoted, "wide-product", "+ (bias", "f32 argument bias", "cast bias to bf16")
    assert finding.cost.flops == 2 * 2 * 512**3


def test_what_xla_widens_on_a_cpu_is_not_the_users():
    assert [e.rule for e in lint(promoted(False).compile()).findings] == ["wide-product"]
    assert not lint(promoted(True).compile()).findings


@pytest.mark.parametrize("dtype", ["f4", BF16])
def test_one_type_throughout_or_a_stated_precision_is_meant(dtype):
    def f(x):
        y = (x @ x).astype("f4")
        return jnp.matmul(y, y, precision="highest").sum()

    assert not lint(lowered(f, shaped(512, 512, dtype=dtype))).findings


def transposed(mended):
    def f(q, k):
        return jnp.einsum("bhd,bhtd->bht" if mended else "bhd,tbdh->bht", q, k)

    return lowered(
        f, shaped(8, 16, 64), shaped(8, 16, 256, 64) if mended else shaped(256, 8, 64, 16)
    )


def test_an_argument_in_another_order():
    check(transposed, "layout-copy", "einsum", "the argument k")


def printing(mended):
    def step(x, at):
        def report():
            jax.debug.print("{}", x.sum())

        lax.cond(at % 50 == 0, report, lambda: None) if mended else report()
        return jnp.sin(x), None

    return lowered(lambda x: lax.scan(step, x, jnp.arange(100))[0], shaped(8))


def test_a_callback_in_a_loop():
    check(printing, "host-transfer", "debug.print", "100 iterations")


def iterated(mended):
    def once(x):
        return jnp.sin(x) * 1.5

    def f(x):
        if mended:
            return lax.fori_loop(0, 150, lambda _, x: once(x), x)
        for _ in range(150):
            x = once(x)
        return x

    return lowered(f, shaped(8))


def test_a_python_loop():
    check(iterated, "unrolled-loop", "jnp.sin", "150 times", "lax.scan")


def rows(mended):
    def f(x):
        if mended:
            return jax.vmap(jnp.sum)(x)
        return jnp.stack([jnp.sum(x[at]) for at in range(120)])

    return lowered(f, shaped(120, 4))


def test_a_python_loop_over_rows():
    assert [e.advice[:12] for e in lint(hlokit.load(rows(False))).findings] == ["use jax.vmap"]
    assert not lint(rows(True)).findings


def test_mapping_over_a_tree_is_no_loop():
    def f(tree):
        norm = sum(jnp.sum(each * each) for each in tree)
        return [each / norm for each in tree]

    assert not lint(hlokit.load(lowered(f, [shaped(4)] * 110))).findings


def captured(mended):
    table = np.linspace(0, 1, 1 << 21, dtype="f4")

    def f(at, given=table):
        return jnp.asarray(given)[at]

    return lowered(f, shaped(8, dtype="i4"), *([table] if mended else []))


def test_a_captured_array():
    finding = check(captured, "large-constant", "asarray", "as an argument")
    assert finding.cost.bytes == 8 << 20


def smoothed(mended):
    terrain = np.linspace(0, 1, 4 * 56 * 56, dtype="f4").reshape(4, 56, 56)

    def f(x, given=terrain):
        return x * lax.reduce_window(given, 0.0, lax.add, (1, 5, 5), (1, 1, 1), "SAME")

    return lowered(f, shaped(4, 56, 56), *([terrain] if mended else []))


def test_work_on_a_constant():
    check(smoothed, "large-constant", "reduce_window", "folds its reduce-window")
