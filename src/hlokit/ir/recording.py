"""What a profile recorded of one program. It names instructions, so a clone can share it."""

from __future__ import annotations

from typing import NamedTuple


class Events(NamedTuple):
    """All those of one kernel of one instruction, on every device."""

    instruction: str
    kernel: str  # a library's call may launch several
    launches: int
    seconds: float


class Recording(NamedTuple):
    events: tuple[Events, ...]
    devices: int
    seconds: float  # during which it kept a device busy, summed over the devices
    end: int  # of its last event, in picoseconds
    device: str = ""  # as the driver calls the chip
