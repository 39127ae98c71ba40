import pickle

from hlokit import HloError, ParseError


def test_message_points_into_the_line():
    error = ParseError("no", file="a.hlo", line=3, column=5, source_line="x = y")
    assert str(error) == "a.hlo:3:5: error: no\n  x = y\n      ^"


def test_long_line_is_trimmed_around_the_column():
    line = "a" * 5000 + "X" + "b" * 5000
    _, shown, caret = str(HloError("no", line=1, column=5001, source_line=line)).splitlines()
    assert len(shown) < 140
    assert shown[caret.index("^")] == "X"


def test_position_survives_pickling():
    error = pickle.loads(pickle.dumps(ParseError("no", file="a", line=1, column=2)))
    assert (type(error), error.file, error.line, error.column) == (ParseError, "a", 1, 2)
