"""The built-in answers to "is this candidate still interesting?".

Each gives what it found, or None. A case with no arguments runs on fake ones.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile

from hlokit.backends.interface import Backend, RunOptions
from hlokit.debug.disagreement import Judge
from hlokit.debug.nonfinite import NonFinite, find_nonfinite
from hlokit.errors import HloError, RunTimeoutError
from hlokit.fake_data.arguments import fake_arguments
from hlokit.formats.saving import save
from hlokit.formats.sources import as_snapshot
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.comparison import Comparison
from hlokit.replay.running import run, unpack


class ShellTest:
    """The shell command, with the candidate's path as its last argument, exits 0 in time."""

    def __init__(self, command: str, file_name: str) -> None:
        self._script = f'{command} "$1"'
        self._file_name = file_name
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    def __call__(self, candidate: Snapshot, *, options: RunOptions) -> bool:
        if not hasattr(os, "killpg"):
            raise HloError(
                "a test command needs a POSIX shell and process groups, which this system lacks: "
                "use WSL, or give hlokit.debug.reduce a Python function"
            )
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, self._file_name)
            save(candidate.module if candidate.arguments is None else candidate, path)
            quiet = subprocess.DEVNULL
            child = subprocess.Popen(
                ["/bin/sh", "-c", self._script, "sh", path],
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                start_new_session=True,
            )
            self._running.add(child)
            try:
                return not self._stopped and child.wait(options.timeout) == 0
            except subprocess.TimeoutExpired:
                return False
            finally:
                _kill(child)
                self._running.remove(child)
                child.wait()

    def stop(self) -> None:
        """Each command has a session of its own, which Ctrl-C does not reach."""
        self._stopped = True
        for child in list(self._running):
            _kill(child)


def _kill(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS, for a group that ended
        os.killpg(child.pid, signal.SIGKILL)  # with all that it started


def crashes(
    case: Snapshot | Module,
    message: str = "",
    *,
    backend: str | Backend = "xla",
    options: RunOptions | None = None,
) -> HloError | None:
    """The error with which the backend dies or refuses the module, if it says `message`."""
    module, arguments = _with_arguments(case, options)
    try:
        run(module, *arguments, backend=backend, options=options)
    except RunTimeoutError:
        return None
    except HloError as error:
        return error if message in error.message or message in getattr(error, "log", "") else None
    return None


def disagrees(
    case: Snapshot | Module,
    *,
    backend: str | Backend = "xla",
    reference: str | Backend = "builtin",
    rtol: float | None = None,
    atol: float | None = None,
    options: RunOptions | None = None,
) -> Comparison | None:
    """The comparison of two backends' results, if they differ by more than rounding explains."""
    judge = Judge(backend, reference, options or RunOptions(), rtol, atol)
    return judge.disagreement(*_with_arguments(case, options))


def makes_nan(case: Snapshot | Module, *, options: RunOptions | None = None) -> NonFinite | None:
    """Where a NaN that reaches the result is computed. One that is only fed in does not count."""
    module, arguments = _with_arguments(case, options)
    found = find_nonfinite(module, *arguments, options=options)
    is_made = found and found.cause in ("computed", "chosen")
    return found if found and is_made and found.reaches_result else None


def _with_arguments(
    case: Snapshot | Module, options: RunOptions | None
) -> tuple[Module, tuple[Value, ...]]:
    case = as_snapshot(case)
    if case.arguments is None and not case.device_arguments:
        return case.module, fake_arguments(case.module, options.seed if options else 0)
    return unpack(case)
