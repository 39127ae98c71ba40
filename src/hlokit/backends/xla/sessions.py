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

from hlokit.analysis.sharding.shards import ShardGrid
from hlokit.backends.xla.jobs import Cluster, Job, Setup
from hlokit.errors import HloError, RunError, RunTimeoutError, XlaCrashError
from hlokit.formats.proto import schema, shardings
from hlokit.ir.value import Array
from hlokit.isolation import RejectedError, Worker, require_jaxlib

_RUNTIME = "hlokit.backends.xla.runtime"
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_KEPT = 4
_START_TIMEOUT = 600
_keys = itertools.count()
_versions: dict[str | None, str] = {}  # of jaxlib, by interpreter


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
        """Takes and gives a list of arrays for each device, or one list of whole arrays."""
        session = _session(self._setup)
        with session.lock:
            self._compile_in(session)
            doing = f"running '{self._name}'"
            settings = {"timeout": self._timeout, "answer": self._answer}
            if self._job.is_whole:
                arguments = self._split(arguments[0])
            results = list(session.call("run", self._key, arguments, doing=doing, **settings))
        return [self._joined(results)] if self._job.is_whole else results

    def _split(self, wholes: Sequence[Array]) -> list[list[Array]]:
        pairs = zip(self._shardings[0], wholes, strict=True)
        columns = [self._grid(sharding, whole).split(whole) for sharding, whole in pairs]
        return [[each[at] for each in columns] for at in range(self._job.partitions)]

    def _joined(self, results: Sequence[Sequence[Array]]) -> list[Array]:
        pairs = zip(self._shardings[1], zip(*results))
        return [self._grid(sharding, shards[0]).join(shards) for sharding, shards in pairs]

    def _grid(self, proto: bytes, array: Array) -> ShardGrid:
        sharding = shardings.read_sharding(schema.decode("OpSharding", proto))
        if sharding.kind in ("manual", "unreduced"):
            raise RunError(f"shards that are {sharding.kind} make up no whole array")
        return ShardGrid.of(sharding, array.ndim, self._job.partitions)

    def _compile_in(self, session: _Session) -> None:
        session.start()
        if self._key in session.compiled:
            return
        forgotten = [session.forgotten.pop() for _ in range(len(session.forgotten))]
        session.compiled.difference_update(forgotten)
        arguments = (self._key, self._job, self._setup.platform, forgotten)
        doing = f"compiling '{self._name}'"
        self._shardings = session.call("compile", *arguments, doing=doing, timeout=self._timeout)
        session.compiled.add(self._key)
        weakref.finalize(self, session.forgotten.append, self._key)


def jaxlib_version(setup: Setup) -> str:
    if setup.python not in _versions:
        session = _session(setup)
        with session.lock:
            session.start()
    return _versions[setup.python]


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
        self.compiled.clear()
        self._worker = self._launch()
        try:
            self._configure()
            if self.setup.cluster:
                self._join(self.setup.cluster)
            self.call(
                "open_platform", self.setup.platform, doing="starting", timeout=_START_TIMEOUT
            )
        except BaseException:
            self._worker.close()
            raise

    def _launch(self) -> Worker:
        if (python := self.setup.python) is None:
            require_jaxlib("the XLA backend")
        try:
            return Worker(_environment(self.setup), python)
        except OSError as error:
            raise RunError(f"it cannot be started: {error.strerror}", file=python) from None

    def _configure(self) -> None:
        python = self.setup.python
        try:
            version = self.call("configure", self.setup, doing="starting", timeout=_START_TIMEOUT)
        except (RejectedError, XlaCrashError) as error:
            if python is None:
                raise
            reason = error.message.partition("while starting")[2]
            raise RunError(f"it is no Python with a working JAX{reason}", file=python) from None
        _versions[python] = version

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
