"""Two modules that jaxlib 0.10.2 miscompiles, each buried in a thousand instructions."""

import json

import pytest

import hlokit
from hlokit.debug import bisect_passes
from support.faults import buried
from support.running import hlo

if pytest.importorskip("jaxlib").__version__ != "0.10.2":
    pytest.skip("later versions of jaxlib have fixed these", allow_module_level=True)


@pytest.mark.parametrize("name", ["crop_then_padded_window.hlo", "abs_of_wrapped_square.hlo"])
def test_bisect_and_reduce(name, tmp_path):
    module, culprit = buried(name, 1000)
    assert len(module.entry) >= 1000
    large, part, small = (tmp_path / each for each in ("large.hlo", "part.pb", "small.hlo"))
    hlokit.save(module, large)

    (found,) = json.loads(hlo("bisect", large, "-o", part, "--json").stdout)
    assert (found["instruction"], len(found["instructions"])) == (culprit, 2)
    assert "differs from the recorded" in hlo("run", part, "--backend", "xla").stderr

    reduced = json.loads(hlo("reduce", large, "--disagree", "-o", small, "-j", 1, "--json").stdout)
    assert reduced["instructions"] <= 12
    assert reduced["tests"] <= 300
    assert "DISAGREE" in hlo("run", small, "--reference", "xla").stdout


def test_pass_is_named(tmp_path):
    module, _ = buried("abs_of_wrapped_square.hlo", 1000)
    flags = [f"--xla_dump_to={tmp_path}", "--xla_dump_hlo_pass_re=.*"]
    hlokit.run(module, *hlokit.fake_arguments(module), backend=hlokit.XlaBackend(flags=flags))
    assert [each.name for each in bisect_passes(tmp_path)] == ["algsimp"]
