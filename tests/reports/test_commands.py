"""Each report says what its command says, as text and as JSON, and a notebook gets only text."""

import json
from pathlib import Path

import numpy as np
import pytest

import hlokit
from hlokit import debug, inspection
from hlokit.reports import Report
from support.dumps import training_dump
from support.running import hlo

HOSTILE = r"<script>\033[2J"
TEXT = f"""HloModule m
sum {{ a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }}
ENTRY e {{
  x = f32[4,4] parameter(0)
  d = f32[4,4] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}},
    metadata={{op_name="{HOSTILE}/dot" source_file="{HOSTILE}.py" source_line=1}}
  r = f32[4,4] all-reduce(d), to_apply=sum
  ROOT y = f32[4,4] sqrt(r), metadata={{op_name="head/sqrt" source_file="m.py" source_line=2}}
}}"""
RANKED = {
    "ls dump": lambda: inspection.list_programs("dump"),
    "ls dump --sort name": lambda: inspection.list_programs("dump").ranked("name"),
    "stats m.pb": lambda: inspection.stats("m.pb"),
    "stats m.pb --by scope": lambda: inspection.stats("m.pb", by="scope"),
    "stats m.pb --chip v5e": lambda: inspection.stats("m.pb", chip="v5e"),
    "memory m.pb --chip h100": lambda: inspection.memory("m.pb", chip="h100"),
    "lint m.pb --max-collective 1": lambda: inspection.lint("m.pb", max_collective=1),
    "memory m.pb": lambda: inspection.memory("m.pb"),
    "memory m.pb --against n.hlo": lambda: inspection.memory("m.pb", against="n.hlo"),
    "collectives m.pb": lambda: inspection.collectives("m.pb"),
    "diff m.pb n.hlo": lambda: inspection.diff("m.pb", "n.hlo"),
    "diff m.pb n.hlo --by line": lambda: inspection.diff_by_line("m.pb", "n.hlo"),
    "precision m.pb": lambda: debug.precision("m.pb"),
    "diverge m.pb o.hlo": lambda: debug.diverge("m.pb", "o.hlo"),
    "activations m.pb": lambda: debug.activations("m.pb"),
    "activations m.pb --against o.hlo": lambda: debug.activations("m.pb", "o.hlo"),
}
REPORTS = RANKED | {
    "verify m.pb dump": lambda: inspection.verify_files("m.pb", "dump"),
    "reduce m.pb --test true -j 1 -o r.pb": lambda: debug.reduce_to_file(
        "m.pb", "r.pb", test="true"
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hlokit.save(hlokit.Snapshot(hlokit.parse(TEXT), (np.full((4, 4), 1.1, "f4"),)), "m.pb")
    Path("n.hlo").write_text(TEXT.replace("sqrt(", "abs(").replace("4,4", "8,8"))
    Path("o.hlo").write_text(TEXT.replace("sqrt(", "abs("))
    training_dump("dump")


@pytest.mark.parametrize("command", REPORTS)
def test_report_is_what_its_command_prints(command):
    report, words = REPORTS[command](), command.split()
    assert isinstance(report, Report)
    assert hlo(*words).stdout == f"{report}\n"
    assert json.loads(hlo(*words, "--json").stdout) == report.to_json()


@pytest.mark.parametrize("command", RANKED)
def test_top_means_the_same(command):
    report, words = RANKED[command](), [*command.split(), "--top", 1]
    assert hlo(*words).stdout == f"{report.to_text(1)}\n"
    assert json.loads(hlo(*words, "--json").stdout) == report.to_json(1)


@pytest.mark.parametrize("command", REPORTS)
def test_error_is_json_too(command):
    name, _, *others = command.split()
    done = hlo(name, "missing.hlo", *others, "--json")
    printed = json.loads(done.stdout)
    error = printed[0]["errors"][0] if name == "verify" else printed["error"]
    assert (done.exit_code, error["file"]) == (1, "missing.hlo")


@pytest.mark.parametrize("command", REPORTS)
def test_users_text_stays_text(command):
    report = REPORTS[command]()
    assert "<script" not in report._repr_html_()
    assert "\x1b[2J" not in report.to_text(color=True) + repr(report) + report._repr_html_()
    assert len(repr(report)) < 150


def test_bisect():
    """A recorded result that nothing repeats is a finding."""
    pytest.importorskip("jax")
    module = hlokit.parse(TEXT.replace("all-reduce(d), to_apply=sum", "abs(d)"))
    ones = np.ones((4, 4), "f4")
    for result, count in ((2 * ones, 0), (ones, 1)):
        hlokit.save(hlokit.Snapshot(module, (ones,), result), "s.pb")
        report, done = debug.bisect_to_file("s.pb"), hlo("bisect", "s.pb")
        assert (len(report), done.exit_code, done.stdout) == (count, count, f"{report}\n")
        assert json.loads(hlo("bisect", "s.pb", "--json").stdout) == report.to_json()
    assert json.loads(hlo("bisect", "missing.hlo", "--json").stdout)["error"]["file"]


def untimed(runs):
    return [{key: each[key] for key in each if not key.endswith("seconds")} for each in runs]


def test_run():
    """The command prints its remarks on standard error."""
    assert hlo("run", "m.pb").output == f"{hlokit.replay_snapshot('m.pb')}\n"
    runs = debug.replay_all("dump")
    assert hlo("run", "dump").output.endswith(f"\n{runs}\n")
    assert untimed(json.loads(hlo("run", "dump", "--json").stdout)) == untimed(runs.to_json())
