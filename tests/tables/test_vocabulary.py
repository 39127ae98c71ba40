"""The expected tables and refusals are those of TensorFlow 2.22's runtime."""

import pytest

from hlokit.errors import HloError, HloWarning
from hlokit.tables.fields import FLOAT32, INT32, INT64, STRING
from hlokit.tables.vocabulary import Layout, read_vocabulary

COLUMNS = {"key_index": 0, "value_index": 1, "delimiter": b","}


@pytest.fixture
def read(tmp_path):
    def read(data, key_type=STRING, value_type=INT64, **layout):
        (tmp_path / "words.txt").write_bytes(data)
        layout = Layout(**{"key_index": -2, "value_index": -1} | layout)
        table = read_vocabulary(tmp_path / "words.txt", layout, key_type, value_type)
        assert len(set(table.keys)) == len(table.keys)
        return dict(zip(table.keys, table.values, strict=True))

    return read


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (b"a\r\nb\r", {}, {b"a": 0, b"b": 1}),
        (b"a\n\r", {}, {b"a": 0}),
        (b"a\n\r\r", {}, {b"a": 0, b"\r": 1}),
        (b"a\rb\n \n", {}, {b"a\rb": 0, b" ": 1}),
        (b"a\n\n", {"vocab_size": 1}, {b"a": 0}),
        (b"a\nb", {"offset": 2**63 - 1}, {b"a": 2**63 - 1, b"b": -(2**63)}),
        (b"a,1", COLUMNS | {"offset": 5}, {b"a": 1}),
        (b"a,1", COLUMNS | {"offset": 5, "value_type": INT32}, {b"a": 6}),
        (b"a,2147483647", COLUMNS | {"offset": 1, "value_type": INT32}, {b"a": -(2**31)}),
        (b"a,1.5", COLUMNS | {"offset": 5, "value_type": FLOAT32}, {b"a": 1.5}),
        (b"1,a", COLUMNS | {"offset": 5, "key_type": INT32, "value_type": STRING}, {6: b"a"}),
        (b',1\n"a",2\n,01', COLUMNS, {b"": 1, b'"a"': 2}),
    ],
)
def test_table(read, data, options, expected):
    assert read(data, **options) == expected


@pytest.mark.parametrize(
    ("data", "options", "line", "message"),
    [
        (b"", {}, 1, "empty"),
        (b"\r", {}, 1, "empty"),
        (b"a\n\n", {}, 2, "blank line"),
        (b"a\r\n\r\nb", {}, 2, "blank line"),
        (b"a\nb\n", {"vocab_size": 3}, 2, "vocab_size is 3"),
        (b"a\nb\na", {}, 3, "'a' has the value 2 here, and 0 on line 1"),
        (b"a,nan\na,nan", COLUMNS | {"value_type": FLOAT32}, 2, "'a' has the value nan"),
        (b"a,1\nb", COLUMNS, 2, "no column 1"),
        (b"a,1\nb,x", COLUMNS, 2, "'x' is not of type int64"),
    ],
)
def test_error_gives_file_and_line(read, data, options, line, message):
    with pytest.raises(HloError, match=message) as caught:
        read(data, **options)
    assert caught.value.file.endswith("words.txt")
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": b"::"}, "one byte"),
        ({"vocab_size": 0}, "must be positive"),
        ({"key_index": -3}, "key_index must be"),
        ({"value_type": INT32}, "line numbers are int64"),
        ({"value_index": -2, "value_type": FLOAT32}, "whole line cannot"),
    ],
)
def test_layout_that_the_runtime_refuses(read, options, message):
    with pytest.raises(HloError, match=message):
        read(b"1\n", **options)


@pytest.mark.parametrize("mark", [b"\xef\xbb\xbf", b"\xff\xfe"])
def test_byte_order_mark_stays_with_a_warning(read, mark):
    with pytest.warns(HloWarning, match="byte order mark"):
        assert read(mark + b"a\n") == {mark + b"a": 0}


def test_file_with_only_carriage_returns_is_one_line_with_a_warning(read):
    with pytest.warns(HloWarning, match="carriage return"):
        assert read(b"a\rb\r") == {b"a\rb": 0}
