import json
import os
import re

import pytest

from hlokit.debug.runs import replaying as run
from support.dumps import called, compiled, training_dump
from support.running import hlo


@pytest.fixture
def dump(tmp_path):
    return training_dump(tmp_path / "dump")


def test_calls_go_in_the_order_of_execution(dump):
    documents = json.loads(hlo("run", dump, "--json").stdout)
    order = [f"{each['module']} {each['call']}".removeprefix("jit_") for each in documents]
    assert order == ["step 0", "log 0", "step 1", "step 2", "log 1", "step 3"]


def test_a_short_table_and_the_first_finding(dump):
    done = hlo("run", dump, "--check", "nan")
    assert done.exit_code == 1
    assert done.stdout.splitlines() == [
        "module    runs  verdict",
        "jit_step     4  NaN in call 2",
        "jit_log      2  NaN in call 1",
    ]
    assert "The first finding is in jit_step, call 2" in done.stderr
    assert "no recorded call are not run, of jit_unused" in done.stderr
    assert "makes a NaN" in done.stderr and "holds a NaN" not in done.stderr


def test_the_cause_comes_first_where_the_times_are_lost(dump):
    for file in dump.iterdir():
        os.utime(file, (1, 1))
    said = hlo("run", dump, "--check", "nan").stderr
    assert "the times of the files are lost" in said
    assert "The first finding is in jit_step, call 2" in said


def test_an_error_or_a_mismatch_does_not_hide_the_finding(dump):
    called(dump, 4, "jit_step", 9, [1, 4], at=10, result=[1, 3])
    (dump / "module_0002.jit_log.snapshot.-5.pb").write_bytes(b"\x00" * 40)
    said = hlo("run", dump, "--check", "nan").stderr
    assert re.findall(r"The first (\w+) is in (.*):", said) == [
        ("error", "jit_log, call 0"),
        ("mismatch", "jit_step, call 0"),
        ("finding", "jit_step, call 2"),
    ]


def test_many_programs_with_no_calls_are_run_once_each(tmp_path):
    for number in range(30):
        compiled(tmp_path, number, f"jit_{number}")
    done = hlo("run", tmp_path)
    assert done.exit_code == 0
    assert done.stdout.splitlines()[-1].split() == [
        "22",
        "more",
        "programs",
        "22",
        "not",
        "checked",
    ]
    assert done.stderr.count("\n") == 1 and "30 modules are fake data" in done.stderr
    compared = hlo("run", tmp_path, "--reference", "builtin").stdout
    assert compared.split()[-5:] == ["10", "more", "10", "not", "ok"]


def test_one_program_says_that_earlier_calls_are_left_out(dump):
    done = hlo("run", dump, "--module", "step", "--json")
    assert [each["call"] for each in json.loads(done.stdout)] == [2, 3]
    assert "from call 2" in done.stderr


def test_full_shows_each_result(dump):
    assert "{2, 3}" in hlo("run", dump, "--full").stdout


def test_an_interrupted_run_shows_what_it_found(dump, monkeypatch):
    def replay(snapshot, real=run.replay_snapshot, **settings):
        if snapshot.arguments[0][-1] == 16:
            raise KeyboardInterrupt
        return real(snapshot, **settings)

    monkeypatch.setattr(run, "replay_snapshot", replay)
    done = hlo("run", dump, "--check", "nan")
    assert "jit_step, call 2" in done.stderr and "interrupted after 5 of 6" in done.stderr
