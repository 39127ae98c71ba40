from pathlib import Path

import pytest
from click.testing import CliRunner

from hlokit.cli.main import main
from support.tables import CASES, DATA, imported, initializer


def inline(*arguments, stdin=None):
    arguments = ["inline-tables", *map(str, arguments)]
    return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)


@pytest.mark.parametrize("name", CASES)
def test_case(name, monkeypatch):
    monkeypatch.chdir(DATA / name)
    case = CASES[name]
    done = inline("input.mlir", *(["--saved-model-dir", "."] if case["saved_model_dir"] else []))
    assert done.exit_code == (case["outcome"] == "error")
    if case["outcome"] == "error":
        assert not done.stdout
        assert all(word in done.stderr for word in case["error_mentions"])
    elif case["outcome"] == "unchanged":
        assert done.stdout_bytes == Path("input.mlir").read_bytes()
        assert "warning" in done.stderr
    else:
        assert imported(done.stdout) == [(case["keys"], case["values"])]
        assert ("byte order mark" in done.stderr) == (name == "bom_and_raw_bytes")


def test_standard_input_to_a_file_keeps_every_byte(tmp_path):
    comment = b"\xef\xbb\xbf// caf\xe9\r\n"
    text = comment + initializer(file="%FILE_PLACEHOLDER").encode()
    output = tmp_path / "out.mlir"
    done = inline("-", "--pass", "tf-init-text-file-to-import-test", "-o", output, stdin=text)
    assert (done.exit_code, done.output) == (0, "")
    assert output.read_bytes().startswith(comment)
    assert imported(output.read_text("latin-1")) == [(["apple", "banana", "grape"], [0, 1, 2])]


def test_vocabulary_is_not_replaced(tmp_path):
    (vocabulary := tmp_path / "words.txt").write_text("apple\n")
    done = inline("-", "-o", vocabulary, stdin=initializer(file=str(vocabulary)))
    assert (done.exit_code, vocabulary.read_text()) == (2, "apple\n")


def test_saved_model(tmp_path):
    done = inline(DATA / "models" / "tf1", "-o", tmp_path / "out")
    assert (done.exit_code, done.output) == (0, "")
    assert b"green" in (tmp_path / "out" / "saved_model.pb").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["models/tf1"], 2, "needs -o"),
        (["models/tf1", "-o", "out", "--saved-model-dir", "."], 2, "for MLIR text"),
        (["-", "--saved-model-dir", ".", "--pass", "tf-init-text-file-to-import-test"], 2, "own"),
        (["models/tf1/saved_model.pb"], 1, "name its folder"),
        (["gone.mlir"], 1, "gone.mlir: error"),
    ],
)
def test_wrong_call(arguments, status, message, monkeypatch):
    monkeypatch.chdir(DATA)
    done = inline(*arguments)
    assert done.exit_code == status
    assert message in done.stderr
