import pytest

REDUCERS = """
f { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }
g { c = f32[] parameter(0)  d = f32[] parameter(1)  ROOT t = f32[] add(c, d) }
h { p = f32[] parameter(0)  q = f32[] parameter(1)  ROOT u = f32[] maximum(p, q) }
k { ROOT v = f32[9] constant({...}) }
l { ROOT w = f32[9] constant({...}) }
"""


@pytest.mark.parametrize(
    ("a", "b", "merged"),
    [
        ("f32[2,2] add(x, y)", 'f32[2,2] add(y, x), metadata={op_name="other"}', True),
        ("f32[2,2] subtract(x, y)", "f32[2,2] subtract(y, x)", False),
        ("f32[2,2]{1,0} negate(x)", "f32[2,2]{0,1} negate(x)", False),
        ("f32[2,2] negate(x), sharding={replicated}", "f32[2,2] negate(x)", False),
        ("f32[2,2] reverse(x), dimensions={0}", "f32[2,2] reverse(x), dimensions={1}", False),
        ("f32[] constant(nan)", "f32[] constant(nan)", True),
        ("f32[] constant(0)", "f32[] constant(-0)", False),
        ("f32[9] constant({...})", "f32[9] constant({...})", False),
        ("f32[9] call(), to_apply=k", "f32[9] call(), to_apply=l", False),
        ("f32[] call(z, z), to_apply=f", "f32[] call(z, z), to_apply=g", True),
        ("f32[] call(z, z), to_apply=f", "f32[] call(z, z), to_apply=h", False),
        (*["f32[] rng(z, z), distribution=rng_normal"] * 2, False),
        ("f32[] sine(z)", "f32[] sine(z), control-predecessors={x}", False),
    ],
)
def test_what_is_merged(hlo, a, b, merged):
    module = hlo.parse_and_verify_module(f"""{REDUCERS} ENTRY e {{
      x = f32[2,2] parameter(0)  y = f32[2,2] parameter(1)  z = f32[] parameter(2)
      one = {a}
      two = {b}
      ROOT r = ({a.split()[0]}, {b.split()[0]}) tuple(one, two)
    }}""")
    assert hlo.run_pass("cse", module) == merged
    assert len(set(module.entry.root.operands)) == 2 - merged


def test_one_run_merges_whole_chains(hlo):
    count = 3000
    lines = [f"{c}{at + 1} = f32[] sine({c}{at})" for c in "ab" for at in range(count)]
    module = hlo.parse_and_verify_module(f"""ENTRY e {{
      a0 = f32[] constant(1)  b0 = f32[] constant(1)  {"  ".join(lines)}
      ROOT r = f32[] add(a{count}, b{count})
    }}""")
    hlo.run_pass("cse", module)
    assert len(module.entry) == count + 2
