import gc
import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import hlokit
from hlokit.ir.value import leaves

DATA = Path(__file__).parents[2] / "data"
ORDINARY = json.loads((DATA / "ordinary" / "expected.json").read_text())
NEED_LEGACY = """dot_no_dimensions select_on_tuples sort_bare iota_no_dimension sort_key_value
    copy_start_pair dimension_size_u32 infeed_outfeed_no_token""".split()


def entry(*lines):
    return "HloModule m\n\nENTRY main {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def refusal(text, **options):
    with pytest.raises(hlokit.ParseError) as caught:
        hlokit.parse(text, **options)
    return caught.value


@pytest.mark.filterwarnings("ignore::hlokit.HloWarning")
@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_its_value_and_prints_as_todays_hlo(name):
    module = hlokit.load(DATA / "ordinary" / name, legacy=name[9:-4] in NEED_LEGACY)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        again = hlokit.parse(hlokit.to_text(module))
    actual = [leaf.astype(float).ravel() for leaf in leaves(hlokit.run(again))]
    for got, wanted in zip(actual, ORDINARY[name]["value"], strict=True):
        np.testing.assert_allclose(got, np.array(wanted, float), rtol=1e-6)


@pytest.mark.parametrize("form", NEED_LEGACY)
def test_an_old_form_that_is_a_mistake_today_names_the_option(form):
    [path] = (DATA / "ordinary").glob(f"old_*_{form}.hlo")
    with pytest.raises(hlokit.HloError, match="--legacy"):
        hlokit.verify(hlokit.load(path))
    with pytest.warns(hlokit.HloWarning, match="old HLO"):
        hlokit.verify(hlokit.load(path, legacy=True))


@pytest.mark.parametrize("name", ["attributes.hlo", "newest.hlo"])
def test_text_prints_back_unchanged(name):
    text = (DATA / "text" / name).read_text()
    assert hlokit.to_text(hlokit.parse(text)) == text
    assert hlokit.to_text(hlokit.parse(text.replace("\n", "\r\n"))) == text


X = "x = f32[2] parameter(0)"


@pytest.mark.parametrize(
    ("line", "caret", "words"),
    [
        ("y = f32[2] mul(x, x)", "mul", "did you mean 'multiply'"),
        ("y = f32[2] negat(x)", "negat", "--lenient"),
        ("y = float32[2] negate(x)", "float32", "did you mean 'f32'"),
        ("y = f32[2] negate(xx)", "xx", "did you mean 'x'"),
        ("y = f32[2] reverse(x), dimension={0}", "dimension", "did you mean 'dimensions'"),
        ("y = f32[2] reverse(x) dimensions={0}", "dimensions", "expected ','"),
        ("y = f32[2] reverse(x), dimensions={0}, dimensions={1}", "dimensions={1}", "twice"),
        ("y = f32[2] add(x x)", "x)", "expected ',' or ')'"),
        ("y f32[2] negate(x)", "f32", "expected '='"),
        ("y = f32[2] negate(f32[3] %x)", "f32[3]", "but 'x' is f32[2]"),
        ("x = f32[2] negate(x)", "x =", "already defined, on line 4"),
        ("y = f32[2] negate(y)", "y =", "depends on itself"),
        ("y = f32[2] call(x), to_apply=%mian", "%mian", "did you mean 'main'"),
        ("y = f32[2] copy(x), control-predecessors={z}", "z}", "no instruction named 'z'"),
        ("y = pred[2] compare(x, x), direction=LTE", "LTE", "not a value of direction"),
        ('y = f32[2] copy(x), metadata={opname="a"}', "opname", "did you mean 'op_name'"),
        ('y = f32[2] copy(x), metadata={op_name="a}', '"a}', "never closed"),
        ("y = f32[2] copy(x) /* open", "/*", "never closed"),
        ("y = f32[2]{1,0} copy(x)", "{1,0}", "has rank 1"),
        ("y = f32[99999999999999999999] copy(x)", "999", "64-bit"),
        ("y = f32[4294967296,4294967296] copy(x)", "f32", "64-bit"),
        ("y = f32[2] copy(x), sharding={devices=[2]0}", "[2]0", "number of devices"),
        ("y = f32[2] reduce-window(x), window={size=1 stride=1x1}", "{", "stride has 2"),
        ("y = f32[2] convolution(x, x), dim_labels=b0f_io->b0f", "io->", "each of i, o, 0"),
        ("y = f32[2] all-to-all(x), replica_groups=mesh['a'=2] {'a','a'}", "{'a'", "overlap"),
        ("y = s8[2] constant({1, 200})", "200", "-128 to 127"),
        ("y = s32[2] constant({1, 2.5})", "2.5", "not an integer"),
        ("y = f16[2] constant({1, 1e9})", "1e9", "outside f16's range"),
        ("y = f32[3] constant({1, 2})", "})", "has size 3, but this lists 2"),
        ("y = f32[1] constant({1, 7})", "7", "lists more"),
        ("y = f32[2] constant([1, 2])", "[1,", "expected '{'"),
        ("y = convert(x)", "y =", "cannot infer the shape"),
    ],
)
def test_an_error_points_at_the_mistake(line, caret, words):
    error = refusal(entry(X, line), file="a.hlo")
    assert (error.file, error.line, error.column) == ("a.hlo", 5, line.index(caret) + 3)
    assert words in error.message


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", None, "the text ends"),
        (entry(f"ROOT {X}", "ROOT y = f32[2] copy(x)"), 5, "ROOT is already 'x'"),
        (entry(X) + "}", 6, "expected a computation"),
        (entry(X) + entry(X), 6, "a second module"),
        (entry(X) + f"main {{\n{X}\n}}", 6, "already defined"),
        (entry(X) + f"ENTRY b {{\n{X}\n}}", 6, "ENTRY is already"),
        (entry(X).replace("main", "main (x: f32[2]) -> s32[]"), 3, "but 'x' is f32[2]"),
        (entry(X)[:-2], 4, "to end the computation 'main'"),
    ],
)
def test_an_error_in_the_structure_has_its_line(text, line, words):
    error = refusal(text)
    assert error.line == line
    assert words in error.message


@pytest.mark.parametrize(
    ("opening", "middle", "closing", "template", "limit"),
    [
        ("(", "s32[]", ")", "y = {} parameter(1)", 200),
        ("negate(", "x", ")", "y = {}", 100),
        ("call(), to_apply={ c = ", "s32[] constant(1)", "}", "y = {}", 39),
    ],
)
def test_nesting_is_read_up_to_its_limit_and_refused_past_it(
    opening, middle, closing, template, limit
):
    def nested(depth):
        return entry(X, template.format(opening * depth + middle + closing * depth))

    assert hlokit.parse(hlokit.to_text(hlokit.parse(nested(limit)))).entry.root.name == "y"
    assert "nested too deeply" in refusal(nested(100_000)).message


@pytest.mark.parametrize(("operands", "words"), [("t{0}", "200 deep"), ("t{0}, t{0}", "hold over")])
def test_omitted_shapes_cannot_grow_without_limit(operands, words):
    lines = (f"t{at + 1} = tuple({operands.format(at)})" for at in range(2000))
    assert words in refusal(entry("t0 = f32[] parameter(0)", *lines)).message


def test_lenient_carries_what_is_unknown():
    line = '%y = f32[2]{0} warp(%x), by={a=[1, 2], b="}"}, groups=[2,2]<=[4], metadata={new=1}'
    text = entry(X, line).replace("HloModule m", "HloModule m, fresh=true")
    printed = hlokit.to_text(hlokit.parse(text, lenient=True))
    assert line in printed
    assert "fresh=true" in printed


def test_a_lone_instruction_gets_parameters_for_its_operands():
    module = hlokit.parse("%sum = f32[2] add(f32[2] %a, f32[2]{0} %b)")
    assert [each.name for each in module.entry.parameters] == ["a", "b"]
    unnamed = hlokit.parse("s32[] subtract(s32[], s32[])")
    assert hlokit.run(unnamed, np.int32(5), np.int32(3)) == 2


def test_operands_may_be_nested_or_tuple_elements_and_callees_written_in_line():
    text = entry(
        "t = (s32[], (s32[], s32[])) constant((1, (2, 30)))",
        "negate.anon = s32[] call(t#1#1), to_apply={ p = s32[] parameter(0)  q = add(p, p) }",
        "r = add(negate(t#0), negate.anon)",
    )
    module = hlokit.parse(hlokit.to_text(hlokit.parse(text)))
    assert hlokit.run(module) == 59


def test_tuple_elements_as_newer_dumps_write_them_are_made_once():
    lines = ["%t = (s32[], s32[]) constant((5, 3))", "%a = s32[] subtract(%t#0, %t#1)"]
    module = hlokit.parse(entry(*lines, "ROOT %b = s32[] multiply(%a, %t#1)"))
    assert [each.name for each in module.entry] == ["t", "t_0", "t_1", "a", "b"]
    assert hlokit.run(module) == 6
    assert refusal(entry(*lines, "%b = s32[] negate(%t#2)")).line == 6


def test_async_shorthand_is_a_start_with_a_computation():
    start = "s = ((f32[2]), f32[2], s32[]) reverse-start(x), dimensions={0}"
    module = hlokit.parse(entry(X, start, "d = f32[2] reverse-done(s)"))
    assert module.instruction("s")["calls"].root["dimensions"] == (0,)
    assert hlokit.run(module, np.float32([1, 2])).tolist() == [2, 1]
    assert "starts reverse" in refusal(entry(X, start, "d = f32[2] negate-done(s)")).message


def test_the_other_spellings_of_calls_are_stored_as_lists():
    callee = "f {\n p = f32[2] parameter(0)\n}\n"
    call = 'y = f32[2] custom-call(x), custom_call_target="t", to_apply=f'
    module = hlokit.parse(entry(X, call) + callee)
    assert module.entry.root["called_computations"] == (module.computation("f"),)


def test_the_base_two_ops_of_newer_jax_run():
    module = hlokit.parse(entry(X, "a = exp2(x)", "b = log2(x)", "r = add(a, b)"))
    assert hlokit.run(module, np.float32([1, 4])).tolist() == [2, 18]


def test_the_padding_of_a_scalar_is_empty():
    pads = ["a = f32[] pad(s, s), padding=", 'b = f32[] pad(a, s), padding=, backend_config="c"']
    module = hlokit.parse(entry("s = f32[] constant(1)", *pads))
    assert [module.instruction(name)["padding"] for name in "ab"] == [(), ()]


def test_positions_are_those_of_the_names():
    module = hlokit.parse(entry(f"%{X}", "ROOT %y = f32[2] copy(%x)"))
    places = [each.locate() for each in module.entry]
    assert [(each["line"], each["column"]) for each in places] == [(4, 3), (5, 8)]


def test_the_collector_runs_again_after_an_error():
    refusal("HloModule" + " " * 2**20)
    assert gc.isenabled()


def test_ordinary_calls_leave_the_collector_alone(monkeypatch):
    for name in ("disable", "set_threshold", "freeze"):
        monkeypatch.delattr(gc, name)
    assert hlokit.run(hlokit.parse("ENTRY e { ROOT c = s32[] constant(3) }")) == 3
