"""Elementwise ops: all of `arith` and `math`, and a few of `tpu`."""

from __future__ import annotations

import functools
import math

import ml_dtypes

from hlokit.custom_calls.mosaic.code import Operation
from hlokit.custom_calls.mosaic.constants import value_of
from hlokit.custom_calls.mosaic.packing import repacked, same_bits, unsigned, unsigned_type
from hlokit.custom_calls.mosaic.printing import predicate_of
from hlokit.custom_calls.mosaic.translator import Translator, rule
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction

_F32, _PRED = ElementType.F32, ElementType.PRED
OPCODES = {
    "arith.addf": "add",
    "arith.addi": "add",
    "arith.negf": "negate",
    "arith.subf": "subtract",
    "arith.subi": "subtract",
    "arith.mulf": "multiply",
    "arith.muli": "multiply",
    "arith.divf": "divide",
    "arith.divsi": "divide",
    "arith.divui": "divide",
    "arith.remf": "remainder",
    "arith.remsi": "remainder",
    "arith.remui": "remainder",
    "arith.maximumf": "maximum",
    "arith.maxsi": "maximum",
    "arith.maxui": "maximum",
    "arith.minimumf": "minimum",
    "arith.minsi": "minimum",
    "arith.minui": "minimum",
    "arith.andi": "and",
    "arith.ori": "or",
    "arith.xori": "xor",
    "arith.shli": "shift-left",
    "arith.shrsi": "shift-right-arithmetic",
    "arith.shrui": "shift-right-logical",
    "math.absf": "abs",
    "math.absi": "abs",
    "math.ceil": "ceil",
    "math.floor": "floor",
    "math.round": "round-nearest-afz",
    "math.roundeven": "round-nearest-even",
    "math.ctlz": "count-leading-zeros",
    "math.ctpop": "popcnt",
    "math.exp": "exponential",
    "math.log": "log",
    "math.log1p": "log-plus-one",
    "math.sqrt": "sqrt",
    "math.rsqrt": "rsqrt",
    "math.powf": "power",
    "math.erf": "erf",
    "math.sin": "sine",
    "math.cos": "cosine",
    "math.tan": "tan",
    "math.atan2": "atan2",
    "math.tanh": "tanh",
    "tpu.logistic": "logistic",
}
_ON_BITS = {"add": "xor", "subtract": "xor", "multiply": "and"}


@rule(*OPCODES)
def _elementwise(b: Translator, op: Operation, *operands: Instruction) -> Instruction:
    opcode = OPCODES[op.name]
    if op.type.element is _PRED:
        return b.op(_ON_BITS.get(opcode, opcode), *operands)
    if op.name.endswith("ui"):
        return b.cast(b.op(opcode, *(unsigned(b, x) for x in operands)), op.type.element)
    return b.op(opcode, *operands)


@rule("arith.constant")
def _constant(b: Translator, op: Operation) -> Instruction:
    value = value_of(op)
    if value.shape:
        return b.constant(value)
    return b.full(op.type.shape, value if op.type.element.is_float else value.item())  # type: ignore[arg-type]


@rule("arith.select")
def _select(b: Translator, op: Operation, choice: Instruction, *cases: Instruction) -> Instruction:
    if choice.shape.rank < cases[0].shape.rank:
        choice = b.spread(choice, cases[0])
    return b.select(choice, *cases)


@rule("arith.cmpi")
def _compare_integers(b: Translator, op: Operation, x: Instruction, y: Instruction) -> Instruction:
    predicate = predicate_of(op)
    if predicate.startswith("u"):
        x, y = unsigned(b, x), unsigned(b, y)
    elif predicate.startswith("s") and x.shape.element_type is _PRED:  # where true is -1
        x, y = y, x
    return b.compare(x, y, predicate[-2:].upper())


@rule("arith.cmpf")
def _compare_floats(b: Translator, op: Operation, x: Instruction, y: Instruction) -> Instruction:
    """A predicate that starts with `o` fails for a NaN, and one that starts with `u` holds. The
    exception is `one`, which JAX writes for `!=`, and so for `isnan`."""
    predicate = predicate_of(op)
    if predicate in ("true", "false"):
        return b.full(op.type.shape, predicate == "true")
    if predicate in ("oeq", "ogt", "oge", "olt", "ole", "one", "une"):
        return b.compare(x, y, predicate[1:].upper())
    has_nan = b.or_(b.compare(x, x, "NE"), b.compare(y, y, "NE"))
    if predicate in ("ord", "uno"):
        return has_nan if predicate == "uno" else b.not_(has_nan)
    return b.or_(b.compare(x, y, predicate[1:].upper()), has_nan)


@rule("arith.extf", "arith.truncf", "arith.index_cast", "arith.fptosi")
def _convert(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.cast(x, op.type.element)


@rule("arith.extsi", "arith.sitofp")
def _from_signed(b: Translator, op: Operation, x: Instruction) -> Instruction:
    if x.shape.element_type is _PRED:
        x = b.negate(b.cast(x, ElementType.S32))
    return b.cast(x, op.type.element)


@rule("arith.extui", "arith.uitofp")
def _from_unsigned(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.cast(unsigned(b, x), op.type.element)


@rule("arith.fptoui")
def _to_unsigned(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.cast(b.cast(x, unsigned_type(op.type.element)), op.type.element)


@rule("arith.trunci")
def _low_bits(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.cast(b.and_(x, 1) if op.type.element is _PRED else x, op.type.element)


@rule("arith.bitcast", "tpu.bitcast", "vector.bitcast")
def _bitcast(b: Translator, op: Operation, x: Instruction) -> Instruction:
    axis = x.shape.rank - (2 if op.name == "tpu.bitcast" else 1)
    return repacked(b, x, op.type.element, max(axis, 0))


@rule("arith.mulsi_extended", "arith.mului_extended")
def _long_product(b: Translator, op: Operation, *factors: Instruction) -> list[Instruction]:
    element = op.type.element
    if op.name == "arith.mului_extended":
        factors = tuple(unsigned(b, x) for x in factors)
    product = b.multiply(*(b.cast(x, ElementType.S64) for x in factors))
    return [b.cast(product, element), b.cast(b.shift_right_logical(product, element.bits), element)]


@rule("math.exp2")
def _exp2(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.power(2, x)


@rule("math.log2")
def _log2(b: Translator, op: Operation, x: Instruction) -> Instruction:
    """In f64, so that it is exact for a power of two."""
    return b.cast(b.divide(b.log(b.cast(x, ElementType.F64)), math.log(2)), op.type.element)


@rule("tpu.reciprocal")
def _reciprocal(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.divide(1, x)


@rule("tpu.weird")
def _is_not_finite(b: Translator, op: Operation, x: Instruction) -> Instruction:
    return b.not_(b.is_finite(x))


@rule("tpu.reduce_precision")
def _reduce_precision(b: Translator, op: Operation, x: Instruction) -> Instruction:
    bits = {name: op[name] for name in ("exponent_bits", "mantissa_bits")}
    return b.reduce_precision(x, **bits)


@rule("tpu.stochastic_convert")
def _round_at_random(
    b: Translator, op: Operation, x: Instruction, bits: Instruction
) -> Instruction:
    """The random bits are added to those that the narrow type has no room for."""
    element, random = op.type.element, unsigned(b, bits)
    if not element.is_float:
        fraction = b.multiply(b.cast(b.and_(random, 0xFFFF), _F32), 2.0**-16)
        return b.cast(b.floor(b.add(x, fraction)), element)
    lost = (1 << 23 - int(ml_dtypes.finfo(element.dtype).nmant)) - 1
    kept = b.and_(b.add(unsigned(b, x), b.and_(random, lost)), 0xFFFFFFFF - lost)
    return b.cast(b.select(b.is_finite(x), same_bits(b, kept, _F32), x), element)


@rule("tpu.pack_elementwise")
def _pack(b: Translator, op: Operation, *sources: Instruction) -> Instruction:
    narrow, wide = op["target_type"].element, unsigned_type(op.type.element)
    parts = (
        b.shift_left(b.cast(unsigned(b, b.cast(x, narrow)), wide), at * narrow.bits)
        for at, x in enumerate(sources)
    )
    return b.cast(functools.reduce(b.or_, parts), op.type.element)


@rule("tpu.unpack_elementwise")
def _unpack(b: Translator, op: Operation, x: Instruction) -> Instruction:
    narrow, element = op["source_type"].element, op.type.element
    if x.shape.element_type.bits != element.bits:
        raise NotImplementedError(f"it unpacks {op.operands[0].type.name} to {op.type.name}")
    bits = b.shift_right_logical(unsigned(b, x), op["index"] * narrow.bits)
    return b.cast(same_bits(b, b.cast(bits, unsigned_type(narrow)), narrow), element)
