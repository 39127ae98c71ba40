import random
from pathlib import Path

import pytest

import hlokit
from hlokit.inspection import diff
from support.edits import EDITS, change_opcode, disguised, edit_five
from support.inspected import chain
from support.random_modules import random_module

SORTER = Path(__file__).parents[3] / "examples" / "digit_sorter.snapshot.pb"


def layers(count):
    """Alike layers that share a constant, and compute some things twice."""
    lines = ["x0 = f32[] parameter(0)", "k = f32[] constant(3)"]
    for n in range(count):
        lines += [
            f"a{n} = f32[] multiply(x{n}, k)",
            f"twin{n} = f32[] multiply(x{n}, k)",
            f"t{n} = f32[] tanh(a{n})",
            f"c{n} = f32[] constant(0.5)",
            f"e{n} = f32[] power(twin{n}, c{n})",
            f"d{n} = f32[] subtract(t{n}, e{n})",
            f"x{n + 1} = f32[] add(x{n}, d{n})",
        ]
    return hlokit.parse("\n".join(["ENTRY main {", *lines, "}"]))


def found(old, new):
    return {(each.kind, each.subject.name) for each in diff(old, new).changes}


@pytest.mark.parametrize("seed", range(20))
def test_five_edits_among_alike_layers(seed):
    module, chance = layers(40), random.Random(seed)
    copy, copies = disguised(module, chance)
    expected = edit_five(copy, chance, {new: old for old, new in copies.items()})
    assert len(expected) == 5
    assert found(module, copy) == expected


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_a_real_dump(edit):
    module = hlokit.load(SORTER)
    for seed in range(4):
        chance = random.Random(seed)
        copy, copies = disguised(module, chance)
        instructions = list(copy.instructions())
        chance.shuffle(instructions)
        kind, subject = next(filter(None, map(edit, instructions)))
        (change,) = diff(module, copy).changes
        assert (change.kind, change.new or copies[change.old]) == (kind, subject)


def test_many_edits_do_not_cascade():
    module = layers(100)
    copy, copies = disguised(module, random.Random(0))
    edited = [copies[module.instruction(f"d{n}")] for n in range(100)]
    assert found(module, copy) == set()
    assert {(kind, each.name) for kind, each in map(change_opcode, edited)} == found(module, copy)


def test_a_long_chain_needs_no_recursion():
    assert [each.kind for each in diff(chain(5000), chain(5001)).changes] == ["added"]


@pytest.mark.parametrize("seed", range(40))
def test_same_means_the_same_graph(seed):
    chance = random.Random(seed)
    module, _ = random_module(chance)
    copy, _ = disguised(module, chance)
    assert diff(module, copy).same
    # Every edge counts. Only moving one between equal instructions may leave the graph the same.
    order = copy.entry.instructions
    for at, user in enumerate(order):
        for position, operand in enumerate(user.operands):
            others = [each for each in order[:at] if each.opcode != operand.opcode]
            if others and chance.random() < 0.1:
                user.replace_operand(position, chance.choice(others), check_shape=False)
                assert not diff(module, copy).same
                user.replace_operand(position, operand, check_shape=False)
