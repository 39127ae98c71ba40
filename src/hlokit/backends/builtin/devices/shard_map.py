"""Running a module that was dumped before partitioning.

It runs once, on whole arrays, except in its manual computations, the bodies of `shard_map`. An
instruction there is *local*: it runs on every device, and its value is one for each. Usually that
is a single `call` and its markers, but older versions of JAX write the body out in line.
"""

from __future__ import annotations

from typing import NamedTuple

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import communicates, is_entrance, is_exit
from hlokit.backends.builtin.actions import Context
from hlokit.backends.builtin.device import Device, Run
from hlokit.backends.builtin.devices.markers import Marker
from hlokit.backends.builtin.machine import Action, drive, perform
from hlokit.backends.builtin.scheduler import Running
from hlokit.custom_calls.targets import target_of
from hlokit.ir.computation import Computation
from hlokit.ir.devices import require_devices
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Value


class _Local(NamedTuple):
    """The value of a local instruction."""

    of_device: list[Value]


class ManualParts:
    """`local` has the instructions that run on every device, and the exits that join their values.

    `is_open` says that the result itself differs by device, so the module needs them all to run.
    """

    def __init__(
        self, module: Module, computations: list[Computation], supplied: set[Instruction]
    ) -> None:
        markers = [
            each
            for computation in computations
            for each in computation.instructions
            if each.op.opcode == "custom-call" and target_of(each).edge and each not in supplied
        ]
        self.partitions = stated_partitions(module) if markers else 1
        require_devices(self.partitions)
        self.local: set[Instruction] = set()
        self.is_open = False
        if not markers:
            return
        varying: dict[Computation, set[Instruction]] = {}
        for computation in computations:
            varying[computation] = _varying(computation, varying)
        self.is_open = module.entry.root in varying[module.entry]
        whole = {module.entry}
        for computation in reversed(computations):
            for each in computation if computation in whole else ():
                if each in varying[computation] or is_exit(each):
                    self.local.add(each)
                else:
                    whole.update(each.called_computations)


def _varying(
    computation: Computation, known: dict[Computation, set[Instruction]]
) -> set[Instruction]:
    """The instructions whose values may differ by device, though the arguments do not."""
    order = computation.post_order()
    inside: set[Instruction] = set()  # what an exit is made from
    for each in reversed(order):
        if is_exit(each) or (each in inside and not is_entrance(each)):
            inside.update(each.operands)
    varying: set[Instruction] = set()
    for each in order:
        if not is_exit(each) and (
            is_entrance(each)
            or communicates(each)
            or each.opcode == "partition-id"
            or not varying.isdisjoint(each.operands)
            or any(called.root in known[called] for called in each.called_computations)
            # A body without operands has no entrance. Its constants may be shared with the rest.
            or (each in inside and (each.op.calls or each.has_side_effect))
        ):
            varying.add(each)
    return varying


def on_every_device(context: Context, instruction: Instruction, action: Action) -> Action:
    """The action of a local instruction, given what it does on one device."""
    partitions = context.partitions
    marker = Marker(context.module, instruction, partitions) if is_exit(instruction) else None

    def fan_out(device: Device, box: list[Value]) -> Running:
        if not device.run.is_whole:
            return (yield from perform(instruction, action, device, box))
        operands = [
            [each.of_device[at] if type(each) is _Local else each for each in box]
            for at in range(partitions)
        ]
        box.clear()
        if marker:
            copies = device.run.copies
            leave = context.checked(instruction, Action(lambda *_: marker.leave(operands, copies)))
            return (yield from perform(instruction, leave, device, operands[0].copy()))
        members = _members(device.run, partitions)
        for member in members:
            member.loops = device.loops.copy()
        runs = (drive(perform(instruction, action, *each)) for each in zip(members, operands))
        results = members[0].run.scheduler.run(runs)
        if device.run.watchlist.watched:
            device.run.watchlist.observer.switch(0)
        return _Local(results)

    return Action(routine=fan_out, shows_itself=True)


def _members(run: Run, partitions: int) -> list[Device]:
    if not run.members:
        inner = Run(run.options, run.watchlist, 1, partitions)
        inner.is_whole, inner.deadline, inner.infeed = False, run.deadline, run.infeed
        run.members = [Device(inner, number) for number in range(partitions)]
    return run.members
