import functools
from pathlib import Path

import numpy as np
import pytest

import hlokit
from hlokit.cli.replay_computation import main
from support.running import entry, hlo

replay_computation = functools.partial(hlo, command=main)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = entry("x = f32[2] parameter(0) ROOT n = f32[2] negate(x)")
    hlokit.save(hlokit.Snapshot(module, (np.float32([1, 2]),), np.float32([-1, -2])), "run.pb")
    hlokit.save(module, "bare.hlo")


def test_output():
    assert (
        replay_computation("run.pb").stdout
        == "run.pb: m :: f32[2]:f32[2] {-1, -2}\nwas f32[2]:f32[2] {-1, -2}\n"
    )


@pytest.mark.parametrize("flag", ["--print_result=false", "--compile_only"])
def test_flags_that_print_no_result(flag):
    done = replay_computation(flag, "run.pb", "--num_runs=2", "--intra_op_thread_pool_size=1")
    assert (done.exit_code, done.stdout) == (0, "")


def test_input_without_data_is_refused_and_the_rest_still_run():
    done = replay_computation("bare.hlo", "missing.pb", "run.pb")
    assert done.exit_code == 1
    assert "bare.hlo: error: this input carries no data" in done.stderr
    assert "missing.pb: error" in done.stderr
    assert done.stdout.startswith("run.pb: m ::")
    assert replay_computation("--use_fake_data", "bare.hlo").stdout.startswith(
        "bare.hlo: m :: f32[2]:"
    )


@pytest.mark.parametrize(
    ("flag", "status"),
    [
        ("--generate_fake_infeed", 0),
        ("--generate_fake_infeed=false", 1),
        ("--fake_infeed_shape=f32[3]", 0),
        ("--fake_infeed_shape=f32[4]", 1),
        ("--fake_outfeed_shape=f32[3]", 0),
        ("--fake_outfeed_shape=s32[3]", 1),
        ("--generate_fake_outfeed=false", 1),
        ("--fake_infeed_shape=f32[", 2),
    ],
)
def test_feeds(flag, status):
    Path("feeds.hlo").write_text("""ENTRY e { t = token[] after-all()
        i = (f32[3], token[]) infeed(t)
        x = f32[3] get-tuple-element(i), index=0
        ROOT o = token[] outfeed(x, t), outfeed_shape=f32[3] }""")
    assert replay_computation("--use_fake_data", flag, "feeds.hlo").exit_code == status
