import ml_dtypes
import numpy as np
import pytest

import hlokit
from hlokit.backends.builtin import ownership
from hlokit.debug import precision
from support.running import counting_loop

BF16 = ml_dtypes.bfloat16
SAMPLES = np.random.default_rng(0).normal(30, 1, (16, 64)).astype(BF16)


def at(scope, line=1):
    return f'metadata={{op_name="jit(f)/{scope}/op" source_file="m.py" source_line={line}}}'


ADD = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }"
VARIANCE = f"""
  x = bf16[16,64] parameter(0)
  wide = f32[16,64] convert(x), {at("norm/variance")}
  zero = f32[] constant(0)
  n = f32[16] broadcast(f32[] constant(64)), dimensions={{}}
  squares = f32[16,64] multiply(wide, wide), {at("norm/variance")}
  sum = f32[16] reduce(wide, zero), dimensions={{1}}, to_apply=add, {at("norm/variance")}
  sum2 = f32[16] reduce(squares, zero), dimensions={{1}}, to_apply=add, {at("norm/variance")}
  m = f32[16] divide(sum, n), {at("norm/variance")}
  m2 = f32[16] divide(sum2, n), {at("norm/variance")}
  mean = bf16[16] convert(m), {at("norm/variance")}
  mean2 = bf16[16] convert(m2), {at("norm/variance", 2)}
  square = bf16[16] multiply(mean, mean), {at("norm/variance", 2)}
  variance = bf16[16] subtract(mean2, square), {at("norm/variance", 2)}
  twice = bf16[16] multiply(variance, variance), {at("after", 3)}
  cube = bf16[16] multiply(variance, twice), {at("after", 3)}
  ROOT out = bf16[16] negate(cube), {at("after", 3)}
"""
PLAIN = f"{ADD} ENTRY main {{ {VARIANCE} }}"


def called(root):
    return f"{ADD} inner {{ {VARIANCE} }} ENTRY main {{ p = bf16[16,64] parameter(0) {root} }}"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        called("ROOT r = bf16[16] fusion(p), kind=kLoop, calls=inner"),
        called("ROOT r = bf16[16] call(p), to_apply=inner"),
        called(
            "ROOT r = bf16[16] conditional(s32[] constant(7), p, p), "
            "branch_computations={inner, inner}"
        ),
    ],
)
def test_a_variance_by_cancellation_is_ranked_first(text):
    report = precision(hlokit.parse(text), SAMPLES, keep={"variance": "f32"})
    first, second = report.scopes
    assert (first.scope, first.worst.instruction.name) == ("norm/variance", "variance")
    assert first.error_in == 0 and first.added == pytest.approx(first.error_out) and first.added > 1
    # What follows has a larger error, but was handed it.
    assert second.error_in == first.error_out < second.error_out
    assert second.added < 0.01
    (output,) = report.outputs
    assert output.error == pytest.approx(second.error_out)
    assert 1e-3 < output.kept_error < 0.02


def test_the_errors_are_those_that_numpy_gives():
    module = hlokit.parse(PLAIN)
    report = precision(hlokit.Snapshot(module, (SAMPLES,)))
    x = SAMPLES.astype(np.float64)
    mean, mean2 = x.mean(1).astype(BF16), (x * x).mean(1).astype(BF16)
    error = np.linalg.norm((mean2 - mean * mean).astype(float) - x.var(1))
    loss = report.instructions[module.instruction("variance")]
    assert loss.error_out == pytest.approx(error / np.linalg.norm(x.var(1)))


@pytest.mark.parametrize(("by", "first"), [("line", "m.py:2"), ("instruction", "variance")])
def test_other_rankings(by, first):
    first_loss, second, *_ = precision(hlokit.parse(PLAIN), SAMPLES, by=by).scopes
    assert first_loss.scope == first
    assert first_loss.added > 50 * second.added


def test_keeping_another_scope_does_not_help():
    module = hlokit.parse(PLAIN)
    (output,) = precision(module, SAMPLES, keep={"after": "f64"}).outputs
    assert output.kept_error == pytest.approx(output.error, rel=0.05)
    with pytest.raises(hlokit.HloError, match=r"no scope.*did you mean 'variance'"):
        precision(module, SAMPLES, keep={"varaince": "f32"})


def test_a_shared_function_counts_for_each_scope_that_calls_it():
    module = hlokit.parse(f"""
    shift {{
      x = bf16[16,64] parameter(0)
      by = bf16[16,64] broadcast(bf16[] parameter(1)), dimensions={{}}
      up = bf16[16,64] add(x, by), metadata={{op_name="add"}}
      ROOT down = bf16[16,64] subtract(up, by), metadata={{op_name="sub"}}
    }}
    ENTRY main {{
      p = bf16[16,64] parameter(0)
      near = bf16[16,64] call(p, bf16[] constant(100)), to_apply=shift, {at("near")}
      far = bf16[16,64] call(p, bf16[] constant(1000)), to_apply=shift, {at("far")}
      ROOT both = (bf16[16,64], bf16[16,64]) tuple(near, far)
    }}""")
    report = precision(module, SAMPLES, keep={"far": "f32"})
    assert [each.scope for each in report.scopes] == ["far", "near"]
    near, far = report.outputs
    assert near.kept_error == near.error > 0 == far.kept_error


LOOP = f"""
test {{
  s = (bf16[], s32[]) parameter(0)
  i = s32[] get-tuple-element(s), index=1
  ROOT more = pred[] compare(i, s32[] constant(400)), direction=LT
}}
step {{
  t = (bf16[], s32[]) parameter(0)
  total = bf16[] get-tuple-element(t), index=0
  count = s32[] get-tuple-element(t), index=1
  next = bf16[] add(total, bf16[] constant(1)), {at("while/body/accumulate")}
  ROOT u = (bf16[], s32[]) tuple(bf16[] copy(next), s32[] add(count, s32[] constant(1)))
}}
ENTRY main {{
  start = (bf16[], s32[]) tuple(bf16[] constant(0), s32[] constant(0))
  ROOT loop = (bf16[], s32[]) while(start), condition=test, body=step
}}"""


def test_error_builds_up_over_a_loop():
    report = precision(hlokit.parse(LOOP), keep={"accumulate": "f32"})
    (loss,) = report.scopes
    assert loss.scope == "accumulate"
    assert loss.added == loss.error_out == pytest.approx(1 - 256 / 400)  # 256 + 1 is 256 in bf16
    assert (report.outputs[0].kept_error, report.outputs[1].error) == (0, 0)


def test_overflow_and_flush_are_counted_where_they_happen():
    module = hlokit.parse(f"""ENTRY main {{
      x = f16[5] parameter(0)
      square = f16[5] multiply(x, x), {at("square")}
      ROOT twice = f16[5] add(square, square), {at("twice")}
    }}""")
    square, twice = precision(module, [300, 400, 1e-4, 0, np.inf]).scopes
    assert (square.scope, square.added, square.overflows, square.flushed) == (
        "square",
        np.inf,
        2,
        1,
    )
    assert (twice.added, twice.error_in, twice.overflows, twice.flushed) == (0, np.inf, 0, 0)


def test_a_value_whose_truth_is_zero_is_not_ranked():
    module = hlokit.parse(f"""ENTRY main {{
      x = f32[64] parameter(0)
      y = f32[64] parameter(1)
      sum = f32[64] add(x, y), {at("zero")}
      less = f32[64] subtract(sum, x), {at("zero")}
      ROOT nothing = f32[64] subtract(less, y), {at("zero")}
    }}""")
    report = precision(module, *np.random.default_rng(0).normal(size=(2, 64)).astype(np.float32))
    assert (report.scopes[0].added, report.scopes[0].noise, report.outputs[0].noise) == (0, 1, True)


@pytest.mark.parametrize(
    "product",
    [
        "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        """custom-call(x, x), custom_call_target="__cublas$gemm", backend_config={"alpha_real":1,
        "dot_dimension_numbers":{"lhs_contracting_dimensions":[1],"rhs_contracting_dimensions":[0]}}
        """,
    ],
)
def test_emulated_rounding_is_charged_to_the_product(product):
    module = hlokit.parse(f"""ENTRY main {{
      x = f32[32,32] parameter(0)
      y = f32[32,32] {product}, {at("dense")}
      ROOT z = f32[32,32] multiply(y, y), {at("after")}
    }}""")
    (x,) = hlokit.fake_arguments(module)
    assert precision(module, x).scopes[0].added < 1e-6
    report = precision(module, x, emulate="tpu", keep={"dense": "f32"})
    assert report.scopes[0].worst.instruction is module.instruction("y")
    assert 1e-3 < report.scopes[0].added < 1e-2
    assert report.outputs[0].kept_error < 1e-6 < 1e-3 < report.outputs[0].error


def test_async_work_passes_its_error_on():
    text = called(
        "s = ((bf16[16,64]), bf16[16]) async-start(p), calls=work ROOT r = bf16[16] async-done(s)"
    ).replace(
        "ENTRY",
        "work { w = bf16[16,64] parameter(0) ROOT v = bf16[16] call(w), to_apply=inner } ENTRY",
    )
    report = precision(hlokit.parse(text), SAMPLES)
    assert report.scopes[0].added == pytest.approx(report.outputs[0].error)


def test_a_loss_of_every_digit_is_not_taken_for_noise():
    module = hlokit.parse(f"""ENTRY main {{
      x = bf16[] parameter(0)
      up = bf16[] add(x, bf16[] constant(1024)), {at("lossy")}
      down = bf16[] subtract(up, bf16[] constant(1024)), {at("lossy")}
      safe = bf16[] add(down, bf16[] constant(1e-9)), {at("lossy")}
      ROOT inverse = bf16[] divide(bf16[] constant(1), safe), {at("lossy")}
    }}""")
    report = precision(module, 1)
    assert report.scopes[0].added == pytest.approx(1e9, rel=0.01)
    assert (report.scopes[0].noise, report.outputs[0].noise) == (0, False)


def test_a_compilers_own_converts_count_for_the_op_whose_result_they_round():
    module = hlokit.parse(f"""
    first {{
      a = f32[16,64] convert(bf16[16,64] parameter(0))
      big = f32[16,64] broadcast(f32[] constant(1000)), dimensions={{}}
      ROOT up = f32[16,64] add(a, big), {at("shift", 1)}
    }}
    second {{
      rounded = f32[16,64] convert(bf16[16,64] convert(f32[16,64] parameter(0)))
      same = f32[16,64] broadcast(f32[] constant(1000)), dimensions={{}}
      down = f32[16,64] subtract(rounded, same), {at("shift", 1)}
      ROOT out = f32[16,64] sqrt(down), {at("after", 2)}
    }}
    ENTRY main {{
      f = f32[16,64] fusion(bf16[16,64] parameter(0)), kind=kLoop, calls=first, {at("shift", 1)}
      ROOT g = f32[16,64] fusion(f), kind=kLoop, calls=second, {at("after", 2)}
    }}""")
    report = precision(module, SAMPLES, keep={"shift": "f32"})
    shift, after = report.scopes
    assert (shift.scope, shift.source, after.scope) == ("shift", "m.py:1", "after")
    assert after.added < 1e-6 < 0.01 < shift.added
    assert report.outputs[0].kept_error < 1e-6 < 0.01 < report.outputs[0].error


def test_huge_values_have_an_error():
    module = hlokit.parse("""ENTRY main {
      wide = f64[] convert(bf16[] convert(f32[] parameter(0)))
      ROOT huge = f64[] multiply(wide, f64[] constant(1e200))
    }""")
    assert precision(module, 257).outputs[0].error == pytest.approx(1 / 257)


def test_reduce_precision_adds_its_rounding():
    module = hlokit.parse(f"""ENTRY main {{
      x = f32[2] parameter(0)
      q = f32[2] reduce-precision(x), exponent_bits=5, mantissa_bits=2, {at("quantize")}
      ROOT y = f32[2] negate(q), {at("head")}
    }}""")
    report = precision(module, [1.125, 2.25], keep={"quantize": "f32"})
    assert [(x.scope, x.added) for x in report.scopes] == [
        ("quantize", pytest.approx(1 / 9)),
        ("head", 0),
    ]
    assert report.outputs[0][2:4] == (pytest.approx(1 / 9), 0)


@pytest.mark.parametrize(("by", "first"), [("scope", "index"), ("instruction", "i")])
def test_an_index_answers_for_what_it_fetches(by, first):
    module = hlokit.parse(f"""ENTRY main {{
      x = f32[] parameter(0)
      table = f32[300] parameter(1)
      h = bf16[] convert(x), {at("index")}
      i = s32[] convert(h), {at("index")}
      safe = s32[] maximum(i, s32[] constant(0)), {at("lookup")}
      row = f32[1] dynamic-slice(table, safe), dynamic_slice_sizes={{1}}, {at("lookup")}
      ROOT y = f32[1] negate(row), {at("head")}
    }}""")
    table = np.float32([1, 4] * 150)
    report = precision(module, 257, table, by=by)  # 257 is 256 in bf16
    assert (report.scopes[0].scope, report.scopes[0].added) == (first, 0.75)
    assert all(each.added < 0.01 for each in report.scopes[1:])
    assert precision(module, 255, table, by=by).scopes[0].added == 0


def test_a_stack_is_not_copied_for_each_row(monkeypatch):
    copies, is_exclusive = [], ownership._is_exclusive

    def counting(values, at):
        copies.extend([] if (alone := is_exclusive(values, at)) else [values[at].size])
        return alone

    monkeypatch.setattr(ownership, "_is_exclusive", counting)
    body = """row = bf16[1] dynamic-slice(x, i), dynamic_slice_sizes={1}  logs = log(row)
        next = bf16[100] call(x, logs, i), to_apply=put"""
    put = """put { a = bf16[100] parameter(0) b = bf16[1] parameter(1) c = s32[] parameter(2)
        ROOT d = bf16[100] dynamic-update-slice(a, b, c) }"""
    x = np.arange(2, 102).astype(BF16)
    report = precision(counting_loop("bf16[100]", body, 100, put), x)
    exact = np.log(x.astype(float))
    error = np.linalg.norm(np.log(x).astype(float) - exact) / np.linalg.norm(exact)
    assert report.scopes[0].added == pytest.approx(error)
    assert copies.count(100) < 10


def test_a_stack_of_noise_is_noise():
    body = """row = f32[1] dynamic-slice(x, i), dynamic_slice_sizes={1}  big = f32[1] constant({3})
        up = add(row, big)  down = subtract(up, big)  nothing = subtract(down, row)
        next = f32[8] dynamic-update-slice(x, nothing, i)"""
    x = np.random.default_rng(0).normal(size=8).astype(np.float32)
    assert precision(counting_loop("f32[8]", body, 8), x).outputs[0].noise


def test_an_output_with_no_finite_element_has_no_error_of_zero():
    module = hlokit.parse("HloModule m ENTRY e { x = bf16[4] parameter(0) y = bf16[4] log(x) }")
    report = precision(module, np.full(4, -1, BF16))
    assert np.isnan(report.outputs[0].error)
    assert "No error can be measured in 1 output" in str(report)
    assert precision(module, np.array([-1, 1, 1, 1], BF16)).outputs[0].error == 0
