"""Saving modules and snapshots, in the format that a file's name asks for."""

from __future__ import annotations

import os
import warnings

from hlokit.errors import HloError, HloWarning, suggestion
from hlokit.formats.atomic import StrPath, write_atomically
from hlokit.formats.files import blaming
from hlokit.formats.proto.envelopes import Envelope
from hlokit.formats.proto.wire import MAX_MESSAGE_SIZE, Piece
from hlokit.formats.sources import Source, as_snapshot
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.strings import to_bytes

_BINARY_PROTOS = {
    "proto": Envelope.MODULE,
    "hlo-proto": Envelope.HLO,
    "snapshot": Envelope.SNAPSHOT,
    "unoptimized-snapshot": Envelope.UNOPTIMIZED,
}
# The first that a name ends with decides.
SUFFIXES = {
    "text": (".hlo", ".txt"),
    "hlo-proto": (".hlo.pb",),
    "unoptimized-snapshot": (".hlo_unoptimized_snapshot.pb",),
    "snapshot": (".snapshot.pb", ".snapshot"),
    "proto": (".pb", ".binpb"),
    "text-proto": (".pbtxt", ".txtpb", ".textproto"),
    "json": (".json",),
    "stablehlo": (".mlir", ".stablehlo"),
    "stablehlo-bytecode": (".mlirbc",),
}
BINARY_FORMATS = (*_BINARY_PROTOS, "stablehlo-bytecode")
_HOLD_DATA = ("snapshot", "unoptimized-snapshot", "text-proto", "json")


def save(module: Source, path: StrPath, *, format: str | None = None) -> None:
    """Writes a module or a snapshot atomically, and gzipped if the name ends with `.gz`.

    The suffix chooses the format, unless `format` names one. No constant is left out; where the
    format has no place for a snapshot's data, a warning says so.
    """
    if not isinstance(module, Module | Snapshot):
        module = bare_if_empty(as_snapshot(module))
    name = os.fspath(path)
    with blaming(name):
        write_atomically(path, serialize(module, format or format_for(name, module)))


def save_into(folder: str, file: str, module: Module | Snapshot, format: str) -> None:
    """The name keeps its old suffix, since a dump has the same stem in several formats."""
    name = os.path.join(folder, os.path.basename(file) + SUFFIXES[format][0])
    with blaming(name):
        os.makedirs(folder, exist_ok=True)
        write_atomically(name, serialize(module, format), is_named=False)


def holds_data(path: StrPath, format: str | None = None) -> bool:
    """Whether a snapshot saved under this name keeps its data."""
    return format in _HOLD_DATA if format else named_format(path) in ("proto", *_HOLD_DATA)


def is_script(path: StrPath) -> bool:
    """Whether the name asks for a reproducer, which takes a run and so is no format."""
    return os.fspath(path).lower().endswith(".py")


def named_format(path: StrPath) -> str | None:
    name = os.fspath(path).lower().removesuffix(".gz")
    return next((format for format, ends in SUFFIXES.items() if name.endswith(ends)), None)


def format_for(name: str, module: Module | Snapshot) -> str:
    if is_script(name):
        raise HloError("a script is written by `hlo convert`, or hlokit.debug.write_reproducer")
    chosen = named_format(name)
    if chosen is None and "." in os.path.basename(name).lower().removesuffix(".gz"):
        known = ", ".join(ends[0] for ends in SUFFIXES.values())
        raise HloError(f"the name does not tell the format: end it with one of {known}")
    if isinstance(module, Snapshot) and chosen in ("proto", "snapshot"):
        from hlokit.formats.proto.snapshots import natural_envelope

        is_single = chosen == "snapshot" and len(module.device_arguments or ()) < 2
        if not is_single and natural_envelope(module) is Envelope.UNOPTIMIZED:
            return "unoptimized-snapshot"
        return "snapshot"
    return chosen or "text"


def serialize(module: Module | Snapshot, format: str) -> list[Piece]:
    """The file's content, in pieces that share memory with a snapshot's arrays."""
    if format not in SUFFIXES:
        raise HloError(f"there is no format '{format}'{suggestion(format, SUFFIXES)}")
    snapshot = module if isinstance(module, Snapshot) else Snapshot(module)
    if has_data(snapshot) and format not in _HOLD_DATA:
        message = f"the format '{format}' holds the module alone, without the snapshot's data"
        warnings.warn(HloWarning(message), stacklevel=3)
    if format == "text":
        from hlokit.formats.text.printer import to_text

        return [to_bytes(to_text(snapshot.module))]
    if format.startswith("stablehlo"):
        from hlokit.formats.stablehlo import to_stablehlo

        return [to_stablehlo(snapshot.module, bytecode=format in BINARY_FORMATS)]
    from hlokit.formats.proto.snapshots import natural_envelope, write_snapshot

    natural = natural_envelope(snapshot) if snapshot is module else Envelope.MODULE
    envelope = _BINARY_PROTOS.get(format, natural)
    pieces = write_snapshot(snapshot, envelope)
    if sum(map(len, pieces)) > MAX_MESSAGE_SIZE:
        if format not in BINARY_FORMATS:
            raise HloError("over 2 GiB of data can be saved only in binary")
        if envelope is Envelope.SNAPSHOT:
            message = "this snapshot is over 2 GiB: hlokit can read it, but XLA cannot"
            warnings.warn(HloWarning(message), stacklevel=3)
    if format in BINARY_FORMATS:
        return pieces
    from hlokit.formats.proto.readable import to_readable

    return [to_bytes(to_readable(b"".join(pieces), envelope, as_json=format == "json"))]


def has_data(snapshot: Snapshot) -> bool:
    held = (snapshot.arguments, snapshot.device_arguments, snapshot.result)
    return any(each is not None for each in held)


def bare_if_empty(snapshot: Snapshot) -> Module | Snapshot:
    """So that a file which held a module alone is saved as one."""
    return snapshot if has_data(snapshot) else snapshot.module
