"""Faults that users have reported against XLA's own tools."""

import json

import numpy as np
import pytest

import hlokit
from hlokit.ir.value import leaves
from support.faults import REPORTS
from support.running import hlo

CASES = json.loads((REPORTS / "expected.json").read_text())


@pytest.mark.parametrize("tier", ["numpy", "native"])
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "value" in case])
def test_value(name, tier):
    result = hlokit.run(hlokit.load(REPORTS / name), backend=hlokit.BuiltinBackend(tier=tier))
    for actual, expected in zip(leaves(result), CASES[name]["value"], strict=True):
        np.testing.assert_allclose(actual.astype(float).ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "value" not in case])
def test_refusal(name):
    done = hlo("run", REPORTS / name, "--timeout", 0.3)
    assert done.exit_code == 1
    for word in CASES[name]["error_mentions"]:
        assert word in done.stderr.splitlines()[0]
