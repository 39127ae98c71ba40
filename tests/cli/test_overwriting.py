import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hlokit
from hlokit.formats.atomic import replacing, unused_name
from support.dumps import called, program, training_dump
from support.running import hlo

X, ROOTS = np.float32([4, 9]), np.float32([2, 3])
PLUGIN = """
import hlokit
from hlokit.passes import register_pass

@register_pass("{name}")
def change(module):
    module.forget_signature()
    e = module.entry
    {edit}
    return True
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.hlo").write_text(text := program("m").replace("  ROOT", "  d = f32[2] abs(x)\n  ROOT"))
    hlokit.save(hlokit.Snapshot(hlokit.parse(text), (X,), ROOTS), "s.pb")
    np.save("x.npy", X * 4)


def assert_refused(command, file="s.pb"):
    before = Path(file).read_bytes()
    done = hlo(*command.split())
    assert done.exit_code == 2
    assert "would overwrite the input" in done.stderr or "is left as it is" in done.stderr
    assert Path(file).read_bytes() == before


def assert_whole(file):
    saved = hlokit.load_snapshot(file)
    assert (saved.arguments[0].tolist(), saved.result.tolist()) == ([4, 9], [2, 3])
    return saved.module


@pytest.mark.parametrize("output", ["s.pb", "t.snapshot", "t.json", "t.pb.gz"])
def test_opt_keeps_the_data(output):
    done = hlo("opt", "s.pb", "--passes", "dce", "-o", output)
    assert (done.exit_code, done.stderr) == (0, "")
    assert len(assert_whole(output).entry) == 2


def test_opt_keeps_each_devices_arguments():
    hlokit.save(hlokit.Snapshot(hlokit.load("m.hlo"), device_arguments=((X,), (ROOTS,))), "s.pb")
    assert hlo("opt", "s.pb", "--passes", "dce", "-o", "s.pb").exit_code == 0
    assert hlokit.load_snapshot("s.pb").device_arguments[1][0].tolist() == [2, 3]


@pytest.mark.parametrize("output", ["t.hlo", "t.hlo.pb"])
def test_opt_says_where_there_is_no_place_for_it(output):
    done = hlo("opt", "s.pb", "--passes", "dce", "-o", output)
    assert "without the snapshot's data" in done.stderr


@pytest.mark.parametrize(
    ("lost", "edit"),
    [
        (
            "result",
            "e.set_root(hlokit.Builder(e).constant(1), check_shape=False)",
        ),
        ("data", "hlokit.Builder(e).parameter('f32[]')"),
    ],
)
def test_data_that_no_longer_fits(lost, edit):
    Path("p.py").write_text(PLUGIN.format(name=f"unfit-{lost}", edit=edit))
    assert_refused(f"opt s.pb --load p.py --passes unfit-{lost} -o s.pb")
    done = hlo("opt", "s.pb", "--passes", f"unfit-{lost}", "-o", "t.pb")
    assert f"the snapshot's {lost} is left out" in done.stderr
    saved = hlokit.load_snapshot("t.pb")
    assert (saved.result, saved.arguments is None) == (None, lost == "data")


@pytest.mark.parametrize(
    "command",
    [
        *("print s.pb -o s.pb", "print m.hlo s.pb -o ./s.pb", "print m.hlo -o s.pb"),
        *("convert s.pb --to text -o s.pb", "convert s.pb --to proto -o s.pb"),
        *("extract s.pb y -o s.pb", "extract s.pb y --record -o s.pb", "reduce s.pb --nan -o s.pb"),
        *("bisect s.pb -o s.pb", "bisect m.hlo -i s.pb -o s.pb", "view s.pb --format dot -o s.pb"),
        *("run s.pb -i x.npy -o s.pb", "run m.hlo -i s.pb -o s.pb"),
    ],
)
def test_snapshot_is_not_replaced_by_less(command):
    assert_refused(command)


@pytest.mark.parametrize(
    "command", ["print", "convert", "opt --passes dce", "compile --target cpu"]
)
@pytest.mark.parametrize("name", ["s", "s.hlo.pb"])
def test_snapshot_under_a_name_that_holds_no_data(command, name):
    Path(name).symlink_to("s.pb")
    assert_refused(f"{command} s.pb -o {name}")


def test_memory_does_not_draw_over_its_input():
    Path("s.pb").rename("s.svg")
    assert_refused("memory s.svg -o s.svg", "s.svg")


def test_file_picked_from_a_folder():
    file = called(training_dump("d"), 8, "jit_unused", 0, [1], at=70)
    assert_refused(f"extract d y --module jit_unused -o {file}", file)


def test_edits_in_place_that_lose_nothing():
    for command in ("convert s.pb -o s.pb", "run s.pb -o s.pb", "print m.hlo -o m.hlo"):
        assert hlo(*command.split()).exit_code == 0
    assert_whole("s.pb")
    for name in ("m.hlo", "m.pb", "m.hlo.pb", "m.json", "m.pbtxt", "m.hlo.gz"):
        assert hlo("convert", "m.hlo", "-o", name).exit_code == 0
        assert hlo("convert", name, "-o", name).exit_code == 0
        assert hlo("opt", name, "--passes", "dce", "-o", name).exit_code == 0
        assert len(hlokit.load(name).entry) == 2


LARGE = f"""ENTRY e {{
  c = s32[99] constant({{{str(list(range(99)))[1:-1]}}})
  ROOT y = s32[99] add(s32[99] c, s32[99] c), metadata={{op_name="sum"}}
}}
"""


@pytest.mark.parametrize(
    ("text", "command"),
    [
        (LARGE, "extract m.hlo y"),
        (LARGE, "extract . y"),
        (LARGE, "print m.hlo --no-large-constants"),
        (LARGE, "print m.hlo --short"),
        (LARGE, "print m.hlo --color"),
        (LARGE, "view m.hlo --format dot"),
        (LARGE, "compile m.hlo --target cpu"),
        (f"// e\n{LARGE}", "print m.hlo"),
        (f"{LARGE}/* c */", "opt m.hlo --passes dce"),
        (f"step 3 failed:\nHloModule m\n{LARGE}retrying\n", "print m.hlo --lenient"),
        (f"step 3 failed:\nHloModule m\n{LARGE}retrying\n", "convert m.hlo --lenient"),
        (LARGE[:-30], "convert m.hlo --lenient"),
    ],
)
def test_text_is_not_replaced_by_less(text, command):
    Path("s.pb").unlink()
    Path("m.hlo").write_text(text)
    assert_refused(f"{command} -o m.hlo", "m.hlo")


def test_text_is_formatted_in_place():
    Path("m.hlo").write_text(LARGE)
    assert hlo("print", "m.hlo", "-o", "m.hlo").exit_code == 0
    assert Path("m.hlo").read_text() == str(hlokit.parse(LARGE))


def test_standard_input_is_an_input():
    command = [sys.executable, "-c", "from hlokit.cli.main import main; main()"]
    with open("m.hlo") as stream:
        done = subprocess.run([*command, "extract", "-", "y", "-o", "m.hlo"], stdin=stream)
    assert (done.returncode, len(hlokit.load("m.hlo").entry)) == (2, 3)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("run m.hlo -i x.npy", "x.npy"),
        ("opt m.hlo --load x.npy --passes dce", "x.npy"),
        ("compile m.hlo --target s.pb", "s.pb"),
        ("convert s.pb --module-only", "s.pb"),
    ],
)
def test_other_inputs_are_not_replaced(command, file):
    assert_refused(f"{command} -o {file}", file)


def test_read_only_file_stays():
    Path("t.hlo").write_text("mine")
    Path("t.hlo").chmod(0o444)
    done = hlo("convert", "m.hlo", "-o", "t.hlo")
    assert (done.exit_code, "read-only" in done.stderr) == (1, True)
    with pytest.raises(hlokit.HloError, match="read-only"):
        hlokit.save("m.hlo", "t.hlo")
    assert Path("t.hlo").read_text() == "mine"


def test_files_that_were_not_named_stay():
    Path("out").mkdir()
    for name in (names := ("reduced.hlo", "out/m.hlo.hlo")):
        Path(name).write_text("mine")
    assert "reduced.2.hlo" in hlo("reduce", "m.hlo", "--test", "true").stdout
    assert hlo("convert", "m.hlo", "s.pb", "--to", "text", "-o", "out").exit_code == 1
    assert hlo("convert", "s.pb", "--to", "text", "-o", "out").exit_code == 0  # the same again
    assert [Path(name).read_text() for name in names] == ["mine", "mine"]


def test_temporary_copy_is_private_and_its_name_fits():
    Path(name := "n" * 250).write_text("old")
    Path(name).chmod(0o640)
    with replacing(name) as stream:
        assert os.fstat(stream.fileno()).st_mode & 0o077 == 0
        stream.write(b"new")
    assert (Path(name).read_text(), Path(name).stat().st_mode & 0o777) == ("new", 0o640)
    unused_name(name, ".reduced.snapshot.pb").touch()


def test_recorded_result_outlives_a_mismatch():
    hlokit.save(hlokit.Snapshot(hlokit.parse(program("m", op="abs")), (X,), ROOTS), "s.pb")
    done = hlo("run", "s.pb", "-o", "s.pb")
    assert (done.exit_code, done.stdout) == (1, "f32[2] {4, 9}\n")
    assert_whole("s.pb")


def test_recorded_result_outlives_a_match_within_rounding():
    recorded = np.nextafter(ROOTS, 9)
    hlokit.save(hlokit.Snapshot(hlokit.load("m.hlo"), (X,), recorded), "s.pb")
    assert hlo("run", "s.pb", "-o", "s.pb").exit_code == 0
    assert hlokit.load_snapshot("s.pb").result.tolist() == recorded.tolist()


def test_text_under_another_formats_name_is_pointed_out():
    assert "`hlo convert` writes the format 'json'" in hlo("print", "m.hlo", "-o", "t.json").stderr


@pytest.mark.parametrize("output", ["t.snapshot", "t.snapshot.pb", "t.binpb", "t.pbtxt.gz"])
def test_run_writes_any_snapshot(output):
    assert hlo("run", "s.pb", "-o", output).exit_code == 0
    assert_whole(output)


@pytest.mark.parametrize(
    "flags",
    [
        *("-o t.hlo.pb", "-o t.hlo_unoptimized_snapshot.pb", "-o missing/t.npz"),
        *("-o t.pb --replicas 2", "-o t.npy --replicas 2"),
    ],
)
def test_run_does_not_start_if_its_result_would_be_lost(flags):
    done = hlo("run", "m.hlo", "--trace", "y", *flags.split())
    assert (done.exit_code > 0, done.stdout, list(Path().glob("t.*"))) == (True, "", [])


def test_each_module_has_its_own_trace():
    Path("n.hlo").write_text(program("m", op="negate"))
    tracing = ("-i", "x.npy", "--trace", "y", "--trace-to", "t")
    assert hlo("run", "m.hlo", "n.hlo", *tracing).stderr == ""
    assert np.load("t/m/y.0.npy").tolist() == [4, 6]
    assert np.load("t/m+1/y.0.npy").tolist() == [-16, -36]
    assert hlo("run", "m.hlo", *tracing).stderr == ""
    assert "left as it is" in hlo("run", "n.hlo", *tracing).stderr
    assert np.load("t/y.0.npy").tolist() == [4, 6]


def test_each_call_has_its_own_trace():
    hlo("run", training_dump("d"), "--trace", "y", "--trace-to", "t")
    assert len(list(Path("t").glob("*/y.0.npy"))) == 6
    assert np.load("t/jit_step.call1/y.0.npy").tolist() == [2, 3]


def test_trace_stays_in_its_folder():
    module = hlokit.load("m.hlo")
    module.name, module.entry.root.name = "..", "../y"
    hlokit.save(module, "m.pb")
    hlo("run", "m.pb", "m.pb", "--trace", "sqrt", "--trace-to", "t")
    assert len(list(Path("t").glob("*/*.npy"))) == 2
