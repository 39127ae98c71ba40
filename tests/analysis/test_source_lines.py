import pytest

import hlokit
from hlokit.ir.metadata import FileLocation, Metadata, StackFrame, StackFrameIndex

FLAX = "/env/lib/python3.12/site-packages/flax/linen/linear.py"
INSTALLED = "/env/lib/python3.12/site-packages/maxtext/layers.py"


def place(*frames):
    """Of an instruction with these files and lines as its stack, innermost first."""
    module = hlokit.parse("ENTRY e { ROOT x = f32[] parameter(0) }")
    distinct = list(dict.fromkeys(frames))
    module.stack_frames = StackFrameIndex(
        tuple(file for file, _ in distinct),
        ("f",),
        tuple(FileLocation(at, 1, line) for at, (_, line) in enumerate(distinct, 1)),
        tuple(StackFrame(distinct.index(each) + 1, at) for at, each in enumerate(frames[::-1])),
    )
    module.entry.root.metadata = Metadata(f"stack_frame_id={len(frames)}")
    return hlokit.Place(module.entry.root)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([FLAX, "/home/me/model.py", "/home/me/train.py"], "model.py:1"),
        (["/opt/flax/flax/nnx/nn/linear.py", "/opt/maxtext/model.py"], "model.py:1"),
        (["C:\\env\\site-packages\\flax\\linen\\linear.py", "C:\\me\\model.py"], "model.py:1"),
        ([FLAX, INSTALLED, "<frozen runpy>"], "layers.py:1"),
        ([FLAX, "/usr/lib/python3.12/contextlib.py", "/home/me/jax/model.py"], "model.py:1"),
        ([FLAX], "linear.py:1"),
    ],
)
def test_the_line_is_the_users_own(files, expected):
    assert place(*((each, 1) for each in files)).source == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([8, 19, 22, 19, 22, 19, 22, 25], [8, 19, 22, 25]),
        ([16, 16, 16, 17], [16, 17]),
        ([8, -1, 19, -2, 22, -3, 19, -2, 22, 25], [8, -1, 19, -2, 22, 25]),
        ([1, 2, 1, 2, 3, 1, 2, 3, 4], [1, 2, 3, 4]),
        ([5, -1, 9, -1, 5, 30], [5, -1, 9, -1, 5, 30]),  # a Sequential in a Sequential
    ],
)
def test_a_stack_does_not_repeat_itself(written, expected):
    found = place(*((FLAX if line < 0 else "model.py", line) for line in written))
    assert [each.line for each in found.stack] == expected
