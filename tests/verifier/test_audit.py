import pickle

import pytest

import hlokit
from support.rules import errors_of, module_text

THREE_MISTAKES = """HloModule m
ENTRY main {
  x = f32[2] parameter(0)
  c = f32[3] call(x), to_apply=f
  n = f32[4] negate(x), metadata={source_file="model.py" source_line=12}
  ROOT fine = f32[4] abs(n)
}
f {
  a = f32[2] parameter(0)
  ROOT b = f32[2] not(a)
}
"""


def test_every_error_is_reported_once_in_source_order():
    found = errors_of(hlokit.parse(THREE_MISTAKES, file="m.hlo"))
    assert [(e.file, e.line, e.computation, e.instruction, e.rule) for e in found] == [
        ("m.hlo", 4, "main", "c", "result-shape"),
        ("m.hlo", 5, "main", "n", "result-shape"),
        ("m.hlo", 10, "f", "b", "element-type"),
    ]


def test_an_error_has_expected_actual_and_the_users_line():
    error = errors_of(THREE_MISTAKES)[1]
    assert (error.expected, error.actual, error.python_source) == (
        "f32[2]",
        "f32[4]",
        "model.py:12",
    )
    assert str(error).splitlines()[0] == (
        "<text>:5:3: error: negate 'n' in 'main': the result: expected f32[2], found f32[4] "
        "(from model.py:12) [result-shape]"
    )


def test_errors_pickle():
    copy = pickle.loads(pickle.dumps(errors_of(THREE_MISTAKES)[0]))
    assert [error.line for error in copy.errors] == [4, 5, 10]


def test_a_repeated_mistake_is_reported_each_time():
    text = module_text("x = f32[2] parameter(0)", *(f"n{i} = f32[3] abs(x)" for i in range(50)))
    assert len(errors_of(text)) == 50


def test_an_impossible_shape_is_not_blamed_on_its_users():
    text = module_text(
        "a = f32[2,2]{5,0} parameter(0)", "t = f32[2,2] transpose(a), dimensions={1,0}"
    )
    assert [error.instruction for error in errors_of(text)] == ["a"]


def test_a_module_with_no_computations_passes():
    assert errors_of(hlokit.Module()) == []


def test_an_edit_after_a_verification_is_seen():
    module = hlokit.parse(module_text("r = f32[2] reverse(<f32[2]>), dimensions={0}"))
    assert errors_of(module) == []
    module.entry.root["dimensions"] = [1]
    assert len(errors_of(module)) == 1


def test_a_deep_chain_of_calls_passes():
    step = "f{} {{ a = f32[] parameter(0) r = f32[] call(a), to_apply=f{} }}\n"
    chain = "".join(step.format(at, at + 1) for at in range(3000))
    last = "f3000 { a = f32[] parameter(0) }"
    assert (
        errors_of(module_text("r = f32[] call(<f32[]>), to_apply=f0", computations=chain + last))
        == []
    )


@pytest.mark.parametrize(
    "line",
    [
        "f32[2] add(<f32[2]>, <f32[]>)",
        "f32[2,4] dot(<f32[2,3]>, <f32[3,4]>)",
        "(f32[]) select(<pred[]>, <(f32[])>, <(f32[])>)",
        "f32[2] sort(<f32[2]>)",
        "s32[2] iota()",
        "f32[2] infeed()",
        "() outfeed(<f32[2]>)",
        "u32[] get-dimension-size(<f32[2]>), dimensions={0}",
    ],
)
def test_an_old_form_names_the_option_that_reads_it(line):
    text = module_text(f"r = {line}")
    assert "--legacy" in errors_of(text)[0].message
    with pytest.warns(hlokit.HloWarning):
        assert errors_of(hlokit.parse(text, legacy=True)) == []


def test_a_plain_mistake_does_not():
    assert "legacy" not in errors_of(module_text("r = f32[2] add(<f32[2]>, <f32[3]>)"))[0].message


def test_tuples_may_nest_as_deep_as_readers_allow():
    shape = "(" * 199 + "f32[]" + ")" * 199
    assert errors_of(module_text(f"r = {shape} copy(<{shape}>)")) == []


def test_callers_that_differ_only_in_the_signature_they_call_are_each_checked():
    lines = (f"{name}_ = f32[2] call(<f32[2]>), to_apply={name}" for name in ("flip", "shrink"))
    text = module_text(*lines, "plain = f32[2] call(p0), to_apply=flip")
    assert [error.instruction for error in errors_of(text)] == ["shrink_"]
