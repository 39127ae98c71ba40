"""What a command sets up for its process: the standard streams, and the signals that end it."""

from __future__ import annotations

import codecs
import contextlib
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, TextIO

_SPELLED = "hlokit-spelled"
_DRAWN = dict(zip("█▚▓▒░┤│└─▲\N{MULTIPLICATION SIGN}", "#%*+.||+-^x"))
_GRACE_SECONDS = 5.0


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_DRAWN.get(each) or ascii(each)[1:-1] for each in lacking), error.end


codecs.register_error(_SPELLED, _spell)


@contextlib.contextmanager
def strict_streams() -> Iterator[None]:
    """Output is written in full or else fails, and spells out what its encoding lacks."""
    with contextlib.ExitStack() as stack:
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if stream is getattr(sys, f"__{name}__"):
                stack.callback(setattr, sys, name, stream)
                setattr(sys, name, stream := _buffered(stream, name))
                stack.callback(_close, stream)
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors=_SPELLED)
        yield


def _buffered(stream: TextIO | None, name: str) -> TextIO:
    """Without a buffer, as under `python -u`, nothing looks at how much a write took."""
    if stream is None:  # it is closed: results must fail, and notes may go unseen
        return open(os.open(os.devnull, os.O_RDONLY if name == "stdout" else os.O_WRONLY), "w")
    stream.flush()
    return open(stream.fileno(), "w", 1, stream.encoding, closefd=False)


def _close(stream: TextIO) -> None:
    with contextlib.suppress(OSError):  # what is left is from a write whose failure was reported
        stream.close()


@contextlib.contextmanager
def orderly_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C, so that children end and temporary files are removed."""
    is_main = threading.current_thread() is threading.main_thread()
    known = (signal.SIGTERM, signal.SIGHUP) if sys.platform != "win32" and is_main else ()
    if not (endings := [each for each in known if signal.getsignal(each) is signal.SIG_DFL]):
        yield
        return
    received: list[int] = []

    def interrupt(number: int, _: Any) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` sends two, and the second must not stop the cleaning
            raise KeyboardInterrupt

    def end_regardless() -> None:
        """A handler waits for native code to return, which can take minutes."""
        with open(reader, "rb", 0) as numbers:
            while number := numbers.read(1):
                if number[0] in endings:
                    time.sleep(_GRACE_SECONDS)
                    os._exit(128 + number[0])

    def restore() -> None:
        if endings:
            signal.set_wakeup_fd(earlier)
        while endings:
            signal.signal(endings.pop(), signal.SIG_DFL)

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=end_regardless, daemon=True).start()
    earlier = signal.set_wakeup_fd(writer)
    os.register_at_fork(after_in_child=restore)  # or a child's signal would end this process
    for each in endings:
        signal.signal(each, interrupt)
    try:
        yield
    finally:
        if received:
            raise SystemExit(128 + received[0])
        restore()
        os.close(writer)
