"""The tiers agree, and the engine chooses between them as it should."""

import gc
import itertools
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hlokit
from hlokit.backends.builtin.backend import BuiltinBackend
from hlokit.backends.builtin.native import callbacks, payoff, runtime
from support.comparators import BY_TABLE, EXPANDED, sort_of
from support.kernels import scalar_computation
from support.random_modules import random_module
from support.tiers import assert_tiers_agree, entry, in_tier, of_operands

STATE = "(s32[], s32[9])"
X = np.arange(9, dtype=np.int32)[::-1]


def counting_loop(count, last="copy(sum)"):
    start = f"s = {STATE} parameter(0)\n i = s32[] get-tuple-element(s), index=0"
    return entry(
        "x = s32[9] parameter(0)",
        "zero = s32[] constant(0)",
        f"s = {STATE} tuple(zero, x)",
        f"loop = {STATE} while(s), condition=test, body=body",
        "result = s32[9] get-tuple-element(loop), index=1",
        before=f"""
        test {{ {start}
          n = s32[] constant({count})
          ROOT c = pred[] compare(i, n), direction=LT
        }}
        body {{ {start}
          x = s32[9] get-tuple-element(s), index=1
          one = s32[] constant(1)
          ones = s32[9] broadcast(one), dimensions={{}}
          next = s32[] add(i, one)
          steps = s32[9] broadcast(next), dimensions={{}}
          twice = s32[9] add(x, steps)
          sum = s32[9] add(twice, steps)
          y = s32[9] {last}
          ROOT t = {STATE} tuple(next, y)
        }}""",
    )


IN_NUMPY = "power(sum, ones)"


@pytest.fixture(autouse=True)
def no_callbacks(monkeypatch):
    monkeypatch.setattr(callbacks, "_MOST_ELEMENTS", 0)


def test_the_tiers_agree_on_generated_modules(compiled):
    counts = []

    @settings(
        max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
    )
    @given(st.randoms(use_true_random=True), st.integers(1, 20), st.booleans())
    def agree(random, steps, is_large):
        options = {"sizes": (1, 3, 16, 64, 100, 257)} if is_large else {}
        module, arguments = random_module(random, steps, **options)
        assert_tiers_agree(module, *arguments, compiles=None)
        counts.append(len(compiled))

    agree()
    assert len(set(counts)) > 30  # a few of the shortest have nothing to compile


def test_the_switch_forces_either_tier(compiled, monkeypatch):
    module = hlokit.parse(counting_loop(3))
    monkeypatch.setenv("HLOKIT_TIER", "numpy")
    hlokit.compile(module)(X)
    assert not compiled
    monkeypatch.setenv("HLOKIT_TIER", "native")
    hlokit.run(module, X)
    assert len(compiled) == 1


def test_a_short_run_never_loads_llvm():
    code = (
        "import sys, hlokit; module = hlokit.parse(sys.argv[1]);"
        "backend = hlokit.BuiltinBackend(tier='auto');"
        "hlokit.run(module, *hlokit.fake_arguments(module), backend=backend);"
        "sys.exit('llvmlite' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, counting_loop(0)]).returncode == 0


def test_a_long_loop_is_compiled_in_the_middle(compiled):
    count = 30_000_000
    result = in_tier("auto", counting_loop(count), X)
    assert len(compiled) == 1
    np.testing.assert_array_equal(result, (X + np.int64(count * (count + 1))).astype(np.int32))


def test_the_choice_of_tier_depends_on_no_clock_and_no_earlier_run(compiled, monkeypatch):
    def choices():
        counts = []
        for count in (30, 1000, 30_000):
            compiled.clear()
            in_tier("auto", counting_loop(count), X)
            counts.append(len(compiled))
        return counts

    assert choices() == [0, 0, 1]
    for clock in ("perf_counter", "thread_time", "process_time", "monotonic"):
        monkeypatch.setattr(time, clock, itertools.count(step=100.0).__next__)
    assert choices() == [0, 0, 1]


def test_a_hot_loop_that_must_stay_in_numpy_gets_native_regions(compiled, monkeypatch):
    monkeypatch.setattr(payoff.Heat, "is_hot", lambda self, iteration, state: iteration > 3)
    monkeypatch.setattr(payoff, "_A_NATIVE_CALL", 0)
    result = in_tier("auto", counting_loop(20, IN_NUMPY), X)
    assert compiled
    np.testing.assert_array_equal(result, X + 20 * 21)


def test_compile_leaves_nothing_for_the_first_call(compiled):
    module = hlokit.parse(counting_loop(20, IN_NUMPY))
    executable = hlokit.compile(module, BuiltinBackend(tier="native"))
    ahead = len(compiled)
    np.testing.assert_array_equal(executable(X), X + 20 * 21)
    assert len(compiled) == ahead > 0


def test_an_observer_sees_the_same_in_either_tier():
    seen = {"numpy": [], "native": []}
    for tier, names in seen.items():
        in_tier(
            tier,
            counting_loop(3),
            X,
            compiles=False,
            observer=lambda each, *_, to=names: to.append(each.name),
        )
    assert seen["native"] == seen["numpy"]
    assert seen["native"].count("sum") == 3


def test_what_an_observer_does_not_want_is_still_compiled(compiled):
    class OfTheResult(hlokit.Observer):
        def wants(self, instruction):
            return instruction.name == "result"

        def __call__(self, instruction, operands, result):
            self.result = result

    in_tier("native", counting_loop(3), X, observer=(observer := OfTheResult()))
    assert len(compiled) == 1
    np.testing.assert_array_equal(observer.result, X + 12)


def test_without_llvm_numpy_runs_everything(monkeypatch):
    def refuse(text, **options):
        raise OSError("no executable memory")

    monkeypatch.setattr(runtime, "compile_region", refuse)
    module = hlokit.parse(counting_loop(3))
    with pytest.warns(hlokit.HloWarning, match="no executable memory; NumPy runs it"):
        executable = hlokit.compile(module, BuiltinBackend(tier="auto"))
    np.testing.assert_array_equal(executable(X), X + 12)
    with pytest.raises(hlokit.RunError, match="no executable memory"):
        in_tier("native", module, X)


def test_a_chain_of_any_length_is_compiled_without_recursion():
    links = [f"x{at + 1} = s32[9] {'not' if at % 2 else 'negate'}(x{at})" for at in range(7000)]
    assert_tiers_agree(entry("x0 = s32[9] parameter(0)", *links), X)


def test_async_work_does_not_split_a_region(compiled):
    module = entry(
        "x = s32[9] parameter(0)",
        "start = ((s32[9]), s32[9], s32[]) async-start(x), calls=work",
        "copying = (s32[9], s32[9], u32[]) copy-start(x)",
        "copied = s32[9] copy-done(copying)",
        "y = s32[9] not(copied)",
        "done = s32[9] async-done(start)",
        "z = s32[9] add(y, done)",
        before="work { x = s32[9] parameter(0)\n ROOT y = s32[9] negate(x) }",
    )
    np.testing.assert_array_equal(assert_tiers_agree(module, X), ~X - X)
    assert len(compiled) == 1


def test_a_comparator_that_numpy_would_call_for_each_pair_is_compiled(compiled):
    x, places = np.arange(3000, dtype=np.float32) % 8, np.arange(3000, dtype=np.int32)
    in_tier("auto", sort_of(x.shape, 0, EXPANDED), x, places)
    assert not compiled
    _, order = in_tier("auto", sort_of(x.shape, 0, BY_TABLE), x, places)
    assert len(compiled) == 1
    keys = np.array([5, 2, 7, 2, 0, 9, 1, 5])[places % 8]
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))


def test_a_scatter_whose_updates_must_go_in_turn_is_compiled(compiled):
    operands = np.zeros(1, np.int32), np.zeros(100_000, np.int32), np.arange(100_000, dtype="i4")
    line = (
        "s32[1] scatter(p0, p1, p2), update_window_dims={}, inserted_window_dims={0}, "
        "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=f"
    )
    before = scalar_computation("f", ["s32"] * 2, "r = s32[] subtract(b, a)")
    assert in_tier("auto", of_operands(line, *operands, before=before), *operands) == 50_000
    assert len(compiled) == 1


@pytest.fixture
def hastes(monkeypatch):
    """For each time that LLVM is asked for code, whether that was to be made quickly."""
    asked, compile_region, is_hot = [], runtime.compile_region, payoff.Heat.is_hot

    def recording(text, *, quickly):
        asked.append(quickly)
        return compile_region(text, quickly=quickly)

    monkeypatch.setattr(runtime, "compile_region", recording)
    monkeypatch.setattr(payoff.Heat, "is_hot", lambda self, *given: is_hot(self, *given) or True)
    monkeypatch.setattr(payoff, "_LOADING_LLVM", -1)  # so that it looks for a counter at once
    return asked


@pytest.mark.parametrize(("count", "quickly"), [(1000, True), (30_000_000, False)])
def test_a_loop_is_optimized_only_if_it_is_long(hastes, count, quickly):
    result = in_tier("auto", counting_loop(count), X)
    assert hastes == [quickly]
    np.testing.assert_array_equal(result, (X + np.int64(count * (count + 1))).astype(np.int32))


def test_code_that_keeps_being_called_is_optimized_after_all(hastes, monkeypatch):
    monkeypatch.setattr(payoff, "patience", lambda lines, work: 1e-12)
    monkeypatch.setattr(payoff, "_A_NATIVE_CALL", 0)
    result = in_tier("auto", counting_loop(20, IN_NUMPY), X)
    assert hastes.count(True) == hastes.count(False) > 0
    np.testing.assert_array_equal(result, X + 20 * 21)


@pytest.mark.parametrize("devices", [1, 2])
def test_scratch_memory_goes_without_a_garbage_collection(devices):
    module = hlokit.parse(
        f"""HloModule m, replica_count={devices}
        ENTRY e {{ x = f32[512,512] parameter(0)
          kept = f32[512,512] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
          ROOT y = f32[] dot(kept, x), lhs_contracting_dims={{0,1}}, rhs_contracting_dims={{1,0}}
        }}"""
    )
    x, native = np.ones((512, 512), np.float32), BuiltinBackend(tier="native")
    run, given = (hlokit.run, x) if devices == 1 else (hlokit.run_devices, [[x], [x]])
    run(module, given, backend=native)  # for the imports
    gc.disable()
    tracemalloc.start()
    try:
        run(module, given, backend=native)
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < x.nbytes <= peak
