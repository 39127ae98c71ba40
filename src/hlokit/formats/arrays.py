"""Arrays in files: NumPy's .npy and .npz, safetensors, XLA's LiteralProto, and snapshots.

NumPy's format has no name for bf16 and the like, so such an array is stored as a structured array
whose one field is named after the type. In an archive, `arr_1_0` is element 0 of element 1.
"""

from __future__ import annotations

import dataclasses
import io
import os
import re
import tokenize
import types
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from hlokit.errors import HloError, ParseError, shorten
from hlokit.formats.atomic import StrPath, replacing
from hlokit.formats.files import blaming, display_name, read_content
from hlokit.formats.proto.envelopes import identify
from hlokit.formats.safetensors_files import is_safetensors, read_safetensors
from hlokit.ir.element_type import ElementType
from hlokit.ir.shape import MAX_NESTING
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import TOKEN, Array, Value, shape_of

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_KEY = re.compile(rf"arr(?:_(?:0|[1-9][0-9]{{0,8}})){{1,{MAX_NESTING}}}")
_READABLE_MODULE = re.compile(rb'[\s{"]*+(?:HloModule\s|hlo(?:_module|Module)?"?\s*[:{<])')
_EXTENDED = {
    each.dtype_name: each
    for each in ElementType
    if each.is_array and not hasattr(np, each.dtype_name)
}
_MARKERS: dict[str, Value] = {"token": TOKEN, "tuple": ()}
# What NumPy and zipfile raise on a damaged file.
_DAMAGE = (
    *(ValueError, TypeError, EOFError, SyntaxError, OverflowError, RuntimeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayFile:
    file: str
    values: Sequence[Value]
    keys: Sequence[str] | None = None  # of the values, where they do more than count
    is_ordered: bool = True
    snapshot: Snapshot | None = None  # whose arguments these are, each device's in turn


def load_arrays(path: StrPath) -> list[Value]:
    """The values in a file: one for an .npy file or a LiteralProto, any number for the others."""
    source = read_arrays(path)
    if not source.is_ordered:
        message = "a safetensors file keeps no order: name its tensors arr_0, arr_1 and so on"
        raise HloError(message, file=source.file)
    return list(source.values)


def read_arrays(path: StrPath) -> ArrayFile:
    file = display_name(path)
    with blaming(file):
        if path != "-" and os.path.isfile(path):
            with open(path, "rb") as stream:
                if stream.peek(8).startswith(_NUMPY_MAGIC):
                    return _load_numpy(file, stream)
        content = read_content(path, plain=is_safetensors)
        if content[:8].startswith(_NUMPY_MAGIC):
            return _load_numpy(file, io.BytesIO(content))
        if is_safetensors(content):
            tensors = read_safetensors(content)
            return _archive(file, tensors, is_ordered=len(tensors) < 2)
        if identify(memoryview(content)) or _READABLE_MODULE.match(content):
            return _arguments(file, path)
        from hlokit.formats.proto.readable import read_literal_file

        return ArrayFile(file, [read_literal_file(memoryview(content), file)])


def _arguments(file: str, path: StrPath) -> ArrayFile:
    from hlokit.formats.loading import load_snapshot

    snapshot = load_snapshot(path, lenient=True)  # its module only names the arguments
    if snapshot.arguments is None and not snapshot.device_arguments:
        raise HloError("this file holds a module, but no arguments")
    devices = snapshot.device_arguments or [snapshot.arguments or ()]
    return ArrayFile(file, [each for device in devices for each in device], snapshot=snapshot)


def save_arrays(path: StrPath, value: Value, *, is_named: bool = True) -> None:
    """Writes a value as the suffix says: .npz, .npy, or .pb for a LiteralProto.

    An archive holds the elements of a tuple, so `load_arrays` gives those back as its list.
    """
    file = os.fspath(path)
    with blaming(file):
        shape_of(value)  # refuses what is no HLO value, so nothing is ever pickled
        if not file.endswith((".npz", ".npy", ".pb")):
            raise HloError("arrays are saved as .npz, .npy or .pb (a LiteralProto)")
        if file.endswith(".npy") and isinstance(value, tuple):
            raise HloError("an .npy file holds one array, and this is a tuple: use .npz")
        with replacing(path, is_named=is_named) as stream:
            if file.endswith(".npy"):
                # Given a real file, NumPy writes through C, and misses a failure at the end.
                writer: Any = types.SimpleNamespace(write=stream.write)
                np.save(writer, _to_stored(value), allow_pickle=False)
            elif file.endswith(".npz"):
                parts = value if isinstance(value, tuple) else (value,)
                np.savez(stream, allow_pickle=False, **dict(_entries("arr", parts)))
            else:
                from hlokit.formats.proto.literals import write_value

                stream.writelines(write_value(value))


def _entries(prefix: str, parts: tuple[Value, ...]) -> Iterator[tuple[str, Array]]:
    for index, part in enumerate(parts):
        if isinstance(part, tuple) and part:
            yield from _entries(f"{prefix}_{index}", part)
        else:
            yield f"{prefix}_{index}", _to_stored(part)


def _to_stored(leaf: Value) -> Array:
    if leaf is TOKEN or isinstance(leaf, tuple):
        return np.empty(0, [("token" if leaf is TOKEN else "tuple", "u1")])
    array = np.asarray(leaf)
    if array.dtype.name in _EXTENDED:
        return array.view([(array.dtype.name, f"u{array.itemsize}")])
    return array


def _load_numpy(file: str, stream: BinaryIO) -> ArrayFile:
    try:
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return ArrayFile(file, [_from_stored(loaded)])
        with loaded:
            values = {key: _from_stored(loaded[key]) for key in loaded.files}
    except _DAMAGE as error:
        raise ParseError(f"NumPy cannot read this file: {shorten(str(error))}") from None
    except MemoryError:
        raise ParseError("the arrays that this file declares do not fit in memory") from None
    return _archive(file, values, is_ordered=True)


def _archive(file: str, values: dict[str, Value], *, is_ordered: bool) -> ArrayFile:
    if not all(map(_KEY.fullmatch, values)):
        return ArrayFile(file, list(values.values()), list(values), is_ordered)
    indexed = {tuple(map(int, key.split("_")[1:])): value for key, value in values.items()}
    return ArrayFile(file, _assemble(indexed, "arr"))


def _assemble(indexed: dict[tuple[int, ...], Value], key: str) -> Value:
    if () in indexed:
        if len(indexed) > 1:
            raise ParseError(f"the archive has {key} both as an array and as a tuple")
        return indexed[()]
    groups: dict[int, dict[tuple[int, ...], Value]] = {}
    for index, value in indexed.items():
        groups.setdefault(index[0], {})[index[1:]] = value
    if missing := set(range(len(groups))).difference(groups):
        raise ParseError(f"the archive lacks {key}_{min(missing)}")
    return tuple(_assemble(groups[at], f"{key}_{at}") for at in range(len(groups)))


def _from_stored(array: Any) -> Value:
    if not isinstance(array, np.ndarray):
        raise ParseError("this archive holds a file that is not an array")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    name = " ".join(array.dtype.names or ())
    if name in _MARKERS:
        return _MARKERS[name]
    if name in _EXTENDED and array.itemsize == _EXTENDED[name].itemsize:
        return array.view(_EXTENDED[name].dtype)
    # np.save keeps only the width of an ml_dtypes type, and bf16 alone is two bytes wide.
    if array.dtype == np.dtype("V2"):
        return array.view(ElementType.BF16.dtype)
    if array.dtype == np.dtype("V1"):
        raise ParseError(
            "np.save lost this array's one-byte type; name it when saving, as in "
            "np.save(path, array.view([(array.dtype.name, 'u1')]))"
        )
    shape_of(array)
    return array
