import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import hlokit
from hlokit.analysis.memory import plan_memory
from hlokit.cli.main import main
from hlokit.inspection import stats

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/digit_sorter.snapshot.pb"
GPU = ROOT / "tests/data/chips/small_gpu.txtpb"
GPU_COMPILERS = ["jax_cuda12_plugin", "jax_cuda13_plugin"]
SMALL = "ENTRY main { x = f32[4] parameter(0)\n y = f32[4] sine(x)\n ROOT z = f32[4] add(y, x) }"


def hlo(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=input)


def without_network():
    """The start of a command line. A chip's compiler is never tried with the network on."""
    for prefix in (["unshare", "-n"], ["unshare", "-rn"]):
        if shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode:
            return prefix
    pytest.skip("cannot take the network away")


def compile_offline(target, compilers, *arguments, input=None):
    if not any(map(importlib.util.find_spec, compilers)):
        pytest.skip(f"needs {compilers[0]}")
    prefix = [] if target == "cpu" else without_network()
    start = [sys.executable, "-c", "from hlokit.cli.main import main; main()"]
    command = [*prefix, *start, "compile", "--target", target, *arguments]
    done = subprocess.run(command, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("target", "compilers"),
    [("cpu", ["jaxlib"]), ("v5e:2x2", ["libtpu"]), (GPU, GPU_COMPILERS)],
    ids=["cpu", "tpu", "cuda"],
)
def test_the_example_replays_to_its_recorded_digits(target, compilers, tmp_path):
    output = tmp_path / "compiled.pb"
    compile_offline(target, compilers, EXAMPLE, "-o", output)
    compiled, recorded = hlokit.load_snapshot(output), hlokit.load_snapshot(EXAMPLE)
    assert compiled.module["is_scheduled"]
    assert plan_memory(compiled.module).basis == "buffer assignment"
    digits, _ = hlokit.run(compiled.module, *compiled.arguments)
    np.testing.assert_array_equal(digits, recorded.result[0])


def test_the_passes_are_ready_for_bisect(tmp_path):
    pytest.importorskip("jaxlib")
    arguments = ("compile", "-", "--target", "cpu", "--dump-passes", tmp_path)
    done = hlo(*arguments, input=SMALL)
    assert "fusion(" in done.stdout
    assert list(tmp_path.glob("*after_fusion*"))
    assert "no pass changes the answer" in hlo("bisect", tmp_path).stdout
    assert "the folder for the passes must be empty" in hlo(*arguments, input=SMALL).stderr
    assert "before_optimizations" in hlo("compile", tmp_path, "--target", "cpu").stderr


@pytest.mark.parametrize("chip", ["a100", "h200"])
def test_a_gpu_by_name_with_a_kernel_that_is_not_installed(chip):
    call = 'custom-call(x), custom_call_target="absent", api_version=API_VERSION_TYPED_FFI'
    text = SMALL.replace("sine(x)", call)
    done = compile_offline(chip, GPU_COMPILERS, "-", "--stub-custom-calls", input=text)
    assert '"absent"' in done.stdout
    assert stats(hlokit.parse(done.stdout)).least.chip == chip


def test_a_module_too_large_for_the_gpu_gets_a_warning():
    done = compile_offline(GPU, GPU_COMPILERS, "-", input=SMALL.replace("[4]", "[1000000000]"))
    assert "warning: 'module_main' may not fit in the chip's memory" in done.stderr
    assert "(8000000000) exceeds" in done.stderr


@pytest.mark.parametrize(("target", "extra"), [("v5e:2x2", "tpu"), (GPU, "cuda")])
def test_a_missing_compiler_names_its_extra(target, extra, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    done = hlo("compile", "-", "--target", target, input=SMALL)
    assert done.exit_code == 1
    assert f"pip install 'jax[{extra}" in done.stderr


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "is not cpu, a chip"),
        ("HloModule m", "it has no platform_name"),
        ('platform_name: "ROCM"', "not for ROCM"),
    ],
)
def test_a_bad_target(config, message, tmp_path):
    if config:
        (tmp_path / "chip").write_text(config)
    done = hlo("compile", "-", "--target", tmp_path / "chip", input=SMALL)
    assert done.exit_code == 1
    assert message in done.stderr
