"""The built-in answers to "is this candidate still interesting?"."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable

from hlokit.backends.interface import Backend, RunOptions
from hlokit.debug.disagreement import Judge
from hlokit.debug.nonfinite import find_nonfinite
from hlokit.errors import HloError, RunTimeoutError
from hlokit.formats.saving import save
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.fake_data import fake_arguments
from hlokit.replay.running import run

Test = Callable[[Snapshot], bool]


def command_succeeds(command: str, file_name: str, timeout: float | None) -> Test:
    """The shell command, with the candidate's path as its last argument, exits 0 in time."""

    def test(candidate: Snapshot) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, file_name)
            save(candidate.module if candidate.arguments is None else candidate, path)
            quiet = subprocess.DEVNULL
            child = subprocess.Popen(
                ["/bin/sh", "-c", f'{command} "$1"', "sh", path],
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                start_new_session=True,
            )
            try:
                return child.wait(timeout) == 0
            except subprocess.TimeoutExpired:
                return False
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)  # with all that it started
                child.wait()

    return test


def crashes(message: str, backend: Backend, options: RunOptions) -> Test:
    """The backend dies or refuses the module, and says `message` as it does."""

    def test(candidate: Snapshot) -> bool:
        arguments = _arguments(candidate, options)
        try:
            run(candidate.module, *arguments, backend=backend, options=options)
        except RunTimeoutError:
            return False
        except HloError as error:
            return message in error.message or message in getattr(error, "log", "")
        return False

    return test


def disagrees(judge: Judge) -> Test:
    return lambda candidate: bool(
        judge.disagreement(candidate.module, _arguments(candidate, judge.options))
    )


def makes_nan(options: RunOptions) -> Test:
    """An instruction computes a NaN that reaches the result. One that is merely fed in does not
    count, or the answer would always be a lone constant."""

    def test(candidate: Snapshot) -> bool:
        found = find_nonfinite(candidate.module, *_arguments(candidate, options), options=options)
        return bool(found and found.reaches_result and found.place.instruction.operands)

    return test


def forgiving(test: Test) -> Test:
    """An error in the first module is the user's to see. In a candidate it only means no."""
    first = True

    def guarded(candidate: Snapshot) -> bool:
        nonlocal first
        if first:
            first = False
            return test(candidate)
        try:
            return test(candidate)
        except HloError:
            return False

    return guarded


def _arguments(candidate: Snapshot, options: RunOptions) -> tuple[Value, ...]:
    return (
        fake_arguments(candidate.module, options.seed)
        if candidate.arguments is None
        else candidate.arguments
    )
