import numpy as np
import pytest

import hlokit
from hlokit.backends.builtin import custom_calls
from hlokit.custom_calls import functions, targets
from support.custom_calls import GEMM_CONFIG
from support.tiers import assert_tiers_agree, entry, in_tier

X = np.array([1, 2, 4], np.float32)
MARK = 'custom_call_target="Sharding"'
CALLEES = f"""
inner {{ p = f32[] parameter(0)\n ROOT m = f32[] custom-call(p), {MARK} }}
sum {{ a = f32[] parameter(0)\n b = f32[] parameter(1)
  m = f32[] call(b), to_apply=inner\n ROOT s = f32[] add(a, m) }}
less {{ a = f32[] parameter(0)\n b = f32[] parameter(1)\n m = f32[] custom-call(a), {MARK}
  n = f32[] custom-call(b), {MARK}\n ROOT s = pred[] compare(m, n), direction=LT }}
fused {{ p = f32[3] parameter(0)\n m = f32[3] custom-call(p), {MARK}\n ROOT s = f32[3] add(m, m) }}
"""
GEMM = entry(
    "x = f32[2,2] parameter(0)",
    f'c = f32[2,2] custom-call(x, x), custom_call_target="__cublas$gemm", {GEMM_CONFIG}',
    "n = f32[2,2] negate(c)",
)
M = np.array([[1, 2], [3, 4]], np.float32)


def run(tier, text, *arguments, **options):
    """Unlike `in_tier`, it lets the native tier compile nothing."""
    backend, options = hlokit.BuiltinBackend(tier=tier), hlokit.RunOptions(**options)
    return hlokit.run(hlokit.parse(text), *arguments, backend=backend, options=options)


@pytest.fixture(params=["given", "registered"])
def supply(request, monkeypatch):
    """Gives the options under which a target is the user's."""

    def supply(target, function):
        if request.param == "given":
            return {"custom_calls": {target: function}}
        monkeypatch.setitem(functions._REGISTERED, target, function)
        return {}

    return supply


@pytest.mark.parametrize("tier", ["numpy", "native"])
@pytest.mark.parametrize(
    ("root", "plain", "negated"),
    [
        (f"f32[3] custom-call(x), {MARK}", [1, 2, 4], [-1, -2, -4]),
        ("f32[3] fusion(x), kind=kLoop, calls=fused", [2, 4, 8], [-2, -4, -8]),
        ("f32[3] reduce-window(x, z), window={size=1}, to_apply=sum", [1, 2, 4], [-1, -2, -4]),
        ("f32[3] map(x), dimensions={0}, to_apply=inner", [1, 2, 4], [-1, -2, -4]),
        ("f32[3] sort(x), dimensions={0}, to_apply=less", [1, 2, 4], [4, 2, 1]),
        ("f32[] reduce(x, z), dimensions={0}, to_apply=sum", 7, -7),
    ],
)
def test_the_users_function_wins_wherever_the_call_is(tier, supply, root, plain, negated):
    text = entry("x = f32[3] parameter(0)", "z = f32[] constant(0)", f"r = {root}", before=CALLEES)
    assert run(tier, text, X).tolist() == plain
    assert run(tier, text, X, **supply("Sharding", np.negative)).tolist() == negated


@pytest.mark.parametrize("tier", ["numpy", "native"])
@pytest.mark.parametrize("target", ["SliceToDynamic", "SPMDShardToFullShape", "TopK"])
def test_it_wins_over_the_engines_own_and_over_an_expansion(tier, supply, target):
    text = entry(
        "x = f32[3] parameter(0)", f'c = f32[3] custom-call(x), custom_call_target="{target}"'
    )
    assert run(tier, text, X, **supply(target, np.square)).tolist() == [1, 4, 16]


def test_the_native_tier_inlines_an_expansion(monkeypatch):
    assert assert_tiers_agree(GEMM, M).tolist() == (-M @ M).tolist()
    monkeypatch.delattr(custom_calls.CustomCalls, "action")
    assert in_tier("native", GEMM, M).tolist() == (-M @ M).tolist()


def test_an_observer_sees_the_call_and_not_its_expansion():
    seen = []
    run("native", GEMM, M, observer=lambda each, *_: seen.append(each.name))
    assert seen == ["x", "c", "n"]


@pytest.mark.parametrize("tier", ["numpy", "native"])
def test_a_family_may_expand_into_other_custom_calls(tier, monkeypatch):
    targets._declare_up_to("")  # or a library that is first imported now would be forgotten
    monkeypatch.setattr(targets, "_FAMILIES", targets._FAMILIES.copy())

    @targets.expands(lambda call: call["custom_call_target"].startswith("log_factorial"))
    def _(b, call, x):
        return b.custom_call(b.add(x, 1), custom_call_target="cpu_lgamma_ffi", shape=x.shape)

    text = entry(
        "x = f32[3] parameter(0)", 'c = f32[3] custom-call(x), custom_call_target="log_factorial.7"'
    )
    np.testing.assert_allclose(run(tier, text, X), np.log([1, 2, 24]), rtol=1e-6)
    with pytest.raises(hlokit.RunError, match=r"^<text>:5:.*'c': .*ZeroDivisionError"):
        run(tier, text, X, custom_calls={"cpu_lgamma_ffi": lambda x: 1 / 0})


def test_only_calls_that_are_alike_share_an_expansion():
    gemm = 'f32[2,2] custom-call(x, x), custom_call_target="__cublas$gemm"'
    tripled = GEMM_CONFIG.replace('real": 1', 'real": 3')
    lines = (f"{n} = {gemm}, {c}" for n, c in zip("abc", (GEMM_CONFIG, tripled, GEMM_CONFIG)))
    text = entry(
        "x = f32[2,2] parameter(0)", *lines, "t = (f32[2,2], f32[2,2], f32[2,2]) tuple(a, b, c)"
    )
    np.testing.assert_array_equal(assert_tiers_agree(text, M), [M @ M, 3 * M @ M, M @ M])
    assert hlokit.inspection.stats(hlokit.parse(text)).flops == 3 * 16 + 4
