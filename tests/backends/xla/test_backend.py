import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import hlokit
from hlokit import TOKEN, RunOptions, XlaBackend
from support.kernels import ARRAY_TYPES

pytest.importorskip("jaxlib")

DIVIDING = """
ENTRY main {
  x = f32[] parameter(0)
  three = f32[] constant(3)
  ROOT third = f32[] divide(x, three)
}"""
# As XLA:CPU would leave it, had it not made a multiplication of it.
DIVIDING_FINISHED = """
HloModule finished, is_scheduled=true, entry_computation_layout={(f32[])->f32[]}
fused {
  param_0.1 = f32[] parameter(0)
  three = f32[] constant(3)
  ROOT third = f32[] divide(param_0.1, three)
}
ENTRY main {
  p = f32[] parameter(0)
  ROOT f = f32[] fusion(p), kind=kLoop, calls=fused
}"""
BY_HAND = DIVIDING_FINISHED.replace("param_0.1", "x")
LAYOUTS = """
ENTRY main {
  p = (f32[2,3,4]{0,2,1}, token[]) parameter(0)
  x = f32[2,3,4]{0,2,1} get-tuple-element(p), index=0
  t = token[] get-tuple-element(p), index=1
  flat = f32[24]{0} bitcast(x)
  a = f32[24]{0} copy(flat)
  b = f32[2,3,4]{1,0,2} copy(x)
  inner = (f32[2,3,4]{1,0,2}, token[]) tuple(b, t)
  ROOT r = (f32[24]{0}, (f32[2,3,4]{1,0,2}, token[])) tuple(a, inner)
}"""


def run(text, *arguments, options=None, **settings):
    backend = XlaBackend(**settings)
    return hlokit.run(hlokit.parse(text), *arguments, backend=backend, options=options)


@pytest.mark.parametrize(
    ("text", "passes", "simplified"),
    [
        (DIVIDING, "auto", True),
        (DIVIDING, "required", False),
        (DIVIDING_FINISHED, "auto", False),
        (DIVIDING_FINISHED, "all", True),
        (BY_HAND, "required", False),
    ],
)
def test_which_passes_run(text, passes, simplified):
    five, three = np.float32([5, 3])
    with warnings.catch_warnings(action="error"):
        result = run(text, five, passes=passes)
    assert five * (1 / three) != five / three
    assert result == (five * (1 / three) if simplified else five / three)


@pytest.mark.parametrize(
    "text",
    [
        BY_HAND,
        DIVIDING_FINISHED.replace(", entry_computation_layout={(f32[])->f32[]}", ""),
        DIVIDING_FINISHED.replace("true", 'true, frontend_attributes={fingerprint_before_lhs="0"}'),
        "HloModule m, is_scheduled=true" + DIVIDING,
    ],
)
def test_what_xla_cpu_did_not_optimize_gets_all_passes(text):
    with pytest.warns(hlokit.HloWarning, match="anew"):
        assert run(text, np.float32(5)) == np.float32(5) * (1 / np.float32(3))


@pytest.mark.parametrize("header", ["HloModule m", "HloModule m, is_scheduled=true"])
def test_layouts_tuples_and_tokens(header):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    with warnings.catch_warnings(action="error"):
        flat, (same, token) = run(header + LAYOUTS, (x, TOKEN), passes="required")
    np.testing.assert_array_equal(flat, x.transpose(1, 2, 0).ravel())
    np.testing.assert_array_equal(same, x)
    assert token is TOKEN
    assert same.flags.c_contiguous and same.flags.writeable


@pytest.mark.parametrize("header", ["HloModule m", "HloModule m, is_scheduled=true"])
def test_every_element_type(header):
    types = [each for each in ARRAY_TYPES if each.bits not in (1, 6)]
    packed = {each: f":E({each.bits})" * (each.bits < 8) for each in types}
    shapes = [f"{each}[2,3]{{1,0{packed[each]}}}" for each in types]
    lines = [
        f"p{at} = {shape} parameter({at})\nc{at} = {shape} copy(p{at})"
        for at, shape in enumerate(shapes)
    ]
    root = (
        f"ROOT r = ({', '.join(shapes)}) tuple({', '.join(f'c{at}' for at in range(len(types)))})"
    )
    given = [np.array([[1, 0, 1], [1, 1, 0]]).astype(each.dtype) for each in types]
    results = run("\n".join([header, "ENTRY main {", *lines, root, "}"]), *given, passes="required")
    assert [(each.dtype, each.tobytes()) for each in results] == [
        (each.dtype, each.tobytes()) for each in given
    ]


def test_dynamic_arrays_keep_their_sizes():
    text = "ENTRY e { x = f32[<=5,2] parameter(0)  ROOT n = f32[<=5,2] negate(x) }"
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.testing.assert_array_equal(run(text, x), -x)


def test_results_with_one_array_or_none():
    assert run("ENTRY e { c = s32[] constant(3)  ROOT t = (s32[]) tuple(c) }") == (3,)
    assert run("ENTRY e { ROOT t = () tuple() }") == ()
    assert run("ENTRY e { ROOT t = token[] after-all() }") is TOKEN


UPDATE = """
HloModule m, is_scheduled=true%s
fused {
  a = f32[3] parameter(0)
  u = f32[1] constant({9})
  i = s32[] constant(1)
  ROOT d = f32[3] dynamic-update-slice(a, u, i)
}
ENTRY main {
  p = f32[3] parameter(0)
  ROOT f = f32[3] fusion(p), kind=kLoop, calls=fused
}"""


def test_a_donated_parameter_leaves_the_argument_alone():
    module = hlokit.parse(UPDATE % ", input_output_alias={ {}: (0, {}, may-alias) }")
    with warnings.catch_warnings(action="error"):
        compiled = hlokit.compile(module, XlaBackend(passes="required"))
    x = np.zeros(3, np.float32)
    assert compiled(x).tolist() == compiled(x).tolist() == [0, 9, 0]
    assert not x.any()


def test_a_module_that_lacks_a_copy_is_scheduled_anew():
    with pytest.warns(hlokit.HloWarning, match="'f' lacks a copy"):
        assert run(UPDATE % "", np.zeros(3, np.float32)).tolist() == [0, 9, 0]


def test_lapack_targets_run():
    text = """ENTRY e {
      a = f32[2,2]{0,1} parameter(0)
      ROOT c = (f32[2,2]{0,1}, s32[]) custom-call(a), custom_call_target="lapack_spotrf_ffi",
        operand_layout_constraints={f32[2,2]{0,1}}, output_to_operand_aliasing={{0}: (0, {})},
        api_version=API_VERSION_TYPED_FFI, backend_config={uplo = 76 : ui8}
    }"""
    factor, info = run(text, np.float32([[4, 2], [2, 10]]))
    assert np.tril(factor).tolist() == [[2, 0], [1, 3]]
    assert info == 0


def test_xla_s_own_message_is_passed_on():
    text = 'ENTRY e { ROOT c = f32[] custom-call(), custom_call_target="nowhere" }'
    with pytest.raises(hlokit.RunError, match=r"while compiling .*nowhere") as caught:
        run(text)
    assert not isinstance(caught.value, hlokit.XlaCrashError)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("t = token[] after-all()  i = (f32[], token[]) infeed(t)", {}, "infeed"),
        ("c = f32[] constant(0)", {"observer": print}, "observer"),
        ("c = f32[] constant(0)", {"max_memory": 1}, "limit is 1"),
        (
            "c = f32[] constant(0)  r = f32[] rng(c, c), distribution=rng_normal",
            {"seed": 1},
            "seed",
        ),
        ('c = f32[] custom-call(), custom_call_target="xla_ffi_python_cpu_callback"', {}, "Python"),
        ('p = opaque[] custom-call(), custom_call_target="f"', {}, "cannot be passed"),
    ],
)
def test_refusals(body, options, message):
    with pytest.raises(hlokit.RunError, match=message):
        run(f"ENTRY e {{ {body} }}", options=RunOptions(**options))


@pytest.mark.parametrize(
    "settings",
    [
        {"passes": "some"},
        {"threads": 0},
        {"coordinator": "127.0.0.1:1"},
        {"coordinator": "127.0.0.1", "num_processes": 2, "process_id": 0},
        {"coordinator": "127.0.0.1:1", "num_processes": 2, "process_id": 2},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(hlokit.HloError):
        XlaBackend(**settings)


ALL_REDUCE = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }
ENTRY e {
  x = f32[2] parameter(0)
  ROOT r = f32[2] all-reduce(x), to_apply=sum, %s
}"""
BY_PARTITION = "channel_id=1, use_global_device_ids=true, replica_groups={{0,2},{1,3}}"


@pytest.mark.parametrize(
    ("groups", "replicas", "expected"),
    [("replica_groups={}", 4, [6] * 4), ("replica_groups={}", 2, [2, 4] * 2)]
    + [(BY_PARTITION, replicas, [2, 4] * 2) for replicas in (1, 2)],
)
def test_each_device_has_its_own_arguments(groups, replicas, expected):
    arguments = [[np.full(2, at, np.float32)] for at in range(4)]
    module = hlokit.parse(ALL_REDUCE % groups)
    results = hlokit.run_devices(module, arguments, "xla", None, replicas, 4 // replicas)
    assert [each.tolist() for each in results] == [[each] * 2 for each in expected]


def test_a_module_dumped_before_partitioning_takes_whole_arrays():
    text = """HloModule m, num_partitions=4
    ENTRY e {
      x = f32[4,6] parameter(0), sharding={devices=[2,2]<=[2,2]T(1,0)}
      ROOT t = f32[6,4] transpose(x), dimensions={1,0}, sharding={devices=[1,4]<=[4]}
    }"""
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    np.testing.assert_array_equal(run(text, x), x.T)


def test_shards_may_be_uneven():
    text = """HloModule m, num_partitions=4
    ENTRY e {
      x = f32[7] parameter(0), sharding={devices=[4]<=[4]}
      ROOT t = f32[7] reverse(x), dimensions={0}, sharding={devices=[4]<=[4]}
    }"""
    x = np.arange(7, dtype=np.float32)
    np.testing.assert_array_equal(run(text, x), x[::-1])


def test_a_result_may_be_on_one_device():
    text = """HloModule m, num_partitions=4
    ENTRY e {
      x = f32[4] parameter(0), sharding={maximal device=2}
      ROOT n = f32[4] negate(x), sharding={maximal device=2}
    }"""
    assert run(text, [1, 2, 3, 4]).tolist() == [-1, -2, -3, -4]


def test_flags_reach_xla_and_the_caller_s_jax_is_untouched(tmp_path):
    script = f"""
import os, sys, hlokit
before = dict(os.environ)
backend = hlokit.XlaBackend(flags=["--xla_dump_hlo_as_proto"], threads=1)
hlokit.run(hlokit.parse({DIVIDING!r}), 1.0, backend=backend)
assert "jax" not in sys.modules and "jaxlib" not in sys.modules and os.environ == before
"""
    environment = {**os.environ, "XLA_FLAGS": "--xla_dump_to=dump"}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
    assert list(tmp_path.glob("dump/*.hlo.pb"))


def test_a_bitcast_follows_tiles():
    text = """ENTRY e {
      x = s32[2,3]{1,0:T(2,2)} parameter(0)
      ROOT y = s32[8]{0:T(4)} bitcast(x)
    }"""
    assert run(text, np.int32([[1, 2, 3], [4, 5, 6]])).tolist() == [1, 2, 4, 5, 3, 0, 6, 0]


def test_a_gpu_s_convolutions_and_linear_algebra_run_on_the_cpu():
    module = hlokit.parse("""ENTRY main {
      dy = f32[1,1,3] constant({{{1, 2, 3}}})
      w = f32[1,1,2] constant({{{10, 1}}})
      marked = f32[1,1,4] convolution(dy, w), window={size=2 pad=1_1}, dim_labels=bf0_io0->bf0,
        convolution_kind=dgrad
      called = (f32[1,1,4], u8[0]) custom-call(dy, w), window={size=2}, dim_labels=bf0_oi0->bf0,
        custom_call_target="__cudnn$convBackwardInput"
      a = f32[2,2]{0,1} constant({{1, 2}, {4, 4}})
      lu = (f32[2,2]{0,1}, s32[2], s32[]) custom-call(a), custom_call_target="cusolver_getrf_ffi"
      ROOT all = tuple(marked, called, lu)
    }""")
    marked, (called, _), (lu, pivots, _) = hlokit.run(module, backend="xla")
    assert marked.tolist() == called.tolist() == [[[10, 21, 32, 3]]]
    assert (lu.tolist(), pivots.tolist()) == ([[4, 4], [0.25, 1]], [2, 2])


@pytest.mark.parametrize(
    ("start", "done", "expected"),
    [
        ("((s32[2]), s32[2], u32[]) call-start(c), to_apply=square", "call-done", [4, 9]),
        (
            "((s32[2]), s32[2], u32[]) fusion-start(c), kind=kLoop, calls=square",
            "fusion-done",
            [4, 9],
        ),
        ("((s32[2]), s32[2], u32[]) negate-start(c)", "negate-done", [-2, -3]),
        ("(s32[2], s32[2], u32[]) copy-start(c)", "copy-done", [2, 3]),
        ("(s32[2], s32[2]) all-gather-start(c), dimensions={0}", "all-gather-done", [2, 3]),
    ],
)
def test_async_work_runs(start, done, expected):
    text = f"""square {{
        x = s32[2] parameter(0)
        ROOT y = s32[2] multiply(x, x)
    }}
    ENTRY main {{
        c = s32[2] constant({{2, 3}})
        begun = {start}
        meanwhile = s32[2] negate(c), control-predecessors={{begun}}
        ROOT ended = s32[2] {done}(begun), control-predecessors={{meanwhile}}
    }}"""
    assert run(text).tolist() == expected


def test_a_tpu_s_markers_and_meshes_run_on_the_cpu():
    module = hlokit.parse("""HloModule m, num_partitions=2
    add { a = s32[] parameter(0)
      b = s32[] parameter(1)
      ROOT c = s32[] add(a, b) }
    ENTRY main {
      x = s32[1]{0:T(128)} parameter(0)
      y = s32[1]{0:T(128)} custom-call(x), custom_call_target="AssumeGatherIndicesInBound",
        operand_layout_constraints={s32[1]{0:T(128)}}
      sum = s32[1] all-reduce(y), channel_id=1, use_global_device_ids=true, to_apply=add,
        replica_groups=mesh['a'=2] {'a'}
      again = s32[1] all-reduce(sum), channel_id=2, use_global_device_ids=true, to_apply=add,
        replica_groups=mesh['b'=2] {'b'}
      room = s32[2]{0:T(128)S(1)} custom-call(), custom_call_target="AllocateBuffer"
      zero = s32[] constant(0)
      ROOT filled = s32[2] dynamic-update-slice(room, again, zero)
    }""")
    results = hlokit.run_devices(module, [[np.int32([1])], [np.int32([2])]], backend="xla")
    assert [each[0] for each in results] == [6, 6]


def test_a_combined_all_reduce_runs():
    module = hlokit.parse("""HloModule m, num_partitions=2
    add { a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] add(a, b) }
    ENTRY main {
      x = f32[2] constant({1, 2})
      y = f32[] constant(3)
      ROOT both = (bf16[2], f32[]) all-reduce(x, y), channel_id=1, replica_groups={{0,1}},
        use_global_device_ids=true, to_apply=add
    }""")
    results = hlokit.run_devices(module, [[], []], backend="xla")
    assert [(x.tolist(), y.tolist()) for x, y in results] == [([2, 4], 6)] * 2
