"""A kernel whose copies and signals go between devices.

Each device goes its own way through the kernel, but HLO's collectives must be reached by all. So
the kernel is cut into stages at each place where it may have to wait. In a round, each device runs
the stages that it can, and then all pass on their messages together. The rounds end when no device
has moved: all are done, or some wait for ever.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from hlokit.custom_calls.mosaic.writer import INDEX, TRUTH, Scope, Steps, Variable, Writer
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction

Receiver = Callable[[Sequence[Instruction]], object]
_NOBODY = 2**31 - 1


class Stages:
    """Has the `when` and `repeat` of a `Writer`, for code that may wait inside them."""

    def __init__(self, b: Writer) -> None:
        self._b, self._labels = b, itertools.count(1)
        self._stages: list[tuple[int, Scope]] = []
        self._messages: list[tuple[Sequence[Instruction], Receiver]] = []
        self._next = Variable(INDEX, b.top)  # the label of the stage to run
        self._has_moved = Variable(TRUTH, b.top, True)
        self._outbox = Variable(INDEX, b.top)  # the number of a message, from 1
        self._address, self._sender = Variable(INDEX, b.top), Variable(INDEX, b.top)

    def run(self, steps: Steps) -> None:
        """Writes the whole kernel, in the top scope."""
        b = self._b
        with b.inside(b.scope):
            self._begin(0)
            steps()
            self._go(-1)
        deliveries = [self._delivery(*each) for each in self._messages]
        self._share([*(scope for _, scope in self._stages), *deliveries])

        def one_round() -> None:
            b.set(self._has_moved, False)
            for label, scope in self._stages:
                b.choose(b.compare(b.get(self._next), label, "EQ"), scope, b.new_scope("else"))
            self._deliver(deliveries)
            moved = self._combined(b.cast(b.get(self._has_moved), ElementType.S32), "maximum")
            b.set(self._has_moved, b.compare(moved, 0, "NE"))

        b.repeat(lambda: b.get(self._has_moved), one_round, "rounds")

    def when(self, condition: Instruction, then: Steps, otherwise: Steps = lambda: None) -> None:
        first, second, end = itertools.islice(self._labels, 3)
        self._go(self._b.select(condition, self._b.index(first), self._b.index(second)))
        for label, steps in ((first, then), (second, otherwise)):
            self._begin(label)
            steps()
            self._go(end)
        self._begin(end)

    def repeat(self, test: Callable[[], Instruction], steps: Steps, name: str = "loop") -> None:
        b = self._b
        body, end = itertools.islice(self._labels, 2)
        self._go(b.select(test(), b.index(body), b.index(end)))
        self._begin(body)
        steps()
        self._go(b.select(test(), b.index(body), b.index(end)))
        self._begin(end)

    def wait(self, test: Callable[[], Instruction]) -> Callable[[], Instruction]:
        """Stays here until `test` holds. Gives a test, for the end, of whether it is still here."""
        b = self._b
        here, after = itertools.islice(self._labels, 2)
        self._go(here)
        self._begin(here)
        is_ready = test()
        b.set(self._next, b.select(is_ready, b.index(after), b.index(here)))
        self._begin(after)
        return lambda: b.compare(b.get(self._next), here, "EQ")

    def send(self, device: Instruction, values: Sequence[Instruction], receive: Receiver) -> None:
        """Has `device` run `receive` on the values, before this one goes on."""
        b = self._b
        self._messages.append((values, receive))
        b.set(self._outbox, len(self._messages))
        b.set(self._address, device)
        self.wait(lambda: b.compare(b.get(self._outbox), 0, "EQ"))

    def device_count(self) -> Instruction:
        """All devices must ask together, so ask before `run`."""
        return self._combined(self._b.constant(1), "add")

    def _begin(self, label: int) -> None:
        self._stages.append((label, self._b.new_scope("stage")))
        self._b.enter(self._stages[-1][1])

    def _go(self, label: int | Instruction) -> None:
        self._b.set(self._next, label)
        self._b.set(self._has_moved, True)

    def _share(self, scopes: Sequence[Scope]) -> None:
        """Makes what one stage leaves to another a part of the rounds' state."""
        b = self._b
        homes = {scope.computation: scope for scope in scopes}
        for key in [key for scope in scopes for key in (*scope.taken, *scope.changed)]:
            if isinstance(key, Variable):
                key.home = b.top
            elif (home := homes.get(key._owner())) and key not in home.assigned:
                with b.inside(home):
                    b.set(key, key)
                b.set(key, 0)

    def _delivery(self, values: Sequence[Instruction], receive: Receiver) -> Scope:
        b = self._b
        with b.inside(b.new_scope("delivery")) as scope:
            is_sender = b.compare(b.get(self._sender), device_id(b), "EQ")
            address, *given = (self._from(is_sender, x) for x in (b.get(self._address), *values))
            b.when(b.compare(address, device_id(b), "EQ"), lambda: receive(given))
        return scope

    def _deliver(self, deliveries: Sequence[Scope]) -> None:
        """One message at a time, from the first device that has one."""
        b = self._b

        def choose_sender() -> None:
            has_none = b.compare(b.get(self._outbox), 0, "EQ")
            b.set(
                self._sender, self._combined(b.select(has_none, _NOBODY, device_id(b)), "minimum")
            )

        def deliver() -> None:
            is_sender = b.compare(b.get(self._sender), device_id(b), "EQ")
            message = self._from(is_sender, b.get(self._outbox))
            for number, scope in enumerate(deliveries, 1):
                b.choose(b.compare(message, number, "EQ"), scope, b.new_scope("else"))
            b.set(self._outbox, b.select(is_sender, 0, b.get(self._outbox)))
            choose_sender()

        choose_sender()
        b.repeat(lambda: b.compare(b.get(self._sender), _NOBODY, "NE"), deliver, "messages")

    def _from(self, is_sender: Instruction, x: Instruction) -> Instruction:
        """The sender's `x`, on every device. The others add what changes no sum, not even -0."""
        b, element = self._b, x.shape.element_type
        wide = b.cast(x, ElementType.F32 if element.is_float else ElementType.S32)
        own = b.select(b.spread(is_sender, x), wide, -0.0 if element.is_float else 0)
        return b.cast(self._combined(own, "add"), element)

    def _combined(self, x: Instruction, opcode: str) -> Instruction:
        combiner = self._b.combiner(opcode, x.shape.element_type)
        return self._b.all_reduce(x, channel_id=1, to_apply=combiner)


def device_id(b: Writer) -> Instruction:
    return b.cast(b.partition_id(), ElementType.S32)
