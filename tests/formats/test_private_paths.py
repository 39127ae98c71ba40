import base64
import json

import numpy as np
import pytest

import hlokit
from hlokit.formats.private_paths import without_folders
from support.running import hlo

TEXT = r"""
HloModule m, frontend_attributes={home="/srv/secret/run.py"}
ENTRY e {
  x = f32[400] parameter(0)
  n = f32[400] log(x), metadata={op_name="log" source_file="/srv/secret/one/model.py" source_line=2}
  ROOT y = f32[400] abs(n),
    frontend_attributes={f="/j\303\266 secret/a.py", to="{\"at\": \"D:\\\\secret\\\\b.py\"}"},
    metadata={op_name="abs" source_file="/srv/secret/two/model.py" source_line=3}
}
"""


def private(*texts):
    return json.loads(without_folders(json.dumps(texts)))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("/home/ann/model.py:12 in f", "model.py:12 in f"),
        ("at /home/ann/My Work (2), old/.venv/m.py:1\n/srv/b/n.py:2", "at m.py:1\nn.py:2"),
        ("read /home/jö/a.py in scope x/y", "read a.py in scope x/y"),
        ("C:\\Users\\ann\\new\\a.py:3\nD:/x/b.py", "a.py:3\nb.py"),
        ('file="/home/j\\303\\266/a.py", b="/c"', 'file="a.py", b="/c"'),
        ('"{\\"a\\": \\"/home/ann/a.py\\"}"', '"{\\"a\\": \\"a.py\\"}"'),
        ("loc\\00/home/ann/k.py\\00next", "loc\\00k.py\\00next"),
        ("/runs/lr=0.1/12:30/v1.2 old/a.py:3", "a.py:3"),
        ("gs://bucket/ann/data.npy", "gs:data.npy"),
        ("a=/home/an ... nn/work/a.py", "a= ... a.py"),
        (base64.b64encode(b"ML\xefR/home/ann/k.py").decode(), "(a kernel's bytecode)"),
    ],
)
def test_path(text, kept):
    assert private(text) == [kept]


@pytest.mark.parametrize(
    "text", ["jit(f)/i,i->/a/dot", "(f32[], /*index=5*/f32[], /*index=6*/s32[])", "2 GB/s / 3 a/b"]
)
def test_other_slashes_stay(text):
    assert private(text) == [text]


def test_files_of_one_name_are_told_apart():
    found = private("/s/p/a/x/m.py", "/s/p/b/x/m.py", "/s/p/c/m.py", "/s/p/c/m.py:2", "/s/p/n.py")
    assert found == ["a/x/m.py", "b/x/m.py", "c/m.py", "c/m.py:2", "n.py"]


@pytest.mark.parametrize(
    "command",
    [
        *("view -o v.html", "view -o v.dot", "view --color nan -o v.html", "memory -o v.svg"),
        *("view --color precision -o v.html", "view --diff m.pb -o v.html", "convert -o v.py"),
    ],
)
def test_what_is_made_to_be_sent_names_no_folder(command, tmp_path, monkeypatch):
    if command.startswith("convert"):
        pytest.importorskip("jaxlib")
    monkeypatch.chdir(tmp_path)
    hlokit.save(hlokit.Snapshot(hlokit.parse(TEXT), (-np.ones(400, "f4"),)), "m.pb")
    (tmp_path / "v.data.npz").write_text("mine")
    name, *options = command.split()
    done = hlo(name, tmp_path / "m.pb", *options)
    written = (tmp_path / options[-1]).read_text()
    assert "secret" not in written
    assert tmp_path.name not in written
    assert ("one/model.py" in written) == options[-1].endswith("html")
    assert ("your inputs and their results are in v.py and v.data.2.npz" in done.stderr) == (
        name == "convert"
    )
    assert (tmp_path / "v.data.npz").read_text() == "mine"
