"""Kernels of jaxlib's own that stand for ordinary computations."""

from __future__ import annotations

import struct

from hlokit.custom_calls.expansion import Expander
from hlokit.custom_calls.targets import Function, expands, kernel
from hlokit.formats.flat_buffers import field_at, vector_at
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array


@expands(
    *("cu_threefry2x32", "cu_threefry2x32_ffi", "hip_threefry2x32", "hip_threefry2x32_ffi"),
    *("cuda_threefry2x32", "oneapi_threefry2x32_ffi"),
    platform="gpu",
)
def _threefry(b: Expander, call: Instruction, *operands: Instruction) -> list[Instruction]:
    key0, key1, x0, x1 = operands
    keys = (key0, key1, b.xor(b.xor(key0, key1), 0x1BD11BDA))
    x0, x1 = b.add(x0, key0), b.add(x1, key1)
    for group in range(1, 6):
        for distance in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x0 = b.add(x0, x1)
            rotated = b.or_(b.shift_left(x1, distance), b.shift_right_logical(x1, 32 - distance))
            x1 = b.xor(rotated, x0)
        x0, x1 = b.add(x0, keys[group % 3]), b.add(b.add(x1, keys[(group + 1) % 3]), group)
    return [x0, x1]


@kernel("cpu_lgamma_ffi", "cu_lgamma_ffi", "hip_lgamma_ffi")
def _lgamma(call: Instruction) -> Function:
    import numpy as np
    from scipy.special import gammaln

    # SciPy gives -inf at -inf, where C and JAX give inf.
    return lambda x: np.where(np.isinf(x), np.inf, gammaln(x.astype(float))).astype(x.dtype)


@kernel("cpu_digamma_ffi", "cu_digamma_ffi", "hip_digamma_ffi")
def _digamma(call: Instruction) -> Function:
    from scipy.special import digamma

    return lambda x: digamma(x.astype(float)).astype(x.dtype)


@kernel("dynamic_ducc_fft")
def _ducc_fft(call: Instruction) -> Function:
    """How jaxlib 0.4 spells `fft` on the CPU."""
    import numpy as np

    shape = call.shape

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
    (start, count), forward = vector_at(data, 3), field_at(data, 4)
    return struct.unpack_from(f"<{count}I", data, start), bool(forward and data[forward])


@kernel("tridiagonal_solve_perturbed_ffi", any_float=True)
@kernel("cu_tridiagonal_solve_perturbed", "hip_tridiagonal_solve_perturbed", on_host=True)
def _perturbed_solve(call: Instruction) -> Function:
    """For inverse iteration, whose systems are singular on purpose."""
    import numpy as np

    def solve(below: Array, diagonal: Array, above: Array, sides: Array) -> Array:
        solution = np.empty(sides.shape, sides.dtype)
        for at in np.ndindex(sides.shape[:-2] if sides.size else 0):
            solution[at] = _solve_singular(below[at][1:], diagonal[at], above[at][:-1], sides[at])
        return solution

    return solve


def _solve_singular(below: Array, diagonal: Array, above: Array, sides: Array) -> Array:
    """Pivots too small to divide by grow by one rounding step of the largest factor."""
    import numpy as np
    from scipy.linalg import get_lapack_funcs

    factor, substitute = get_lapack_funcs(("gttrf", "gttrs"), [diagonal])
    count, limits = len(diagonal), np.finfo(diagonal.dtype)
    # SciPy wants three rows or more, so two are added that touch no other.
    lower, pivots, *upper, order, _ = factor(*(np.pad(e, (0, 2)) for e in (below, diagonal, above)))
    step = max(limits.eps * max(abs(each).max() for each in (pivots, *upper)), limits.tiny)
    pivots[count:], sides = 1, np.pad(sides, ((0, 2), (0, 0)))
    for least in (limits.tiny, step):
        pivots += np.where(abs(pivots) < least, np.copysign(step, pivots.real), 0)
        solution: Array = substitute(lower, pivots, *upper, order, sides)[0][:count]
        if np.isfinite(solution).all():
            break
    return solution


@expands("fused", platform="gpu", any_float=True)
def _fused(b: Expander, call: Instruction, *operands: Instruction) -> Instruction:
    (body,) = call["called_computations"]
    return b.call(*operands, to_apply=body)
