"""The progress bar of `hlo run`. It does without Rich, whose import would slow the run."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from hlokit.backends.builtin.progress import FOLLOWING, Progress
from hlokit.errors import printable

_QUIET_SECONDS = 1.0
_FRAME_SECONDS = 0.25
_CELLS = 20
_NAME = 24  # characters


@contextlib.contextmanager
def progress_bar(name: str) -> Iterator[None]:
    """On a terminal, a line that appears once a run has gone on for a while."""
    if not sys.stderr.isatty():
        yield
        return
    progress, ended = Progress(), threading.Event()
    painter = threading.Thread(target=_paint, args=(name, progress, ended), daemon=True)
    before = FOLLOWING.set(progress)
    painter.start()
    try:
        yield
    finally:
        ended.set()
        painter.join()
        FOLLOWING.reset(before)


def _paint(name: str, progress: Progress, ended: threading.Event) -> None:
    start, shown = time.monotonic(), ""
    while not ended.wait(_FRAME_SECONDS if shown else _QUIET_SECONDS):
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        line = _line(name, time.monotonic() - start, *progress.now())
        # The cursor stays at the start, so that any other output writes over the line.
        print(shown := line.ljust(len(shown))[: width - 1], end="\r", file=sys.stderr, flush=True)
    if shown:
        print(" " * len(shown), end="\r", file=sys.stderr, flush=True)


def _line(name: str, seconds: float, share: float | None, place: str) -> str:
    if share is None:
        bar = " " * abs(int(seconds / _FRAME_SECONDS) % (2 * _CELLS - 6) - _CELLS + 3) + "<=>"
    else:
        bar = "=" * round(min(share, 1) * _CELLS)
    minutes, rest = divmod(int(seconds), 60)
    return printable(f"{name[:_NAME]} [{bar:{_CELLS}}] {minutes}:{rest:02} {place}")
