import numpy as np
import pytest

import hlokit
from hlokit.backends.builtin import machine, ownership
from hlokit.debug import find_nonfinite, nonfinite
from hlokit.ir.value import leaves
from support.running import PLUS, counting_loop, entry

MASKED = """x = f32[3] parameter(0)
    zero = f32[] constant(0)
    zeros = f32[3] broadcast(zero)
    positive = pred[3] compare(x, zeros), direction=GT
    logs = f32[3] log(x)
    safe = f32[3] select(positive, logs, zeros)
"""


def test_clean_run():
    assert find_nonfinite(entry(MASKED), [1, 2, 3]) is None


def test_masked_one_is_reported_only_for_want_of_another():
    found = find_nonfinite(entry(MASKED), [1, -2, 3])
    assert (found.place.instruction.name, found.reaches_result) == ("logs", False)
    module = entry(
        MASKED + "roots = sqrt(safe) ROOT sum = reduce(roots, zero), dimensions={0}, to_apply=plus",
        PLUS,
    )
    found = find_nonfinite(module, [1, -2, 0.5])
    assert (found.place.instruction.name, found.element, found.reaches_result) == (
        "roots",
        (2,),
        True,
    )
    assert found.operands == (np.log(np.float32(0.5)),)


@pytest.mark.parametrize(
    "way",
    [
        "ROOT r = f32[1,2] slice(logs), slice={[1:2], [0:2]}",
        """ones = f32[2,2] constant({{1, 1}, {1, 1}})
        d = f32[2,2] dot(logs, ones), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT r = f32[1,2] slice(d), slice={[1:2], [0:2]}""",
        "t = transpose(logs), dimensions={1,0} ROOT r = f32[2,1] slice(t), slice={[0:2], [1:2]}",
    ],
)
def test_element_that_reaches_the_result_is_the_one_shown(way):
    found = find_nonfinite(
        entry(f"x = f32[2,2] parameter(0) logs = log(x) {way}"), [[-1, 1], [1, -4]]
    )
    assert (found.element, found.operands) == ((1, 1), (-4,))


def test_loop_iteration_and_call_path():
    module = counting_loop(
        "f32[]",
        "next = f32[] fusion(x), kind=kLoop, calls=shrink",
        9,
        """shrink { p = f32[] parameter(0)
          ROOT less = f32[] log(p), metadata={source_file="model.py" source_line=7} }""",
    )
    found = find_nonfinite(module, 100)
    assert str(found.place) == "loop[iteration 4] > next > less"
    assert "model.py:7" in str(found)


def test_overflow_is_the_cause_when_infinities_are_checked():
    module = entry("x = f32[] parameter(0) big = exponential(x) ROOT r = subtract(big, big)")
    assert find_nonfinite(module, 100).place.instruction.name == "r"
    assert find_nonfinite(module, 100, check=["nan", "inf"]).place.instruction.name == "big"


def test_infinite_constant_is_not_a_finding():
    module = entry("x = f32[] parameter(0) low = f32[] constant(-inf) ROOT r = maximum(x, low)")
    assert find_nonfinite(module, 1, check=["nan", "inf"]) is None


def test_argument_that_holds_one():
    assert "'x' holds a NaN at element [1]" in str(
        find_nonfinite(entry("x = f32[2] parameter(0) ROOT n = negate(x)"), [0, np.nan])
    )


def test_a_wide_tuple_is_viewed_once_and_not_for_each_element(monkeypatch):
    viewed, read_only = [], machine.read_only
    monkeypatch.setattr(machine, "read_only", lambda x: viewed.extend(leaves(x)) or read_only(x))
    width = 200
    parts = "\n".join(f"g{n} = f32[] get-tuple-element(wide), index={n}" for n in range(width))
    module = entry(
        f"""x = f32[] parameter(0)  root = sqrt(x)  wide = tuple({", ".join(["root"] * width)})
        {parts}
        ROOT all = tuple({", ".join(f"g{n}" for n in range(width))})"""
    )
    assert find_nonfinite(module, -1).place.instruction.name == "root"
    assert len(viewed) < 10 * width


@pytest.mark.parametrize(
    "loss",
    [
        "ROOT r = f32[1] slice(n), slice={[1:2]}",
        "ROOT r = pred[2] compare(n, x), direction=LT",
        "ROOT r = s32[2] convert(n)",
        "z = subtract(x, x) ROOT r = power(n, z)",
        "t = tuple(n, x) ROOT r = f32[2] get-tuple-element(t), index=1",
        "ROOT r = f32[2] call(n, x), to_apply=second",
        "ROOT r = f32[2] call(x, x), to_apply=second",
        "p = pred[] constant(true) ROOT r = f32[2] conditional(p, n, x), "
        "true_computation=ones, false_computation=ones",
    ],
)
def test_the_compiled_run_misses_no_lost_nan_and_is_enough_without(loss, monkeypatch):
    module = entry(
        f"x = f32[2] parameter(0) s = sqrt(x) n = tanh(s) {loss}",
        """second { a = f32[2] parameter(0) b = f32[2] parameter(1) ROOT c = negate(b) }
        ones { d = f32[2] parameter(0) ROOT e = f32[2] constant({1, 1}) }""",
    )
    assert find_nonfinite(module, [-1, 1]).place.instruction.name == "s"
    monkeypatch.delattr(nonfinite, "Marking")
    assert find_nonfinite(module, [1, 1]) is None


def test_nan_that_only_ends_a_loop(monkeypatch):
    module = entry(
        "x = f32[] parameter(0) ROOT w = f32[] while(x), condition=more, body=less",
        """more { a = f32[] parameter(0) s = sqrt(a) z = f32[] constant(0.1)
          ROOT m = pred[] compare(s, z), direction=GT }
        less { b = f32[] parameter(0) one = f32[] constant(1) ROOT c = subtract(b, one) }""",
    )
    assert str(find_nonfinite(module, 2.5).place) == "w[iteration 3] > s"
    monkeypatch.delattr(nonfinite, "Marking")
    assert find_nonfinite(module, 3) is None


def test_stacking_nans_copies_neither_the_stack_nor_its_marks(monkeypatch):
    copies, is_exclusive = [], ownership._is_exclusive

    def counting(values, at):
        copies.extend([] if (alone := is_exclusive(values, at)) else [values[at].size])
        return alone

    monkeypatch.setattr(ownership, "_is_exclusive", counting)
    body = """row = f32[1] dynamic-slice(x, i), dynamic_slice_sizes={1}  logs = log(row)
        next = f32[100] dynamic-update-slice(x, logs, i)"""
    found = find_nonfinite(counting_loop("f32[100]", body, 100), 9.5 - np.arange(100, dtype="f4"))
    assert str(found.place) == "loop[iteration 10] > logs"
    assert copies.count(100) < 10


def test_recorded_nan_that_no_replay_makes():
    module = entry("x = f32[2] parameter(0) ROOT n = negate(x)")
    found = find_nonfinite(hlokit.Snapshot(module, (np.ones(2, "f4"),), np.float32([-1, np.nan])))
    assert (found.cause, found.element) == ("recorded", (1,))
    assert "hlo bisect" in str(found)


@pytest.mark.filterwarnings("ignore:.*are fake")
def test_stubbed_kernels_are_not_called_clean():
    options = hlokit.RunOptions(stub_custom_calls=True)
    module = entry('x = f32[] parameter(0) ROOT c = f32[] custom-call(x), custom_call_target="k"')
    with pytest.raises(hlokit.HloError, match="incomplete"):
        find_nonfinite(module, 1, options=options)
    assert find_nonfinite(entry("ROOT x = f32[] parameter(0)"), 1, options=options) is None


def test_the_close_look_ends_at_a_nan_that_is_known_to_be_discarded(monkeypatch):
    seen, see = [], nonfinite.Causes.see
    monkeypatch.setattr(nonfinite.Causes, "see", lambda *given: seen.append(see(*given)))
    module = counting_loop("f32[]", "lost = sqrt(x) next = negate(x)", 1000)
    assert str(find_nonfinite(module, 1).place) == "loop[iteration 1] > lost"
    assert len(seen) < 50


def test_nan_of_another_group_of_devices_is_not_blamed():
    module = entry(
        """x = f32[2] parameter(0)  roots = sqrt(x)
        sum = f32[2] all-reduce(roots), replica_groups={{0,1},{2,3}}, to_apply=plus
        ROOT kept = f32[1] slice(sum), slice={[1:2]}""",
        PLUS,
    )
    devices = [(np.float32(each),) for each in ([-1, 1], [1, 1], [1, 1], [1, -1])]
    found = find_nonfinite(hlokit.Snapshot(module, device_arguments=devices))
    assert (found.place.device, found.element, found.reaches_result) == (3, (1,), True)


def test_argument_is_followed_through_a_long_loop_in_compiled_code(monkeypatch):
    body = """top = f32[1] slice(x), slice={[1:2]}  less = log(top)
        next = f32[2] concatenate(less, less), dimensions={0}"""
    module = counting_loop("f32[2]", body, 100)
    assert find_nonfinite(module, [np.nan, -1]).place.instruction.name == "less"
    monkeypatch.delattr(nonfinite, "Marking")
    found = find_nonfinite(module, [1, np.nan])
    assert (found.is_inherited, found.element, found.reaches_result) == (True, (1,), True)
    assert not find_nonfinite(
        counting_loop("f32[]", "next = f32[] convert(i)", 99), np.nan
    ).reaches_result
