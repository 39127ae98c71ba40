import contextlib
import gzip
import io
import re
from pathlib import Path

import numpy as np
import pytest

import hlokit
from hlokit.cli import replay_computation
from hlokit.cli.main import main
from support.dumps import program
from support.running import hlo

TEXT = """HloModule m, is_scheduled=true
ENTRY e {
  x = f32[2] parameter(0), metadata={op_name="ODD"}, backend_config={"ODD":"ODD"}
  y = f32[2] sqrt(x), metadata={op_name="ODD/sqrt" source_file="ODD.py" source_line=1}
  ROOT z = f32[2] all-gather(y), dimensions={0}, metadata={source_file="ODD.py" source_line=2}
}"""
COMMANDS = [
    *("run {} --check nan", "run {} --profile", "run {} --trace *", "run {} {}", "run {} -i {}"),
    *("run {} {} --reference builtin", "run {} --trace * --trace-to t", "run missing{}"),
    *("print {}", "print {} {} --no-color", "convert {}", "verify {}", "opt {} --passes dce"),
    *("extract {} missing", "reduce {} --nan -o r{}", "reduce {} --nan -o {}", "precision {}"),
    *("precision {} --by line", "ls {}", "diff {} other.hlo", "diff {} other.hlo --by line"),
    *("stats {}", "stats {} --by scope", "memory {}", "memory {} --against other.hlo"),
    *("collectives {}", "view {}", "compile {} --target {}", "inline-tables missing{}", "{}"),
    *("lint {}", "lint {} --max-memory 1", "diverge {} other.hlo", "activations {}"),
    *("bisect {} --backend builtin", "replay_computation {}"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)
    Path("other.hlo").write_text(program("other"))


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def shown(command, odd, stream):
    """What a command writes, when `odd` is in its input's name, metadata and config."""
    module = hlokit.parse(TEXT.replace("ODD", odd))
    hlokit.save(hlokit.Snapshot(module, (np.float32([1, -1]),)), file := f"s{odd}.pb")
    arguments = [each.format(file) for each in command.split()]
    top = replay_computation.main if arguments[0] == "replay_computation" else main
    with (
        contextlib.redirect_stdout(stream),
        contextlib.redirect_stderr(stream),
        pytest.raises(SystemExit),
    ):
        top(arguments[top is not main :])
    stream.flush()
    return stream.buffer.getvalue()


def test_every_command_is_tried():
    assert {each.split()[0] for each in COMMANDS} >= set(main.list_commands(None))


@pytest.mark.parametrize("command", COMMANDS)
def test_input_cannot_drive_the_terminal(command):
    text = shown(command, "\x1b]0;t\x07\x1b[8m\x9b\u202e", Terminal(io.BytesIO(), "utf-8")).decode()
    assert text.strip()
    assert not re.search(r"\x1b]|\x1b\[8m|[\x07\x9b\u202e]", text)


@pytest.mark.parametrize("kind", [Terminal, io.TextIOWrapper])
@pytest.mark.parametrize("command", COMMANDS)
def test_any_encoding_takes_any_name(command, kind):
    assert shown(command, "\u6a21", kind(io.BytesIO(), "latin-1")).strip()


def test_what_cannot_be_shown_is_spelled_out():
    text = shown("stats {}", "é\u6a21\x1b", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert b"\xe9\\u6a21\\x1b" in text


def test_own_colours_stay(monkeypatch):
    assert b"\x1b[31m" in shown("run missing", "", Terminal(io.BytesIO(), "utf-8"))
    monkeypatch.setenv("NO_COLOR", "1")
    assert b"\x1b" not in shown("run missing", "", Terminal(io.BytesIO(), "utf-8"))


def test_pipe_gets_a_document_exactly():
    assert "\u6a21\x1b".encode() in shown(
        "print {}", "\u6a21\x1b", io.TextIOWrapper(io.BytesIO(), "latin-1")
    )


def test_errors_and_findings_are_safe_to_print_from_python():
    assert str(hlokit.HloError("a\x1bb\n  c", file="\x07")) == "\\x07: error: a\\x1bb\n  c"
    module = hlokit.parse(TEXT.replace("ODD", "\\033"))
    assert "\x1b" not in str(hlokit.debug.find_nonfinite(module, [1, -1]))


def test_printed_file_is_compressed_if_its_name_says():
    assert hlo("print", "other.hlo", "-o", "o.hlo.gz").exit_code == 0
    assert gzip.decompress(Path("o.hlo.gz").read_bytes()).startswith(b"HloModule other")
