"""The workers that are kept between runs, and what each has compiled."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from hlokit.backends.xla.jobs import Cluster, Job, Setup
from hlokit.errors import HloError, RunTimeoutError
from hlokit.ir.value import Array
from hlokit.isolation import Worker, require_jaxlib

_RUNTIME = "hlokit.backends.xla.runtime"
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_KEPT = 4
_START_TIMEOUT = 600
_keys = itertools.count()


class Program:
    """A job, compiled. If its worker has gone since, the next run compiles it in a new one."""

    def __init__(
        self,
        setup: Setup,
        job: Job,
        name: str,
        timeout: float | None,
        answer: Callable[..., Any] | None = None,
    ) -> None:
        self._answer = answer  # of the job's callbacks
        self._setup, self._job, self._name, self._timeout = setup, job, name, timeout
        self._key = next(_keys)
        session = _session(setup)
        with session.lock:
            self._compile_in(session)

    def run(self, arguments: Sequence[Sequence[Array]]) -> list[list[Array]]:
        session = _session(self._setup)
        with session.lock:
            self._compile_in(session)
            doing = f"running '{self._name}'"
            settings = {"timeout": self._timeout, "answer": self._answer}
            return list(session.call("run", self._key, arguments, doing=doing, **settings))

    def _compile_in(self, session: _Session) -> None:
        session.start()
        if self._key in session.compiled:
            return
        forgotten = [session.forgotten.pop() for _ in range(len(session.forgotten))]
        session.compiled.difference_update(forgotten)
        arguments = (self._key, self._job, self._setup.platform, forgotten)
        doing = f"compiling '{self._name}'"
        session.call("compile", *arguments, doing=doing, timeout=self._timeout)
        session.compiled.add(self._key)
        weakref.finalize(self, session.forgotten.append, self._key)


class _Session:
    """A setup and its worker. Whoever calls it holds `lock`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.lock = threading.Lock()
        self.compiled: set[int] = set()
        self.forgotten: list[int] = []  # finalizers add to it, so it needs no lock
        self._worker: Worker | None = None

    def call(self, name: str, *arguments: Any, doing: str, **settings: Any) -> Any:
        assert self._worker is not None
        return self._worker.call(f"{_RUNTIME}:{name}", *arguments, doing=doing, **settings)

    def start(self) -> None:
        if self._worker is not None and self._worker.alive:
            return
        require_jaxlib("the XLA backend")
        self.compiled.clear()
        self._worker = Worker(_environment(self.setup))
        try:
            self.call("configure", self.setup, doing="starting", timeout=_START_TIMEOUT)
            if self.setup.cluster:
                self._join(self.setup.cluster)
            self.call(
                "open_platform", self.setup.platform, doing="starting", timeout=_START_TIMEOUT
            )
        except BaseException:
            self._worker.close()
            raise

    def _join(self, cluster: Cluster) -> None:
        try:
            self.call("join", cluster, doing="joining the others", timeout=cluster.timeout)
        except RunTimeoutError:
            raise RunTimeoutError(
                f"process {cluster.process_id} waited {cluster.timeout:g} s at "
                f"{cluster.coordinator}, but not all {cluster.num_processes} processes arrived: "
                "each needs the same coordinator and count, and its own id"
            ) from None
        # Ahead of the finalizer that would just kill the worker.
        atexit.register(self.leave)

    def leave(self) -> None:
        """Waits for the peers, who would take an early end for a failure."""
        if self.setup.cluster and self._worker and self._worker.alive and self.lock.acquire(False):
            with contextlib.suppress(HloError):
                self.call("leave", doing="leaving", timeout=self.setup.cluster.timeout)
            self._worker.close()
            self.lock.release()


def _environment(setup: Setup) -> dict[str, str]:
    # For another platform, JAX is left to try every plugin that is installed.
    environment = {
        "XLA_FLAGS": setup.flags,
        "JAX_PLATFORMS": "cpu" if setup.platform == "cpu" else "",
    }
    if _PREALLOCATE not in os.environ:  # the caller's own JAX may be using the accelerator too
        environment[_PREALLOCATE] = "false"
    if setup.threads is not None:
        pools = ("PJRT_NPROC", "NPROC", "OPENBLAS_NUM_THREADS")
        environment.update(dict.fromkeys(pools, str(setup.threads)))
    return environment


def _session(setup: Setup) -> _Session:
    """The least recently used is dropped, and its worker ends once no call is using it."""
    with _registry_lock:
        session = _sessions.pop(setup) if setup in _sessions else _Session(setup)
        _sessions[setup] = session
        rivals = [each for each in _sessions if each != setup and _exclude(each, setup)]
        dropped = [_sessions.pop(each) for each in {*rivals, *list(_sessions)[:-_KEPT]}]
    for each in dropped:
        each.leave()
    return session


def _exclude(a: Setup, b: Setup) -> bool:
    """A place in a cluster, or an accelerator, belongs to one process."""
    if a.cluster and b.cluster:
        return a.cluster[:3] == b.cluster[:3]
    return a.platform == b.platform != "cpu"


def _start_afresh() -> None:
    global _registry_lock, _sessions
    _registry_lock, _sessions = threading.Lock(), {}


_registry_lock = threading.Lock()
_sessions: dict[Setup, _Session] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
