"""Changing the type or the precision of elements."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value
from hlokit.kernels.blocks import BLOCK, blockwise
from hlokit.kernels.numbers import bits_of, choose, float_format, limits, type_of, working_type
from hlokit.kernels.registry import Function, kernel

Converter = Callable[[Array], Array]

F32, F64 = ElementType.F32, ElementType.F64
_LEAST_TO_LOOK_UP = 1 << 14  # elements


def identity(value: Value) -> Value:
    return value


def convert(array: Array, element_type: ElementType) -> Array:
    """HLO's conversion. An array that has the type already is returned as it is."""
    dtype = element_type.dtype
    if array.dtype == dtype:
        return array
    function = converter(type_of(array.dtype), element_type)
    with np.errstate(all="ignore"):
        return function(array) if array.size < BLOCK else blockwise(function, dtype, array)


@functools.cache
def converter(source: ElementType, target: ElementType) -> Converter:
    """The conversion between two types, which rounds once."""
    if source is target:
        return identity
    if source.is_complex and not target.is_complex:
        return chained(operator.attrgetter("real"), converter(source.component, target))
    wide = working_type(source)
    if wide is not source and wide is not target:  # exact, and ml_dtypes lacks many direct casts
        return chained(converter(source, wide), converter(wide, target))
    if source.is_float and target.is_integer:
        return _saturating(source, target)
    cast: Converter = operator.methodcaller("astype", target.dtype)
    if source.is_float and target.is_float and min(source.bits, target.bits) <= 8:
        cast = _by_table(cast, source if source.bits <= 8 else F32)
    if target.is_float and target.bits < 32 and source is not F32:
        return chained(_to_odd_f32 if source.bits > 16 else converter(source, F32), cast)
    return cast


def _by_table(cast: Converter, source: ElementType) -> Converter:
    """ml_dtypes takes small floats apart one by one. Of an f32, all that counts is the upper half,
    and whether the rest is zero."""

    @functools.cache
    def table() -> Array:
        if source is F32:
            return cast((np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32))
        return cast(np.arange(256, dtype=np.uint8).view(source.dtype))

    def look_up(array: Array) -> Array:
        if array.size < _LEAST_TO_LOOK_UP:
            return cast(array)
        bits = bits_of(array)
        places = (bits | ((bits & 0xFFFF) + 0xFFFF)) >> 16 if source is F32 else bits
        return table().take(places, mode="wrap")

    return look_up


def chained(first: Converter, second: Converter) -> Converter:
    if first is identity or second is identity:
        return second if first is identity else first
    return lambda array: second(first(array))


def _saturating(source: ElementType, target: ElementType) -> Converter:
    least, greatest = limits(target)
    wide = working_type(target)
    narrow = converter(wide, target)
    low, high = source.dtype.type(least), source.dtype.type(greatest)
    exact = int(high) == greatest
    if not exact:
        high = np.nextafter(high, low)
    zero, top = source.dtype.type(0), wide.dtype.type(greatest)

    def saturate(array: Array) -> Array:
        if array.size > 64 and low <= array.min() and array.max() <= high:
            return narrow(array.astype(wide.dtype))
        inside = choose(array == array, np.minimum(np.maximum(array, low), high), zero)
        whole = inside.astype(wide.dtype)
        result = whole if exact else choose(array > high, top, whole)
        return narrow(result if result.shape == array.shape else result.reshape(array.shape))

    return saturate


def _to_odd_f32(array: Array) -> Array:
    """Rounds to the neighbour whose last bit is set. That keeps a value just off a tie from
    becoming the tie, so rounding again to a narrower type gives what rounding once would."""
    if array.dtype.kind != "f":
        if array.itemsize == 8:  # the same again, for integers that f64 cannot hold
            dropped = array & 0x7FF
            sticky = (array - dropped) | ((dropped + 0x7FF) & 0x800)
            array = np.where(np.abs(array.astype(np.float64)) < 2.0**53, array, sticky)
        array = array.astype(np.float64)
    nearest = array.astype(np.float32)
    size, rounded = np.abs(array), np.abs(nearest)
    away = rounded > size
    odd: Array = (bits_of(nearest) - away) | (away | (rounded < size))
    return odd.view(np.float32)


def scaled_to_size(function: Function, instruction: Instruction, fills: bool = False) -> Function:
    """An elementwise function, set to work in blocks if the instruction is large."""
    if instruction.shape.size < 1 << 14:
        return function
    return functools.partial(blockwise, function, instruction.shape.element_type.dtype, fills=fills)


@kernel("convert")
def _convert(instruction: Instruction) -> Function:
    source, target = instruction.operands[0].shape.element_type, instruction.shape.element_type
    function = converter(source, target)
    if function is identity:
        return identity
    if not isinstance(function, operator.methodcaller):
        return scaled_to_size(function, instruction)

    def cast(array: Array, out: Array | None = None) -> Array:
        if out is None:
            return array.astype(target.dtype)
        out[...] = array
        return out

    return function if instruction.shape.size < 1 << 14 else scaled_to_size(cast, instruction, True)


def reinterpret(array: Array, source_bits: int, target: ElementType, target_bits: int) -> Array:
    """The array's bits in row-major order, low bits first, as a flat array of another type."""
    data: Array = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if source_bits < 8:
        data = data & ((1 << source_bits) - 1)
    if source_bits != target_bits and min(source_bits, target_bits) < 8:
        if source_bits < 8:
            bits = np.unpackbits(data[:, None], axis=1, count=source_bits, bitorder="little")
        else:
            bits = np.unpackbits(data, bitorder="little")
        data = np.packbits(bits.reshape(-1, min(target_bits, 8)), axis=1, bitorder="little")[:, 0]
    if target is ElementType.PRED:
        return np.asarray(data != 0)
    return (data & ((1 << target.bits) - 1) if target.bits < 8 else data).view(target.dtype)


@kernel("bitcast-convert")
def _bitcast_convert(instruction: Instruction) -> Function:
    source, target = instruction.operands[0].shape.element_type, instruction.shape.element_type
    dimensions = instruction.shape.dimensions
    if source.bits == target.bits >= 8 and target is not ElementType.PRED:
        return operator.methodcaller("view", target.dtype)
    if source.bits == target.bits:
        return lambda x: reinterpret(x, source.bits, target, target.bits).reshape(x.shape)
    return lambda x: reinterpret(x, source.bits, target, target.bits).reshape(dimensions)


@kernel("reduce-precision")
def _reduce_precision(instruction: Instruction) -> Function:
    source, target = instruction.operands[0].shape.element_type, instruction.shape.element_type
    wide = working_type(source)
    widen, narrow = converter(source, wide), converter(wide, target)
    exponent_bits, mantissa_bits = instruction["exponent_bits"], instruction["mantissa_bits"]
    dropped = float_format(wide)[1] - mantissa_bits
    narrows_range = exponent_bits < float_format(source)[0]
    scalar = wide.dtype.type
    top_exponent = 2 ** (exponent_bits - 1) if narrows_range else 0
    too_large, least_normal = scalar(2.0**top_exponent), scalar(2.0 ** (2 - top_exponent))
    infinity, zero = scalar(np.inf), scalar(0)

    def reduce_precision(operand: Array) -> Array:
        array = result = widen(operand)
        if dropped > 0:  # to nearest, ties to even; a carry runs on into the exponent
            bits = bits_of(array)
            bits = bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)
            result = (bits >> dropped << dropped).view(wide.dtype)
        if narrows_range:
            size = np.abs(result)
            size = np.where(size >= too_large, infinity, np.where(size < least_normal, zero, size))
            result = np.copysign(size, array)
        # Without a mantissa there is no NaN.
        return narrow(np.where(array != array, array if mantissa_bits else infinity, result))

    return scaled_to_size(reduce_precision, instruction)


@kernel("stochastic-convert")
def _stochastic_convert(instruction: Instruction) -> Function:
    source, noise = (each.shape.element_type for each in instruction.operands)
    target = instruction.shape.element_type
    widen, narrow = converter(source, F64), converter(F64, target)
    noise_dtype = working_type(noise).dtype

    def neighbours(size: Array) -> tuple[Array, Array]:
        """The greatest value of the target that is not above `size`, and the step to the next."""
        if not target.is_float:
            return np.floor(size), np.ones_like(size)
        finest = float(np.ones((), np.uint8).astype(f"u{target.itemsize}").view(target.dtype))
        step = np.maximum(np.ldexp(1.0, np.frexp(size)[1] - 1 - float_format(target)[1]), finest)
        return np.floor(size / step) * step, step

    def stochastic_convert(operand: Array, random: Array) -> Array:
        array = widen(operand)
        size = np.abs(array)
        below, step = neighbours(size)
        fraction = np.nan_to_num((size - below) / step)
        up = random.astype(noise_dtype) < np.ldexp(fraction, noise.bits).astype(noise_dtype)
        return narrow(np.copysign(below + up * step, array))

    return scaled_to_size(stochastic_convert, instruction)
