"""`hlo memory`."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import hlokit
from hlokit.cli.main import main
from hlokit.inspection import memory
from support.memory import ARRAY, STEP, TILED, WITH_CHECKPOINT


@pytest.fixture
def hlo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"step": STEP, "less": WITH_CHECKPOINT, "tiled": TILED}.items():
        Path(f"{name}.hlo").write_text(text)
    return lambda line, **more: CliRunner().invoke(main, line, catch_exceptions=False, **more)


def test_the_first_screen_names_what_is_padded(hlo):
    lines = memory("tiled.hlo").to_text(width=80).splitlines()
    assert lines[0] == "tiled needs about 532.0 KiB (an estimate)"
    screen = " ".join(" ".join(lines[:24]).split())
    assert "512.0 KiB temporary f32[1024,3] copy of points" in screen
    assert "padded 42.7\N{MULTIPLICATION SIGN} to [1024,128]" in screen
    assert "4.0 KiB in VMEM S(1)" in screen
    assert max(map(len, lines)) <= 80


def test_long_names_go_below_their_row():
    module = hlokit.parse(STEP.replace("net.py", "n" * 55 + ".py"))
    lines = memory(module).to_text(width=80).splitlines()
    assert max(map(len, lines)) <= 80
    assert any(each.strip().startswith(f"{'n' * 55}.py:3") for each in lines)


def test_json_has_the_figure_of_stats(hlo):
    report = json.loads(hlo("memory step.hlo --json").stdout)
    assert report["peak_bytes"] == json.loads(hlo("stats step.hlo --json").stdout)["peak_memory"]
    assert (report["basis"], report["kinds"]["saved"]) == ("estimate", 2 * ARRAY)
    assert sum(each["bytes"] for each in report["live"]) == report["live_bytes"]
    first = report["live"][0]
    assert (first["count"], first["source"], first["instructions"]) == (2, "net.py:3", [*"ab"])


def test_at_another_step(hlo):
    by_name, by_number = (hlo(f"memory step.hlo --json --at {each}").stdout for each in ("%b", 2))
    assert by_name == by_number
    assert json.loads(by_name)["live_bytes"] == 3 * ARRAY
    assert "there is no step '7'" in hlo("memory step.hlo --at 7").stderr


def test_against_another_module(hlo):
    said = " ".join(hlo("memory less.hlo --against step.hlo -o plot.svg").stdout.split())
    assert "-3.9 KiB 2 -> 1 saved f32[1000] net.py:3" in said
    assert Path("plot.svg").read_text().count("needs about") == 2
    report = json.loads(hlo("memory less.hlo --against step.hlo --json").stdout)
    assert [each["bytes"] for each in report["changes"]] == [-ARRAY]
    assert "The same arrays" in hlo("memory step.hlo --against step.hlo").stdout


def test_names_cannot_drive_the_terminal(hlo):
    said = hlo("memory -", input=STEP.replace("net.py", "\\033[2J.py"), color=True).stdout
    assert "\\x1b[2J.py:3" in said and "\x1b[2J" not in said


@pytest.mark.parametrize("flags", ["-o plot.png", "--against less.hlo --at 1", "--json -o -"])
def test_flags_that_do_not_fit(hlo, flags):
    assert hlo(f"memory step.hlo {flags}").exit_code == 2


def test_an_output_that_lacks_the_blocks_still_has_the_figures(hlo):
    result = CliRunner(charset="cp1252").invoke(main, "memory step.hlo", catch_exceptions=False)
    assert "saved for the backward pass" in result.stdout
