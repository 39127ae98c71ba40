"""Cutting a set of instructions out of a computation, as a module that runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hlokit.analysis.paths import output_paths
from hlokit.analysis.sharding.partitioning import communicates, is_entrance, is_whole
from hlokit.backends.interface import RunOptions
from hlokit.custom_calls.targets import target_of
from hlokit.debug.soundness import indivisible, per_device
from hlokit.ir.computation import Computation
from hlokit.ir.copying import map_calls
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module, set_output_paths
from hlokit.ir.names import Names
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.ops import OPS
from hlokit.replay.inputs import Inputs
from hlokit.replay.timing import replay

_KEPT_ATTRIBUTES = ("replica_count", "num_partitions", "frontend_attributes")
_IDS = ("partition-id", "replica-id")


class Cut(NamedTuple):
    module: Module
    inputs: list[Instruction]  # of the original: what each parameter stands for


def cut(
    outputs: Sequence[Instruction],
    inside: Collection[Instruction] | None = None,
    *,
    inputs: Iterable[Instruction] = (),
) -> Cut:
    """A module that computes `outputs`, several of them as a tuple.

    It holds what they need of `inside` (by default, everything) and the constants that those
    read. Other operands become parameters, numbered after the `inputs` that the caller insists on.
    A `shard_map` is cut in two only for outputs that lie inside it.
    """
    computation = outputs[0]._owner()
    original = computation.parent
    assert original is not None
    is_local = not per_device(computation).isdisjoint(outputs)
    bound = set() if is_local else indivisible(computation)

    def is_kept(each: Instruction) -> bool:
        if each.opcode == "parameter" or (is_local and is_entrance(each) and each not in outputs):
            return False
        # The state between a start and its done is no value that a caller could give.
        return (
            inside is None
            or each in inside
            or each in bound
            or is_free(each)
            or each.op.starts is not None
            or each.opcode == "async-update"
        )

    needed = set(post_order(outputs, lambda each: each.operands if is_kept(each) else ()))
    order = [each for each in computation.post_order() if each in needed]
    boundary = list(dict.fromkeys([*inputs, *(each for each in order if not is_kept(each))]))
    copies = {each: parameter_for(each, number) for number, each in enumerate(boundary)}
    if computation is original.entry and is_whole(original):
        for each in copies.keys() & computation.parameters:
            for name in ("sharding", "frontend_attributes"):
                copies[each][name] = each.attributes.get(name)
    for each in order:
        if each not in copies:
            copy = copies[each] = each.clone(*map(copies.__getitem__, each.operands))
            copy._control_predecessors = tuple(
                copies[earlier] for earlier in each.control_predecessors if earlier in copies
            )
    body = list(copies.values())
    results = tuple(map(copies.__getitem__, outputs))
    if len(results) > 1:
        name = Names(each.name for each in original.instructions()).claim("outputs")
        body.append(
            Instruction(name, OPS["tuple"], Shape.tuple_of(each.shape for each in results), results)
        )
    entry = Computation(computation.name, body, body[-1] if len(results) > 1 else results[0])
    module = standalone(entry, original)
    set_output_paths(module, output_paths(outputs))
    # The inside of a fusion is not code that a backend could run as it stands.
    if original["is_scheduled"] and all(
        each.opcode != "fusion" for each in original.call_graph()[computation]
    ):
        module["is_scheduled"] = True
        if original["entry_computation_layout"]:  # by which the XLA backend knows XLA's own work
            module["entry_computation_layout"] = entry.program_shape
    return Cut(module, boundary)


def standalone(entry: Computation, original: Module) -> Module:
    """A module of a new computation, and of copies of what it calls in `original`."""
    callees = {each: each.clone() for each in post_order(entry.callees, lambda each: each.callees)}
    module = Module(original.name, [*callees.values(), entry], entry)
    for each in module.instructions():
        map_calls(each, callees.__getitem__)
    module.source, module.stack_frames = original.source, original.stack_frames
    for name in _KEPT_ATTRIBUTES:
        module[name] = original.attributes.get(name)
    module.forget_signature()
    return module


def parameter_for(instruction: Instruction, number: int) -> Instruction:
    fields = ({"number": number}, instruction.metadata, instruction.position)
    return Instruction(instruction.name, OPS["parameter"], instruction.shape, (), *fields)


def is_free(instruction: Instruction) -> bool:
    """Whether it says more as it is than a parameter in its place would."""
    if instruction.opcode == "broadcast":
        instruction = instruction.operands[0]
    return instruction.opcode in ("constant", "iota", "after-all") and not instruction.operands


def sinks(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Those that none of the others reads."""
    read = {operand for each in instructions for operand in each.operands}
    return [each for each in instructions if each not in read]


def values_of(instructions: Sequence[Instruction], inputs: Inputs, options: RunOptions) -> Inputs:
    """What they are on each device, when the builtin engine runs their computation."""
    if not instructions:
        return inputs._replace(devices=[() for _ in inputs.devices])
    module, read = cut(instructions)
    given = [tuple(arguments[each["number"]] for each in read) for arguments in inputs.devices]
    results = replay(module, inputs._replace(devices=given), "builtin", options).results
    devices = [tuple(each) if len(instructions) > 1 else (each,) for each in results]
    return inputs._replace(devices=devices)


def needs_devices(module: Module) -> bool:
    """Whether anything in it concerns more than one."""
    return any(
        each["sharding"] or communicates(each) or each.opcode in _IDS or target_of(each).edge
        for each in module.instructions()
    )


def on_one_device(module: Module) -> Module:
    module["replica_count"] = module["num_partitions"] = None
    return module


def snapshot_of(module: Module, inputs: Inputs, results: Sequence[Value]) -> Snapshot:
    """No file holds the results of several devices."""
    if len(inputs.devices) == 1:
        alone = module if needs_devices(module) else on_one_device(module)
        return Snapshot(alone, inputs.devices[0], results[0])
    module["replica_count"], module["num_partitions"] = inputs.replicas, inputs.partitions
    return Snapshot(module, device_arguments=tuple(inputs.devices))
