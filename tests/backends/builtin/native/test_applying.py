"""No computation that an op applies costs Python's time for each element, however it is written."""

import sys

import numpy as np
import pytest

import hlokit
from hlokit.backends.builtin.backend import BuiltinBackend
from hlokit.backends.interface import Observer
from support.comparators import BY_TABLE, sort_of
from support.kernels import integers, scalar_computation
from support.tiers import entry, in_tier, of_operands

N = 16_384
X, ZERO = integers("f32", N, 0, 8), np.float32(0)
# A sum that NumPy cannot apply to whole arrays, because it has arrays inside.
SUM = """x = f32[1] reshape(a)
    y = f32[1] reshape(b)
    z = f32[2] concatenate(x, y), dimensions={0}
    ones = f32[2] constant({1, 1})
    r = f32[] dot(z, ones), lhs_contracting_dims={0}, rhs_contracting_dims={0}"""
STEP = "y = f32[] subtract(a, b)\n r = (f32[], f32[]) tuple(y, y)"
BEFORE = (
    scalar_computation("sum", ["f32"] * 2, SUM)
    + scalar_computation("add", ["f32"] * 2, "r = f32[] add(a, b)")
    + scalar_computation("turn", ["f32"] * 2, "r = f32[] subtract(b, a)")
    + scalar_computation("ge", ["f32"] * 2, "r = pred[] compare(a, b), direction=GE")
    + scalar_computation("step", ["f32"] * 2, STEP)
)
SCATTER = (
    "f32[1] scatter(p0, p1, p2), update_window_dims={}, inserted_window_dims={0}, "
    "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply="
)
SELECTION = f"f32[{N}] select-and-scatter(p0, p1, p2), select=ge, window="
ALTERNATING = np.array(X[1::2].sum() - X[::2].sum())
TABLE = np.array([5, 2, 7, 2, 0, 9, 1, 5])
FIRST_OF_PAIR = np.repeat(X[::2] >= X[1::2], 2) ^ (np.arange(N) % 2 == 1)
# The instruction, its operands, and its first result.
CASES = {
    "map": (f"f32[{N}] map(p0, p1), dimensions={{0}}, to_apply=sum", (X, X), 2 * X),
    "reduce": ("f32[] reduce(p0, p1), dimensions={0}, to_apply=sum", (X, ZERO), X.sum()),
    "pairs": (
        f"f32[{N // 2}] reduce-window(p0, p1), window={{size=2 stride=2}}, to_apply=sum",
        *((X, ZERO), X[::2] + X[1::2]),
    ),
    "running": (
        f"f32[{N}] reduce-window(p0, p1), window={{size={N} pad={N - 1}_0}}, to_apply=sum",
        *((X, ZERO), X.cumsum()),
    ),
    "scatter": (SCATTER + "sum", (X[:1] * 0, np.zeros(N, "i4"), X), [X.sum()]),
    "in turn": (SCATTER + "turn", (X[:1] * 0, np.zeros(N, "i4"), X), [ALTERNATING]),
    "selection": (
        SELECTION + "{size=2 stride=2}, scatter=sum",
        *((X, np.ones(N // 2, "f4"), ZERO), FIRST_OF_PAIR),
    ),
    "one window": (
        SELECTION + f"{{size={N}}}, scatter=add",
        *((X, np.ones(1, "f4"), ZERO), np.arange(N) == X.argmax()),
    ),
    "scan": (
        f"(f32[{N}], f32[]) scan(p0, p1), dimensions={{0}}, num_carries=1, to_apply=step",
        *((X, ZERO), (X * (-1) ** np.arange(N)).cumsum() * (-1) ** np.arange(N)),
    ),
    "sort": (None, (X, np.arange(N, dtype="i4")), X[TABLE[X.astype(int)].argsort(kind="stable")]),
}
AUTO = BuiltinBackend(tier="auto")
WAYS = {
    "run": lambda module, *x: in_tier("auto", module, *x),
    "compile": lambda module, *x: hlokit.compile(module, AUTO)(*x),
    "check": lambda module, *x: in_tier("auto", module, *x, observer=Observer()),
}


def with_few_calls(work):
    """Its result. The NumPy tier may not call a function for each element."""
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        calls += "kernels" in frame.f_code.co_filename or frame.f_code.co_name == "frame"

    sys.setprofile(count)
    try:
        result = work()
    finally:
        sys.setprofile(None)
    assert 0 < calls < N
    return result


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_a_large_instruction(case, way):
    line, operands, expected = CASES[case]
    text = of_operands(line, *operands, before=BEFORE) if line else sort_of((N,), 0, BY_TABLE)
    result = with_few_calls(lambda: WAYS[way](hlokit.parse(text), *operands))
    np.testing.assert_array_equal(result[0] if isinstance(result, tuple) else result, expected)


def test_an_operand_of_dynamic_size():
    module = entry(
        f"x = f32[{N}] parameter(0)",
        "size = s32[] parameter(1)",
        f"some = f32[<={N}] set-dimension-size(x, size), dimensions={{0}}",
        "zero = f32[] constant(0)",
        "r = f32[] reduce(some, zero), dimensions={0}, to_apply=sum",
        before=BEFORE,
    )
    assert with_few_calls(lambda: in_tier("auto", module, X, np.int32(N - 9))) == X[:-9].sum()


def test_an_observed_instruction_is_compiled_once_its_small_calls_add_up(compiled):
    x, shown = X[:50], []
    module = hlokit.parse(of_operands(CASES["reduce"][0], x, ZERO, before=BEFORE))
    options = hlokit.RunOptions(observer=lambda each, _, value: shown.append((each.name, value)))
    executable = hlokit.compile(module, AUTO, options=options)
    executable(x, ZERO)
    at_first = len(compiled)
    for _ in range(99):
        executable(x, ZERO)
    assert len(compiled) == at_first + 1
    assert [value for name, value in shown if name == "r"] == [x.sum()] * 100
