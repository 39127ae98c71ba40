"""The expected values are those of TensorFlow 2.22's runtime."""

import math

import pytest

from hlokit.tables.fields import FLOAT32, FLOAT64, INT32, INT64


@pytest.mark.parametrize(
    ("field_type", "field", "expected"),
    [
        (INT32, b" +007\t", 7),
        (INT32, b"-2147483648", -(2**31)),
        (INT64, b"9223372036854775807", 2**63 - 1),
        (INT64, b"0" * 5000 + b"1", 1),
        (INT64, b"-0", 0),
        (INT64, b"1\0x", 1),
        (FLOAT64, b".5", 0.5),
        (FLOAT64, b"-0", -0.0),
        (FLOAT64, b"-0X.8P-1", -0.25),
        (FLOAT64, b"-0x1p9999", -math.inf),
        (FLOAT64, b"-Infinity", -math.inf),
        (FLOAT64, b"nan(1)", math.nan),
        (FLOAT32, b"0.1", 0.10000000149011612),
        (FLOAT32, b"1e39", math.inf),
        (FLOAT32, b"1e-45", 2.0**-149),
        (FLOAT32, b"1e-999", 0.0),
        # Just above, at and just below a tie, which all round to the tie as a double.
        (FLOAT32, b"1.00000005960464477539062501", 1 + 2.0**-23),
        (FLOAT32, b"-0x1.00000100000000000001", -1 - 2.0**-23),
        (FLOAT32, b"1.000000059604644775390625", 1.0),
        (FLOAT32, b"1.00000017881393432617187499", 1 + 2.0**-23),
    ],
    ids=lambda value: repr(value)[-40:] if isinstance(value, bytes) else "",
)
def test_number(field_type, field, expected):
    assert repr(field_type.read(field)) == repr(expected)


@pytest.mark.parametrize(
    ("field_type", "fields"),
    [
        (INT32, [b"2147483648", b"-2147483649"]),
        (
            INT64,
            [b"", b"+", b"- 1", b"+-1", b"1_0", b"1.0", b"1e3", b"0x10", b"9" * 19, b"9" * 5000],
        ),
        (FLOAT64, [b"", b".", b"1e", b"1f", b"1_0", b"1,5", b"infi", b"nan(", b"0x", b"0x-1"]),
    ],
)
def test_not_a_number(field_type, fields):
    for field in fields:
        with pytest.raises(ValueError):
            field_type.read(field)
