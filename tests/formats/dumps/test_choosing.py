import os
import shutil

import numpy as np
import pytest

import hlokit
from support.dumps import compiled, program, training_dump
from support.running import hlo


@pytest.fixture
def dump(tmp_path):
    return training_dump(tmp_path / "dump")


def what(module):
    return module.entry.root.opcode, module.entry.root.shape.size


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"module": "jit_step"}, ("sqrt", 3)),
        ({"module": "step"}, ("sqrt", 3)),
        ({"module": "4"}, ("sqrt", 2)),
        ({"module": "module_0004"}, ("sqrt", 2)),
        ({"module": "step", "stage": "before"}, ("abs", 3)),
        ({"module": "step", "stage": "cpu_after_optimizations"}, ("sqrt", 3)),
        ({"module": "step", "call": 1}, ("sqrt", 2)),
        ({"module": "step", "call": 1, "stage": "before"}, ("abs", 2)),
    ],
)
def test_the_default_is_the_last_compilation_optimized(dump, choice, expected):
    assert what(hlokit.load(dump, **choice)) == expected


@pytest.mark.parametrize(("call", "x"), [(0, [1, 4]), (2, [1, -1, 1]), (-1, [1, 4, 16])])
@pytest.mark.parametrize("stage", [None, "before"])
def test_calls_count_across_compilations(dump, call, x, stage):
    snapshot = hlokit.load_snapshot(dump, module="step", call=call, stage=stage)
    assert snapshot.arguments[0].tolist() == x
    assert snapshot.module.entry.root.opcode == ("abs" if stage else "sqrt")


def test_arguments_that_do_not_fit_a_stage_are_not_replaced_by_fake_ones(dump):
    (dump / "module_0006.jit_step.before_optimizations.txt").write_text(program("jit_step", 12))
    with pytest.raises(hlokit.HloError, match="do not fit this stage"):
        hlokit.load_snapshot(dump, module="step", stage="before")


def test_calls_recorded_only_before_optimization_keep_their_module(tmp_path):
    compiled(tmp_path, 1, "jit_f")
    given = hlokit.parse(program("jit_f", op="abs"))
    path = tmp_path / "module_0001.jit_f.execution_0000.hlo_unoptimized_snapshot.pb"
    hlokit.save(hlokit.Snapshot(given, (np.ones(2, np.float32),)), path)
    assert what(hlokit.load_snapshot(tmp_path).module) == ("abs", 2)
    assert what(hlokit.load(tmp_path)) == ("sqrt", 2)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({}, r"(?s)Choose with --module.*\n  jit_step"),
        ({"module": "jit_stpe"}, "did you mean 'jit_step'"),
        ({"module": "step", "stage": "late"}, "no stage 'late':\n  before_optimizations\n  after_"),
        ({"module": "step", "call": 4}, "no call 4, only 0 to 3"),
        ({"module": "unused", "call": 0}, "--xla_dump_hlo_snapshots"),
    ],
)
def test_a_choice_that_fails_says_what_there_is(dump, choice, message):
    with pytest.raises(hlokit.HloError, match=message):
        hlokit.load(dump, **choice)


def test_load_snapshots(dump):
    assert len(hlokit.load_snapshots(dump)) == 14
    assert [each.arguments[0][1] for each in hlokit.load_snapshots(dump, module="4")] == [4, 9]
    names = [each.module.name for each in hlokit.load_snapshots(dump, stage="after")]
    assert names == ["jit_step", "jit_log", "jit_step", "jit_step", "jit_log", "jit_step"]


def test_of_several_hosts_the_one_that_wrote_last_is_taken(tmp_path):
    compiled(tmp_path / "jit_f" / "vm_200", 9, "jit_f", 2)
    compiled(tmp_path / "jit_f" / "vm_100", 3, "jit_f", 5)
    for file in (tmp_path / "jit_f" / "vm_200").iterdir():
        os.utime(file, (1, 1))
    assert what(hlokit.load(tmp_path)) == ("sqrt", 5)


def test_riegeli_is_refused_by_name(dump, tmp_path):
    (tmp_path / "other").mkdir()
    file = tmp_path / "other" / "module_0011.jit_f.before_optimizations.hlo.riegeli"
    file.write_bytes(b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f" + bytes(56))
    for path in (file, file.parent):
        with pytest.raises(hlokit.HloError, match=r"Riegeli.*without --xla_dump_hlo_as_riegeli"):
            hlokit.load(path)
    shutil.copy(file, dump)
    with pytest.warns(hlokit.HloWarning, match=r"left out \(1\)"):
        hlokit.load(dump, module="step")


@pytest.mark.parametrize(
    "command",
    ["print", "convert", "verify", "opt --passes=dce", "extract y", "stats", "memory", "view",
     "collectives", "run", "precision", "activations", "lint", "bisect --backend builtin"],
)  # fmt: skip
def test_every_command_picks(dump, command):
    name, *rest = command.split()
    done = hlo(name, dump, *rest, "--module", "step", "--call", 1, "--stage", "after")
    assert done.exit_code == 0 or "compared with itself" in done.stderr, done.output
    assert "module_0004.jit_step." in done.stderr and "call 1" in done.stderr


def test_the_choice_does_not_bind_a_lone_file_beside_a_dump(dump, tmp_path):
    (tmp_path / "old.hlo").write_text(program("other", 3, "abs"))
    compare = "diff", tmp_path / "old.hlo", dump, "--module", "step"
    assert hlo(*compare, "--stage", "before").exit_code == 0
    assert "sqrt" in hlo(*compare).stdout


def test_the_calls_of_tensorflow_join_the_compilation_of_their_name_and_shape(tmp_path):
    name = "a_inference_step_8__XlaMustCompile_true_.1"
    compiled(tmp_path, 0, name, 2)
    compiled(tmp_path, 1, name, 3)
    for call, size in enumerate([2, 3, 2]):
        x = np.full(size, call, np.float32)
        path = tmp_path / f"module_{name}.execution_{call:04}.hlo_snapshot.pb"
        hlokit.save(hlokit.Snapshot(hlokit.parse(program(name, size, "abs")), (x,), x), path)
    assert "1 program, 2 compilations, 3 calls" in hlo("ls", tmp_path).stdout
    assert what(hlokit.load(tmp_path)) == ("sqrt", 3)
    assert what(hlokit.load_snapshot(tmp_path, module="step", call=1).module) == ("abs", 3)
    optimized = hlokit.load_snapshot(tmp_path, module="step", call=2, stage="after")
    assert (what(optimized.module), optimized.arguments[0].tolist()) == (("sqrt", 2), [2, 2])
