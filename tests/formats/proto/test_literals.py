import numpy as np
import pytest

import hlokit
from hlokit.formats.proto import literals
from hlokit.formats.proto.schema import decode, encode
from support.protos import bits, every_type


def joined(pieces):
    return memoryview(b"".join(pieces))


def as_message(literal):
    return decode("LiteralProto", joined(literals.write_literal(literal)), complete=True)


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
@pytest.mark.parametrize(
    ("write", "read"),
    [
        (literals.write_value, literals.read_value),
        (literals.write_streamed, literals.read_streamed),
    ],
)
def test_every_type_keeps_its_bits(write, read, shape):
    value = (tuple(every_type(shape)), ())
    back = read(joined(write(value)))
    assert bits(back) == bits(value)
    assert all(a.flags.writeable and a.flags.aligned and a.flags.c_contiguous for a in back[0])


def test_data_is_stored_in_the_order_of_its_layout():
    array = np.arange(24, dtype=np.int32).reshape(2, 3, 4) - 5
    literal = hlokit.Literal.from_value(array, hlokit.parse_shape("s32[2,3,4]{0,2,1}"))
    message = as_message(literal)
    assert message.s32s == array.transpose(1, 2, 0).ravel().tolist()
    assert literals.read_literal(memoryview(encode(message))) == literal


def test_a_dynamic_array_is_stored_padded_to_its_bounds():
    array = np.float32([[1, 2], [3, 4]])
    literal = hlokit.Literal.from_value(array, hlokit.parse_shape("f32[2,<=3]"))
    message = as_message(literal)
    assert (message.f32s, message.dynamic_sizes) == ([1, 2, 0, 3, 4, 0], [2, 2])
    assert literals.read_literal(memoryview(encode(message))) == literal
    message.dynamic_sizes[1] = 4
    with pytest.raises(hlokit.ParseError, match=r"has the sizes \[2, 4\]"):
        literals.read_value(memoryview(encode(message)))


def test_sign_extended_small_integers_are_masked():
    expected = np.array([-1, 3], hlokit.ElementType.S4.dtype)
    message = as_message(hlokit.Literal.from_value(expected))
    message.s4s = b"\xff\x03"
    assert bits(literals.read_value(memoryview(encode(message)))) == bits(expected)


def test_long_integer_arrays_are_written_in_runs(monkeypatch):
    monkeypatch.setattr(literals, "_VARINTS_AT_ONCE", 4)
    array = np.arange(-5, 6) << 40
    assert bits(literals.read_value(joined(literals.write_value(array)))) == bits(array)


def test_a_value_without_data_is_an_error_not_zeros():
    empty = joined(literals.write_literal(hlokit.Literal(hlokit.parse_shape("f32[3]"))))
    with pytest.raises(hlokit.ParseError, match="has 0 elements, not 3"):
        literals.read_value(empty)
