"""The name of a user's own kernel, where all of Pallas's or Triton's share one target."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Container
from typing import Any

from hlokit.custom_calls.config import read_config
from hlokit.custom_calls.targets import MALFORMED
from hlokit.ir.instruction import Instruction
from hlokit.ir.strings import from_bytes, to_bytes

_IN_OP_NAME = re.compile(r"pallas_call\[\s*name=([^\s\]]+)")  # as JAX wrote it until 2024
_SCOPE = re.compile(r"(?:^|/)([\w.-]+)/pallas_call$")
_MOST_INFLATED = 1 << 26


def supplied_as(call: Instruction, names: Container[str]) -> str | None:
    """Which of `names`, those that the user has functions for, is this custom call's. The name of
    its Pallas or Triton kernel wins over its target."""
    own = (kernel_name(call), call["custom_call_target"]) if names else ()
    return next((name for name in own if name is not None and name in names), None)


def kernel_name(call: Instruction) -> str | None:
    """None for any other target, and where the call does not tell."""
    if (read := _READERS.get(call["custom_call_target"])) is None:
        return None
    try:
        name = read(call["backend_config"])
    except (*MALFORMED, NotImplementedError, zlib.error):
        name = None  # the kernel's code is not ours to judge
    op_name = str(call.metadata.fields.get("op_name", "")) if call.metadata else ""
    match = _IN_OP_NAME.search(op_name) or _SCOPE.search(op_name)
    return str(name) if name else match[1] if match else None


def _mosaic_tpu(config: str) -> str | None:
    from hlokit.custom_calls.mosaic.kernel import read_kernel

    return read_kernel(config).name


def _mosaic_gpu(config: str) -> str | None:
    from hlokit.custom_calls.mosaic.bytecode import read_strings

    strings = read_strings(to_bytes(read_config(config)["module"]))
    suffix = "_mosaic_gpu"
    names = (each for each in strings if each.endswith(suffix) and each != "stable_mosaic_gpu")
    return next((each.removesuffix(suffix) for each in names), None)


def _jax_triton(opaque: str) -> str | None:
    """A compressed proto, whose fourth field is the name."""
    data = zlib.decompressobj().decompress(to_bytes(opaque), _MOST_INFLATED)
    from google.protobuf import empty_pb2, message, unknown_fields

    try:
        fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
    except message.DecodeError:
        return None
    names = (each.data for each in fields if each.field_number == 4)
    return next((from_bytes(each) for each in names if isinstance(each, bytes)), None)


_READERS: dict[str, Callable[[str], str | None]] = {
    "tpu_custom_call": _mosaic_tpu,
    "mosaic_gpu": _mosaic_gpu,
    "mosaic_gpu_v2": _mosaic_gpu,
    "__gpu$xla.gpu.triton": lambda config: read_config(config)["name"],
    "triton_kernel_call": _jax_triton,
    "triton_kernel_call_ffi": lambda config: _jax_triton(read_config(config)["opaque"]),
}
