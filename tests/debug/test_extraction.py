import pytest

import hlokit
from hlokit.debug import extract, extract_snapshot
from support.running import counting_loop

MODULE = counting_loop(
    "f32[]", "square = f32[] multiply(x, x) less2 = negate(square) next = f32[] add(less2, x)", 3
)


@pytest.mark.parametrize(
    ("name", "levels", "parameters"),
    [
        ("next", 0, ["x", "less2"]),
        ("next", 1, ["t", "square"]),
        ("next", None, ["t"]),
        ("step", 0, ["t"]),
        ("loop", 0, ["first"]),
    ],
)
def test_part_gives_what_it_gave_in_place(name, levels, parameters):
    assert [
        each.name for each in extract(MODULE, name, levels=levels).entry.parameters
    ] == parameters
    part = extract_snapshot(MODULE, name, 3, levels=levels)
    assert hlokit.run(hlokit.parse(str(part.module)), *part.arguments) == part.result


def test_execution_picks_the_iteration():
    assert extract_snapshot(MODULE, "square", 3, execution=2).arguments == (-42,)
    with pytest.raises(hlokit.RunError, match="runs only 3 times"):
        extract_snapshot(MODULE, "square", 3, execution=3)
