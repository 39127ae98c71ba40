"""Between the text of array elements and their bytes, a list at a time and bit for bit.

It does without NumPy, whose import costs more than reading and printing a small module.
"""

from __future__ import annotations

import math
import re
import struct
import sys
from array import array
from collections.abc import Sequence

from hlokit.formats.text.small_floats import small_float
from hlokit.ir.element_type import ElementType

_UNSIGNED = {1: "B", 2: "H", 4: "I", 8: "Q"}
_MANTISSA_BITS = {
    ElementType.F64: 52,
    ElementType.F32: 23,
    ElementType.F16: 10,
    ElementType.BF16: 7,
    ElementType.F8E3M4: 4,
    ElementType.F8E4M3: 3,
    ElementType.F8E5M2: 2,
}  # of the types whose NaNs have payloads
_NAN = re.compile(r"\s*(-?)nan(?:\(0x([0-9a-fA-F]{1,16})\))?\s*")
_TRUTH = {"true": 1, "false": 0, "1": 1, "0": 0}
_HIGH_HALF = slice(sys.byteorder == "little", None, 2)


def encode(texts: Sequence[str], element_type: ElementType) -> bytes:
    """Raises ValueError, whose message is a predicate, where one is not of the real type."""
    if element_type.is_float:
        return _encode_floats(texts, element_type)
    if element_type is ElementType.PRED:
        try:
            return bytes(map(_TRUTH.__getitem__, map(str.strip, texts)))
        except KeyError:
            return bytes(map(bool, _integers(texts, "true or false")))
    values = _integers(texts, f"an integer, as {element_type} needs")
    span = 1 << element_type.bits
    low = -span // 2 if element_type.is_signed else 0
    high = low + span - 1
    # XLA reads either 64-bit type through the other's range too.
    floor, ceiling = (-span // 2, span - 1) if element_type.bits == 64 else (low, high)
    if values and not (floor <= min(values) and max(values) <= ceiling):
        raise ValueError(f"is outside {element_type}'s range, {low} to {high}")
    return array(_UNSIGNED[element_type.itemsize], [each % span for each in values]).tobytes()


def decode(data: bytes, element_type: ElementType) -> list[str]:
    """Each element as XLA prints it in an array."""
    if element_type.is_complex:
        parts = decode(data, element_type.component)
        return list(map("({}, {})".format, parts[::2], parts[1::2]))
    code = _UNSIGNED[element_type.itemsize]
    if element_type.bits > 16 and element_type.is_integer:
        return list(map(str, array(code.lower() if element_type.is_signed else code, data)))
    bits = array(code, data)
    distinct = array(code, set(bits))
    if element_type.is_float:
        if len(distinct) * 2 > len(bits):
            return _decode_floats(bits, element_type)
        texts = _decode_floats(distinct, element_type)
    elif element_type is ElementType.PRED:
        texts = ["1" if each else "0" for each in distinct]
    else:
        span = 1 << element_type.bits
        half = span // 2 if element_type.is_signed else 0
        texts = [str((each + half) % span - half) for each in distinct]
    return list(map(dict(zip(distinct, texts)).__getitem__, bits))


def _decode_floats(bits: array[int], element_type: ElementType) -> list[str]:
    values = _widen(bits.tobytes(), element_type)
    width = _MANTISSA_BITS.get(element_type)
    # Enough digits to tell any two values apart; the wide types try fewer first.
    precision = 1 + (width or small_float(element_type).mantissa_bits)
    spell = f"%.{2 + int(precision * math.log10(2))}g".__mod__
    if element_type.bits < 32:
        texts = list(map(spell, values))
    else:
        texts = list(map(f"%.{int((precision - 1) * math.log10(2))}g".__mod__, values))
        read = array("f" if element_type is ElementType.F32 else "d", map(float, texts))
        texts = [t if back == v else spell(v) for t, back, v in zip(texts, read, values)]
    if "nan" in texts:
        for at, text in enumerate(texts):
            if text == "nan":
                texts[at] = _spell_nan(bits[at], element_type)
    return texts


def _spell_nan(bits: int, element_type: ElementType) -> str:
    is_negative = bits >> element_type.bits - 1 and not element_type.is_unsigned_float
    text = "-nan" if is_negative else "nan"
    width = _MANTISSA_BITS.get(element_type)
    if width and (payload := bits % (1 << width)) != 1 << width - 1:
        return f"{text}({payload:#x})"
    return text


def _integers(texts: Sequence[str], what: str) -> list[int]:
    try:
        return list(map(int, texts))
    except ValueError:
        raise ValueError(f"is not {what}") from None


def _encode_floats(texts: Sequence[str], element_type: ElementType) -> bytes:
    try:
        values = list(map(float, texts))
    except ValueError:
        values = [math.nan if _NAN.fullmatch(text) else _float(text) for text in texts]
    data = _round(values, element_type)
    if math.isfinite(sum(values) + sum(_widen(data, element_type))):
        return data
    bits = array(_UNSIGNED[element_type.itemsize], data)
    for at, (value, rounded) in enumerate(zip(values, _widen(data, element_type))):
        if value != value:
            bits[at] = _nan_bits(texts[at], element_type, bits[at])
        elif not math.isfinite(rounded) and "inf" not in texts[at] and value:
            raise ValueError(f"is outside {element_type}'s range")
    return bits.tobytes()


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("is not a number") from None


def _nan_bits(text: str, element_type: ElementType, plain: int) -> int:
    if not (match := _NAN.fullmatch(text)):
        raise ValueError("is not a number")
    if not (width := _MANTISSA_BITS.get(element_type)):
        if match[2] or element_type.bits < 8:
            raise ValueError(f"is not a value of {element_type}")
        return plain
    payload = int(match[2], 16) if match[2] else 1 << width - 1
    if not 0 < payload < 1 << width:
        raise ValueError(f"has a payload outside {element_type}'s, 0x1 to {(1 << width) - 1:#x}")
    sign = 1 << element_type.bits - 1
    return (sign if match[1] else 0) | (sign - 1) >> width << width | payload


def _round(values: Sequence[float], element_type: ElementType) -> bytes:
    """To nearest, and like XLA by way of f32 for the 16-bit types."""
    if element_type is ElementType.F64:
        return array("d", values).tobytes()
    if element_type.bits <= 8:
        return bytes(map(small_float(element_type).code, values))
    singles = array("f", values)
    if element_type is ElementType.F32:
        return singles.tobytes()
    if element_type is ElementType.F16:
        clipped = (math.inf * each if abs(each) >= 65520 else each for each in singles)
        return struct.pack(f"{len(singles)}e", *clipped)
    words = array("I", singles.tobytes())
    return array("H", [word + 0x7FFF + (word >> 16 & 1) >> 16 for word in words]).tobytes()


def _widen(data: bytes, element_type: ElementType) -> Sequence[float]:
    if element_type.bits <= 8:
        return list(map(small_float(element_type).values.__getitem__, data))
    if element_type is ElementType.F16:
        return struct.unpack(f"{len(data) // 2}e", data)
    if element_type is ElementType.BF16:
        halves = array("H", bytes(2 * len(data)))
        halves[_HIGH_HALF] = array("H", data)
        data = halves.tobytes()
    return array("d" if element_type is ElementType.F64 else "f", data)
