"""On real XLA, with a faulty pass of our own in it."""

import json
import shlex
import sys

import numpy as np
import pytest

import hlokit
from hlokit import debug
from hlokit.debug.cure.remedies import DISABLE, Remedy
from support import faulty_xla
from support.running import entry, hlo

pytest.importorskip("jax")
pytestmark = pytest.mark.filterwarnings("ignore::hlokit.errors.HloNote")
PASS = faulty_xla.PASS


def stems(passes):
    return [each.rstrip("-0123456789") for each in passes]


def wave(opcode, size=1500):
    return entry(
        f"""x = f32[{size}] parameter(0)  y = f32[{size}] multiply(x, x)
        bad = f32[{size}] {opcode}(y)  ROOT z = f32[{size}] add(bad, x)"""
    )


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return faulty_xla.interpreter(tmp_path_factory.mktemp("faulty"))


@pytest.fixture
def faulty(python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hlokit.save(wave("sine"), "wave.hlo")
    return hlokit.XlaBackend(python=python)


def test_the_pass_is_named_and_shown_and_the_cure_works(faulty):
    (found,) = debug.bisect_to_file("wave.hlo", "repro.py", backend=faulty, reference="xla")
    assert found.place.instruction.name == "bad"
    assert stems([found.cure.compiler_options[DISABLE]]) == [PASS]
    changes = found.diagnosis.faulty_pass.changes
    assert any(each.startswith("+") and " cosine(" in each for each in changes)
    assert f"XLA_FLAGS=--{DISABLE}={PASS}" in str(found)
    assert "both were tried on the whole module" in str(found)
    with open("repro.py") as script:
        head = script.read().split('"""')[1]
    assert f"XLA_FLAGS=--{DISABLE}={PASS}" in head
    assert "it shows the mismatch" in head


def test_either_version_may_be_the_wrong_one(faulty):
    assert "DISAGREE" in hlo("run", "wave.hlo", "--python", faulty.python).stdout
    done = hlo("bisect", "wave.hlo", "--python", faulty.python, "--json")
    (found,) = json.loads(done.stdout)
    assert (done.exit_code, found["instruction"]) == (1, "bad")
    assert stems(found["cure"]["passes"]) == [PASS]
    assert "the builtin engine agrees with xla" in found["notes"]
    advice = shlex.split(done.stderr.split("`")[1])
    assert "differs from the recorded" in hlo(*advice[1:]).stderr


@pytest.mark.parametrize(("opcode", "message"), [("cbrt", "XLA crashed"), ("tan", "no way to do")])
def test_a_crash_or_a_refusal_is_bisected(faulty, opcode, message):
    found = debug.bisect(wave(opcode, 2), np.ones(2, "f4"), backend=faulty)
    assert [each.name for each in found.instructions] == ["bad"]
    assert message in str(found)
    assert stems(found.cure.passes) == [PASS]


def test_reduce_takes_the_message_that_it_sees(faulty):
    hlokit.save(wave("tan", 2), "crash.hlo")
    words = ("--backend", "xla", "--python", faulty.python, "-j", 1)
    assert PASS in hlo("reduce", "--crash", "crash.hlo", *words).stdout
    assert [each.opcode for each in hlokit.load("reduced.hlo").entry] == ["parameter", "tan"]


def test_reduce_finds_the_least_size(faulty):
    done = debug.reduce_to_file("wave.hlo", "small.hlo", disagree=True, backend=faulty)
    assert done.to_json()["sizes"] == [faulty_xla.LEAST]
    assert stems(done.diagnosis.cure.passes) == [PASS]


def test_right_passes_and_a_wrong_answer_are_a_finding(faulty):
    module = wave("sine")
    options = {"xla_dump_to": "dump", "xla_dump_hlo_pass_re": ".*"}
    healthy = hlokit.XlaBackend(compiler_options=options)
    hlokit.run(module, *hlokit.fake_arguments(module), backend=healthy)
    assert not debug.bisect_to_file("dump")
    (found,) = debug.bisect_to_file("dump", backend=faulty)
    assert stems(found.cure.passes) == [PASS]


def test_passes_that_were_already_off_stay_off():
    backend = hlokit.XlaBackend(flags=f"--{DISABLE}=cse")
    cure = debug.Cure.on(backend, [Remedy(DISABLE, "dce"), Remedy("xla_cpu_ftz", False)])
    assert cure.xla_flags == f"--{DISABLE}=cse,dce --xla_cpu_ftz=false"


def test_an_interpreter_without_jax_is_no_crash_of_xla(faulty, tmp_path):
    (bare := tmp_path / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    bare.chmod(0o755)
    done = hlo("bisect", "wave.hlo", "--backend", "xla", "--python", bare)
    assert "no Python with a working JAX: No module named 'jax'" in done.stderr
