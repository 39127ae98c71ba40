"""Taking turns: each device runs until it must wait, and is woken by what it waited for.

Nothing is polled, so the cost of a collective is linear in its devices. When no task can go on
and some have not finished, that is a deadlock, and what they wait for says why.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from typing import Any

from hlokit.analysis.sharding.groups import Seat
from hlokit.backends.interface import Observer
from hlokit.errors import RunError
from hlokit.ir.instruction import Instruction

Running = Generator[Any, Any, Any]
_NAMED = 8  # runs of devices, and reasons for their absence, that a message has room for


class Future:
    """A value that may not be there yet. A routine waits for it with `yield from future`."""

    def __init__(self) -> None:
        self.is_done = False
        self.value: Any = None
        self.waiting: list[Task] = []

    def __iter__(self) -> Running:
        if not self.is_done:
            yield self
        return self.value


class Task(Future):
    """A device's run, or async work that it started."""

    def __init__(self, device: int, running: Running) -> None:
        super().__init__()
        self.device = device
        self.running = running


class Meeting(Future):
    """One execution of a collective by one group, or one message from a device to another."""

    def __init__(self, instruction: Instruction, members: Sequence[int], terms: object) -> None:
        super().__init__()
        self.instruction = instruction
        self.members = members
        self.terms = terms
        self.offers: dict[int, Any] = {}  # by rank


class Scheduler:
    def __init__(self, observer: Observer | None = None) -> None:
        self.started: dict[Hashable, Task] = {}  # async work, until its done claims it
        self.tickets = itertools.count(1 << 31)  # unlike any u32 that a module would make up
        self._observer = observer
        self._shown: int | None = None
        self._ready: collections.deque[Task] = collections.deque()
        self._open: dict[Hashable, Meeting] = {}
        self._visits: dict[Hashable, int] = {}

    def run(self, runs: Iterable[Running]) -> list[Any]:
        """Runs a generator for each device to its end, and returns what each returned."""
        tasks = list(itertools.starmap(Task, enumerate(runs)))
        self._ready += tasks
        self._shown = None
        while self._ready:
            self._advance(self._ready.popleft())
        if not all(task.is_done for task in tasks):
            raise self._deadlock()
        return [task.value for task in tasks]

    def close(self) -> None:
        """Ends the run, which must leave nothing half done."""
        if self._open:
            raise self._deadlock()

    def start(self, device: int, running: Running) -> Task:
        """Runs async work as far as it can go now, so that it reaches its collective in order."""
        task = Task(device, running)
        self._advance(task)
        return task

    def meet(
        self,
        instruction: Instruction,
        channel: Hashable,
        seat: Seat,
        offer: Any,
        combine: Callable[[list[Any]], Any],
        terms: object,
    ) -> Future:
        """Hands in one rank's offer, without waiting. The future is `combine` of all the offers.

        A rank's nth visit to a channel meets the nth of each other rank, so different branches
        may meet, as on real devices. They must then agree on `terms`.
        """
        group, rank = seat
        key = (channel, group.key, self.count_visit(channel, group.key, rank))
        if (meeting := self._open.get(key)) is None:
            meeting = self._open[key] = Meeting(instruction, group.members, terms)
        elif meeting.terms != terms:
            raise RunError(
                f"'{instruction.name}' on device {group.members[rank]} meets "
                f"'{meeting.instruction.name}' on {_devices(_present(meeting))}, but they differ "
                "in their shapes or dimensions",
                **instruction.locate(),
            )
        meeting.offers[rank] = offer
        if len(meeting.offers) == len(group.members):
            del self._open[key]
            offers = [meeting.offers.pop(each) for each in range(len(group.members))]
            self._finish(meeting, combine(offers))
        return meeting

    def count_visit(self, *place: Hashable) -> int:
        """How often this has been asked of `place`, counting this time."""
        visits = self._visits[place] = self._visits.get(place, 0) + 1
        return visits

    def _advance(self, task: Task) -> None:
        if self._observer is not None and self._shown != task.device:
            self._shown = task.device
            self._observer.switch(task.device)
        try:
            task.running.send(None).waiting.append(task)
        except StopIteration as finished:
            self._finish(task, finished.value)

    def _finish(self, future: Future, value: Any) -> None:
        future.is_done, future.value = True, value
        self._ready += future.waiting
        future.waiting.clear()

    def _deadlock(self) -> RunError:
        meetings = list(self._open.values())
        stuck = next((each for each in meetings if each.waiting), meetings[0])
        waits = {task.device: each.instruction for each in meetings for task in each.waiting}
        absent: dict[Instruction | None, list[int]] = {}
        for rank, device in enumerate(stuck.members):
            if rank not in stuck.offers:
                absent.setdefault(waits.get(device), []).append(device)
        reasons = [
            f"{_devices(devices)} "
            + (f"cannot get past '{where.name}'" if where else "finished without taking part")
            for where, devices in itertools.islice(absent.items(), _NAMED)
        ]
        if len(set(stuck.members)) < len(stuck.members):  # a transfer from a device to itself
            reasons = ["never the other half of its channel"]
        instruction = stuck.instruction
        return RunError(
            f"deadlock: {instruction.opcode} '{instruction.name}' can never complete: "
            f"{_devices(_present(stuck))} reached it, but {' and '.join(reasons)}",
            **instruction.locate(),
        )


def _present(meeting: Meeting) -> list[int]:
    return [meeting.members[rank] for rank in meeting.offers]


def _devices(numbers: Sequence[int]) -> str:
    """As in "devices 0, 1, 4-63"."""
    parts: list[str] = []
    for _, pairs in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 4 else run
    rest = ["..."] if len(parts) > _NAMED else []
    return f"device{'s' if len(numbers) > 1 else ''} {', '.join(parts[:_NAMED] + rest)}"
