"""Calls to the inner loops of NumPy's ufuncs, which are C functions that need no interpreter."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from hlokit.backends.builtin.native.graph import Argument, Block, Call, Node
from hlokit.ir.element_type import ElementType

_TASK_WORK = 1 << 16  # instructions


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which NumPy's ABI fixes."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


def has_loop(ufunc: object, signature: str) -> bool:
    """Whether this NumPy publishes it. If not, its op stays out of compiled code."""
    if not isinstance(ufunc, np.ufunc) or signature not in ufunc.types:
        return False
    functions = _Ufunc.from_address(id(ufunc)).functions
    return bool(functions and functions[ufunc.types.index(signature)])


def rounds_for(count: int, work: int) -> int:
    """Into how many equal rounds to cut so many items, of `work` instructions each."""
    most = min(count, 256, max(1, count * work // _TASK_WORK))
    return next(each for each in range(most, 0, -1) if count % each == 0)


def call_ufunc(
    block: Block,
    ufunc: np.ufunc,
    signature: str,
    arrays: Sequence[tuple[Node, int]],
    dimensions: Sequence[int],
    steps: Sequence[int],
    rounds: int,
    work: int,
) -> Node:
    """`arrays` are the operands and then the result, each with its bytes from round to round.
    `dimensions` and `steps` are as the loop takes them."""
    record, number = _Ufunc.from_address(id(ufunc)), ufunc.types.index(signature)
    *operands, result = arrays
    tables = [block.constant(ElementType.S64, each) for each in (dimensions, steps)]
    arguments = (
        *(Argument(at, stride) for at, (_, stride) in enumerate(operands, 1)),
        Argument(0, result[1]),
        Argument(len(arrays)),
        Argument(len(arrays) + 1),
    )
    data = (record.data[number] if record.data else None) or 0
    how = Call(record.functions[number], arguments, 1, rounds, work, data)
    return block.call(how, [result[0], *(node for node, _ in operands), *tables])[0]
