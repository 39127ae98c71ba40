"""The built-in answers to "is this candidate still interesting?".

Each gives what it found, or None. A case with no arguments runs on fake ones.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import subprocess
import tempfile

from hlokit.backends.interface import Backend, RunOptions
from hlokit.debug.cure.diagnosis import Diagnosis, diagnose, tried_as_flags
from hlokit.debug.disagreement import WRONG_ANSWER, Judge, Trial, gist, symptom, with_suspect_first
from hlokit.debug.nonfinite import NonFinite, find_nonfinite
from hlokit.debug.soundness import assumptions
from hlokit.errors import HloError, RunError, RunTimeoutError
from hlokit.fake_data.arguments import fake_arguments
from hlokit.formats.saving import save
from hlokit.formats.sources import as_snapshot
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.comparison import Comparison
from hlokit.replay.inputs import Inputs
from hlokit.replay.running import run, unpack


class ShellTest:
    """The shell command, with the candidate's path as its last argument, exits 0 in time."""

    def __init__(self, command: str, file_name: str) -> None:
        # It waits for our word, or Ctrl-C while it starts would leave it running, unknown to us.
        self._script = f'read _ || exit; exec </dev/null; {command} "$1"'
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
            # After Ctrl-C, `with` does not wait for ever on a lock that `wait` was left holding.
            with subprocess.Popen(
                ["/bin/sh", "-c", self._script, "sh", path],
                stdin=subprocess.PIPE,
                stdout=quiet,
                stderr=quiet,
                start_new_session=True,
            ) as child:
                try:
                    self._running.add(child)
                    if not self._stopped:
                        child.communicate(b"\n", options.timeout)
                    return child.returncode == 0
                except subprocess.TimeoutExpired:
                    return False
                finally:
                    _kill(child)
                    self._running.discard(child)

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
    trial = _trial(judge, case)
    if (fault := trial.fault()) and fault.problem and fault.problem.startswith("XLA "):
        raise RunError(fault.problem, file=trial.module.source.file)
    return fault


class SameFault:
    """A candidate goes wrong as the original does, and for the same reason as far as XLA tells.

    With `crash`, the backend must fail with that message, or for "" with the original's. Without
    it, the two backends must disagree.
    """

    def __init__(self, judge: Judge, original: Snapshot, crash: str | None) -> None:
        self.judge, self._crash = judge, crash
        self.diagnosis: Diagnosis | None = None
        self._assumptions = assumptions(original.module)
        self._gist = ""
        trial = _trial(judge, original)
        if crash is None:
            if (fault := trial.fault()) and symptom(fault) == WRONG_ANSWER:
                trial, fault, notes = with_suspect_first(trial, fault)
                self.judge = trial.judge
                self._diagnose(trial, fault, notes)
            elif fault:
                message = f"{fault.problem}; --crash reduces that"
                raise RunError(message, file=original.module.source.file)
        elif error := crashes(original, crash, backend=judge.backend, options=judge.options):
            self._gist = gist(error.message)
            with contextlib.suppress(HloError):  # with no reference, no cure can be checked
                if fault := trial.fault():
                    self._diagnose(trial, fault, ())

    def _diagnose(self, trial: Trial, fault: Comparison, notes: tuple[str, ...]) -> None:
        found = diagnose(trial, fault)
        self.diagnosis = found and tried_as_flags(found, trial).noting(*notes)

    def __call__(self, candidate: Snapshot, *, options: RunOptions) -> bool:
        judge = dataclasses.replace(self.judge, options=options, on_test=lambda doing: None)
        trial = _trial(judge, candidate)
        if not assumptions(candidate.module) <= self._assumptions:
            return False
        if self._crash is None:
            is_alike = symptom(trial.of(judge.backend)) == WRONG_ANSWER
        else:
            error = crashes(candidate, self._crash, backend=judge.backend, options=options)
            is_alike = error is not None and (
                bool(self._crash) or gist(error.message) == self._gist
            )
        return is_alike and (self.diagnosis is None or self.diagnosis.fits(trial))


def _trial(judge: Judge, case: Snapshot | Module) -> Trial:
    module, arguments = _with_arguments(case, judge.options)
    return Trial(judge, module, Inputs([arguments], "snapshot"))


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
