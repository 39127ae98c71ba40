import pytest

import hlokit
from hlokit import structurally_equal

TEXT = """HloModule m
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }
ENTRY e {
  x = f32[2,2] parameter(0)
  zero = f32[] constant(0)
  r = f32[2] reduce(x, zero), dimensions={0}, to_apply=sum
  n = f32[2] negate(r)
  ROOT d = f32[2] subtract(r, n)
}"""
FIRST_TWO = "x = f32[2,2] parameter(0)\n  zero = f32[] constant(0)"


@pytest.mark.parametrize(
    ("old", "new", "equal"),
    [
        ("sum", "total", True),
        ("zero", "nothing", True),
        ("negate(r)", 'negate(r), metadata={op_name="n"}', True),
        (FIRST_TWO, "  ".join(reversed(FIRST_TWO.split("\n"))), True),
        ("add(a, b)", "maximum(a, b)", False),
        ("(r, n)", "(n, r)", False),
        ("constant(0)", "constant(-0)", False),
        ("dimensions={0}", "dimensions={1}", False),
        ("f32[2,2]", "f32[2,2]{0,1}", False),
        ("negate(r)", "negate(r), control-predecessors={x}", False),
    ],
)
def test_modules_computations_and_instructions(old, new, equal):
    a, b = hlokit.parse(TEXT), hlokit.parse(TEXT.replace(old, new))
    for pair in ((a, b), (a.entry, b.entry), (a.entry.root, b.entry.root)):
        assert structurally_equal(*pair) == equal


def test_layouts_can_be_ignored():
    other = hlokit.parse(TEXT.replace("f32[2,2]", "f32[2,2]{0,1}"))
    assert structurally_equal(hlokit.parse(TEXT), other, layouts=False)


def test_the_header_and_a_schedule_count():
    scheduled = TEXT.replace("HloModule m", "HloModule m, is_scheduled=true")
    reordered = scheduled.replace(FIRST_TWO, "  ".join(reversed(FIRST_TWO.split("\n"))))
    assert not structurally_equal(hlokit.parse(TEXT), hlokit.parse(scheduled))
    assert not structurally_equal(hlokit.parse(scheduled), hlokit.parse(reordered))
