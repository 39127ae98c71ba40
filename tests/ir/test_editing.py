import copy
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hlokit
from hlokit import EditError
from support.running import PLUS, entry


@pytest.fixture
def module():
    return entry(
        """x = f32[2] parameter(0)
        unused = s32[] parameter(1)
        y = f32[2] parameter(2)
        twice = f32[2] add(x, x)
        scaled = f32[2] multiply(twice, y)
        zero = f32[] constant(0)
        ROOT sum = f32[] reduce(scaled, zero), dimensions={0}, to_apply=plus""",
        PLUS,
    )


def names(instructions):
    return [each.name for each in instructions]


def test_users_follow_edits(module):
    main = module.entry
    main["twice"].replace_operand(0, main["y"])
    assert names(main["x"].users) == ["twice"]
    main["twice"].replace_operand(1, main["y"])
    assert names(main["x"].users) == []
    assert sorted(names(main["y"].users)) == ["scaled", "twice"]


def test_replacing_all_uses_skips_the_replacement_and_moves_the_root(module):
    main = module.entry
    negated = hlokit.Builder(main).negate(main["sum"])
    main["sum"].replace_all_uses_with(negated)
    assert main.root is negated
    assert names(negated.operands) == ["sum"]


def test_new_instruction_is_listed_before_its_users(module):
    main = module.entry
    main["x"].replace_all_uses_with(hlokit.Builder(main).negate(main["x"], name="x"))
    order = names(main)
    assert order.index("x.1") < order.index("twice")


@pytest.mark.parametrize(
    "edit",
    [
        lambda m: m.entry["twice"].replace_operand(0, m.entry["scaled"]),
        lambda m: m.entry["x"].replace_all_uses_with(m.entry["scaled"]),
        lambda m: m.entry["twice"].replace_operand(0, m.entry["zero"]),
        lambda m: m.entry["twice"].replace_operand(2, m.entry["x"]),
        lambda m: m.entry["sum"].replace_operand(1, m.instruction("a")),
        lambda m: m.entry["twice"].add_control_predecessor(m.entry["sum"]),
        lambda m: m.entry.remove(m.entry["twice"]),
        lambda m: m.entry.remove(m.entry["sum"]),
        lambda m: m.entry.set_root(m.entry["x"]),
        lambda m: m.entry["sum"].__setitem__("dimension", (0,)),
        lambda m: m.remove_computations(m.computation("plus")),
        lambda m: m.remove_computations(m.entry),
    ],
)
def test_refused_edit_changes_nothing(module, edit):
    before = str(module)
    with pytest.raises(EditError):
        edit(module)
    assert str(module) == before


def test_removing_a_parameter_renumbers_the_rest(module):
    module.entry.remove(module.entry["unused"])
    assert [(each.name, each["number"]) for each in module.entry.parameters] == [("x", 0), ("y", 1)]


def test_loop_skips_what_was_removed(module):
    seen = []
    for each in module.entry:
        seen.append(each.name)
        if each.name == "x":
            module.entry.replace(module.entry["twice"], each)
    assert seen == ["x", "unused", "y", "scaled", "zero", "sum"]


def test_replace_keeps_control_order(module):
    main = module.entry
    main["twice"].add_control_predecessor(main["unused"])
    main["zero"].add_control_predecessor(main["twice"])
    new = hlokit.Builder(main).negate(main["x"])
    main.replace(main["twice"], new)
    assert names(new.control_predecessors) == ["unused"]
    assert names(new.control_successors) == ["zero"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 1), st.integers(0, 9)), max_size=40))
def test_exactly_the_cyclic_edits_are_refused(edits):
    lines = [f"v{at} = f32[] add(v{at - 1}, v0)" for at in range(1, 10)]
    nodes = entry("\n".join(["v0 = f32[] parameter(0)", *lines])).entry.instructions

    def reaches(later, earlier):
        return later is earlier or any(reaches(each, earlier) for each in set(later.operands))

    for user, slot, new in edits:
        if reaches(nodes[new], nodes[user]):
            with pytest.raises(EditError):
                nodes[user].replace_operand(slot, nodes[new])
        else:
            nodes[user].replace_operand(slot, nodes[new])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_at_any_depth(duplicate):
    chain = [f"v{at} = f32[] negate(v{at - 1})" for at in range(1, 5000)]
    callees = [
        f"c{at} {{ p = f32[] parameter(0) ROOT r = f32[] call(p), to_apply=c{at - 1} }}"
        for at in range(1, 2000)
    ]
    module = entry(
        "\n".join(
            ["v0 = f32[] parameter(0)", *chain, "ROOT r = f32[] call(v4999), to_apply=c1999"]
        ),
        "\n".join(["c0 { ROOT p = f32[] parameter(0) }", *callees]),
    )
    twin = duplicate(module)
    assert str(twin) == str(module)
    assert twin.entry.root["to_apply"].parent is twin


def test_pickled_instruction_keeps_its_module(module):
    twin, instruction = pickle.loads(pickle.dumps((module, module.entry["twice"])))
    assert twin.entry["twice"] is instruction


def test_notebook_display_is_highlighted_and_escaped(module):
    module.entry["x"]["frontend_attributes"] = {"note": "<script>"}
    for subject in (module, module.entry, module.entry["x"]):
        page = subject._repr_html_()
        assert "<span style=" in page and "&lt;script&gt;" in page and "<script>" not in page
