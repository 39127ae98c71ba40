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
