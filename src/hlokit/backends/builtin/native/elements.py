"""What the elementwise ops do to registers, with the NumPy tier's answers in every corner.

A bf16 is held as a `float` whose low bits are zero. All narrow floats are computed in `float`, and
rounded after every op. An integer under 8 bits is held as the `i8` of the same value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from hlokit.backends.builtin.native import small_floats, transcendental
from hlokit.backends.builtin.native.ir_builder import BITS, Register
from hlokit.ir.element_type import ElementType
from hlokit.kernels.elementwise import READS_SIGNED
from hlokit.kernels.numbers import float_format, limits

PRED, BF16, F16 = ElementType.PRED, ElementType.BF16, ElementType.F16
KINDS = {
    # Older releases of ml_dtypes lack the one that is left out.
    **{e: "i8" for e in ElementType if 0 < e.bits <= 8 and e is not ElementType.F8E5M3FNU},
    PRED: "i1",
    **{ElementType[f"{sign}{bits}"]: f"i{bits}" for sign in "SU" for bits in (16, 32, 64)},
    BF16: "float",
    F16: "half",
    ElementType.F32: "float",
    ElementType.F64: "double",
}
"""The element types that the tier covers, and the kind of register that holds each."""

_Function = Callable[..., Register]


def stored_kind(element_type: ElementType) -> str:
    return {PRED: "i8", BF16: "i16"}.get(element_type) or KINDS[element_type]


def decode(stored: Register, element_type: ElementType) -> Register:
    """The value that memory, or an integer of the same size, stands for."""
    if element_type is PRED:
        return stored.test("ne", 0)
    if element_type is BF16:
        stored = stored.cast("zext", "i32") << 16
    return _wrapped(stored.cast("bitcast", KINDS[element_type]), element_type)


def encode(value: Register, element_type: ElementType) -> Register:
    if element_type is BF16:
        return (value.bits() >> 16).cast("trunc", "i16")
    return _wrapped(value, element_type, signed=False).cast("zext", stored_kind(element_type))


def _wrapped(x: Register, element_type: ElementType, *, signed: bool | None = None) -> Register:
    """The value of the low bits, if the type has fewer than 8."""
    if (spare := 8 - element_type.bits) <= 0:
        return x
    is_signed = element_type.is_signed if signed is None else signed
    return (x << spare).apply("ashr", spare) if is_signed else x & (255 >> spare)


def covers(opcode: str, element_type: ElementType) -> bool:
    """Whether there is code for the op on operands of this type."""
    if opcode == "fma" and element_type.bits < 32:  # in `float` it would be rounded twice
        return False
    return opcode in _ON_ANY or opcode in _table(element_type)


def apply(
    detail: Sequence[Any], source: ElementType, result: ElementType, operands: Sequence[Register]
) -> Register:
    """An op, given as its opcode and attributes. `source` is the type of its last operand."""
    opcode, *attributes = detail
    if opcode in _ON_ANY:
        return _ON_ANY[opcode](source, result, *operands, *attributes)
    if opcode in READS_SIGNED:
        operands = [_wrapped(each, source, signed=READS_SIGNED[opcode]) for each in operands]
    value = _table(source)[opcode](*(_widened(each, source) for each in operands))
    if opcode == "count-leading-zeros" and source.bits < 8:
        value -= 8 - source.bits
    if result is BF16 and opcode in _EXACT:
        return value
    return _narrowed(value, result, tidy_nan=opcode in _KEEPS_NAN_TIDY)


def _table(element_type: ElementType) -> dict[str, _Function]:
    if element_type.is_integer:
        return _SIGNED if element_type.is_signed else _UNSIGNED
    return _FLOAT if element_type.is_float else _PREDICATE


def _is_small_float(element_type: ElementType) -> bool:
    return element_type.is_float and element_type.bits <= 8


def _widened(x: Register, source: ElementType) -> Register:
    if _is_small_float(source):
        return small_floats.widened(x, source)
    return x.cast("fpext", "float") if x.kind == "half" else x


def _rounded_bits(x: Register, dropped: int) -> Register:
    """To nearest, ties to even; a carry runs on into the exponent."""
    bits = x.bits()
    bits = bits + (((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1))
    return (bits & -(1 << dropped)).cast("bitcast", x.kind)


def _narrowed(x: Register, to: ElementType, *, tidy_nan: bool = False) -> Register:
    """From the working type. A NaN with low bits set might round to something else."""
    if _is_small_float(to):
        return small_floats.narrowed(x, to)
    if to is not BF16:
        return x.cast("fptrunc", "half") if to is F16 else _wrapped(x, to)
    if not tidy_nan:
        x = x.test("uno", x).choose(x.like(math.nan).intrinsic("copysign", x), x)
    return _rounded_bits(x, 16)


def _convert(source: ElementType, result: ElementType, x: Register) -> Register:
    x, kind = _widened(x, source), KINDS[result]
    if result is PRED:
        return x.test("une" if source.is_float else "ne", 0)
    if result.is_integer:
        if source.is_float:
            return _saturated(x, result)
        extend = "sext" if source.is_signed else "zext"
        return _wrapped(x.cast("trunc" if BITS[kind] < BITS[x.kind] else extend, kind), result)
    if result.bits <= 16:
        kind = "double" if source.bits > 16 and source is not ElementType.F32 else "float"
    if source.is_float:
        x = x.cast("fpext" if kind == "double" else "fptrunc", kind)
    else:
        if source.bits == 64 and result.bits <= 16:  # keep a trace of what f64 would drop
            sticky = (x & ~0x7FF) | (((x & 0x7FF) + 0x7FF) & 0x800)
            x = (x + (2**53 if source.is_signed else 0)).test("ult", 2**54).choose(x, sticky)
        x = x.cast("sitofp" if source.is_signed else "uitofp", kind)
    if result.bits <= 16:
        return _narrowed(_to_odd_float(x) if kind == "double" else x, result)
    return x


def _to_odd_float(x: Register) -> Register:
    """Rounds to the neighbour whose last bit is set, so that rounding again rounds once."""
    nearest = x.cast("fptrunc", "float")
    size, rounded = x.intrinsic("fabs"), nearest.cast("fpext", "double").intrinsic("fabs")
    toward_zero = nearest.bits() - rounded.test("ogt", size).cast("zext", "i32")
    return (toward_zero | rounded.test("one", size).cast("zext", "i32")).cast("bitcast", "float")


def _saturated(x: Register, result: ElementType) -> Register:
    least, greatest = limits(result)
    too_high = x.test("oge", greatest + 1)
    inside = x.test("olt", least).choose(least, x.test("olt", greatest + 1).choose(x, 0))
    whole = inside.cast("fptosi" if result.is_signed else "fptoui", KINDS[result])
    return too_high.choose(greatest, whole)


def _compare(
    source: ElementType, _: ElementType, x: Register, y: Register, direction: str, total: bool
) -> Register:
    relation = direction.lower()
    if _is_small_float(source) or not total:
        x, y = _widened(x, source), _widened(y, source)
    if source.is_float and not total:
        return x.test("une" if relation == "ne" else f"o{relation}", y)
    if source.is_float:
        x, y = _total_order(x), _total_order(y)
    if relation not in ("eq", "ne"):
        relation = ("s" if source.is_signed or source.is_float else "u") + relation
    return x.test(relation, y)


def _total_order(x: Register) -> Register:
    return x.bits() ^ (x.bits().apply("ashr", BITS[x.kind] - 1) >> 1)


def _reduce_precision(
    source: ElementType, _: ElementType, operand: Register, exponent_bits: int, mantissa_bits: int
) -> Register:
    x = result = _widened(operand, source)
    if (dropped := (52 if x.kind == "double" else 23) - mantissa_bits) > 0:
        result = _rounded_bits(x, dropped)
    if exponent_bits < float_format(source)[0]:
        top, size = 2 ** (exponent_bits - 1), result.intrinsic("fabs")
        size = size.test("olt", 2.0 ** (2 - top)).choose(0, size)
        result = size.test("oge", 2.0**top).choose(math.inf, size).intrinsic("copysign", x)
    return _narrowed(x.test("uno", x).choose(x if mantissa_bits else math.inf, result), source)


def _intrinsic(name: str, flag: str = "") -> _Function:
    return lambda x, *others: x.intrinsic(name, *others, flag=flag)


def _library(name: str) -> _Function:
    """The C library's function, a lane at a time."""

    def call(*operands: Register) -> Register:
        code, kind = operands[0].code, operands[0].kind
        callee = f"@{name}f" if kind == "float" else f"@{name}"
        results = []
        for lane in range(max(each.lanes for each in operands)):
            scalars = [each.shuffle([lane]) for each in operands]
            text = f"call {kind} {callee}({', '.join(map(str, scalars))})"
            results.append(code.pure(kind, 1, text, *scalars, cost=40))
        return code.join(results)

    return call


def _circular(name: str) -> _Function:
    def function(x: Register) -> Register:
        if x.kind != "float" or x.lanes < 4:
            return _library(name)(x)
        code, is_large = x.code, x.intrinsic("fabs").test("ogt", transcendental.MOST_ANGLE)
        result = code.variable(transcendental.sine(x, quarter_turn=name == "cos"))
        mask = code.pure(f"i{x.lanes}", 1, f"bitcast {is_large} to i{x.lanes}", is_large)
        rare = code.pure("i1", 1, f"icmp ne {mask}, 0", mask)
        with code.when(rare, times=0), code.fence():
            result.set(is_large.choose(_library(name)(x), result.get()))
        return result.get()

    return function


def _divide(x: Register, y: Register, *, signed: bool) -> Register:
    """LLVM must never see a division that would trap."""
    by_zero = y.test("eq", 0)
    if not signed:
        return by_zero.choose(-1, x.apply("udiv", by_zero.choose(1, y)))
    by_minus_one = y.test("eq", -1)
    quotient = x.apply("sdiv", (by_zero | by_minus_one).choose(1, y))
    return by_zero.choose(-1, by_minus_one.choose(-x, quotient))


def _shift(operation: str) -> _Function:
    def shift(x: Register, count: Register) -> Register:
        most = BITS[x.kind] - 1
        if operation == "ashr":
            return x.apply(operation, count.intrinsic("umin", most))
        return count.test("ugt", most).choose(0, x.apply(operation, count))

    return shift


def _integer_functions(signed: bool) -> dict[str, _Function]:
    sign = "s" if signed else "u"
    return {
        **_ARITHMETIC,
        **_BITWISE,
        "abs": _intrinsic("abs", ", i1 0") if signed else lambda x: x,
        "count-leading-zeros": _intrinsic("ctlz", ", i1 0"),
        "divide": lambda x, y: _divide(x, y, signed=signed),
        "maximum": _intrinsic(f"{sign}max"),
        "minimum": _intrinsic(f"{sign}min"),
        "popcnt": _intrinsic("ctpop"),
        "remainder": lambda x, y: x - _divide(x, y, signed=signed) * y,
        "shift-left": _shift("shl"),
        "shift-right-arithmetic": _shift("ashr"),
        "shift-right-logical": _shift("lshr"),
        "sign": lambda x: (x.intrinsic("smax", -1) if signed else x).intrinsic(f"{sign}min", 1),
    }


_ON_ANY: dict[str, _Function] = {
    "bitcast-convert": lambda source, result, x: decode(encode(x, source).bits(), result),
    "compare": _compare,
    "convert": _convert,
    "reduce-precision": _reduce_precision,
    "select": lambda source, result, condition, x, y: condition.choose(x, y),
}
_ARITHMETIC: dict[str, _Function] = {
    "add": operator.add,
    "multiply": operator.mul,
    "negate": operator.neg,
    # Of a dot, which may be added to its sum before it is rounded. A first of three operands
    # tells whether the sum needs it.
    "product": lambda *operands: operands[-2] * operands[-1],
    "subtract": operator.sub,
}
_BITWISE: dict[str, _Function] = {
    "and": operator.and_,
    "not": lambda x: x ^ -1,
    "or": operator.or_,
    "xor": operator.xor,
}
_PREDICATE: dict[str, _Function] = {
    **_BITWISE,
    **dict.fromkeys(("add", "maximum"), operator.or_),
    **dict.fromkeys(("multiply", "minimum"), operator.and_),
}
_SIGNED, _UNSIGNED = _integer_functions(True), _integer_functions(False)
_FROM_LIBRARY = {
    **{name: name for name in "acos acosh asin asinh atan2 atanh cbrt cosh erf sinh tan".split()},
    "cosine": "cos",
    "power": "pow",
    "remainder": "fmod",
    "sine": "sin",
}
_FLOAT: dict[str, _Function] = {
    **_ARITHMETIC,
    **{opcode: _library(name) for opcode, name in _FROM_LIBRARY.items()},
    "abs": _intrinsic("fabs"),
    "ceil": _intrinsic("ceil"),
    "cosine": _circular("cos"),
    "divide": operator.truediv,
    "erf": lambda x: transcendental.erf(x) if x.kind == "float" else _library("erf")(x),
    "exp2": lambda x: transcendental.exp(x, 2),
    "exponential": transcendental.exp,
    "exponential-minus-one": transcendental.expm1,
    "floor": _intrinsic("floor"),
    "fma": _intrinsic("fma"),
    "is-finite": lambda x: x.intrinsic("fabs").test("olt", math.inf),
    "log": transcendental.log,
    "log-plus-one": transcendental.log1p,
    "log2": lambda x: transcendental.log(x, 2),
    "logistic": lambda x: x.like(1) / (transcendental.exp(-x) + 1),
    "maximum": _intrinsic("maximum"),
    "minimum": _intrinsic("minimum"),
    "power": lambda x, y: (transcendental.power if x.kind == "float" else _library("pow"))(x, y),
    "round-nearest-afz": _intrinsic("round"),
    "round-nearest-even": _intrinsic("rint"),
    "rsqrt": lambda x: x.like(1) / x.intrinsic("sqrt"),
    "sign": lambda x: x.test("one", 0).choose(x.like(1).intrinsic("copysign", x), x),
    "sine": _circular("sin"),
    "sqrt": _intrinsic("sqrt"),
    "tanh": transcendental.tanh,
}
_EXACT = frozenset("abs maximum minimum negate sign".split())
# The hardware gives these an operand's NaN or its own, and neither has low bits set.
_KEEPS_NAN_TIDY = frozenset("add divide multiply rsqrt sqrt subtract".split())

_ARITY = dict.fromkeys(_FROM_LIBRARY.values(), 1) | dict.fromkeys(("atan2", "fmod", "pow"), 2)
DECLARATIONS = "\n".join(
    f"declare {kind} @{name}{suffix}({', '.join([kind] * arity)}) nounwind willreturn memory(none)"
    for name, arity in _ARITY.items()
    for kind, suffix in (("float", "f"), ("double", ""))
)
