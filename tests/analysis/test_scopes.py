import pytest

import hlokit
from hlokit.analysis.layers import scope_of
from hlokit.analysis.scopes import read_scope


@pytest.mark.parametrize(
    ("name", "scope", "direction"),
    [
        ("", "", None),
        ("mul", "", None),
        ("dense/MatMul", "dense", None),
        ("jit(f)/jit(main)/norm/reduce_sum[axes=(0,) name=a/b]", "norm", None),
        ("jit(f)/jvp(M)/Block_0/jit(relu)", "M/Block_0", "forward"),
        ("jit(f)/transpose(jvp(M))/Block_0/jit(relu)/select_n", "M/Block_0", "backward"),
        ("jit(f)/transpose(jvp(jit(norm)))/div", "", "backward"),
        ("jit(f)/transpose(jvp())", "", "backward"),
        ("jit(f)/head/transpose", "head", None),
        ("jit(f)/jvp(a/b (c))/v/vmap(in)/mul", "a/b (c)/v/in", "forward"),
        ("jit(f)/rnn/while/body/closed_call/cell/cond/branch_1_fun/sin", "rnn/cell", None),
        ("jit(f)/body/while/cond/lt", "body", None),
        ("jit(f)/transpose(jvp(M))/A/jvp(M)/A/checkpoint/B/mul", "M/A/B", "backward"),
        ("jit(f)/jvp(M)/M/checkpoint/rematted_computation/B/mul", "M/M/B", "forward"),
        ("jit(f)/a/mul;jit(f)/b/add", "a", None),
        ("jit(f)/transpose(jvp(Net))/while/body/(remat2:checkpoint/mul)", "Net", "backward"),
    ],
)
def test_a_name_gives_the_scopes_that_the_user_wrote(name, scope, direction):
    found = read_scope(name)
    assert (str(found), found.direction) == (scope, direction)


MODULE = """
fused {
  a = f32[] parameter(0)
  unnamed = f32[] negate(a)
  ROOT named = f32[] sine(unnamed), metadata={op_name="wave/sin"}
}
shared {
  b = f32[] parameter(0), metadata={op_name="x['a/b']"}
  fusion = f32[] fusion(b), kind=kLoop, calls=fused, metadata={op_name="fused/sin"}
  ROOT whole = f32[] cosine(fusion), metadata={op_name="jit(f)/elsewhere/cos"}
}
ENTRY main {
  c = f32[] parameter(0)
  first = f32[] call(c), to_apply=shared, metadata={op_name="jit(f)/jvp(A)/jit(g)"}
  ROOT second = f32[] call(first), to_apply=shared,
    metadata={op_name="jit(f)/transpose(jvp(B))/closed_call"}
}
"""


def test_names_are_joined_to_those_of_their_callers():
    get = hlokit.parse(MODULE).instruction
    chain = [get("second"), get("fusion")]
    assert scope_of(get("named"), chain) == (("B", "wave"), True, True)
    assert str(scope_of(get("unnamed"), chain)) == "B/fused"
    assert str(scope_of(get("b"), chain[:1])) == "B"
    assert str(scope_of(get("whole"), chain[:1])) == "elsewhere"
