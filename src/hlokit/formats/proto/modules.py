"""Modules, to and from HloModuleProto."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from hlokit.errors import HloError, HloWarning, ParseError, shorten
from hlokit.formats.files import blaming
from hlokit.formats.proto import header, wire
from hlokit.formats.proto.buffer_assignment import write_assignment
from hlokit.formats.proto.envelopes import Envelope, assignment_in, identify, module_in
from hlokit.formats.proto.instructions import (
    ASYNC_FOLLOWERS,
    local_id,
    read_instruction,
    write_instruction,
)
from hlokit.formats.proto.residue import restore_residue, take_residue
from hlokit.formats.proto.schema import Message, decode, encode, message_class
from hlokit.formats.proto.shapes import write_program_shape
from hlokit.formats.sources import Source, as_module
from hlokit.ir.buffer_assignment import Label, keep_assignment
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.names import Names
from hlokit.ir.source import SourceText
from hlokit.ir.strings import from_bytes, to_bytes

Named = TypeVar("Named", Instruction, Computation)

_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_COMPUTATION_FIELDS = message_class("HloComputationProto").DESCRIPTOR.fields_by_name
_MODULE_FIELDS = {*message_class("HloModuleProto").DESCRIPTOR.fields_by_name} - {
    "device_assignment"
}
_FIRST_RECENT_FIELD = 98  # of an instruction: the IR has a place for all that count before it
# What protobuf raises when a value does not fit its field.
_MISFITS = (ValueError, TypeError, OverflowError, KeyError)


def from_proto(data: bytes, *, legacy: bool = False, lenient: bool = False) -> Module:
    """The module in a serialized HloModuleProto, or in a message that holds one.

    `legacy` and `lenient` are as for `load`. The module is not verified.
    """
    view = memoryview(data)
    return decode_module(
        view, identify(view) or Envelope.MODULE, None, legacy=legacy, lenient=lenient
    )


def to_proto(module: Source) -> bytes:
    """A serialized HloModuleProto. Any proto that hlokit writes keeps all of a module but this:

    - A repeated name gets a suffix, ids are numbered afresh, and payloads are written in place.
    - Unknown fields are dropped from literals, and with a warning from text protos and JSON. An
      unknown attribute from text is an error. `lenient` carries an unknown op that calls nothing.
    - A buffer assignment needs an HloProto or a snapshot, and an edit of the graph drops it.
    - `replica_count` and `num_partitions` become a device assignment, if there is none.
    - `allow_spmd_sharding_propagation_to_*`, `alias_passthrough_params` and a collective's `mode`
      have no field. XLA writes topk's `is_stable=false` as unset, which loads as stable.
    - Text protos and JSON lose the sign and payload of a NaN in f32, f64 and complex, and warn.
    """
    return _encoded(as_module(module), {})


def to_hlo_proto(module: Module) -> list[wire.Piece]:
    """An HloProto, with the buffer assignment that the module was read with, if that holds."""
    labels: dict[Instruction, Label] = {}
    pieces = wire.nest(1, [_encoded(module, labels)])
    assignment = write_assignment(module, labels)
    return pieces + wire.nest(3, [assignment]) if assignment else pieces


def _encoded(module: Module, labels: dict[Instruction, Label]) -> bytes:
    data = encode(write_module(module, labels))
    if len(data) > wire.MAX_MESSAGE_SIZE:
        raise HloError(f"module '{module.name}' is over protobuf's limit of 2 GiB")
    return data


def decode_module(
    data: memoryview, envelope: Envelope, file: str | None, *, legacy: bool, lenient: bool
) -> Module:
    with blaming(file):
        proto = decode("HloModuleProto", module_in(data, envelope))
        labels: dict[Instruction, Label] = {}
        module = read_module(proto, lenient=lenient, labels=labels)
        if assignment := assignment_in(data, envelope):
            keep_assignment(module, assignment, labels)
        notes = _new_fields(module)
    module.source = SourceText(file)
    if legacy:
        from hlokit.formats.text.legacy import upgrade

        notes += upgrade(module)
    for note in notes:
        warnings.warn(HloWarning(note, file=file), stacklevel=2)
    return module


def read_module(
    proto: Message, *, lenient: bool = False, labels: dict[Instruction, Label] | None = None
) -> Module:
    """Empties `proto` on the way. `labels` is given each instruction's id and name in it."""
    labels = {} if labels is None else labels
    if not proto.computations:
        raise ParseError(
            "this is not an HloModuleProto, or it is truncated: it has no computations"
        )
    computations = {each.id: Computation(each.name) for each in proto.computations}
    if len(computations) != len(proto.computations):
        raise ParseError("two computations have the same id")
    if (entry := computations.get(proto.entry_computation_id)) is None:
        raise ParseError("the module names no entry computation: is the file truncated?")
    sequences, payloads = proto.schedule.sequences, tuple(proto.payloads)
    copies = _async_copies(proto)
    for each in proto.computations:
        schedule = sequences[each.id].instruction_ids if each.id in sequences else None
        labels.update(_read_computation(each, computations, schedule, payloads, lenient))
    for each in copies - {proto.entry_computation_id}:
        computations.pop(each, None)
    for computation, name in _names(computations.values()).items():
        computation.name = name
    name = proto.name if _NAME.fullmatch(proto.name) else Names().claim(proto.name or "module")
    module = Module(name, post_order(computations.values(), lambda each: each.callees), entry)
    header.read_header(proto, module, lambda inner: read_module(inner, lenient=lenient))
    proto.ClearField("computations")
    module.proto_fields = take_residue(proto, _MODULE_FIELDS)
    return module


def write_module(module: Module, labels: dict[Instruction, Label] | None = None) -> Message:
    """`labels` is given each instruction's id and name in the proto."""
    computations = module.post_order()
    bodies = {each: each.post_order() for each in computations}
    instructions = [each for body in bodies.values() for each in body]
    # Older XLAs want ids that are unique in the module and fit 32 bits. Newer ones accept those.
    ids: dict[Instruction | Computation, int] = {}
    ids.update(zip(computations, range(1, len(computations) + 1)))
    ids.update(zip(instructions, range(1, len(instructions) + 1)))
    names, computation_names = _names(instructions), _names(computations)
    if labels is not None:
        labels.update((each, (ids[each], name)) for each, name in names.items())
    fused = {
        c for each in instructions if each.opcode == "fusion" for c in each.called_computations
    }
    proto = message_class("HloModuleProto")()
    current: Instruction | None = None
    try:
        for computation, body in bodies.items():
            into = proto.computations.add(
                name=computation_names[computation],
                id=ids[computation],
                root_id=ids[computation.root],
                is_fusion_computation=computation in fused,
                backend_config=to_bytes(computation.backend_config),
            )
            if computation.execution_thread != "main":
                into.execution_thread = computation.execution_thread
            for current in body:
                write_instruction(current, names[current], ids, into)
            current = None
            parameters = (names[each] for each in computation.parameters)
            signature = write_program_shape(computation.program_shape, parameters)
            into.MergeFrom(type(into)(program_shape=signature))
            restore_residue(into, computation.proto_fields, _COMPUTATION_FIELDS)
            if module["is_scheduled"] and computation not in fused:
                proto.schedule.sequences[into.id].instruction_ids.extend(map(ids.get, body))
        proto.name = module.name
        proto.entry_computation_name = computation_names[module.entry]
        proto.entry_computation_id = ids[module.entry]
        header.write_header(module, proto, write_module)
        restore_residue(proto, module.proto_fields, _MODULE_FIELDS)
        header.assign_devices(module, proto)
    except (HloError, *_MISFITS) as error:
        reason = error.message if isinstance(error, HloError) else shorten(str(error))
        if isinstance(error, UnicodeError):
            reason = "it has a string that is not UTF-8"
        place = current.locate() if current else module.source.locate(module.position)
        message = f"cannot write '{(current or module).name}' as a proto: {reason}"
        raise HloError(message, **place) from None
    return proto


def _new_fields(module: Module) -> list[str]:
    """A field that XLA has added to instructions lately may change what they compute."""
    for instruction in module.instructions():
        for field in wire.fields(memoryview(instruction["proto_fields"])):
            if field.number >= _FIRST_RECENT_FIELD and field.content:
                return [
                    f"'{instruction.name}' has the unknown proto field {field.number}; it is kept "
                    "in protos, but is left out of text and has no effect on a run"
                ]
    return []


def _async_copies(proto: Message) -> set[int]:
    """Older XLAs gave each step of an async operation its own copy of the start's computation."""
    copies: set[int] = set()
    needed: set[int] = set()
    for computation in proto.computations:
        for each in computation.instructions:
            if ids := each.called_computation_ids:
                (copies if each.opcode in ASYNC_FOLLOWERS else needed).update(ids)
    return copies - needed


def _read_computation(
    proto: Message,
    computations: Mapping[int, Computation],
    schedule: Sequence[int] | None,
    payloads: Sequence[bytes],
    lenient: bool,
) -> dict[Instruction, Label]:
    """Fills in a computation, which instructions that were read earlier may already call."""
    labels: dict[Instruction, Label] = {}
    read: dict[int, Instruction] = {}
    for each in proto.instructions:
        number, name = label = each.id, each.name
        key = local_id(number)
        try:
            if key in read:
                raise ParseError(f"'{shorten(read[key].name)}' has the same id")
            read[key] = read_instruction(each, read, computations, payloads, lenient=lenient)
            labels[read[key]] = label
        except HloError as error:
            raise ParseError(f"instruction {shorten(name)!r}: {error.message}") from None
    if (root := read.get(local_id(proto.root_id))) is None:
        raise ParseError(f"computation {shorten(proto.name)!r} lacks its root")
    listed = list(read.values())
    for instruction, name in _names(listed).items():
        instruction.name = name
    if schedule is not None:
        if sorted(map(local_id, schedule)) != sorted(read):
            raise ParseError(
                f"the schedule of {shorten(proto.name)!r} does not list its instructions"
            )
        listed = [read[local_id(each)] for each in schedule]
        if listed != post_order(listed, Instruction.predecessors):
            raise ParseError(f"the schedule of {shorten(proto.name)!r} has a use before its value")
    computation = computations[proto.id]
    thread = proto.execution_thread or "main"
    Computation.__init__(computation, proto.name, listed, root, execution_thread=thread)
    computation.backend_config = from_bytes(proto.backend_config)
    proto.ClearField("instructions")
    proto.ClearField("program_shape")
    computation.proto_fields = take_residue(proto, _COMPUTATION_FIELDS)
    return labels


def _names(items: Iterable[Named]) -> dict[Named, str]:
    """A name for each that is valid and its own. The first to have such a name keeps it."""
    names = {each: each.name for each in items}
    pool = Names(names.values())
    seen: set[str] = set()
    for each, name in names.items():
        if name in seen or not _NAME.fullmatch(name):
            names[each] = pool.claim(name)
        seen.add(name)
    return names
