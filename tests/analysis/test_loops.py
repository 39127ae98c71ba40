import itertools

import numpy as np
import pytest

import hlokit
from hlokit.analysis.loops import Loops
from hlokit.backends.builtin.native import payoff
from hlokit.inspection import stats
from support.inspected import edited


def trips(*replacements):
    (count,) = stats(hlokit.parse(edited(*replacements))).trip_counts.values()
    return count


def test_counted_loops_go_round_as_python_does():
    tests = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
    tests |= {"NE": np.not_equal, "EQ": np.equal}
    for direction, start, step, flip in itertools.product(tests, (-4, 5, 9), (1, 3, -2), (1, -1)):
        going = (n for n in range(99) if not tests[direction](*(start + n * step, 5)[::flip]))
        assert next(going, None) == trips(
            *("direction=LT", f"direction={direction}"),
            *("start = s32[] constant(0)", f"start = s32[] constant({start})"),
            *("step = s32[] constant(1)", f"step = s32[] constant({step})"),
            *("count, limit", ", ".join(["count", "limit"][::flip])),
        )


def test_the_backend_config_comes_first():
    assert trips("body=body", 'body=body, backend_config={"known_trip_count":{"n":"70"}}') == 70


@pytest.mark.parametrize(
    "edit",
    [
        ("start = s32[] constant(0)", "start = s32[] parameter(2)"),
        ("add(i, step)", "multiply(i, step)"),
        ("add(i, step)", "add(i, i)"),
        ("tuple(next, new)", "tuple(i, new)"),
        ("s32", "s8", "constant(5)", "constant(127)", "direction=LT", "direction=LE"),
    ],
)
def test_other_loops_are_not_guessed(edit):
    assert trips(*edit) is None


def test_the_loops_of_jax():
    jax = pytest.importorskip("jax")

    def program(x):
        x = jax.lax.fori_loop(3, 10, lambda _, y: jax.numpy.sin(y), x)
        return jax.lax.scan(lambda y, _: (y * y, y), x, length=12)

    lowered = jax.jit(program).lower(1.0)
    optimized = lowered.compile().as_text().replace("known_trip_count", "hidden")
    for text in (lowered.as_text("hlo"), optimized):
        assert sorted(stats(hlokit.parse(text)).trip_counts.values()) == [7, 12]


def test_a_running_loop_is_counted_from_its_state():
    text = edited(
        *("start = s32[] constant(0)", "start = s32[] parameter(2)"),
        *("add(i, step)", "subtract(i, step)"),
        *("step = s32[] constant(1)", "step = s32[] constant(3)"),
        *("direction=LT", "direction=GE"),
    )
    (loop,) = (each for each in hlokit.parse(text).entry if each.opcode == "while")
    assert Loops().induction_variable(loop) is None
    assert Loops().induction_variable(loop, {(0,): 20}.get).trips == len(range(20, 4, -3))
    heat = payoff.Heat(loop, payoff.Estimate(steps=1), payoff.Ledger())
    assert heat.is_hot(0, (np.array(20, np.int32), np.zeros(4))) and heat.trips_after(2) == 4
