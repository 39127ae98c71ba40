import pytest
from click.testing import CliRunner

import hlokit
from hlokit.cli.main import main
from hlokit.passes import registry

TEXT = """ENTRY e {
  x = f32[] parameter(0)
  a = f32[] sine(x)
  b = f32[] sine(x)
  dead = f32[] negate(x)
  ROOT r = f32[] add(a, b)
}"""
PLUGIN = '''from hlokit.passes import register_pass

@register_pass("rename")
def rename(module):
    """Calls the module something else."""
    module.name = "renamed"
    return True

@register_pass("slip")
def slip(module):
    return module.entry.root.operands[9]
'''


@pytest.fixture
def opt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    (tmp_path / "m.hlo").write_text(TEXT)
    (tmp_path / "mine.py").write_text(PLUGIN)
    return lambda line, **given: CliRunner().invoke(main, ["opt", *line.split()], **given)


def test_from_standard_input_to_standard_output(opt):
    module = hlokit.parse(opt("- --passes=cse,dce", input=TEXT).stdout)
    assert [each.name for each in module.entry] == ["x", "a", "r"]


def test_a_user_s_pass_from_a_file(opt):
    assert opt("m.hlo --load mine.py --passes rename -o out.pb").exit_code == 0
    assert hlokit.load("out.pb").name == "renamed"
    assert "Calls the module something else." in opt("--load mine.py --list-passes").stdout


def test_a_user_s_pass_from_an_entry_point(opt, tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hlokit.passes]\ntheirs = mine:rename\nlost = gone:f\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert opt("m.hlo --passes theirs").stdout.startswith("HloModule renamed")
    assert "did not load" in opt("--list-passes").stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("m.hlo --passes=cse,dcee", 2, "did you mean 'dce'?"),
        ("m.hlo", 2, "--passes"),
        (
            "m.hlo --load mine.py --passes=slip",
            1,
            "mine.py:11: error: pass 'slip' failed: IndexError",
        ),
        ("m.hlo --load m.hlo --passes=dce", 1, "m.hlo:1: error: the file of passes did not load"),
    ],
)
def test_mistakes(opt, line, status, message):
    result = opt(line)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
