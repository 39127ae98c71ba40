import os
import subprocess
import sys

import pytest

import hlokit
from hlokit.isolation import Worker


@pytest.fixture
def worker():
    worker = Worker({"GREETING": "hello"})
    yield worker
    worker.close()


def test_the_process_is_kept_through_errors_and_printing(worker):
    process = worker.call("os:getpid", doing="asking")
    with pytest.raises(hlokit.RunError, match="while counting: invalid literal"):
        worker.call("builtins:int", "many", doing="counting")
    worker.call("os:write", 1, b"noise", doing="printing")
    assert worker.call("os:getenv", "GREETING", doing="asking") == "hello"
    assert worker.call("os:getpid", doing="asking") == process != os.getpid()


def test_a_crash_names_the_fatal_line(worker):
    log = "F0101 10:00:00.000000    12 shape.cc:7] Check failed: rank\n    @ 0x1234 main\n"
    code = f"import os; os.write(2, {log.encode()}); os.abort()"
    with pytest.raises(hlokit.XlaCrashError) as caught:
        worker.call("builtins:exec", code, doing="compiling")
    assert caught.value.message.endswith("while compiling: shape.cc:7] Check failed: rank")
    assert not worker.alive


def test_a_timeout_ends_the_process(worker):
    with pytest.raises(hlokit.RunTimeoutError):
        worker.call("time:sleep", 600, doing="sleeping", timeout=0.1)
    assert not worker.alive


def test_a_busy_worker_ends_when_its_caller_is_killed(tmp_path):
    """The worker holds a named pipe open, so reading that ends only when the worker does."""
    os.mkfifo(pipe := tmp_path / "alive")
    work = f"import time; f = open({str(pipe)!r}, 'w'); time.sleep(60); print(file=f, flush=True)"
    script = "from hlokit.isolation import Worker\n"
    script += f"Worker({{}}).call('builtins:exec', {work!r}, doing='working')"
    with subprocess.Popen([sys.executable, "-c", script]) as caller, open(pipe) as held:
        caller.kill()
        assert held.read() == ""
