import json
import shutil

from click.testing import CliRunner

import hlokit
from hlokit.cli.main import main
from support.protos import ARGUMENTS, DUMPS, SMALL, bits, in_full

SNAPSHOT = DUMPS / "mixed.snapshot.0.pb"


def convert(*arguments, input=None):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)], input=input)


def test_a_pipe_through_every_format():
    data = SMALL
    for format in ("proto", "json", "hlo-proto", "text-proto", "snapshot", "text"):
        done = convert("-", "--to", format, input=data)
        assert (done.exit_code, done.stderr) == (0, "")
        data = done.stdout_bytes
    assert in_full(hlokit.parse(data.decode())) == in_full(hlokit.parse(SMALL))


def test_a_snapshots_data_is_kept_unless_asked(tmp_path):
    assert convert(SNAPSHOT, "-o", tmp_path / "s.json").exit_code == 0
    assert bits(hlokit.load_snapshot(tmp_path / "s.json").arguments) == bits(ARGUMENTS)
    done = convert(SNAPSHOT, "--to", "json", "--module-only")
    assert json.loads(done.stdout)["name"] == "jit_mixed"
    assert "without the snapshot's data" in convert(SNAPSHOT).stderr


def test_a_folder_goes_on_past_a_bad_file(tmp_path):
    (tmp_path / "a.hlo").write_text("HloModule broken\nENTRY {")
    shutil.copy(DUMPS / "mixed.before_optimizations.hlo.pb", tmp_path / "b.pb")
    done = convert(tmp_path, "--to", "text", "-o", tmp_path / "out")
    assert done.exit_code == 1
    assert "a.hlo:2:" in done.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.pb.hlo"]


def test_wrong_calls(tmp_path):
    assert convert(DUMPS).exit_code == 2
    assert convert(DUMPS, "-o", tmp_path).exit_code == 2
