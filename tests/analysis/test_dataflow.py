import pytest

import hlokit
from hlokit.analysis.dataflow import Dataflow, same_memory, same_value, sources
from hlokit.analysis.liveness import Liveness

TEXT = """HloModule m
swap { a = A parameter(0)  b = A parameter(1)  ROOT swapped = (A, A) tuple(b, a) }
never { s = STATE parameter(0)  ROOT no = pred[] constant(false) }
step {
  state = STATE parameter(0)
  pair = (A, A) get-tuple-element(state), index=0
  kept = A get-tuple-element(pair), index=0
  old = A get-tuple-element(pair), index=1
  last = A get-tuple-element(state), index=1
  new = A negate(old)
  called = (A, A) call(new, kept), to_apply=swap
  barred = (A, A) opt-barrier(called)
  copied = A copy(last)
  ROOT next = STATE tuple(barred, copied)
}
ENTRY e {
  x = A parameter(0)
  y = A sine(x)
  inner = (A, A) tuple(y, x)
  first = STATE tuple(inner, x)
  loop = STATE while(first), condition=never, body=step
  start = ((A, A), (A, A)) async-start(x, y), calls=swap
  z = A cosine(x)
  ROOT done = (A, A) async-done(start)
}"""


def definitions(step, instruction):
    flow = Dataflow(step)
    return [flow.definition((instruction, index)) for index, _ in instruction.shape.leaves()]


@pytest.fixture
def named():
    module = hlokit.parse(TEXT.replace("STATE", "((A, A), A)").replace("A", "f32[8]"))
    return {each.name: each for each in module.instructions()}


def test_a_copy_keeps_the_value_but_not_the_memory(named):
    for step, unchanged in ((same_value, [True, False, True]), (same_memory, [True, False, False])):
        flow = Dataflow(step)
        assert [flow.is_unchanged(named["loop"], i) for i in ((0, 0), (0, 1), (1,))] == unchanged


def test_definitions_through_loops_and_async_pairs(named):
    def defined(name):
        found = definitions(same_memory, named[name])
        return [(each.name, *index) for each, index in found]

    assert defined("loop") == [("y",), ("loop", 0, 1), ("loop", 1)]
    assert defined("start") == [("x",), ("y",), ("start", 1, 0), ("start", 1, 1)]
    assert defined("done") == defined("start")[2:]


def test_sources_cross_computations(named):
    callers = named["x"].module.call_graph()

    def before(name, *index):
        return {(each.name, *part) for each, part in sources(named[name], index, callers)}

    assert before("b") == {("kept",), ("y",)}
    assert before("loop", 1) == {("first", 1), ("next", 1)}
    assert before("start", 1, 0) == {("swapped", 0)}
    assert before("y") == set()


def test_an_async_operand_lives_until_the_done(named):
    entry = named["x"].parent
    live = Liveness.of(entry.instructions, entry.root, Dataflow(same_memory))
    (y,), (z,) = live.held(named["y"]), live.held(named["z"])
    assert (y.instruction.name, y.index, y.size, y.start, y.end) == ("y", (), 32, 1, 7)
    assert (z.start, z.end) == (6, 6)
    assert [each.end for each in live.held(entry.root)] == [8, 8]


def test_a_value_that_was_narrowed_on_the_way_is_another():
    entry = hlokit.parse("""HloModule m
    same { ROOT p = bf16[2] parameter(0) }
    ENTRY e { x = f32[2] parameter(0)  ROOT c = f32[2] call(x), to_apply=same }""").entry
    assert definitions(same_value, entry.root) == [(entry.root, ())]


def test_calls_that_double_at_each_level_take_neither_recursion_nor_long():
    levels = ["f0 { ROOT p = s32[] parameter(0) }"] + [
        f"f{n + 1} {{ p = s32[] parameter(0)  a = s32[] call(p), to_apply=f{n}\n"
        f"ROOT b = s32[] call(a), to_apply=f{n} }}"
        for n in range(1500)
    ]
    entry = hlokit.parse("\n".join(["HloModule m", *levels])).entry
    assert definitions(same_value, entry.root) == [(entry.parameters[0], ())]
