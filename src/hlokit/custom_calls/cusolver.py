"""The GPU's dense linear algebra, under NVIDIA's names and ROCm's.

Most targets expand into a call of LAPACK, which both the builtin engine and XLA:CPU can run. One
that ends in `_ffi` has named options. The older one has a C struct, and returns workspaces too.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from hlokit.custom_calls.config import read_config
from hlokit.custom_calls.expansion import Expander, result_shapes
from hlokit.custom_calls.lapack import call_lapack, require_lapack_layout
from hlokit.custom_calls.pivots import permutation_of
from hlokit.custom_calls.targets import expands
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.strings import to_bytes

_S32 = ElementType.S32
# Whether each fill mode of cuSOLVER, and then of hipSOLVER, means the lower triangle.
_IS_LOWER = {b"\0": True, b"\1": False, b"z": True, b"y": False}
# The last four fields of a batched solve's descriptor, numbered by cuBLAS and then by hipBLAS.
_TRSM_OPTIONS: dict[str, dict[int, Any]] = {
    "left_side": {0: True, 1: False, 141: True, 142: False},
    "lower": {0: True, 1: False, 122: True, 121: False},
    "transpose_a": dict(
        zip((0, 1, 2, 111, 112, 113), ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT") * 2)
    ),
    "unit_diagonal": {0: False, 1: True, 131: False, 132: True},
}


def _targets(*names: str, also: Sequence[str] = ("",)) -> Callable[[Any], Any]:
    spellings = itertools.product(("cu", "hip", "oneapi"), names, also)
    return expands(*map("".join, spellings), platform="gpu")


def _solvers(*routines: str) -> Callable[[Any], Any]:
    return _targets(*(f"solver_{routine}" for routine in routines), also=("", "_ffi"))


@_solvers("potrf")
def _potrf(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    _check_layouts(call, a)
    return _finish(b, call, call_lapack(b, "potrf", [a], [a.shape, _info(a)], uplo=_uplo(call)))


@expands("__cusolver$cholesky", platform="gpu")
def _cholesky(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    """XLA's own call, which has its workspace before its `info`."""
    uplo = "L" if read_config(call["backend_config"] or "{}").get("lower") else "U"
    factor, info = call_lapack(b, "potrf", [a], [a.shape, _info(a)], uplo=uplo)
    return [factor, b.full(result_shapes(call)[1]), info]


@_solvers("getrf")
@_targets("blas_getrf_batched", also=("", "_ffi"))
def _getrf(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    pivots = _batch_of(a, _S32, min(_check_layouts(call, a)))
    return _finish(b, call, call_lapack(b, "getrf", [a], [a.shape, pivots, _info(a)]))


@_solvers("geqrf")
@_targets("blas_geqrf_batched", also=("", "_ffi"))
def _geqrf(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    taus = _batch_of(a, a.shape.element_type, min(_check_layouts(call, a)))
    return _finish(b, call, call_lapack(b, "geqrf", [a], [a.shape, taus]))


@_targets("blas_trsm_batched")
def _trsm(b: Expander, call: Instruction, a: Instruction, x: Instruction) -> list[Instruction]:
    _check_layouts(call, a)
    try:
        fields = struct.unpack("<16x4i", to_bytes(call["backend_config"]))
        options = {name: means[n] for (name, means), n in zip(_TRSM_OPTIONS.items(), fields)}
    except (struct.error, KeyError):
        raise ValueError("its descriptor does not say which system to solve") from None
    return _finish(b, call, [b.triangular_solve(a, x, **options)])


@_targets("hybrid_geqp3")
def _geqp3(b: Expander, call: Instruction, a: Instruction, held: Instruction) -> list[Instruction]:
    taus = _batch_of(a, a.shape.element_type, min(_check_layouts(call, a)))
    return call_lapack(b, "geqp3", [a, held], [a.shape, held.shape, taus])


@_solvers("orgqr")
def _orgqr(b: Expander, call: Instruction, a: Instruction, taus: Instruction) -> list[Instruction]:
    _check_layouts(call, a)
    return _finish(b, call, call_lapack(b, "orgqr", [a, taus], [a.shape]))


@_targets("solver_ormqr_ffi")
def _ormqr(
    b: Expander, call: Instruction, a: Instruction, taus: Instruction, c: Instruction
) -> list[Instruction]:
    _check_layouts(call, a)
    options = {name: read_config(call["backend_config"])[name] for name in ("left", "transpose")}
    return call_lapack(b, "ormqr", [a, taus, c], [c.shape], **options)


@_solvers("syevd", "syevj")
def _syevd(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    values = _batch_of(a, a.shape.element_type.component, _check_layouts(call, a)[1])
    shapes = [a.shape, values, _info(a)]
    return _finish(b, call, call_lapack(b, "syevd", [a], shapes, mode="V", uplo=_uplo(call)))


@_solvers("sytrd")
def _sytrd(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    size, element_type = _check_layouts(call, a)[1], a.shape.element_type
    diagonals = (_batch_of(a, element_type.component, each) for each in (size, size - 1))
    shapes = [a.shape, *diagonals, _batch_of(a, element_type, size - 1), _info(a)]
    return _finish(b, call, call_lapack(b, "sytrd", [a], shapes, uplo=_uplo(call)))


@_solvers("gesvd", "gesdd")
def _gesvd(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    """cuSOLVER takes no wide matrix, so JAX passes one row-major, which swaps `u` and `vt`."""
    if _is_ffi(call):
        is_transposed = read_config(call["backend_config"]).get("transposed", False)
    else:
        is_transposed = a.shape.dimensions[-2] < a.shape.dimensions[-1]
    _check_layouts(call, a, row_major=is_transposed)
    a, s, u, vt, info = _svd(b, call, a)
    return _finish_svd(b, call, [a, s, *((vt, u) if is_transposed else (u, vt)), info])


@_solvers("gesvdj", "gesvdp")
def _gesvdj(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    """These give `v` itself."""
    _check_layouts(call, a)
    a, s, u, vt, info = _svd(b, call, a)
    v = b.transpose(vt, (*range(vt.shape.rank - 2), vt.shape.rank - 1, vt.shape.rank - 2))
    v = b.conjugate(v)
    return _finish_svd(b, call, [a, s, u, v, info])


def _svd(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    (rows, columns), element_type = a.shape.dimensions[-2:], a.shape.element_type
    longest, rank = max(rows, columns), min(rows, columns)
    is_full = any(each.dimensions[-2:] == (longest, longest) for each in result_shapes(call)[2:4])
    u = _batch_of(a, element_type, rows, rows if is_full else rank)
    vt = _batch_of(a, element_type, columns if is_full else rank, columns)
    shapes = [a.shape, _batch_of(a, element_type.component, rank), u, vt, _info(a)]
    mode = "N" if not _wants_vectors(call) else "A" if is_full else "S"
    return call_lapack(b, "gesdd", [a], shapes, mode=mode)


def _wants_vectors(call: Instruction) -> bool:
    if _is_ffi(call):
        return bool(read_config(call["backend_config"])["compute_uv"])
    return result_shapes(call)[2].rank >= 2


def _finish_svd(b: Expander, call: Instruction, results: list[Instruction]) -> list[Instruction]:
    if not _wants_vectors(call):
        results[2:4] = map(b.full, result_shapes(call)[2:4])
    return _finish(b, call, results)


@_targets("hybrid_eig_real", "hybrid_eig_comp")
def _eig(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    size, element_type = _check_layouts(call, a)[1], a.shape.element_type
    is_single = element_type.component is ElementType.F32
    vectors = a.shape.with_element_type(ElementType.C64 if is_single else ElementType.C128)
    values = [_batch_of(a, element_type, size)] * (1 if element_type.is_complex else 2)
    config = read_config(call["backend_config"])
    jobs = {f"compute_{side}": "V" if config[side] else "N" for side in ("left", "right")}
    return call_lapack(b, "geev", [a], [*values, vectors, vectors, _info(a)], **jobs)


@_targets("solver_geev_ffi")
def _geev(b: Expander, call: Instruction, a: Instruction) -> list[Instruction]:
    """For a real matrix, two conjugate vectors are the real and imaginary parts of the first."""
    *values, left, right, info = _eig(b, call, a)
    if a.shape.element_type.is_complex:
        return [a, *values, left, right, info]
    axes = (*range(a.shape.rank - 2), a.shape.rank - 1)
    is_second = b.spread(b.compare(values[1], 0, "LT"), a, axes)
    packed = (b.select(is_second, b.negate(b.imag(each)), b.real(each)) for each in (left, right))
    return [a, b.complex(*values), *packed, info]


@_targets("sparse_gtsv2_ffi", "sparse_gtsv2_f32", "sparse_gtsv2_f64")
@_targets("sparse_gtsv2_f32_ffi", "sparse_gtsv2_f64_ffi")
def _gtsv(
    b: Expander, call: Instruction, dl: Instruction, d: Instruction, du: Instruction, x: Instruction
) -> list[Instruction]:
    """It has no `info`: on a GPU, a singular system divides by zero."""
    _check_layouts(call, x)
    operands = [dl, d, du, x]
    *_, x, info = call_lapack(b, "gtsv", operands, [*(each.shape for each in operands), _info(x)])
    is_solved = b.spread(b.compare(info, 0, "EQ"), x, range(info.shape.rank))
    return b.with_workspaces(call, [b.select(is_solved, x, math.nan)])


@_targets("solver_syrk_ffi")
def _syrk(
    b: Expander,
    call: Instruction,
    a: Instruction,
    c: Instruction,
    alpha: Instruction,
    beta: Instruction,
) -> list[Instruction]:
    """A GPU computes one triangle, and JAX promises nothing of the other. Here it is right too."""
    batch = range(a.shape.rank - 2)
    summed = [a.shape.rank - (2 if read_config(call["backend_config"])["transpose"] else 1)]
    numbers = {"lhs_contracting_dims": summed, "rhs_contracting_dims": summed}
    product = b.dot(
        a,
        a,
        lhs_batch_dims=batch,
        rhs_batch_dims=batch,
        operand_precision=["highest"] * 2,
        **numbers,
    )
    return [b.add(b.multiply(b.spread(alpha, c), product), b.multiply(b.spread(beta, c), c))]


@_targets("_lu_pivots_to_permutation")
@expands("cuda_lu_pivots_to_permutation", platform="gpu")
def _permutation(b: Expander, call: Instruction, pivots: Instruction) -> list[Instruction]:
    return [permutation_of(b, pivots, result_shapes(call)[0].dimensions[-1])]


@_targets("_cholesky_update", also=("", "_ffi"))
def _cholesky_update(
    b: Expander, call: Instruction, upper: Instruction, vector: Instruction
) -> list[Instruction]:
    """The factor of `upper.T @ upper + outer(vector, vector)`: each row in turn is rotated with
    the vector, so as to clear one element of it."""

    def rotate(b: Expander, step: Instruction, *state: Instruction) -> list[Instruction]:
        upper, vector = state
        row = _at(b, upper, 0, step)
        x, y = _at(b, row, 0, step), _at(b, vector, 0, step)
        length, is_clear = b.abs(b.complex(x, y)), b.compare(y, 0, "EQ")
        cosine = b.spread(b.select(is_clear, 1, b.divide(x, length)), row)
        sine = b.spread(b.select(is_clear, 0, b.divide(y, length)), row)
        turned = b.add(b.multiply(cosine, row), b.multiply(sine, vector))
        turned = b.reshape(turned, shape=[1, row.shape.size])
        vector = b.subtract(b.multiply(cosine, vector), b.multiply(sine, row))
        return [b.dynamic_update_slice(upper, turned, step, b.constant(0)), vector]

    return b.loop(vector.shape.size, rotate, upper, vector)


def _at(b: Expander, x: Instruction, axis: int, index: Instruction) -> Instruction:
    sizes, starts = list(x.shape.dimensions), [b.constant(0)] * x.shape.rank
    sizes[axis], starts[axis] = 1, index
    part = b.dynamic_slice(x, *starts, dynamic_slice_sizes=sizes)
    return b.reshape(part, shape=sizes[:axis] + sizes[axis + 1 :])


def _is_ffi(call: Instruction) -> bool:
    return bool(call["custom_call_target"].endswith("_ffi"))


def _uplo(call: Instruction) -> str:
    if _is_ffi(call):
        is_lower = read_config(call["backend_config"])["lower"]
    elif (is_lower := _IS_LOWER.get(to_bytes(call["backend_config"])[4:5])) is None:
        raise ValueError("its descriptor does not say which triangle to read")
    return "L" if is_lower else "U"


def _check_layouts(call: Instruction, a: Instruction, row_major: bool = False) -> tuple[int, ...]:
    """Gives the sizes of the matrix `a`."""
    if a.shape.rank < 2:
        raise ValueError(f"it works on matrices, not on {a.shape}")
    operands = call["operand_layout_constraints"] or [each.shape for each in call.operands]
    for shape in (*operands, *result_shapes(call)):
        if shape.rank == a.shape.rank:
            require_lapack_layout(shape, row_major=row_major)
    return a.shape.dimensions[-2:]


def _batch_of(a: Instruction, element_type: ElementType, *sizes: int) -> Shape:
    """An array of `sizes` for each matrix in `a`."""
    return Shape.array(element_type, (*a.shape.dimensions[:-2], *sizes))


def _info(a: Instruction) -> Shape:
    return _batch_of(a, _S32)


def _finish(b: Expander, call: Instruction, results: list[Instruction]) -> list[Instruction]:
    """An older target goes on with workspaces, and with an `info` where nothing can fail."""
    rest = () if _is_ffi(call) else result_shapes(call)[len(results) :]
    return [*results, *map(b.full, rest)]
