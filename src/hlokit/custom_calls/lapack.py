"""JAX's LAPACK targets: how each spells its operands, options and results.

A target that ends in `_ffi` has its options in the backend config. The older one of the same name
takes them as leading scalar operands, and returns its workspace among the results.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from hlokit.custom_calls.config import read_config
from hlokit.custom_calls.expansion import Expander, result_shapes
from hlokit.custom_calls.targets import Function, declare
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Layout, Shape
from hlokit.ir.value import Array, Value, zeros


class Routine(NamedTuple):
    """Names, between spaces. After an array's name come its dimensions, without the batch: `k` is
    the lesser of `m` and `n`, and `e` is `n` less one. `_` is a size or a workspace."""

    name: str
    operands: str
    results: str
    options: str
    arguments: str = ""  # of LAPACK's own function, for compiled code to call it
    old_options: str = ""
    old_results: str = ""

    def for_type(self, element_type: ElementType) -> Routine:
        """What is in brackets is for complex types, and what is in parentheses for real ones."""
        unwanted = r"\(.*?\)|\[|\]" if element_type.is_complex else r"\[.*?\]|\(|\)"
        return Routine(*(re.sub(unwanted, "", each) for each in self))


_SVD = "a:mn", "a:mn s:k u:mp vt:qn info:", "mode"
_SIDES = "compute_left compute_right"
# Each runs by the function of its key in `lapack_routines`.
# fmt: off
ROUTINES = {
    "potrf": Routine("potrf", "a:nn", "a:nn info:", "uplo",
        "uplo n a n info", "lower _ _", "a info"),
    "getrf": Routine("getrf", "a:mn", "a:mn ipiv:k info:", "",
        "m n a m ipiv info", "_ _ _", "a ipiv info"),
    "geqrf": Routine("geqrf", "a:mn", "a:mn tau:k", "",
        "m n a m tau work room info", "_ _ _ _", "a tau info"),
    "geqp3": Routine("geqp3", "a:mn jpvt:n", "a:mn jpvt:n tau:k", "",
        "m n a m jpvt tau work room [rwork] info"),
    "orgqr": Routine("(or)[un]gqr", "a:mn tau:r", "a:mn", "",
        "m n r a m tau work room info", "_ _ _ _ _", "a info"),
    "ormqr": Routine("(or)[un]mqr", "a:pq tau:r c:mn", "c:mn", "left transpose",
        "side trans m n r a p tau c m work room info"),
    "gesdd": Routine("gesdd", *_SVD,
        "mode m n a m s u m vt q work room [rwork] iwork info",
        "full vectors _ _ _ _", "a s u vt info"),
    "gesvd": Routine("gesvd", *_SVD, "mode mode m n a m s u m vt q work room [rwork] info"),
    "syevd": Routine("(sy)[he]evd", "a:nn", "a:nn w:n info:", "mode uplo",
        "mode uplo n a n w work room [rwork room] iwork room info", "lower _ _", "a w info"),
    "geev": Routine("geev", "a:nn", "(wr:n wi:n) [z:n] vl:nn vr:nn info:", _SIDES,
        f"{_SIDES} n a n (wr wi) [z] vl n vr n work room [rwork] info",
        f"_ _ {_SIDES}", "_ _ (_ wr wi) [z] vl vr info"),
    # Without sorting, it has no use for the selector that follows `sort`.
    "gees": Routine("gees", "a:nn", "a:nn vs:nn (wr:n wi:n) [z:n] sdim: info:", "mode sort",
        "mode sort iwork n a n sdim (wr wi) [z] vs n work room [rwork] iwork info",
        "_ _ mode sort", "a (wr wi) [_ z] vs sdim info"),
    "gehrd": Routine("gehrd", "a:nn", "a:nn tau:e info:", "low high",
        "n low high a n tau work room info", "_ low high _ _ _", "a tau info"),
    "sytrd": Routine("(sy)[he]trd", "a:nn", "a:nn on:n off:e tau:e info:", "uplo",
        "uplo n a n on off tau work room info", "_ lower _ _ _", "a on off tau info"),
    "gtsv": Routine("gtsv", "dl:m d:m du:m b:mn", "dl:m d:m du:m b:mn info:", "",
        "m n dl d du b m info"),
    "trsm": Routine("trsm", "alpha a b", "", "", "",
        "left_side lower transpose unit_diagonal _ _ _", "b"),
}
# fmt: on

# The options that are one of LAPACK's letters: the routine's keyword, and what each letter means.
_LETTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "uplo": ("lower", {"L": True, "U": False}),
    "side": ("left_side", {"L": True, "R": False}),
    "diag": ("unit_diagonal", {"U": True, "N": False}),
    "trans_x": ("transpose_a", {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}),
    "mode": ("job", {letter: letter for letter in "NVAS"}),
    "sort": ("sort", {letter: letter for letter in "NS"}),
    "compute_left": ("left_job", {letter: letter for letter in "NV"}),
    "compute_right": ("right_job", {letter: letter for letter in "NV"}),
}
_MATRICES = frozenset(("a", "b", "c", "u", "vt", "vl", "vr", "vs"))
_TYPES = {"s": ElementType.F32, "d": ElementType.F64, "c": ElementType.C64, "z": ElementType.C128}


def _kernel(key: str, element_type: ElementType, call: Instruction, *, is_ffi: bool) -> Function:
    import numpy as np

    from hlokit.custom_calls import lapack_routines

    function, routine = getattr(lapack_routines, key), ROUTINES[key].for_type(element_type)
    option_names = (routine.options if is_ffi else routine.old_options).split()
    sides = routine.operands, routine.results if is_ffi else routine.old_results
    names, result_names = ([x.partition(":")[0] for x in each.split()] for each in sides)
    fixed = _options(call, option_names) if is_ffi else {}
    skipped = 0 if is_ffi else len(option_names)
    matrix = _check(call, element_type, ["_"] * skipped + names, result_names)
    shapes = result_shapes(call)

    def run(*operands: Array) -> Value:
        options = fixed | _decode(dict(zip(option_names, map(int, operands[:skipped]))))
        results = [zeros(shape) for shape in shapes]
        for index in np.ndindex(matrix.dimensions[:-2] if matrix.size else (0,)):
            arrays = {n: a[index] if a.ndim else a for n, a in zip(names, operands[skipped:])}
            found = function(**arrays, **options)
            for name, result in zip(result_names, results):
                if name in found:
                    result[index] = found[name]
        return tuple(results) if call.shape.is_tuple else results[0]

    return run


def _trsm(
    element_type: ElementType, b: Expander, call: Instruction, *operands: Instruction
) -> list[Instruction]:
    _check(call, element_type, ["a", "b", "alpha"][: max(len(operands), 2)], ["b"])
    a, x, *scales = operands
    for alpha in scales:  # older versions of jaxlib pass one
        x = b.multiply(x, b.broadcast(alpha, dimensions=(), shape=x.shape))
    options = _options(call, ["side", "uplo", "trans_x", "diag"])
    return [b.triangular_solve(a, x, **options)]


def _check(
    call: Instruction, element_type: ElementType, names: list[str], result_names: list[str]
) -> Shape:
    """Gives the shape of the first matrix."""
    shapes = call["operand_layout_constraints"] or [each.shape for each in call.operands]
    if len(shapes) != len(names):
        raise ValueError(f"it takes {len(names)} operands")
    matrix: Shape = next(shape for name, shape in zip(names, shapes) if name in _MATRICES)
    if matrix.element_type is not element_type or matrix.rank < 2:
        raise ValueError(f"it works on {element_type} matrices, not on {matrix}")
    if len(result_shapes(call)) < len(result_names):
        raise ValueError(f"it has {len(result_names)} results")
    for name, shape in (*zip(names, shapes), *zip(result_names, result_shapes(call))):
        if name in _MATRICES and shape.rank >= 2:
            require_lapack_layout(shape)
    return matrix


def _options(call: Instruction, names: list[str]) -> dict[str, Any]:
    return _decode({name: read_config(call["backend_config"])[name] for name in names})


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


def require_lapack_layout(shape: Shape, *, row_major: bool = False) -> None:
    """LAPACK reads memory. In any other layout XLA would hand it a different matrix."""
    wanted = (shape.plain if row_major else _column_major(shape)).major_to_minor
    stored = [axis for axis in shape.major_to_minor if shape.dimensions[axis] > 1]
    if stored != sorted(stored, key=wanted.index):
        order, layout = "row" if row_major else "column", ",".join(map(str, reversed(wanted)))
        raise ValueError(f"its matrix {shape} must be {order}-major, with layout {{{layout}}}")


def _column_major(shape: Shape) -> Shape:
    last = shape.rank - 1
    return shape.with_layout(Layout((last - 1, last, *reversed(range(last - 1)))))


def call_lapack(
    b: Expander,
    routine: str,
    operands: Sequence[Instruction],
    results: Sequence[Shape],
    **options: str | bool,
) -> list[Instruction]:
    """For another library's expansion: the results of a routine, given by its real name. Options
    are LAPACK's letters, or flags."""
    element_type, rank = operands[0].shape.element_type, max(x.shape.rank for x in operands)
    letter = next((letter for letter, each in _TYPES.items() if each is element_type), None)
    if letter is None:
        raise ValueError(f"it does not work on {element_type} matrices")
    name = ROUTINES[routine].for_type(element_type).name
    given, shapes = (
        [_column_major(each.plain) if each.rank == rank else each.plain for each in side]
        for side in ([each.shape for each in operands], results)
    )
    fields = (
        f"{key} = {f'{ord(value)} : ui8' if isinstance(value, str) else str(bool(value)).lower()}"
        for key, value in options.items()
    )
    call = b.custom_call(
        *operands,
        shape=Shape.tuple_of(shapes) if shapes[1:] else shapes[0],
        custom_call_target=f"lapack_{letter}{name}_ffi",
        operand_layout_constraints=tuple(given),
        api_version="API_VERSION_TYPED_FFI",
        backend_config=f"{{{', '.join(fields)}}}",
    )
    return [b.get_tuple_element(call, at) for at in range(len(shapes))] if shapes[1:] else [call]


def _register() -> None:
    for letter, element_type in _TYPES.items():
        wider = "z" if element_type.is_complex else "d"
        expand = functools.partial(_trsm, element_type)
        declare(f"lapack_{letter}trsm_ffi", expand=expand, in_f64=f"lapack_{wider}trsm_ffi")
        for key, either in ROUTINES.items():
            routine = either.for_type(element_type)
            build, name = functools.partial(_kernel, key, element_type), routine.name
            if routine.results:
                declare(
                    f"lapack_{letter}{name}_ffi",
                    kernel=functools.partial(build, is_ffi=True),
                    in_f64=f"lapack_{wider}{name}_ffi",
                    lapack=(routine, element_type),
                )
            if routine.old_results:
                old = f"{'blas' if name == 'trsm' else 'lapack'}_{letter}{name}"
                declare(old, kernel=functools.partial(build, is_ffi=False))


_register()
