import subprocess
import sys

import numpy as np
import pytest

import hlokit
from hlokit.backends.xla import chips, compiling
from hlokit.backends.xla.lowering import lower
from hlokit.isolation import Worker
from support.tiers import entry

NEGATE = "ENTRY main { x = f32[4] parameter(0)\n ROOT y = f32[4] negate(x) }"


def with_a_mock_tpu(monkeypatch, code):
    """A real worker, which runs `code` where it would load the compiler."""

    class Mocked(Worker):
        def call(self, function, *arguments, **keywords):
            return super().call("builtins:exec", code, **keywords)

    monkeypatch.setattr(chips.Destination, "require_compiler", lambda self: None)
    monkeypatch.setattr(compiling, "Worker", Mocked)
    with pytest.raises(hlokit.RunError) as caught:
        hlokit.compile_for(hlokit.parse(NEGATE), "v5e:2x2")
    return str(caught.value)


def test_the_worker_is_told_not_to_ask_about_its_machine(monkeypatch):
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "0")
    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    names = "TPU_SKIP_MDS_QUERY TPU_WORKER_HOSTNAMES TPU_ACCELERATOR_TYPE TPU_LOG_DIR JAX_PLATFORMS"
    code = f"import os; raise Exception(' '.join(map(os.getenv, {names.split()})))"
    assert with_a_mock_tpu(monkeypatch, code).endswith(": 1 localhost v5litepod-4 disabled cpu")


def test_libtpu_gets_its_own_flags_and_leaves_a_running_job_alone(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_tpu_a=1 --xla_b=--xla_tpu_c")
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--d")
    given = chips.environment("--xla_sc_e")
    assert given["XLA_FLAGS"] == "--xla_b=--xla_tpu_c"
    assert given["LIBTPU_INIT_ARGS"] == "--d --xla_tpu_a=1 --xla_sc_e"
    assert given["ALLOW_MULTIPLE_LIBTPU_LOAD"] == "1"
    assert given["ENABLE_RUNTIME_UPTIME_TELEMETRY"] == "0"


@pytest.mark.parametrize(
    ("name", "bounds"),
    [("v5e:2x2", None), ("v5p:4x4x8", None), ("v5e=1x1", None), ("TPU7x:1x1x1", (1, 1, 1))],
)
def test_only_a_topology_smaller_than_a_host_says_so(name, bounds):
    assert chips.Destination.named(name).topology_options().get("chips_per_host_bounds") == bounds


def test_a_tpu_is_not_given_back_what_only_its_own_passes_write():
    text = entry(
        "x = f32[4] parameter(0)",
        'i = f32[4] custom-call(x), custom_call_target="Noop"',
        'j = f32[4] custom-call(i), custom_call_target="ConcatBitcast"',
        'k = c64[4] custom-call(i, j), custom_call_target="X64Combine"',
        'y = u64[] custom-call(), custom_call_target="GetRngSeed"',
        "z = (c64[4], u64[]) tuple(k, y)",
    )
    lowered = lower(hlokit.parse(text), "tpu")
    calls = [each for each in lowered.instructions() if each.opcode == "custom-call"]
    assert [each["custom_call_target"] for each in calls] == ["GetRngSeed"]


@pytest.mark.parametrize("head", ["RESOURCE_EXHAUSTED: no room", "Ran out of memory in hbm"])
def test_an_out_of_memory_report_is_shown_whole(monkeypatch, head):
    report = "\n".join([head, "", *(f"  {n}. Size: 1.00G" for n in range(500))])
    shown = with_a_mock_tpu(monkeypatch, f"raise Exception({report + chr(27) + '[2J'!r})")
    assert shown.startswith("error: XLA failed while ")
    assert shown.endswith(report + r"\x1b[2J")


def test_a_sharded_module_is_partitioned(tmp_path):
    pytest.importorskip("jaxlib")
    text = "HloModule m, num_partitions=2\n" + NEGATE.replace(")", "), sharding={devices=[2]0,1}")
    compiled = hlokit.compile_for(hlokit.parse(text), "cpu", dump_passes=tmp_path)
    results = hlokit.run_devices(compiled, [[np.float32([1, 2])], [np.float32([3, 4])]])
    assert [each.tolist() for each in results] == [[-1, -2], [-3, -4]]
    assert hlokit.debug.bisect_passes(tmp_path) == []
    last = max(tmp_path.glob("*.0*.after_*.before_*.hlo.pb"))
    last.write_bytes(last.read_bytes().replace(b"negate", b"cosine"))
    assert [each.after for each in hlokit.debug.bisect_passes(tmp_path)] == [last]


def test_a_constant_without_its_data_is_refused():
    pytest.importorskip("jaxlib")
    module = hlokit.parse(NEGATE.replace("parameter(0)", "constant({...})"))
    with pytest.raises(hlokit.HloError, match="left out the data of 'x'"):
        hlokit.compile_for(module, "cpu")


def test_a_partitioner_written_in_python_is_refused():
    pytest.importorskip("jaxlib")
    call = 'custom-call(x), custom_call_target="CustomSPMDPartitioning", backend_config="4096"'
    with pytest.raises(hlokit.HloError, match="'y' is partitioned by Python code"):
        hlokit.compile_for(hlokit.parse(NEGATE.replace("negate(x)", call)), "cpu")


AGAINST_JAX = """
import sys
import jax, numpy as np, hlokit
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from hlokit.formats.sources import as_module

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_use_shardy_partitioner", sys.argv[1] == "shardy")
mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
rows, columns = NamedSharding(mesh, P("data")), NamedSharding(mesh, P(None, "model"))
step = jax.jit(
    lambda w, x: (w - x.T @ (x @ w), 2 * x, x.T, (x + 1).T),
    in_shardings=(columns, Format(Layout((1, 0)), rows)),
    out_shardings=(None, rows.with_memory_kind("pinned_host"), None, Format(Layout((1, 0)), rows)),
    donate_argnums=0,
)
lowered = step.lower(*(jax.ShapeDtypeStruct((n, 32), "float32") for n in (32, 64)))
theirs, ours = as_module(lowered.compile()), hlokit.compile_for(lowered, "cpu", output=sys.argv[2])
assert theirs["input_output_alias"]
# A sharding has several spellings, and shows in the shapes of the shards too.
spelled = {"frontend_attributes", "spmd_parameters_shardings", "spmd_output_sharding"}
for name in (theirs.attributes.keys() | ours.attributes.keys()) - spelled:
    assert ours[name] == theirs[name], (name, ours[name], theirs[name])
saved = hlokit.load(sys.argv[2])
assert len({hlokit.inspection.memory(each).peak_bytes for each in (theirs, ours, saved)}) == 1
if sys.argv[1] == "shardy":  # GSPMD's modules never had the names
    assert "data" in {axis for each in hlokit.inspection.collectives(saved) for axis in each.axes}
"""


@pytest.mark.parametrize("partitioner", ["shardy", "gspmd"])
def test_the_header_and_the_memory_are_those_of_jax_itself(partitioner, tmp_path):
    pytest.importorskip("jax")
    command = [sys.executable, "-c", AGAINST_JAX, partitioner, str(tmp_path / "step.pb")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
