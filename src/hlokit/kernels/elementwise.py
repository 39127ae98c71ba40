"""Elementwise ops: widen the operands to a working type, apply a function, round the result."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hlokit.errors import RunError
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value
from hlokit.kernels import arithmetic, extremes
from hlokit.kernels.blocks import compact
from hlokit.kernels.conversion import Converter, chained, converter, identity, scaled_to_size
from hlokit.kernels.numbers import choose, integer_type, total_order, working_type
from hlokit.kernels.registry import Function, kernel
from hlokit.kernels.structure import retyped
from hlokit.ops.elementwise import is_total_order

PRED = ElementType.PRED
Ufunc = np.ufunc | extremes.Extreme

_ANY: dict[str, Function] = {
    "abs": np.absolute,
    "add": np.add,
    "clamp": arithmetic.clamp,
    "fma": arithmetic.multiply_add,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "subtract": np.subtract,
    "real": operator.attrgetter("real"),
    "imag": operator.attrgetter("imag"),
    # The directions of `compare`.
    "EQ": np.equal,
    "NE": np.not_equal,
    "GE": np.greater_equal,
    "GT": np.greater,
    "LE": np.less_equal,
    "LT": np.less,
}
_BITWISE: dict[str, Function] = {
    "and": np.bitwise_and,
    "not": np.invert,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_PREDICATE: dict[str, Function] = {
    **_ANY,
    **_BITWISE,
    "negate": identity,
    "power": np.greater_equal,
    "subtract": np.bitwise_xor,
}
_INTEGER: dict[str, Function] = {
    **_ANY,
    **_BITWISE,
    "count-leading-zeros": arithmetic.count_leading_zeros,
    "divide": arithmetic.divide_integers,
    "mulhi": arithmetic.multiply_high,
    "popcnt": arithmetic.count_ones,
    "power": arithmetic.power_of_integers,
    "remainder": arithmetic.remainder_of_integers,
    # NumPy, like HLO, shifts every bit out where the count is negative or past the width.
    "shift-left": np.left_shift,
    "shift-right-arithmetic": np.right_shift,
    "shift-right-logical": np.right_shift,
    "sign": np.sign,
}
_INEXACT: dict[str, Function] = {
    **_ANY,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atanh": np.arctanh,
    "cosh": np.cosh,
    "cosine": np.cos,
    "divide": np.divide,
    "exp2": np.exp2,
    "exponential": np.exp,
    "is-finite": np.isfinite,
    "log": np.log,
    "log2": np.log2,
    "sine": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
_FLOAT: dict[str, Function] = {
    **_INEXACT,
    "atan2": np.arctan2,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "clamp": extremes.clamp,
    "complex": arithmetic.make_complex,
    "erf": arithmetic.erf,
    "exponential-minus-one": np.expm1,
    "floor": np.floor,
    "log-plus-one": np.log1p,
    "logistic": arithmetic.logistic,
    "maximum": extremes.maximum,
    "minimum": extremes.minimum,
    "power": arithmetic.power,
    "remainder": np.fmod,
    "round-nearest-afz": arithmetic.round_half_away,
    "round-nearest-even": np.rint,
    "rsqrt": arithmetic.rsqrt,
    "sign": arithmetic.sign,
}
# Formulas of several steps, which c64 takes in c128 so that it is rounded once.
_COMPLEX_FORMULAS: dict[str, Function] = {
    "atan2": arithmetic.complex_atan2,
    "cbrt": arithmetic.complex_cbrt,
    "divide": arithmetic.complex_divide,
    "exponential-minus-one": arithmetic.complex_expm1,
    "log-plus-one": arithmetic.complex_log1p,
    "logistic": arithmetic.complex_logistic,
    "power": arithmetic.complex_power,
    "rsqrt": arithmetic.complex_rsqrt,
    "sign": arithmetic.complex_sign,
}
_COMPLEX: dict[str, Function] = {
    **_INEXACT,
    **_COMPLEX_FORMULAS,
    "exponential": arithmetic.complex_exp,
    "multiply": arithmetic.complex_multiply,
}
_BY_KIND: dict[str, Mapping[str, Callable[..., Array]]] = {
    "b": _PREDICATE,
    "i": _INTEGER,
    "u": _INTEGER,
    "f": _FLOAT,
    "c": _COMPLEX,
}

# Ops that read the bits as signed or as unsigned, whatever the type says.
READS_SIGNED = {
    "count-leading-zeros": False,
    "popcnt": False,
    "shift-right-arithmetic": True,
    "shift-right-logical": False,
}
_LEAST_TO_LOOK = 1 << 11  # elements of a select
_TAKES_WIDTH = ("count-leading-zeros", "mulhi")

# On NumPy scalars an operator is ten times quicker than its ufunc.
_OPERATORS: dict[Any, Function] = {
    np.absolute: operator.abs,
    np.add: operator.add,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.divide: operator.truediv,
    np.equal: operator.eq,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.invert: operator.invert,
    np.left_shift: operator.lshift,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.not_equal: operator.ne,
    np.right_shift: operator.rshift,
    np.subtract: operator.sub,
}


def ufunc_of(opcode: str, element_type: ElementType) -> Ufunc | None:
    """The ufunc that is the op on this type's working type, if there is one."""
    function = _BY_KIND[working_type(element_type).dtype.kind].get(opcode)
    return function if isinstance(function, Ufunc) and opcode not in READS_SIGNED else None


@kernel(" ".join(name for name in _INTEGER | _FLOAT if name.islower()) + " compare")
def _elementwise(instruction: Instruction) -> Function:
    name = instruction.opcode
    types = tuple([each.shape.element_type for each in instruction.operands])
    total = False
    if name == "compare":
        name, total = instruction["direction"], is_total_order(instruction)
    shape = instruction.shape
    function = _typed(name, types, shape.element_type, total)
    if function is None:
        message = f"'{instruction.name}': {instruction.opcode} is not defined on {types[0]}"
        raise RunError(message, **instruction.locate())
    if not shape.rank and not types[0].is_complex:  # complex scalars order NaN their own way
        return _OPERATORS.get(function, function)
    return scaled_to_size(function, instruction, fills=isinstance(function, Ufunc))


@functools.cache
def _typed(
    name: str, types: tuple[ElementType, ...], result: ElementType, total: bool
) -> Function | None:
    read = types
    if name in READS_SIGNED and types[0].is_integer:
        read = tuple(integer_type(each.bits, READS_SIGNED[name]) for each in types)
    work = working_type(*read, *([result.component] if result.component.is_float else []))
    if work.is_complex and name in _COMPLEX_FORMULAS:
        work = ElementType.C128
    if (function := _BY_KIND[work.dtype.kind].get(name)) is None:
        return None
    if name in _TAKES_WIDTH:
        function = functools.partial(function, bits=result.bits)

    widen = [chained(converter(x, via), converter(via, work)) for x, via in zip(types, read)]
    if total and work.is_float:
        widen = [chained(each, total_order) for each in widen]
    if result is PRED:
        return _composed(function, widen, identity)
    produced = work.component if result.is_float else work
    if name == "complex":
        produced = working_type(work, ElementType.C64)
    return _composed(function, widen, converter(produced, result))


def _composed(function: Function, widen: Sequence[Converter], narrow: Converter) -> Function:
    if all(each is identity for each in (*widen, narrow)):
        return function
    if len(widen) == 2:
        left, right = widen
        return lambda x, y: narrow(function(left(x), right(y)))
    return lambda *operands: narrow(function(*map(operator.call, widen, operands)))


@kernel("select")
def _select(instruction: Instruction) -> Function:
    shape = instruction.shape
    condition, *choices = (each.shape for each in instruction.operands)
    function = scaled_to_size(choose, instruction) if condition.rank else choose
    if condition.size >= _LEAST_TO_LOOK:
        function = functools.partial(_unless_uniform, function)
    if all(each.plain is shape.plain for each in choices):
        return function
    return lambda condition, x, y: function(condition, retyped(x, shape), retyped(y, shape))


def _unless_uniform(select: Function, condition: Array, x: Array, y: Array) -> Value:
    """Most conditions guard a corner that no element is in."""
    distinct = compact(condition)
    if distinct.flat[0]:
        return x if distinct.all() else select(condition, x, y)
    return select(condition, x, y) if distinct.any() else y
