import json
from pathlib import Path

import numpy as np
import pytest

from support.running import hlo


def at(scope):
    return f'metadata={{op_name="jit(f)/{scope}/op" source_file="/a/m.py" source_line=7}}'


TEXT = f"""ENTRY main {{
  x = f32[8,8] parameter(0)
  y = f32[8,8] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {at("dense")}
  narrow = f16[8,8] convert(y), {at("cast")}
  ROOT both = (f32[8,8], f16[8,8]) tuple(y, narrow)
}}"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.hlo").write_text(TEXT)
    np.save("huge.npy", np.full((8, 8), 100, np.float32))


def test_json():
    report = json.loads(hlo("precision", "m.hlo", "--json", "--keep", "cast=f32").stdout)
    cast, dense = report["scopes"]
    assert (cast["scope"], cast["worst"]["opcode"], cast["source"]) == (
        "cast",
        "convert",
        "m.py:7",
    )
    assert (
        dense["error_in"] == 0 < dense["error_out"] == cast["error_in"] < 1e-6 < cast["error_out"]
    )
    assert report["outputs"][1]["error"] == pytest.approx(cast["error_out"])


def test_emulation_changes_the_ranking_and_the_result():
    report = json.loads(hlo("precision", "m.hlo", "--json", "--emulate", "tpu").stdout)
    assert report["scopes"][0]["scope"] == "dense"
    plain, emulated = (
        np.array(json.loads(hlo("run", "m.hlo", "--json", *more).stdout)[0]["outputs"][0]["values"])
        for more in ((), ("--emulate", "tpu"))
    )
    error = np.linalg.norm(emulated - plain) / np.linalg.norm(plain)
    assert error == pytest.approx(report["outputs"][0]["error"], rel=1e-3)


def test_overflow():
    assert hlo("precision", "m.hlo", "-i", "huge.npy", "--top", 1).stdout.splitlines() == [
        "added  error in  error out  scope  worst op",
        "inf    0.0e+00   inf        cast   f16[8,8] convert at m.py:7",
        "and 1 more; --top 0 lists all",
        "",
        "values that overflow in their type:",
        "  64  cast",
        "",
        "error  output",
        "inf    output 1",
        "and 1 more; --top 0 lists all",
    ]


@pytest.mark.parametrize(
    ("keep", "code", "message"),
    [("dense", 2, "give SCOPE=f32"), ("dnese=f32", 1, "did you mean 'dense'")],
)
def test_a_wrong_keep(keep, code, message):
    done = hlo("precision", "m.hlo", "--keep", keep)
    assert done.exit_code == code and message in done.stderr


def test_a_module_without_scopes_gets_a_hint():
    text = "ENTRY main { x = f32[8] parameter(0) ROOT y = f32[8] sine(x) }"
    assert "try --by line or --by instruction" in hlo("precision", "-", input=text).stdout
