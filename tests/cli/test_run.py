import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import hlokit
import hlokit.debug
from hlokit.formats.arrays import load_arrays
from support.running import counting_loop, hlo

EXAMPLE = Path(__file__).parents[2] / "examples" / "digit_sorter.snapshot.pb"
NEGATE = "ENTRY e { x = bf16[2] parameter(0) ROOT n = bf16[2] negate(x) }"
PAIR = np.array([1.5, -2], ml_dtypes.bfloat16)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("negate.hlo").write_text(NEGATE)
    np.save("x.npy", PAIR)


def test_example_matches_its_recorded_result():
    done = hlo("run", EXAMPLE)
    assert done.exit_code == 0
    assert "{ 1, 1, 2, 3, 4, 5, 6, 9 }" in done.stdout
    assert "matches the recorded" in done.stderr


def test_mismatch_says_where_and_how_large():
    hlokit.save(
        hlokit.Snapshot(hlokit.parse(NEGATE), (PAIR,), np.array([-1.5, 3], PAIR.dtype)), "s.pb"
    )
    done = hlo("run", "s.pb")
    assert done.exit_code == 1
    assert "1 of 2 differ" in done.stderr
    assert "1 at [1] (2.0 against 3.0)" in done.stderr


def test_fake_data_is_announced_and_large_arrays_abbreviated():
    done = hlo("run", "-", "--seed", 3, input=NEGATE.replace("[2]", "[5000]"))
    assert "fake data (--seed 3)" in done.stderr
    assert "..." in done.stdout and len(done.stdout) < 500


def test_inputs_and_outputs():
    assert hlo("run", "negate.hlo", "--inputs", "x.npy").stdout == "bf16[2] {-1.5, 2}\n"
    hlo("run", "negate.hlo", "-i", "x.npy", "-o", "out.npz")
    (result,) = load_arrays("out.npz")
    assert (result.dtype, result.tolist()) == (PAIR.dtype, [-1.5, 2])
    hlo("run", "negate.hlo", "-i", "x.npy", "-o", "out.pb")
    assert "matches the recorded" in hlo("run", "out.pb").stderr


def test_folder_goes_on_past_a_bad_file():
    Path("dump").mkdir()
    Path("dump/a.hlo").write_text(NEGATE[:-9])
    Path("dump/b.ll").write_text("define void @f()")
    shutil.copy("negate.hlo", "dump/c.hlo")
    done = hlo("run", "dump", "--json", "--runs", 3)
    first, second = json.loads(done.stdout)
    assert (done.exit_code, first["ok"], second["ok"]) == (1, False, True)
    assert len(second["run_seconds"]) == 3


def test_reference_and_oracle():
    pytest.importorskip("jaxlib")
    done = hlo("run", "negate.hlo", "--reference", "xla", "--oracle", "f64")
    assert "0 of 2 differ" in done.stdout and "neither is nearer" in done.stdout
    assert done.stdout.endswith("builtin and xla agree\n")
    table = hlo("run", "negate.hlo", EXAMPLE, "--reference", "xla").stdout.splitlines()
    assert [row.split()[2] for row in table[1:]] == ["0/2", "0/18"]


def test_a_backend_does_not_agree_with_itself():
    done = hlo("run", "negate.hlo", "--reference", "builtin")
    assert done.exit_code == 1 and "agree" not in done.stdout
    assert "could not be judged: a backend was compared with itself" in done.stderr
    assert hlo("bisect", "negate.hlo", "--backend", "builtin").exit_code == 2


def test_a_snapshot_with_no_result_is_not_ok():
    hlokit.save(hlokit.Snapshot(hlokit.parse(NEGATE), (PAIR,)), "s.pb")
    done = hlo("run", "s.pb", "--json")
    assert (done.exit_code, json.loads(done.stdout)[0]["ok"]) == (0, None)
    assert "is not checked" in done.stderr


def test_a_report_says_what_the_command_says():
    done, report = hlo("run", EXAMPLE), hlokit.replay_snapshot(EXAMPLE)
    assert done.stdout + done.stderr == f"{report}\n" == f"{hlokit.debug.replay_all(EXAMPLE)}\n"
    (printed,) = json.loads(hlo("run", EXAMPLE, "--json").stdout)
    assert printed["recorded"] == report.to_json()["recorded"]


def test_plugin_supplies_a_target():
    Path("call.hlo").write_text(
        NEGATE.replace("negate(x)", 'custom-call(x), custom_call_target="thrice"')
    )
    Path("plugin.py").write_text(
        "import hlokit\nhlokit.register_custom_call('thrice', lambda x: x + x + x)"
    )
    assert "unknown custom call target 'thrice'" in hlo("run", "call.hlo").stderr
    assert (
        hlo("run", "call.hlo", "-i", "x.npy", "--plugin", "plugin.py").stdout
        == "bf16[2] {4.5, -6}\n"
    )


def test_replicas_each_get_the_inputs():
    Path("id.hlo").write_text("ENTRY e { ROOT r = u32[] replica-id() }")
    assert hlo("run", "id.hlo", "--replicas", 2).stdout == "device 0: u32[] 0\ndevice 1: u32[] 1\n"


def test_trace_profile_and_check():
    hlokit.save(counting_loop("bf16[2]", "next = bf16[2] sqrt(x)", 2), "loop.hlo")
    done = hlo(
        "run",
        "loop.hlo",
        "-i",
        "x.npy",
        "--trace",
        "next",
        "--trace-to",
        "t",
        "--profile",
        "--check",
        "nan",
    )
    assert done.exit_code == 1
    assert "'next' makes a NaN at element [1]" in done.stderr
    assert "next = bf16[2] sqrt" in done.stdout
    assert sorted(path.name for path in Path("t").iterdir()) == ["next.0.npy", "next.1.npy"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--oracle", "f32"],
        ["--max-memory", "lots"],
        ["-o", "a.csv"],
        ["--check", "zero"],
        ["--coordinator", "localhost:1"],
    ],
)
def test_wrong_call(flags):
    assert hlo("run", "negate.hlo", *flags).exit_code == 2
