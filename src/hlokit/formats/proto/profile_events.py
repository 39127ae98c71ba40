"""The timed events of a profile, summed by program and instruction.

A CPU writes an event for each instruction on the host's plane, and a second when the work that it
handed to other threads has ended. A GPU writes one for each kernel, on its own plane. A TPU's plane
has a line of instructions, which it names in the events' metadata.
"""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hlokit.formats.proto.profiles import planes_of
from hlokit.formats.proto.schema import Message, decode
from hlokit.ir.recording import Events, Recording

_DEVICE = re.compile(r"/device:[A-Z]+:\d+")
_INSTRUCTIONS = b"XLA Ops"  # where this line is, the others repeat its time
_WANTED = (b"program_id", b"hlo_op", b"device_ordinal", b"correlation_id", b"_p", b"_c")
_CHIP = (b"device_type_string", b"gpu_device_name")
_END = b"end: "


class _Event(NamedTuple):
    device: object
    start: int
    end: int
    instruction: bytes
    kernel: bytes
    program: int | None  # None for the end of a CPU's work
    link: object  # which that has in common with its beginning
    line: int  # on a CPU, the thread
    lent: int = 0  # the time within it that went to other instructions


def recordings_in(data: memoryview) -> dict[int, Recording]:
    """By the id of the program."""
    planes = planes_of(data)
    found, chip = _by_program((name, plane) for name, plane in planes if _DEVICE.fullmatch(name))
    if not found:
        found, chip = _by_program((None, plane) for name, plane in planes if name == "/host:CPU")
    return {program: _summed(events)._replace(device=chip) for program, events in found.items()}


def _by_program(
    planes: Iterable[tuple[str | None, memoryview]],
) -> tuple[dict[int, list[_Event]], str]:
    """With the name of the chip."""
    found, chip = defaultdict(list), ""
    for device, data in planes:
        plane = decode("XPlane", data)
        chip = chip or _chip_of(plane)
        for event in _to_their_ends(list(_events(plane, device))):
            if event.program is not None:
                found[event.program].append(event)
    return found, chip


def _chip_of(plane: Message) -> str:
    strings = {each.key: each.value.name for each in plane.stat_metadata}
    stated = (each for each in plane.stats if strings.get(each.metadata_id) in _CHIP)
    return next((_text(e.str_value or strings.get(e.ref_value, b"")) for e in stated), "")


def _events(plane: Message, device: str | None) -> Iterator[_Event]:
    strings = {each.key: each.value.name for each in plane.stat_metadata}
    wanted = {key: name for key, name in strings.items() if name in _WANTED}

    def values(stats: Iterable[Message]) -> dict[bytes, Any]:
        return {
            wanted[each.metadata_id]: each.str_value
            or (each.ref_value and strings.get(each.ref_value))
            or each.uint64_value
            or each.int64_value
            for each in stats
            if each.metadata_id in wanted
        }

    kinds = {
        each.key: (each.value, values(each.value.stats))
        for each in plane.event_metadata
        if not each.value.name.startswith(b"$")  # calls of Python functions, by the million
    }
    own = [line for line in plane.lines if line.name == _INSTRUCTIONS]
    for number, line in enumerate(own or plane.lines):
        origin = line.timestamp_ns * 1000
        for event in (each for each in line.events if each.metadata_id in kinds):
            kind, shared = kinds[event.metadata_id]
            stats = shared | values(event.stats)
            name = stats.get(b"hlo_op") or (own and (kind.display_name or kind.name))
            program = stats.get(b"program_id")
            is_launch = device is None and b"correlation_id" in stats  # the host's side of a kernel
            start = origin + event.offset_ps
            span = device or stats.get(b"device_ordinal"), start, start + max(event.duration_ps, 0)
            if device is None and kind.name.startswith(_END):
                yield _Event(
                    *span, kind.name.removeprefix(_END), b"", None, stats.get(b"_c"), number
                )
            elif isinstance(name, bytes) and isinstance(program, int) and not is_launch:
                kernel = b"" if own else kind.name
                yield _Event(*span, name, kernel, program % 2**64, stats.get(b"_p"), number)


def _to_their_ends(events: list[_Event]) -> list[_Event]:
    """The thread that finishes the work first runs what waited for it, and only then writes the
    end. That time is not the work's."""
    events.sort(key=lambda each: each.start)
    begun: dict[tuple[bytes, object], int] = {}
    # For each thread, when it finished each instruction, and how long it had then spent in all.
    spent: dict[int, list[tuple[int, int]]] = defaultdict(lambda: [(0, 0)])
    for at, event in enumerate(events):
        thread, key = spent[event.line], (event.instruction, event.link)
        last, total = thread[-1]
        if event.program is not None:
            begun[key] = at
            if event.end > last:
                thread.append((event.end, total + event.end - max(event.start, last)))
        elif (first := begun.pop(key, None)) is not None and event.start > events[first].end:
            before = bisect.bisect(thread, events[first].end, 1, key=lambda each: each[0]) - 1
            lent = min(total - thread[before][1], event.start - events[first].end)
            events[first] = events[first]._replace(end=event.start, lent=lent)
    return events


def _summed(events: list[_Event]) -> Recording:
    durations = defaultdict(list)
    busy, reached = 0, dict[object, int]()
    for event in sorted(events, key=lambda each: each.start):
        device, start, end = event.device, event.start, event.end
        durations[event.instruction, event.kernel].append(end - start - event.lent)
        before = max(start, reached.get(device, start))  # events nest, and overlap
        reached[device] = max(before, end)
        busy += reached[device] - before
    rows = tuple(
        Events(_text(instruction), _text(kernel), len(each), sum(each) / 1e12)
        for (instruction, kernel), each in durations.items()
    )
    return Recording(rows, len(reached), busy / 1e12, max(reached.values()))


def _text(name: bytes) -> str:
    """An event may be named by its instruction's whole line."""
    return name.decode(errors="replace").removeprefix("%").partition(" = ")[0]
