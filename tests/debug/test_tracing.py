import pytest

import hlokit
from hlokit.debug import profile, trace
from support.running import counting_loop

MODULE = counting_loop("f32[]", 'next = f32[] add(x, x), metadata={op_name="jit(f)/double"}', 3)


@pytest.mark.parametrize("pattern", ["next", "ne*", "*/double"])
def test_trace_gives_each_execution(pattern):
    traced = trace(MODULE, 1, pattern=pattern)
    assert [(each.place.path[0].iteration, each.value) for each in traced] == [
        (0, 2),
        (1, 4),
        (2, 8),
    ]


def test_pattern_that_fits_nothing():
    with pytest.raises(hlokit.HloError, match="did you mean 'next'"):
        trace(MODULE, 1, pattern="nxet")


def test_profile_counts_executions():
    counts = {row.instruction.name: row.executions for row in profile(MODULE, 1)}
    assert (counts["next"], counts["less"], counts["loop"]) == (3, 4, 1)


def test_a_shared_function_is_timed_under_each_caller():
    module = hlokit.parse("""
    twice { p = f32[] parameter(0) ROOT sum = f32[] add(p, p), metadata={op_name="add"} }
    ENTRY main {
      x = f32[] parameter(0)
      a = f32[] call(x), to_apply=twice, metadata={op_name="jit(f)/first/jit(twice)"}
      ROOT b = f32[] call(a), to_apply=twice, metadata={op_name="jit(f)/second/jit(twice)"}
    }""")
    rows = [row for row in profile(module, 1).to_json() if row["instruction"] == "sum"]
    assert sorted((row["scope"], row["runs"]) for row in rows) == [("first", 1), ("second", 1)]
    traced = trace(module, 1, pattern="sum")
    assert str(traced) == "a > sum = f32[] 2\nb > sum = f32[] 4"
    assert [each["value"] for each in traced.to_json()] == [2, 4]
