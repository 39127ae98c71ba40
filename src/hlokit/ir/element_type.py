"""The element types of HLO, and the NumPy dtype that holds each."""

from __future__ import annotations

import enum
import functools
from typing import TYPE_CHECKING, Any

from hlokit.errors import HloError

if TYPE_CHECKING:
    import numpy as np


class ElementType(enum.Enum):
    """An element type. It equals its spelling, such as "f32". `number` is its value in protos."""

    INVALID = (0, 0, "")
    PRED = (1, 8, "bool")
    S1 = (30, 1, "int1")
    S2 = (26, 2, "int2")
    S4 = (21, 4, "int4")
    S8 = (2, 8, "int8")
    S16 = (3, 16, "int16")
    S32 = (4, 32, "int32")
    S64 = (5, 64, "int64")
    U1 = (31, 1, "uint1")
    U2 = (27, 2, "uint2")
    U4 = (22, 4, "uint4")
    U8 = (6, 8, "uint8")
    U16 = (7, 16, "uint16")
    U32 = (8, 32, "uint32")
    U64 = (9, 64, "uint64")
    F4E2M1FN = (32, 4, "float4_e2m1fn")
    F6E2M3FN = (36, 6, "float6_e2m3fn")
    F6E3M2FN = (35, 6, "float6_e3m2fn")
    F8E3M4 = (29, 8, "float8_e3m4")
    F8E4M3 = (28, 8, "float8_e4m3")
    F8E4M3B11FNUZ = (23, 8, "float8_e4m3b11fnuz")
    F8E4M3FN = (20, 8, "float8_e4m3fn")
    F8E4M3FNUZ = (25, 8, "float8_e4m3fnuz")
    F8E5M2 = (19, 8, "float8_e5m2")
    F8E5M2FNUZ = (24, 8, "float8_e5m2fnuz")
    F8E5M3FNU = (37, 8, "float8_e5m3fnu")
    F8E8M0FNU = (33, 8, "float8_e8m0fnu")
    BF16 = (16, 16, "bfloat16")
    F16 = (10, 16, "float16")
    F32 = (11, 32, "float32")
    F64 = (12, 64, "float64")
    C64 = (15, 64, "complex64")
    C128 = (18, 128, "complex128")
    TUPLE = (13, 0, "")
    OPAQUE = (14, 0, "")
    TOKEN = (17, 0, "")
    BUFFER = (34, 0, "")

    def __init__(self, number: int, bits: int, dtype_name: str) -> None:
        self._text = self._name_.lower()
        self.number = number
        self.bits = bits
        self.itemsize = (bits + 7) // 8  # in memory, where a sub-byte element takes a whole byte
        self.dtype_name = dtype_name
        self.is_array = bool(bits)
        self.is_signed = dtype_name.startswith("int")
        self.is_unsigned = dtype_name.startswith("uint")
        self.is_integer = self.is_signed or self.is_unsigned
        self.is_float = "float" in dtype_name
        self.is_unsigned_float = dtype_name.endswith("fnu")
        self.is_complex = dtype_name.startswith("complex")
        self.is_inexact = self.is_float or self.is_complex

    # It is no subclass of `str`, since NumPy would then read "f16" and "u8" as counts of bytes.
    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and self._text == other)

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"ElementType.{self.name}"

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype that holds values of this type."""
        # NumPy is imported on first use, so that reading and printing text can do without it.
        import ml_dtypes
        import numpy as np

        if self is ElementType.F8E5M3FNU and not hasattr(ml_dtypes, self.dtype_name):
            raise HloError(f"values of {self} need ml_dtypes 0.7, and so Python 3.12 or later")
        return np.dtype(getattr(ml_dtypes, self.dtype_name, self.dtype_name))

    @functools.cached_property
    def step(self) -> float:
        """The distance from 1 to the next value of a float or of a complex part; otherwise 0."""
        import ml_dtypes

        return float(ml_dtypes.finfo(self.dtype).eps) if self.is_inexact else 0.0

    @property
    def component(self) -> ElementType:
        """The type of the real and imaginary parts; for any other type, itself."""
        return _COMPONENTS.get(self, self)

    @staticmethod
    def from_dtype(dtype: np.dtype[Any]) -> ElementType | None:
        """The element type of a NumPy dtype, or None if HLO has no such type."""
        return _BY_DTYPE_NAME.get(dtype.name)


ELEMENT_TYPES = {str(each): each for each in ElementType if each is not ElementType.INVALID}
_BY_DTYPE_NAME = {each.dtype_name: each for each in ElementType if each.is_array}
_COMPONENTS = {ElementType.C64: ElementType.F32, ElementType.C128: ElementType.F64}
