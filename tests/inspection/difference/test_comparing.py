import random
from pathlib import Path

import pytest

import hlokit
from hlokit.inspection import diff
from support.edits import disguised
from support.inspected import TEXT, edited
from support.shared_callee import SHARED, SICK_WITHOUT_SUM

DUMPS = Path(__file__).parents[2] / "data" / "dumps"


def changes(*replacements, text=TEXT):
    return diff(hlokit.parse(text), hlokit.parse(edited(*replacements, text=text))).changes


def findings(*replacements, text=TEXT):
    return [(each.kind, each.subject.name) for each in changes(*replacements, text=text)]


@pytest.mark.parametrize("header", ["cooling", "cooling, is_scheduled=true"])
def test_names_order_and_metadata_do_not_count(header):
    module = hlokit.parse(edited("cooling", header))
    result = diff(module, disguised(module, random.Random(0))[0])
    assert result.same
    assert str(result) == "the modules are the same"


@pytest.mark.filterwarnings("ignore:the dumps leave out")
def test_text_and_proto_of_one_dump_differ_only_in_data_left_out():
    stem = DUMPS / "mixed.cpu_after_optimizations"
    result = diff(hlokit.load(f"{stem}.txt"), hlokit.load(f"{stem}.hlo.pb"))
    assert [each for each in result.changes if "{...}" not in each.details[0]] == []


def test_an_insertion_deep_inside_is_one_finding():
    (change,) = changes(
        "  ROOT root = f32[4] sqrt(less)",
        "  twice = f32[4] multiply(less, heat)\n  ROOT root = f32[4] sqrt(twice)",
    )
    assert (change.kind, change.old, change.new.name) == ("added", None, "twice")
    assert [each.name for each in change.callers] == ["loop", "new", "cooled"]
    assert [each.details for each in change.consequences] == [("operand 0: less -> twice",)]


@pytest.mark.parametrize(
    ("old", "new", "name", "detail"),
    [
        ("subtract(heat", "divide(heat", "less", "opcode: subtract -> divide"),
        ("f32[] add(a", "f32[] maximum(a", "plus", "opcode: add -> maximum"),
        ("constant(5)", "constant(6)", "limit", "value: s32[] 5 -> s32[] 6"),
        ("f32[] constant(0)", "f32[] constant(-0)", "zero", "value: f32[] 0 -> f32[] -0"),
        ("direction=LT", "direction=LE", "more", "direction: LT -> LE"),
        ("(heat, ones)", "(ones, heat)", "less", "operand 0: heat -> ones"),
        ("dot(w, last)", "dot(w, x)", "mixed", "operand 1: last -> x"),
        ("f32[4,4]", "f32[4,4]{0,1}", "w", "shape: f32[4,4] -> f32[4,4]{0,1}"),
        ("kLoop", "kLoop, sharding={replicated}", "cooled", "sharding: unset -> {replicated}"),
        ("kLoop", 'kLoop, backend_config="a"', "cooled", 'backend_config: unset -> "a"'),
        (
            "to_apply=cool",
            "to_apply=cool, control-predecessors={next}",
            "new",
            "control predecessors: 0 -> 1, with next",
        ),
        ("cooling", "cooling, num_partitions=2", "cooling", "num_partitions: 1 -> 2"),
    ],
)
def test_a_change_is_one_finding(old, new, name, detail):
    (change,) = changes(old, new)
    assert (change.kind, change.new.name, change.details[0]) == ("changed", name, detail)


def test_another_root():
    assert findings("ROOT root", "root", "  less =", "  ROOT less =") == [("changed", "fused")]


def test_dead_code_counts_even_in_a_reducer():
    assert findings("  ROOT plus", "  dead = f32[] negate(a)\n  ROOT plus") == [("added", "dead")]
    spare = "spare { ROOT c = f32[] constant(2) }\nENTRY"
    assert findings("ENTRY", spare) == [("added", "spare")]


def test_a_computation_left_uncalled_follows_from_the_removal():
    assert findings("  new = f32[4] call(old), to_apply=cool\n", "", "next, new", "next, old") == [
        ("removed", "new")
    ]


def test_a_new_type_is_found_where_it_starts():
    text = """ENTRY e { p = f32[2] parameter(0)  n = f32[2] negate(p)  a = f32[2] add(n, p)
      ROOT t = (f32[2]) tuple(a) }"""
    (change,) = changes("f32", "f64", text=text)
    assert change.new.name == "p"
    assert {"n", "a", "t"} <= {each.new.name for each in change.consequences}


def test_a_new_parameter_does_not_renumber_the_others_into_findings():
    text = """ENTRY e { a = f32[] parameter(0)  b = f32[] parameter(1)  n = f32[] negate(a)
      ROOT s = f32[] subtract(n, b) }"""
    edits = ("(1)", "(2)", "(0)", "(1)  fresh = f32[] parameter(0)")
    assert findings(*edits, text=text) == [("added", "fresh")]


def test_swapped_parameters_differ():
    text = (
        "ENTRY e { a = f32[] parameter(0)  b = f32[] parameter(1) ROOT s = f32[] subtract(a, b) }"
    )
    assert findings("(0)", "(2)", "(1)", "(0)", "(2)", "(1)", text=text) == [("changed", "s")]


def test_renumbered_channels_are_one_finding():
    text = """ENTRY e { p = f32[2] parameter(0)
      a = f32[2] collective-permute(p), channel_id=11, source_target_pairs={{0,1}}
      ROOT b = f32[2] collective-permute(a), channel_id=12, source_target_pairs={{1,0}} }"""
    assert findings("id=1", "id=2", text=text) == [("changed", "a")]


def test_spelling_does_not_count():
    text = edited("kLoop", 'kLoop, backend_config={"a":1,"b":2}')
    edits = ('{"a":1,"b":2}', '{"b":2, "a":1}', "direction=LT", "direction=LT, type=SIGNED")
    assert findings(*edits, text=text) == []


def test_a_reducer_that_is_shared_equals_its_copies():
    sums = "".join(
        f"{name} {{ a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }}\n"
        for name in ("one", "two")
    )
    entry = """ENTRY e { p = f32[2,2] parameter(0)  z = f32[] constant(0)
      r = f32[2] reduce(p, z), dimensions={0}, to_apply=one
      ROOT s = f32[] reduce(r, z), dimensions={0}, to_apply=two }"""
    shared = sums.splitlines()[0] + entry.replace("two", "one")
    assert diff(hlokit.parse(shared), hlokit.parse(sums + entry)).same


def test_one_element_of_a_large_constant():
    text = f"ENTRY e {{ ROOT c = s32[100] constant({{{', '.join(map(str, range(100)))}}}) }}"
    (change,) = changes(" 50,", " 7,", text=text)
    assert change.details == ("1 of 100 elements, the first at [50]: 50 -> 7",)


def test_data_left_out_gets_a_warning():
    module = hlokit.parse("ENTRY e { ROOT c = f32[99] constant({...}) }")
    with pytest.warns(hlokit.HloWarning, match="1 constant, which may differ"):
        assert diff(module, module.clone()).same


def test_a_change_is_under_each_caller_in_whose_call_it_is():
    def scopes(old, new):
        found = diff(hlokit.parse(old), hlokit.parse(new))
        [change] = found.changes
        return [each.scope for each in found.places(change)], str(found).splitlines()[0]

    assert scopes(SHARED, SHARED.replace("sqrt(", "abs(")) == (
        ["healthy/root", "sick/root"],
        "in first, second:",
    )
    assert scopes(SHARED, SICK_WITHOUT_SUM) == (["sick/root"], "in second:")
    assert scopes(SICK_WITHOUT_SUM, SHARED) == (["sick/root"], "in second:")
