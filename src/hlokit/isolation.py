"""Calling functions in a process of their own, so that jaxlib cannot take the caller down.

Requests and replies are pickles on the worker's standard input and output. The worker ends when
its input closes, which the system sees to however the caller ends.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import logging
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

from hlokit.errors import HloError, RunError, RunTimeoutError, XlaCrashError, printable

_LOG = logging.getLogger("hlokit.xla")
_LOG_BYTES = 1 << 16
_FATAL = re.compile(r"^F\d{4} [\d:.]+ +\d+ +(.*)|^(LLVM ERROR.*|terminate called.*\n?.*)", re.M)
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Ran out of memory")
_START = "import sys; sys.path[:] = sys.argv[1:]; import hlokit.isolation as it; it.serve()"
# Another environment keeps its own packages. It borrows only ours, without its `__init__.py`.
_START_ELSEWHERE = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "package = sys.modules['hlokit'] = type(sys)('hlokit'); package.__path__ = sys.argv[1:]; "
    "import hlokit.isolation as it; it.serve()"
)


def require_jaxlib(purpose: str) -> None:
    for package in ("jaxlib", "jax"):
        if package not in sys.modules and importlib.util.find_spec(package) is None:
            raise HloError(f"{purpose} needs {package}: pip install jax jaxlib")


class RejectedError(RunError):
    """jaxlib raised an exception, and its process goes on."""

    def __str__(self) -> str:
        """Other messages are cut short. This one lists the arrays that took the memory."""
        if not _OUT_OF_MEMORY.search(self.message):
            return super().__str__()
        first, *report = map(printable, self.message.expandtabs().splitlines())
        return "\n".join([f"{HloError('', file=self.file)}{first}", *report])


class _Question(NamedTuple):
    """What the worker sends ahead of its reply, when it needs something from the caller."""

    arguments: tuple[Any, ...]


class Worker:
    """One process, which serves one thread at a time. Once it is not `alive` it stays so.

    With `python`, it is that interpreter, and can run only code that needs no package but JAX's.
    """

    def __init__(self, environment: Mapping[str, str], python: str | None = None) -> None:
        command = [sys.executable, "-c", _START, *map(str, sys.path)]
        if python is not None:
            command = [python, "-B", "-c", _START_ELSEWHERE, os.path.dirname(__file__)]
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._logged = 0
        self.last_log = ""  # what it wrote to standard error during its last call
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment},
            start_new_session=True,  # Ctrl-C is for the caller, who then ends the worker
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self.close = weakref.finalize(self, _end, self._process, self._log)
        _workers.add(self)

    @property
    def alive(self) -> bool:
        return self.close.alive and self._process.poll() is None

    def call(
        self,
        function: str,
        *arguments: Any,
        doing: str,
        timeout: float | None = None,
        answer: Callable[..., Any] | None = None,
    ) -> Any:
        """The result of `module:name`. `doing` completes "while ..." in a message.

        `answer` serves the function's calls of `ask_caller`.
        """
        expired = threading.Event()
        refusal: HloError | None = None

        def expire() -> None:
            expired.set()
            self._process.kill()

        timer = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), expire)
        try:
            if timeout is not None:
                timer.start()
            reply = self._exchange((function, arguments))
            while isinstance(reply, _Question):
                assert answer is not None
                try:
                    given = None if refusal else answer(*reply.arguments)
                except HloError as failure:  # the worker must unwind before it is raised
                    given, refusal = None, failure
                reply = self._exchange((given, refusal is not None))
            result, error = reply
        except (EOFError, OSError, pickle.UnpicklingError):
            crash = self._crash(doing)
            if expired.is_set():
                raise RunTimeoutError(f"XLA was still {doing} after {timeout:g} s") from None
            raise crash from None
        except BaseException:
            self.close()  # its reply would be taken for that of the next request
            raise
        finally:
            timer.cancel()
            if expired.is_set():  # the reply may have come in the same instant
                self.close()
        self.last_log = self._read_log()
        if self.last_log:
            _LOG.info("%s", self.last_log)
        if refusal:
            raise refusal
        if isinstance(error, str):
            raise RejectedError(f"XLA failed while {doing}: {error}")
        if error is not None:
            raise error
        return result

    def _exchange(self, request: Any) -> Any:
        pickle.dump(request, self._requests, pickle.HIGHEST_PROTOCOL)
        self._requests.flush()
        return pickle.load(self._replies)

    def _read_log(self) -> str:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(self._logged, size - _LOG_BYTES))
        self._logged = size
        return self._log.read().decode(errors="replace").strip()

    def _crash(self, doing: str) -> XlaCrashError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status, log = self._process.returncode or 0, self._read_log()
        self.close()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        fatal = _FATAL.search(log)
        last_words = " ".join((fatal[1] or fatal[2]).split()) if fatal else log.rpartition("\n")[2]
        crash = XlaCrashError(f"XLA crashed ({how}) while {doing}: {last_words}".rstrip(": "))
        crash.log = log
        return crash

    def _disown(self) -> None:
        """In a forked child: the process is the parent's, and must see the parent's end."""
        if self.close.detach():
            with open(os.devnull, "r+b") as nothing:
                for pipe in (self._requests, self._replies):
                    os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)
            self._process.returncode = 0


def _end(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with contextlib.suppress(OSError), log, process:
        pass


def _disown_all() -> None:
    for worker in _workers:
        worker._disown()


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


_exchanges: list[Callable[[Any], Any]] = []  # in a worker, its way to send and then receive
_asking = threading.Lock()


def ask_caller(*arguments: Any) -> Any:
    """In a worker, from any thread: what the caller's `answer` makes of the arguments."""
    with _asking:
        given, has_failed = _exchanges[0](_Question(arguments))
    if has_failed:
        raise RuntimeError("the caller could not answer")
    return given


def serve() -> None:
    """The worker's side."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print must not pass for a reply
    warnings.simplefilter("default")  # the caller's PYTHONWARNINGS=error is not meant for JAX
    inbox: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        except EOFError:
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def exchange(message: Any) -> Any:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        return inbox.get()

    _exchanges.append(exchange)
    threading.Thread(target=listen, daemon=True).start()
    request = inbox.get()
    while True:
        request = exchange(_answer(*request))


def _answer(function: str, arguments: tuple[Any, ...]) -> tuple[Any, HloError | str | None]:
    module, _, name = function.partition(":")
    try:
        return getattr(importlib.import_module(module), name)(*arguments), None
    except HloError as error:
        return None, error
    except Exception as error:
        return None, str(error).strip() or type(error).__name__
