"""Kernels of jaxlib's own that stand for ordinary computations."""

from __future__ import annotations

import struct

import numpy as np

from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array
from hlokit.kernels.conversion import convert
from hlokit.kernels.custom_calls.registry import built_in
from hlokit.kernels.random import threefry
from hlokit.kernels.registry import Function, Runner


@built_in("cu_threefry2x32", "cu_threefry2x32_ffi", "hip_threefry2x32", "hip_threefry2x32_ffi")
def _threefry(instruction: Instruction, runner: Runner) -> Function:
    return threefry


@built_in("cpu_lgamma_ffi", "cu_lgamma_ffi", "hip_lgamma_ffi")
def _lgamma(instruction: Instruction, runner: Runner) -> Function:
    from scipy.special import gammaln

    # SciPy gives -inf at -inf, where C and JAX give inf.
    return _in_f64(lambda x: np.where(np.isinf(x), np.inf, gammaln(x)), instruction)


@built_in("cpu_digamma_ffi", "cu_digamma_ffi", "hip_digamma_ffi")
def _digamma(instruction: Instruction, runner: Runner) -> Function:
    from scipy.special import digamma

    return _in_f64(digamma, instruction)


def _in_f64(function: Function, instruction: Instruction) -> Function:
    element_type = instruction.shape.element_type
    return lambda x: convert(np.asarray(function(x.astype(np.float64))), element_type)


@built_in("dynamic_ducc_fft")
def _ducc_fft(instruction: Instruction, runner: Runner) -> Function:
    """How jaxlib 0.4 spells `fft` on the CPU."""
    shape = instruction.shape

    def fft(descriptor: Array, operand: Array, *geometry: Array) -> Array:
        axes, forward = _read_fft_descriptor(descriptor.tobytes())
        scale = geometry[3].item()  # after the operand's dimensions and two sets of strides
        if not forward:
            inverse = np.fft.ifftn if shape.element_type.is_complex else np.fft.irfftn
            result = inverse(operand, [shape.dimensions[axis] for axis in axes], axes, "forward")
        else:
            result = (np.fft.fftn if operand.dtype.kind == "c" else np.fft.rfftn)(
                operand, None, axes
            )
        scaled: Array = result * scale
        return scaled.astype(shape.element_type.dtype, copy=False)

    return fft


def _read_fft_descriptor(data: bytes) -> tuple[tuple[int, ...], bool]:
    """Fields 3 and 4 of a FlatBuffers table: the axes, and whether the transform is forward."""
    (table,) = struct.unpack_from("<I", data)
    offsets = table - struct.unpack_from("<i", data, table)[0]
    (size,) = struct.unpack_from("<H", data, offsets)
    fields = (*struct.unpack_from(f"<{size // 2 - 2}H", data, offsets + 4), 0)  # 0: left out
    vector = table + fields[3] + struct.unpack_from("<I", data, table + fields[3])[0]
    (count,) = struct.unpack_from("<I", data, vector)
    forward = bool(fields[4] and data[table + fields[4]])
    return struct.unpack_from(f"<{count}I", data, vector + 4), forward
