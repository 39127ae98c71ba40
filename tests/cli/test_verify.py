import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from hlokit.cli.main import main
from support.rules import module_text

DATA = Path(__file__).parents[1] / "data"
EXPECTED = json.loads((DATA / "invalid/expected.json").read_text())


def hlo_verify(*arguments, text=None):
    return CliRunner().invoke(main, ["verify", *map(str, arguments)], text, catch_exceptions=False)


@pytest.mark.parametrize("name", EXPECTED)
def test_the_first_message_points_at_the_mistake(name):
    done = hlo_verify(DATA / "invalid" / name)
    line = int(re.search(rf"{name}:(\d+):\d+: error", done.stderr)[1])
    assert (done.exit_code, done.stdout) == (1, "")
    assert line in EXPECTED[name]["line"]


def test_a_dump_folder_passes():
    done = hlo_verify(DATA / "dumps", "--allow-mixed-precision")
    assert (done.exit_code, done.stderr) == (0, "")
    assert "after_optimizations.txt: ok" in done.stdout


def test_every_error_of_every_file_is_shown(tmp_path):
    twice = module_text("a = f32[3] abs(<f32[2]>)", "b = f32[4] abs(a)")
    done = hlo_verify(tmp_path / "missing.hlo", "-", text=twice)
    assert (done.exit_code, done.stderr.count("error:")) == (1, 3)


@pytest.mark.parametrize(
    ("line", "flag", "statuses"),
    [
        ("f32[2] add(<f32[2]>, <bf16[2]>)", "--allow-mixed-precision", [1, 0]),
        ("f32[3] bitcast(<f32[2]>)", "--layout-sensitive", [0, 1]),
        ("f32[2] add(<f32[2]>, <f32[]>)", "--legacy", [1, 0]),
        ("f32[2] brand-new(<f32[2]>, <bf16[2]>)", "--lenient", [1, 0]),
    ],
)
def test_options(line, flag, statuses):
    text = module_text(f"r = {line}")
    assert [hlo_verify("-", *flags, text=text).exit_code for flags in ([], [flag])] == statuses


def test_json():
    paths = [DATA / "invalid" / name for name in ("pad_result.hlo", "unknown_opcode.hlo")]
    done = hlo_verify("--json", *paths, "-", text=module_text("r = abs(<f32[]>)"))
    pad, unparsed, good = json.loads(done.stdout)
    assert pad["errors"][0].pop("message").startswith("pad 'r'")
    assert pad["errors"] == [
        {
            "file": str(paths[0]),
            "line": 6,
            "column": 8,
            "rule": "result-shape",
            "computation": "main",
            "instruction": "r",
            "expected": "f32[7]",
            "actual": "f32[5]",
            "python_source": None,
        }
    ]
    assert (unparsed["valid"], unparsed["errors"][0]["rule"]) == (False, None)
    assert (done.exit_code, good) == (1, {"file": "-", "valid": True, "errors": []})


def test_it_imports_nothing_heavy():
    program = """if True:
        import sys
        from hlokit.cli.main import main
        main(["verify", "-"], standalone_mode=False)
        print({"numpy", "scipy", "google.protobuf", "jax", "llvmlite"} & set(sys.modules))"""
    text = module_text("c = f32[] constant(1)", "r = f32[] add(c, <f32[]>)")
    output = subprocess.check_output([sys.executable, "-c", program], input=text, text=True)
    assert output.splitlines() == ["-: ok", "set()"]
