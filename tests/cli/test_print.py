import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from hlokit.cli.main import main

FILE = Path(__file__).parents[1] / "data" / "text" / "attributes.hlo"


def hlo_print(*arguments, **keywords):
    return CliRunner().invoke(main, ["print", *map(str, arguments)], **keywords)


def test_a_file_and_standard_input_print_unchanged():
    assert hlo_print(FILE).stdout == hlo_print("-", input=FILE.read_bytes()).stdout
    assert hlo_print(FILE).stdout == FILE.read_text()


@pytest.mark.parametrize("preset", ["--short", "--canonical", "--fingerprint"])
def test_a_preset_drops_constants_and_control_dependencies_only_when_asked(preset):
    kept = hlo_print(FILE, preset).stdout
    assert "-128" in kept
    assert "control-predecessors" in kept
    assert "op_name" not in kept
    dropped = hlo_print(FILE, preset, "--no-large-constants", "--no-control-dependencies").stdout
    assert "-128" not in dropped
    assert "control-predecessors" not in dropped


def test_single_options_go_by_either_name():
    assert "op_name" not in hlo_print(FILE, "--no-metadata").stdout
    assert "add(f32[] %a, f32[] %b)" in hlo_print(FILE, "--print-operand-shape").stdout
    assert hlo_print(FILE, "--indent-amount", 1).stdout.startswith("  HloModule")
    assert hlo_print(FILE, "--short", "--canonical").exit_code == 2


def test_colour_changes_no_text():
    coloured = hlo_print(FILE, "--color").stdout
    assert click.unstyle(coloured) == FILE.read_text() != coloured


def test_a_bad_file_is_reported_and_the_others_are_printed_but_not_saved(tmp_path):
    bad = tmp_path / "bad.hlo"
    bad.write_text("HloModule m\nENTRY e {\n  a = f32[] mul()\n}\n")
    result = hlo_print(bad, FILE)
    assert result.exit_code == 1
    assert result.stderr.startswith(f"{bad}:3:13: error: unknown opcode 'mul'")
    assert result.stdout == f"// {FILE}\n{FILE.read_text()}"
    assert hlo_print(bad, FILE, "-o", tmp_path / "out.hlo").exit_code == 1
    assert not (tmp_path / "out.hlo").exists()


def test_nothing_heavy_is_imported():
    program = """import sys; from hlokit.cli.main import main
main(["print", sys.argv[1]], standalone_mode=False)
print({"numpy", "rich", "pygments", "google", "scipy", "jax"} & set(sys.modules))"""
    done = subprocess.run([sys.executable, "-c", program, FILE], capture_output=True, check=True)
    assert done.stdout.endswith(b"set()\n")
