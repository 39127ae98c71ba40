"""Snapshots, to and from HloSnapshot and HloUnoptimizedSnapshot.

These are taken apart and put together on the wire, so that no argument is copied more than once.
"""

from __future__ import annotations

from collections.abc import Iterable

from hlokit.errors import HloError, ParseError
from hlokit.formats.proto import wire
from hlokit.formats.proto.envelopes import Envelope, identify, split_header
from hlokit.formats.proto.modules import decode_module, to_hlo_proto, to_proto
from hlokit.formats.proto.schema import decode, encode, message_class
from hlokit.formats.proto.wire import Piece
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value, leaves

# Field numbers: of HloSnapshot, of HloUnoptimizedSnapshot, and of the latter's HloInputs.
_HLO, _ARGUMENTS, _RESULT, _PLATFORM = 1, 2, 3, 4
_MODULE, _PARTITIONS, _VERSION = 1, 2, 3
_INPUTS = 1


def read_snapshot(
    data: memoryview, file: str, *, legacy: bool, lenient: bool, with_data: bool
) -> Snapshot:
    """From any of the messages that hold a module."""
    envelope = identify(data) or Envelope.MODULE
    module = decode_module(data, envelope, file, legacy=legacy, lenient=lenient)
    if not with_data or envelope in (Envelope.MODULE, Envelope.HLO):
        return Snapshot(module)
    from hlokit.formats.proto.literals import read_value

    rest = None
    if envelope is Envelope.STREAMED:
        data, rest = split_header(data)
    fields = list(wire.fields(data))
    signature = module.entry.program_shape
    if envelope is Envelope.SNAPSHOT:
        arguments = tuple(map(read_value, wire.contents(fields, _ARGUMENTS)))
        results = list(map(read_value, wire.contents(fields, _RESULT)))
        snapshot = Snapshot(
            module,
            arguments if arguments or not signature.parameters else None,
            _as_declared(results[-1], signature.result) if results else None,
        )
        for name in wire.contents(fields, _PLATFORM):
            snapshot.execution_platform = str(name, "utf-8", "replace")
        fields = [each for each in fields if each.number != _PLATFORM]
    else:
        partitions = wire.contents(fields, _PARTITIONS)
        if rest is None:
            inputs = (wire.contents(wire.fields(each), _INPUTS) for each in partitions)
            devices = tuple(tuple(map(read_value, each)) for each in inputs)
        elif any(each.number == _VERSION and any(each.content) for each in fields):
            raise ParseError("this snapshot's arguments are in a newer encoding than we know")
        else:
            devices = _read_streams(partitions, rest)
        snapshot = Snapshot(module, device_arguments=devices or None)
    snapshot.proto_fields = b"".join(each.whole for each in fields if each.number > _RESULT)
    return snapshot


def natural_envelope(snapshot: Snapshot) -> Envelope:
    """The message that holds all of a snapshot: the one that it was read from, if any."""
    devices = snapshot.device_arguments
    if devices is not None and (len(devices) != 1 or snapshot.result is None):
        return Envelope.UNOPTIMIZED
    return Envelope.SNAPSHOT


def write_snapshot(snapshot: Snapshot, envelope: Envelope) -> list[Piece]:
    """An HloUnoptimizedSnapshot too large for one message is streamed."""
    module = snapshot.module
    if envelope in (Envelope.MODULE, Envelope.HLO):
        return [to_proto(module)] if envelope is Envelope.MODULE else to_hlo_proto(module)
    from hlokit.formats.proto.literals import write_value

    devices = snapshot.device_arguments or ()
    if snapshot.arguments is not None and len(devices) < 2:
        devices = (snapshot.arguments,)
    is_natural = (envelope is Envelope.SNAPSHOT) == (
        natural_envelope(snapshot) is Envelope.SNAPSHOT
    )
    carried = snapshot.proto_fields if is_natural else b""
    if envelope is Envelope.SNAPSHOT:
        if len(devices) > 1:
            raise HloError(f"an HloSnapshot has one device's arguments, not {len(devices)}")
        results = [] if snapshot.result is None else [snapshot.result]
        platform = snapshot.execution_platform.encode()
        return [
            *wire.nest(_HLO, to_hlo_proto(module)),
            *wire.repeated(
                _ARGUMENTS, (write_value(each) for device in devices for each in device)
            ),
            *wire.repeated(_RESULT, map(write_value, results)),
            *wire.repeated(_PLATFORM, [[platform]] if platform else []),
            carried,
        ]
    if snapshot.result is not None:
        raise HloError("an HloUnoptimizedSnapshot has no place for a result")
    head = [*wire.nest(_MODULE, [to_proto(module)]), carried]
    if envelope is Envelope.UNOPTIMIZED:
        inputs = (wire.repeated(_INPUTS, map(write_value, device)) for device in devices)
        pieces = head + wire.repeated(_PARTITIONS, inputs)
        if sum(map(len, pieces)) <= wire.MAX_MESSAGE_SIZE:
            return pieces
    return _write_streams(head, devices)


def _as_declared(result: Value, shape: Shape) -> Value:
    """XLA:CPU records a tuple of one as its element, and `()` where the run crashed."""
    if next(leaves(result), None) is None:
        return result if next(shape.leaves(), None) is None else None
    return (result,) if len(shape.tuple_shapes) == 1 and not isinstance(result, tuple) else result


def _read_streams(partitions: list[memoryview], rest: memoryview) -> tuple[tuple[Value, ...], ...]:
    from hlokit.formats.proto.literals import read_streamed

    devices = []
    for partition in partitions:
        arguments = []
        for descriptor in decode("HloInputs", partition).arguments_descriptors:
            if descriptor.version:
                raise ParseError("an argument is in a newer encoding than we know")
            arguments.append(read_streamed(rest[: descriptor.argument_size_bytes]))
            rest = rest[descriptor.argument_size_bytes :]
        devices.append(tuple(arguments))
    if rest:
        raise ParseError(f"{len(rest)} bytes follow the snapshot's last argument")
    return tuple(devices)


def _write_streams(head: list[Piece], devices: Iterable[tuple[Value, ...]]) -> list[Piece]:
    from hlokit.formats.proto.literals import write_streamed

    rest: list[Piece] = []
    for device in devices:
        inputs = message_class("HloInputs")()
        for pieces in map(write_streamed, device):
            inputs.arguments_descriptors.add(argument_size_bytes=sum(map(len, pieces)))
            rest += pieces
        head += wire.nest(_PARTITIONS, [encode(inputs)])
    return [wire.varint(sum(map(len, head))), *head, *rest]
