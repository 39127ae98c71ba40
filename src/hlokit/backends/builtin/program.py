"""A module made ready to run: checked, and planned a computation at a time."""

from __future__ import annotations

from collections.abc import Container, Sequence

from hlokit.backends.builtin import control_flow, transfers  # noqa: F401
from hlokit.backends.builtin.actions import Context, engine_action
from hlokit.backends.builtin.custom_calls import CustomCalls
from hlokit.backends.builtin.devices import asynchronous, collectives, pairs  # noqa: F401
from hlokit.backends.builtin.devices.async_fusions import handing_on
from hlokit.backends.builtin.devices.shard_map import ManualParts, on_every_device
from hlokit.backends.builtin.dynamic import is_static, specialising
from hlokit.backends.builtin.machine import Action, Plan, Plans, Step, Work, failure, with_views
from hlokit.backends.builtin.native.tier import NativeTier
from hlokit.backends.builtin.ordering import execution_order
from hlokit.backends.builtin.watchlist import Watchlist
from hlokit.backends.interface import RunOptions
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape_check import require_ranks
from hlokit.kernels.blocks import CHECKPOINT, takes_spare
from hlokit.kernels.registry import Function, build_kernel


class Program:
    """Holds nothing of any one run, so several threads can run it at once.

    `once` says that it will be run only once, so that time spent preparing counts in full.
    """

    def __init__(
        self, module: Module, options: RunOptions, tier: str, check_shapes: bool, *, once: bool
    ) -> None:
        self.module = module
        self.options = options
        self.once = once
        computations = module.reachable()
        require_ranks(each for computation in computations for each in computation.instructions)
        self.watchlist = Watchlist(options.observer, module.entry, computations)
        self._calls = calls = CustomCalls(module.entry, options)
        self.plans = Plans(self._plan, options, self.watchlist, calls.supplied)
        self._effectful = module.effectful_instructions()
        self._manual = ManualParts(module, computations, calls.supplied)
        self.native = NativeTier(calls, self.plans, self._is_barred, tier, once, options.max_memory)
        self._context = Context(
            module, options, self.plans, self._manual.partitions, self.native.watch, check_shapes
        )
        calls.check(self._context)

    def must_run(self, instruction: Instruction) -> bool:
        """Whether it runs even if nothing reads its result."""
        return instruction in self._effectful or instruction in self.watchlist.watched

    def _is_barred(self, instruction: Instruction) -> bool:
        """From the native tier."""
        is_special = instruction in self._calls.supplied or instruction in self._manual.local
        return is_special or self.must_run(instruction)

    def _plan(self, computation: Computation) -> Plan:
        watched, with_operands = self.watchlist.watched, self.watchlist.with_operands
        work, checkpoint = [], CHECKPOINT.get()
        opened: set[Instruction] = set()  # tuples that are shown with each of their elements
        for each in self.native.arrange(computation, execution_order(computation, self.must_run)):
            checkpoint(each.instruction if isinstance(each, Work) else each)
            if isinstance(each, Work):  # a native region's
                action = self._context.checked(each.instruction, each.action)
                work.append(each._replace(action=action))
            elif each.op.opcode not in ("parameter", "constant"):
                is_opening = each.op.opcode == "get-tuple-element" and each in with_operands
                if is_opening and (whole := each.operands[0]) not in opened:
                    opened.add(whole)
                    work.append(Work(whole, (whole,), Action(with_views, shows_itself=True)))
                work.append(self._work(each))
            elif each in watched:  # a step only so that it is shown
                work.append(Work(each, (each,), Action(lambda value: value)))
        return _assemble(computation, work, watched)

    def _work(self, instruction: Instruction) -> Work:
        if instruction in self._calls.handed_on and instruction not in self._calls.supplied:
            return handing_on(instruction, self._calls.handed_on[instruction])
        action = self._context.checked(instruction, self._action(instruction))
        if instruction in self._manual.local and not self._manual.is_open:
            action = on_every_device(self._context, instruction, action)
        return Work(instruction, instruction.operands, action)

    def _action(self, instruction: Instruction) -> Action:
        if instruction.op.opcode == "custom-call":
            return self._calls.action(self._context, instruction)
        if instruction in self.native.fused:
            return Action(routine=self.native.fused[instruction])
        if found := engine_action(self._context, instruction):
            return found
        if not is_static(instruction):
            return Action(specialising(instruction, self._kernel))
        try:
            function, overwrites = self._kernel(instruction)
        except Exception as error:
            raise failure(instruction, error) from error
        return Action(function, overwrites, takes_spare=takes_spare(function))

    def _kernel(self, instruction: Instruction) -> tuple[Function, int]:
        function, overwrites = build_kernel(instruction, self.plans.runner)
        return self.native.hastened(instruction, function), overwrites


def _assemble(
    computation: Computation, work: Sequence[Work], watched: Container[Instruction]
) -> Plan:
    """Gives a slot to each value that is read, and empties it at its last use. `work` is in
    order, and leaves out only parameters and constants."""
    slots = {computation.root: 0}
    steps = []
    for instruction, inputs, action in reversed(work):
        output = slots.get(instruction)
        known = len(slots)
        reads = tuple(slots.setdefault(each, len(slots)) for each in inputs)
        writes = action.overwrites or action.takes_spare
        plain = action.function and not writes and instruction not in watched
        steps.append(
            Step(instruction, action, reads, tuple(range(known, len(slots))), output, bool(plain))
        )
    steps.reverse()
    values = [each["literal"].value if each.op.opcode == "constant" else None for each in slots]
    parameters = tuple(map(slots.get, computation.parameters))
    return Plan(values, parameters, steps)
