import numpy as np
import pytest

import hlokit
from support.custom_calls import call

X = np.array([1, 2], np.float32)


@pytest.mark.parametrize("target", ["Sharding", "annotate_device_placement", "MoveToHost"])
def test_an_annotation_passes_its_operand_on(target):
    assert call(target, "f32[2]", X).tolist() == [1, 2]
    assert call(target, "(f32[2], f32[2])", (X, -X))[1].tolist() == [-1, -2]
    assert call(target, "(f32[2], f32[2])", X, -X)[1].tolist() == [-1, -2]


def test_a_dynamic_array_keeps_its_size():
    text = """ENTRY main { p = f32[<=4] parameter(0)
        ROOT c = f32[<=4] custom-call(p), custom_call_target="Sharding" }"""
    assert hlokit.run(hlokit.parse(text), X).tolist() == [1, 2]
    with pytest.raises(hlokit.RunError, match=r"must be f32\[4\], but is f32\[2\]"):
        hlokit.run(hlokit.parse(text.replace("c = f32[<=4]", "c = f32[4]")), X)


def test_some_give_nothing():
    assert call("xla.sdy.ShardingGroup", "()", X) == ()
    assert call("AllocateBuffer", "s32[2]").tolist() == [0, 0]


def test_an_annotation_cannot_change_the_shape():
    with pytest.raises(hlokit.RunError, match=r"declared f32\[3\]"):
        call("Sharding", "f32[3]", X)


@pytest.mark.parametrize("target", ["tt.mark_argument", "tt.sharding_constraint"])
def test_tenstorrent_markers_hand_on_their_operand(target):
    assert call(target, "s32[2]", np.int32([3, 4])).tolist() == [3, 4]
