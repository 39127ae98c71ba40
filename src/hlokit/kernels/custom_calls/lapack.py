"""JAX's LAPACK targets: how each spells its operands, options and results.

A target that ends in `_ffi` has its options in the backend config. The older one of the same name
takes them as leading scalar operands, and returns its workspace among the results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value, zeros
from hlokit.kernels.custom_calls import lapack_routines as routines
from hlokit.kernels.custom_calls.building import option, read_config
from hlokit.kernels.custom_calls.registry import built_in
from hlokit.kernels.linear_algebra import solve_triangular
from hlokit.kernels.registry import Function, Runner


class _Spelling(NamedTuple):
    """Names, between spaces. `_` is a size or a workspace; `|` parts real from complex."""

    options: str
    results: str


class _Routine(NamedTuple):
    function: Callable[..., routines.Results]
    operands: str
    ffi: _Spelling
    old: _Spelling | None = None


def _trsm(a: Array, b: Array, alpha: Any = 1, **options: Any) -> routines.Results:
    return {"b": solve_triangular(a, b * alpha, **options)}


def _old_gesdd(a: Array, *, full: int, vectors: int) -> routines.Results:
    return routines.gesdd(a, job=("A" if full else "S") if vectors else "N")


_S = _Spelling
_SVD = "a s u vt info"
_ROUTINES = {
    "potrf": _Routine(routines.potrf, "a", _S("uplo", "a info"), _S("lower _ _", "a info")),
    "getrf": _Routine(routines.getrf, "a", _S("", "a ipiv info"), _S("_ _ _", "a ipiv info")),
    "geqrf": _Routine(routines.geqrf, "a", _S("", "a tau"), _S("_ _ _ _", "a tau info")),
    "geqp3": _Routine(routines.geqp3, "a jpvt", _S("", "a jpvt tau")),
    "orgqr|ungqr": _Routine(routines.orgqr, "a tau", _S("", "a"), _S("_ _ _ _ _", "a info")),
    "ormqr|unmqr": _Routine(routines.ormqr, "a tau c", _S("left transpose", "c")),
    "gesdd": _Routine(routines.gesdd, "a", _S("mode", _SVD), _S("full vectors _ _ _ _", _SVD)),
    "gesvd": _Routine(routines.gesvd, "a", _S("mode", _SVD)),
    "syevd|heevd": _Routine(
        routines.syevd, "a", _S("mode uplo", "a w info"), _S("lower _ _", "a w info")
    ),
    "geev": _Routine(
        routines.geev,
        "a",
        _S("compute_left compute_right", "wr wi vl vr info|w vl vr info"),
        _S("_ _ compute_left compute_right", "_ _ _ wr wi vl vr info|_ _ w vl vr info"),
    ),
    "gees": _Routine(
        routines.gees,
        "a",
        _S("mode sort", "a vs wr wi sdim info|a vs w sdim info"),
        _S("_ _ mode sort", "a wr wi vs sdim info|a _ w vs sdim info"),
    ),
    "gehrd": _Routine(
        routines.gehrd, "a", _S("low high", "a tau info"), _S("_ low high _ _ _", "a tau info")
    ),
    "sytrd|hetrd": _Routine(
        routines.sytrd, "a", _S("uplo", "a d e tau info"), _S("_ lower _ _ _", "a d e tau info")
    ),
    "gtsv": _Routine(routines.gtsv, "dl d du b", _S("", "dl d du b info")),
    "trsm": _Routine(
        _trsm,
        "a b",
        _S("side uplo trans_x diag", "b"),
        _S("left_side lower transpose unit_diagonal _ _ _", "b"),
    ),
}
_OLD_FUNCTIONS: dict[str, Callable[..., routines.Results]] = {"gesdd": _old_gesdd}

# The options that are one of LAPACK's letters: the routine's keyword, and what each letter means.
_LETTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "uplo": ("lower", {"L": True, "U": False}),
    "side": ("left_side", {"L": True, "R": False}),
    "diag": ("unit_diagonal", {"U": True, "N": False}),
    "trans_x": ("transpose", {"N": 0, "T": 1, "C": 2}),
    "mode": ("job", {letter: letter for letter in "NVAS"}),
    "sort": ("sort", {letter: letter for letter in "NS"}),
    "compute_left": ("left_job", {letter: letter for letter in "NV"}),
    "compute_right": ("right_job", {letter: letter for letter in "NV"}),
}
_MATRICES = frozenset(("a", "b", "c", "u", "vt", "vl", "vr", "vs"))
_TYPES = {"s": ElementType.F32, "d": ElementType.F64, "c": ElementType.C64, "z": ElementType.C128}


def _build(
    routine: _Routine,
    spelling: _Spelling,
    element_type: ElementType,
    instruction: Instruction,
    runner: Runner,
) -> Function:
    option_names, names = spelling.options.split(), routine.operands.split()
    is_ffi = spelling is routine.ffi
    config = read_config(instruction)
    fixed = _decode({name: option(config, name) for name in option_names}) if is_ffi else {}
    skipped = 0 if is_ffi else len(option_names)
    shapes = instruction["operand_layout_constraints"] or [o.shape for o in instruction.operands]
    shapes = shapes[skipped:]
    is_trsm = routine.function is _trsm
    if is_trsm and len(shapes) == 3:  # older versions of jaxlib pass a scale factor
        names = [*names, "alpha"] if is_ffi else ["alpha", *names]
    if len(shapes) != len(names):
        raise ValueError(f"it takes {skipped + len(names)} operands")
    matrix = next(shape for name, shape in zip(names, shapes) if name in _MATRICES)
    if matrix.element_type is not element_type or matrix.rank < 2:
        raise ValueError(f"it works on {element_type} matrices, not on {matrix}")
    # The solver takes a whole batch at once.
    batch = () if is_trsm else matrix.dimensions[:-2]
    result_names = _for_type(spelling.results, element_type).split()
    result_shapes = [leaf for _, leaf in instruction.shape.leaves()]
    if len(result_shapes) < len(result_names):
        raise ValueError(f"it has {len(result_names)} results")
    for name, shape in (*zip(names, shapes), *zip(result_names, result_shapes)):
        _require_lapack_layout(name, shape)

    def call(*operands: Array) -> Value:
        options = fixed | _decode(dict(zip(option_names, map(int, operands[:skipped]))))
        results = [zeros(shape) for shape in result_shapes]
        for index in np.ndindex(batch if matrix.size else (0,)):
            arrays = {name: array[index] for name, array in zip(names, operands[skipped:])}
            found = routine.function(**arrays, **options)
            for name, result in zip(result_names, results):
                if name in found:
                    result[index] = found[name]
        return tuple(results) if instruction.shape.is_tuple else results[0]

    return call


def _decode(options: dict[str, int]) -> dict[str, Any]:
    decoded = {}
    for name, code in options.items():
        if name in _LETTERS:
            keyword, meanings = _LETTERS[name]
            if chr(code) not in meanings:
                raise ValueError(f"{name} is {code}, not the code of one of {', '.join(meanings)}")
            decoded[keyword] = meanings[chr(code)]
        elif name != "_":
            decoded[name] = code
    return decoded


def _require_lapack_layout(name: str, shape: Shape) -> None:
    """LAPACK reads memory. In any other layout XLA would hand it a different matrix."""
    if name in _MATRICES and shape.rank >= 2:
        wanted = (*range(shape.rank - 2), shape.rank - 1, shape.rank - 2)
        stored = [axis for axis in shape.major_to_minor if shape.dimensions[axis] > 1]
        if stored != sorted(stored, key=wanted.index):
            layout = ",".join(map(str, reversed(wanted)))
            raise ValueError(f"its matrix {shape} must be column-major, with layout {{{layout}}}")


def _for_type(alternatives: str, element_type: ElementType) -> str:
    return alternatives.split("|")[-1 if element_type.is_complex else 0]


def _register() -> None:
    for names, routine in _ROUTINES.items():
        old = routine._replace(function=_OLD_FUNCTIONS.get(names, routine.function))
        for letter, element_type in _TYPES.items():
            name = letter + _for_type(names, element_type)
            build = functools.partial(_build, routine, routine.ffi, element_type)
            built_in(f"lapack_{name}_ffi")(build)
            if old.old is not None:
                library = "blas" if names == "trsm" else "lapack"
                built_in(f"{library}_{name}")(functools.partial(_build, old, old.old, element_type))


_register()
