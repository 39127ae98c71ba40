import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("jax")

EXAMPLE = Path(__file__).parents[3] / "examples" / "jax_pass.py"
MORE = """
with hlokit.register_jax_pass(sine_to_cosine, after_scheduling=True):
    print("scheduled:", wave(0.0))

def breaker(module):
    module.entry.root.set_operands()
    return True

with hlokit.register_jax_pass(breaker):
    try:
        wave(0.0)
    except Exception as error:
        print("named:", "pass 'breaker' broke" in str(error))
"""


def test_a_pass_changes_a_jitted_function_while_it_is_registered():
    command = [sys.executable, "-c", EXAMPLE.read_text() + MORE]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines == [
        "before: 0.0",
        "with the pass: 2.0",
        "after: 0.0",
        "scheduled: 2.0",
        "named: True",
    ]
