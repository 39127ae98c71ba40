"""Checking a value against the shape that the module declares."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable

import numpy as np

from hlokit.errors import HloNote, RunError
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.narrowing import NUMPY_DEFAULTS, narrow, python_numbers
from hlokit.ir.shape import MAX_RANK, Shape
from hlokit.ir.value import TOKEN, Array, Token, Value

_LEAF = (np.ndarray, np.generic, Token)


def conform(
    value: Value,
    shape: Shape,
    what: str,
    instruction: Instruction,
    *,
    exact: bool = False,
    narrowed: list[str] | None = None,
) -> Value:
    """`value` as arrays of `shape`. Unless `exact`, Python numbers and lists take on its type where
    that is no more than rounding, a list serves as a tuple, and None as a token or an empty tuple.

    An array must have the right dtype already. Given `narrowed`, one of NumPy's default types is
    converted as a list is, and that is entered there for `note_narrowed`.
    """
    if shape.element_type is ElementType.BUFFER:
        shape = shape.tuple_shapes[0]
    if exact and not isinstance(value, tuple if shape.is_tuple else _LEAF):
        pass
    elif shape.is_tuple:
        given = () if value is None else value
        if isinstance(given, tuple | list) and len(given) == len(shape.tuple_shapes):
            inner = functools.partial(conform, exact=exact, narrowed=narrowed)
            return tuple(
                inner(*part, f"element {at} of {what}", instruction)
                for at, part in enumerate(zip(given, shape.tuple_shapes))
            )
    elif not shape.is_array:
        if value is TOKEN or value is None:
            return TOKEN
    elif (array := _as_array(value, shape.element_type)) is not None:
        wanted, is_python = shape.element_type, not hasattr(value, "dtype")
        if shape.admits(array.shape):
            if array.dtype == wanted.dtype:
                return array
            may_narrow = is_python or (narrowed is not None and array.dtype in NUMPY_DEFAULTS)
            try:
                converted = narrow(array, wanted) if may_narrow else None
            except OverflowError as error:
                message = f"{what} must be {shape}, but has {error}, which {wanted} cannot hold"
                raise RunError(message, **instruction.locate()) from None
            if converted is not None:
                if narrowed is not None and not is_python:
                    own = ElementType.from_dtype(array.dtype)
                    narrowed.append(f"{what} is {own}, and was converted to {wanted}")
                return converted
        value = value if is_python and array.dtype.kind == "O" else array
    raise RunError(f"{what} must be {shape}, but is {_describe(value)}", **instruction.locate())


def require_ranks(instructions: Iterable[Instruction]) -> None:
    first = {each.shape: each for each in reversed(list(instructions))}
    for shape, each in reversed(first.items()):
        if (rank := max((len(e.dimensions) for _, e in shape.leaves()), default=0)) > MAX_RANK:
            message = f"'{each.name}' has rank {rank}, and the most that can run is {MAX_RANK}"
            raise RunError(message, **each.locate())


def note_narrowed(narrowed: list[str]) -> None:
    if narrowed:
        more = f" (the first of {len(narrowed):,} such arrays)" if len(narrowed) > 1 else ""
        warnings.warn(HloNote(narrowed[0] + more), stacklevel=1)


def _as_array(value: Value, element_type: ElementType) -> Array | None:
    try:
        array = (
            np.asarray(value) if hasattr(value, "dtype") else python_numbers(value, element_type)
        )
    except (ValueError, TypeError):
        return None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _describe(value: Value) -> str:
    if isinstance(value, np.ndarray | np.generic):
        element_type = ElementType.from_dtype(value.dtype) or value.dtype
        return f"{element_type}[{','.join(map(str, value.shape))}]"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return "a token" if value is TOKEN else "None" if value is None else f"a {type(value).__name__}"
