"""What `parse` would cost if it did not pause the garbage collector, in a process that holds JAX.

python benchmarks/collector.py DUMP.hlo ...
"""

from __future__ import annotations

import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import jax  # noqa: F401, its objects are what makes a full collection slow
from measure import race, show
from text import parse


def unpaused(text: str) -> object:
    with mock.patch("gc.disable", lambda: None):
        return parse(text)


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        sides = (partial(each, file.read_text()) for each in (unpaused, parse))
        show(file.name[:56], *race(*sides, clock=time.process_time))
