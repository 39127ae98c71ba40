import pytest

import hlokit
from hlokit.passes import Pipeline, list_passes

TEXT = """HloModule m
ENTRY e {
  x = s32[] parameter(0)
  a = s32[] constant(3)
  b = s32[] constant(2)
  one = s32[] subtract(a, b)
  ROOT r = s32[] multiply(x, one)
}"""


def test_a_fixed_point_takes_more_than_one_round(hlo):
    once, settled = (hlo.parse_and_return_verified_module(TEXT) for _ in range(2))
    assert Pipeline("algsimp", "constant_folding")(once)
    assert Pipeline("algsimp", "constant_folding", fixed_point=True)(settled)
    assert (once.entry.root.name, settled.entry.root.name) == ("r", "x")


def test_the_pass_that_broke_the_module_is_named():
    def grow(module):
        module.entry.root.shape = hlokit.parse_shape("s32[9]")
        return True

    with pytest.raises(hlokit.VerifyError, match=r":7:.*pass 'grow' broke module 'm'"):
        Pipeline("dce", grow, "cse")(hlokit.parse(TEXT))


def test_a_module_that_was_broken_before_blames_no_pass():
    with pytest.raises(hlokit.VerifyError) as caught:
        Pipeline("constant_folding")(hlokit.parse(TEXT.replace("r = s32[]", "r = s32[2]")))
    assert "pass" not in caught.value.message


def test_passes_that_never_settle():
    def restless(module):
        return True

    with pytest.raises(hlokit.HloError, match=r"not settle in 3 rounds.*by restless$"):
        Pipeline("dce", restless, fixed_point=True, max_rounds=3)(hlokit.parse(TEXT))


def test_a_pass_must_say_whether_it_changed_anything():
    with pytest.raises(hlokit.HloError, match="returned NoneType"):
        Pipeline(lambda module: None)(hlokit.parse(TEXT))


@pytest.mark.parametrize("name", list_passes())
def test_an_empty_module(hlo, name):
    assert not hlo.run_pass(name, hlo.module)


def test_passes_in_a_list():
    module = hlokit.parse("ENTRY e { d = f32[] constant(2) ROOT c = f32[] constant(1) }")
    assert Pipeline(["cse", "dce"])(hlokit.Snapshot(module))
    assert len(module.entry) == 1
    with pytest.raises(TypeError, match="a name or a function, not int"):
        Pipeline([3])
    with pytest.raises(TypeError, match="to edit in place, not str"):
        Pipeline("dce")("module.hlo")
