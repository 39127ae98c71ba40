import json

import numpy as np
import pytest
from pytest import approx

import hlokit
from hlokit.analysis.measured import measurement
from hlokit.inspection import list_programs, stats
from support.dumps import plane, program, write_profile
from support.running import counting_loop, hlo

US = 1e-6
WHERE = 'metadata={op_name="jit(m)/Net/Layer/dot_general" source_file="net.py" source_line=7}'
PRODUCT = (
    f"next = f32[4,4] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {WHERE}"
)
LOOP = counting_loop("f32[4,4]", PRODUCT, 2)


def on(instruction, start, duration, kernel=None, number=3, **more):
    return (
        kernel or instruction,
        start,
        duration,
        {"hlo_op": instruction, "program_id": number, **more},
    )


def times(path, **choice):
    seen = measurement(hlokit.load(path, **choice))
    found = seen.steps | seen.callers if seen else {}
    return {each.name: round(time.seconds / US, 6) for each, time in found.items()}


@pytest.fixture
def cpu(tmp_path):
    """Two runs on each of two devices, of which one is slower. The loop has an event of its own."""
    lines = {
        f"thread {device}": [
            on(name, run + start, duration, device_ordinal=device)
            for run in (0, 100)
            for name, start, duration in (("loop", 0, 50), ("next", 1, slow), ("next", 25, slow))
        ]
        for device, slow in enumerate((10, 20))
    }
    lines["python"] = [("$train.py:3 step", 0, 500, {}), on("y", 300, 5, number=1)]
    modules = {1: hlokit.parse(program("jit_small")), 3: LOOP, 5: hlokit.parse(program("jit_idle"))}
    write_profile(
        tmp_path / "plugins/profile/2026_01_01/vm.xplane.pb", modules, plane("/host:CPU", lines)
    )
    return tmp_path


def test_a_profile_loads_as_a_dump_does(cpu):
    assert [each.module.name for each in hlokit.load_snapshots(cpu)] == [
        "jit_small",
        "m",
        "jit_idle",
    ]
    assert hlokit.load(cpu).name == "m"
    assert times(cpu, module="small") == {"y": 5}
    assert "did not run in this profile" in hlo("stats", cpu, "--module", "idle").stderr
    listed = [(each.calls, each.seconds) for each in list_programs(cpu)]
    assert listed == [(1, approx(5 * US)), (2, approx(100 * US)), (0, None)]


def test_times_are_the_mean_for_one_run_on_one_device(cpu):
    assert times(cpu) == {"next": 30, "loop": 50}
    measured = stats(hlokit.load(cpu)).measured
    assert (measured.runs, measured.devices, measured.seconds) == (2, 2, approx(50 * US))
    [cost] = measured.instructions.values()
    assert cost.flops_per_second == approx(2 * 128 / (30 * US))
    assert cost.bytes_per_second == approx(2 * 3 * 64 / (30 * US))
    assert measured.by_scope(1) == {"Net": cost}
    assert [(frame.line, each) for frame, each in measured.lines.items()] == [(7, cost)]


def test_stats_shows_the_times(cpu):
    report = json.loads(hlo("stats", cpu, "--json", "--by", "scope").stdout)
    for ranking in ("costliest", "lines", "scopes"):
        assert [(each["seconds"], each["flops"]) for each in report[ranking]] == [
            (approx(30 * US), 256)
        ]
    shown = hlo("stats", cpu).stdout
    assert "0.05 ms a run, the mean of 2 runs on each of 2 devices" in shown
    assert "100.0%  0.03 ms  8.533 M" in shown


def test_work_that_a_cpu_hands_to_other_threads_lasts_until_its_end(tmp_path):
    """The thread that finishes the product runs its user before it writes the end."""
    module = hlokit.parse("""ENTRY e { x = f32[4,4] parameter(0)
      d = f32[4,4] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT t = f32[4,4] tanh(d) }""")
    lines = {
        "caller": [on("d", 0, 2, _p=1), on("d", 400, 2, _p=3)],
        "worker": [
            event
            for run, link in ((0, 1), (400, 3))
            for event in (
                on("t", run + 300, 10, _p=link + 1),
                ("end: t", run + 309, 0, {"_c": link + 1}),
                ("end: d", run + 310, 1, {"_c": link}),
            )
        ],
    }
    path = write_profile(tmp_path / "a.xplane.pb", {3: module}, plane("/host:CPU", lines))
    assert times(path) == {"d": 300, "t": 10}
    measured = stats(path).measured
    assert (measured.runs, measured.seconds) == (2, approx(310 * US))
    assert "96.8%  0.3 ms" in " ".join(str(measured).split("\n")).replace("   ", "  ")
    assert [each["instruction"] for each in measured.to_json()["costliest"]] == ["d", "t"]


def test_a_branch_that_the_count_leaves_out_has_its_measured_work(tmp_path):
    module = hlokit.parse("""cheap { p = f32[8] parameter(0)  ROOT n = f32[8] negate(p) }
      dear { q = f32[8] parameter(0)  a = f32[8] add(q, q)  ROOT b = f32[8] add(a, a) }
      ENTRY e { c = pred[] parameter(0)  x = f32[8] parameter(1)
        ROOT r = f32[8] conditional(c, x, x), true_computation=cheap, false_computation=dear }""")
    events = plane("/host:CPU", {"thread": [on("n", 0, 4)]})
    path = write_profile(tmp_path / "a.xplane.pb", {3: module}, events)
    [cost] = stats(path).measured.instructions.values()
    assert (cost.executions, cost.flops, times(path)) == (1, 8, {"n": 4, "r": 4})


def test_a_gpus_kernels_count_and_their_launches_do_not(tmp_path):
    kernels = [
        on("next", run + start + at, duration, name, correlation_id=1)
        for run in (0, 100, 200)
        for start in (0, 40)
        for name, at, duration in (("fill", 0, 1), ("fill", 1, 1), ("gemm", 2, 8))
    ]
    host = plane("/host:CPU", {"thread": [on("next", 0, 999, "launch", correlation_id=1)]})
    device = plane("/device:GPU:0", {"Stream #1": kernels})
    path = write_profile(tmp_path / "a.xplane.pb", {3: LOOP}, device, host)
    assert times(path) == {"next": 20, "loop": 20}
    assert times(write_profile(path, {3: LOOP}, host)) == {}


def test_kernels_in_a_cuda_graph_go_by_their_names(tmp_path):
    module = hlokit.parse("""f { p = f32[2] parameter(0) ROOT n = f32[2] negate(p) }
      ENTRY e { x = f32[2] parameter(0)
        ROOT loop_fusion.1 = f32[2] fusion(x), kind=kLoop, calls=f }""")
    kernels = [on("command_buffer", 0, 4, "loop_fusion_1"), on("command_buffer", 4, 9, "gemm")]
    path = write_profile(
        tmp_path / "a.xplane.pb", {3: module}, plane("/device:GPU:0", {"S": kernels})
    )
    assert times(path) == {"loop_fusion.1": 4}
    assert "0.009 ms names no instruction" in hlo("stats", path).stdout


def test_a_tpus_last_compilation_is_the_one_that_ran_last(tmp_path):
    first, last = 2**64 - 5, 2**40
    modules = {n: hlokit.parse(program("jit_f", size)) for n, size in ((first, 2), (last, 3))}
    lines = {
        "XLA Ops": [
            ("%y = f32[2] sqrt(%x)", 0, 30, {"program_id": first}),
            ("%y = f32[3] sqrt(%x)", 50, 7, {"program_id": last}),
        ],
        "Async XLA Ops": [on("y", 0, 500, number=last)],
    }
    path = write_profile(tmp_path / "a.xplane.pb", modules, plane("/device:TPU:0", lines))
    assert times(path) == {"y": 7}


def test_a_profile_with_no_programs_or_cut_short(cpu, tmp_path):
    [file] = cpu.rglob("*.pb")
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(hlokit.ParseError, match="truncated"):
        hlokit.load(cpu)
    with pytest.raises(hlokit.ParseError, match="holds no HLO"):
        hlokit.load(write_profile(file, {}))


def test_a_profile_that_jax_records(tmp_path):
    jax = pytest.importorskip("jax")

    @jax.jit
    def profiled(x):
        return jax.lax.scan(lambda h, _: (jax.numpy.tanh(h @ x), None), x, length=3)[0]

    x = profiled(np.ones((128, 128), np.float32)).block_until_ready()
    with jax.profiler.trace(str(tmp_path)):
        for _ in range(4):
            profiled(x).block_until_ready()
    measured = stats(hlokit.load(tmp_path, module="profiled")).measured
    assert measured.runs == 4
    product = max(measured.instructions.values(), key=lambda each: each.flops)
    assert product.executions == 3 and product.flops >= 3 * 2 * 128**3


def test_a_profile_names_its_chip(tmp_path):
    device = plane("/device:TPU:0", {"XLA Ops": [on("next", 0, 5)]}, "TPU v5 Lite")
    assert stats(write_profile(tmp_path / "a.xplane.pb", {3: LOOP}, device)).least.chip == "v5e"
