"""`hlo diff`, `hlo stats` and `hlo view`."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from hlokit.cli.main import main
from support.inspected import TEXT, edited


@pytest.fixture
def hlo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.hlo").write_text(TEXT)
    inserted = "  twice = f32[4] multiply(less, heat)\n  ROOT root = f32[4] sqrt(twice)"
    Path("new.hlo").write_text(edited("  ROOT root = f32[4] sqrt(less)", inserted))
    return lambda line, **more: CliRunner().invoke(main, line, catch_exceptions=False, **more)


def test_diff_of_the_same(hlo):
    result = hlo("diff old.hlo -", input=edited("mixed", "renamed"))
    assert (result.exit_code, result.stdout) == (0, "the modules are the same\n")


def test_diff_of_one_added_multiply(hlo):
    result = hlo("diff old.hlo new.hlo")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "in loop > new > cooled:",
        "+ %twice = f32[4]{0} multiply(%less, %heat)",
        "    so in root, operand 0: less -> twice",
        "    from model.py:8",
        "1 added",
    ]


def test_diff_as_json(hlo):
    report = json.loads(hlo("diff new.hlo old.hlo --json").stdout)
    (change,) = report["changes"]
    assert (report["same"], change["kind"], change["new"]) == (False, "removed", None)
    assert (change["old"]["name"], change["old"]["computation"]) == ("twice", "fused")


def test_stats(hlo):
    words = " ".join(hlo("stats old.hlo").stdout.split())
    for part in ("(f32[4], f32[4,4]) -> f32[]", "FLOPs 66", "5 loop", "64 B w =", "model.py:12"):
        assert part in words


def test_stats_admits_a_loop_of_unknown_length(hlo):
    result = hlo("stats -", input=edited("s32[] constant(0)", "s32[] parameter(2)"))
    assert "loops of unknown length: loop" in result.stdout


def test_stats_as_json(hlo):
    report = json.loads(hlo("stats old.hlo --json --top 1").stdout)
    assert (report["flops"], report["loops"][0]["trip_count"]) == (66, 5)
    assert [each["instruction"] for each in report["costliest"]] == ["cooled"]
    assert [each["line"] for each in report["lines"]] == [8]


@pytest.mark.parametrize(
    ("name", "start"), [("a.dot", "digraph"), ("a.svg", "<?xml"), ("a.html", "<!DOCTYPE html>")]
)
def test_view_takes_the_format_from_the_suffix(hlo, name, start):
    pytest.importorskip("pygraphviz")
    assert hlo(f"view old.hlo -o {name}").exit_code == 0
    assert Path(name).read_text("utf-8").startswith(start)


def test_view_by_diff(hlo):
    assert "+ twice = " in hlo("view new.hlo --diff old.hlo").stdout


@pytest.mark.parametrize(("heat", "has_nan"), [(9, True), (1e30, False)])
def test_view_by_nan(hlo, heat, has_nan):
    np.savez("inputs.npz", np.full(4, heat, np.float32), np.eye(4, dtype=np.float32))
    result = hlo("view old.hlo --color nan --inputs inputs.npz")
    assert ("'root' makes a NaN" in result.stdout) is has_nan
    assert ("made no NaN" in result.stderr) is not has_nan


@pytest.mark.parametrize(
    "line", ["view old.hlo -o a.png", "view old.hlo --color cost --diff new.hlo", "diff - -"]
)
def test_wrong_calls(hlo, line):
    assert hlo(line).exit_code == 2
