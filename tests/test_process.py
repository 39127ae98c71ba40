import os
import signal
import sys
import time
from pathlib import Path

import pytest

from support.dumps import program
from support.running import hlo_process

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and limits")
SMALL_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (150, 150))"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.hlo").write_text(program("m", 100))
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))


def wait_for(path, child):
    while not (Path(path).exists() and Path(path).read_text()):
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.02)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["print m.hlo", "run m.hlo", "stats m.hlo --json", "--help"])
def test_short_write_is_an_error(command, unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with open("out", "w") as out:
        child = hlo_process(*command.split(), before=SMALL_FILES, stdout=out)
    assert child.communicate()[1].endswith("error: File too large\n")
    assert child.returncode == 1


@pytest.mark.parametrize("command", ["run -o o.npy", "run -o o.npz", "run -o o.pb", "print -o o"])
def test_short_write_to_a_file_keeps_the_old_one(command):
    Path(output := command.split()[-1]).write_text("old")
    child = hlo_process(*command.split(), "m.hlo", before=SMALL_FILES)
    assert f"{output}: error: File too large" in child.communicate()[1]
    assert (child.returncode, Path(output).read_text()) == (1, "old")
    assert not list(Path().glob("*.tmp"))


def test_closed_output_is_an_error():
    child = hlo_process("print", "m.hlo", preexec_fn=lambda: os.close(1))
    assert child.communicate()[1] == "<stdout>: error: Bad file descriptor\n"
    assert child.returncode == 1


def test_reader_that_leaves_is_no_error_to_show():
    child = hlo_process("print", "m.hlo")
    child.stdout.close()
    assert child.stderr.read() == ""
    assert child.wait() == 1


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("waits", ["true", "[ -e reduced.hlo ]"], ids=["first", "later"])
def test_signal_ends_the_test_and_its_files(name, waits):
    number = getattr(signal, name)
    os.mkfifo("alive")  # it is at its end once all that the test started is gone
    alive = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)
    test = f"if {waits}; then (echo yes > waiting; sleep 600) > alive; fi; true"
    default = f"import signal; signal.signal(signal.{name}, signal.SIG_DFL)"
    heeded = "" if name == "SIGINT" else default  # in case we ignore it, as under nohup
    with hlo_process("reduce", "m.hlo", "--test", test, "--timeout", 600, before=heeded) as child:
        try:
            wait_for("waiting", child)
            child.send_signal(number)
            assert "note: interrupted" in child.communicate(timeout=60)[1]
        finally:
            child.kill()  # or its pipes would fail a later test too
    assert child.returncode == 128 + number
    os.set_blocking(alive, True)
    with open(alive) as stream:
        assert stream.read() == ""
    assert not os.listdir("scratch")


def test_termination_does_not_wait_for_native_code():
    Path("p.py").write_text(
        "import hashlib, pathlib\npathlib.Path('waiting').write_text('yes')\n"
        "while True:\n  try: hashlib.pbkdf2_hmac('sha1', b'', b'', 2**30)\n"
        "  except KeyboardInterrupt: pass"
    )
    impatient = "import hlokit.process as it; it._GRACE_SECONDS = 0"
    child = hlo_process("run", "m.hlo", "--plugin", "p.py", before=impatient)
    try:
        wait_for("waiting", child)
        child.terminate()
        child.communicate(timeout=60)
        assert child.returncode == 143
    finally:
        child.kill()


def test_plugin_may_terminate_a_child_of_its_own():
    Path("p.py").write_text(
        "import os, signal, time\n"
        "if not os.fork(): signal.raise_signal(signal.SIGTERM)\n"
        "print(os.waitstatus_to_exitcode(os.wait()[1]))"
    )
    impatient = "import hlokit.process as it; it._GRACE_SECONDS = 0"
    child = hlo_process("run", "m.hlo", "--plugin", "p.py", before=impatient)
    assert child.communicate()[0].startswith("-15\nf32[100]")
    assert child.returncode == 0
