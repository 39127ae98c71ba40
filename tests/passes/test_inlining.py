import pytest

import hlokit

FUSED_TWICE = """
fused { a = f32[2,3] parameter(0)  ROOT s = f32[2,3] sine(a) }
f { b = f32[2,3] parameter(0)  ROOT r = f32[2,3] fusion(b), kind=kLoop, calls=fused }
ENTRY e {
  x = f32[2,3] parameter(0)
  once = f32[2,3] call(x), to_apply=f
  ROOT twice = f32[2,3] call(once), to_apply=f
}"""


def doubling(depth, calls=2):
    levels = ["c0 { x = f32[] parameter(0)  ROOT r = f32[] negate(x) }"]
    for at in range(depth):
        steps = "  ".join(f"v{n + 1} = f32[] call(v{n}), to_apply=c{at}" for n in range(calls))
        levels.append(f"c{at + 1} {{ v0 = f32[] parameter(0)  {steps} }}")
    return "\n".join(levels)


@pytest.mark.parametrize(
    ("name", "opcodes", "computations"),
    [
        ("call-inliner", ["parameter", "fusion", "fusion"], 3),
        ("defuser", ["parameter", "call", "call"], 2),
        ("flatten-call-graph", ["parameter", "call", "call"], 5),
    ],
)
def test_each_copy_of_a_fusion_has_its_own_body(hlo, name, opcodes, computations):
    module = hlo.parse_and_verify_module(FUSED_TWICE)
    assert hlo.run_pass(name, module)
    assert [each.opcode for each in module.entry] == opcodes
    assert len(module.computations) == computations
    hlo.run_and_compare(module, FUSED_TWICE, rtol=0, atol=0)
    assert not hlo.run_pass(name, module)


def test_effects_keep_their_order_and_control_edges_are_passed_on(hlo):
    hlo.run_and_filecheck(
        """
        // CHECK:      %before = f32[] rng
        // CHECK-NEXT: %[[INNER:[a-z.0-9]+]] = f32[] rng{{.*}}control-predecessors={%before}
        // CHECK:      %after = f32[] rng{{.*}}control-predecessors={{.*}}%[[INNER]]
        f { z = f32[] parameter(0)  inner = f32[] rng(z, z), distribution=rng_normal
            ROOT same = f32[] negate(z) }
        ENTRY e {
          x = f32[] parameter(0)
          before = f32[] rng(x, x), distribution=rng_normal
          c = f32[] call(x), to_apply=f, control-predecessors={before}
          ROOT after = f32[] rng(x, x), distribution=rng_normal, control-predecessors={c}
        }""",
        "call-inliner",
    )


def test_a_bitcast_still_sees_its_parameter_s_layout(hlo):
    text = """
    f { a = f32[2,3]{0,1} parameter(0)  ROOT b = f32[6] bitcast(a) }
    ENTRY e { x = f32[2,3]{1,0} parameter(0)  ROOT c = f32[6] call(x), to_apply=f }"""
    module = hlo.parse_and_verify_module(text)
    hlo.run_pass("call-inliner", module)
    hlo.run_and_compare(module, text)


def test_a_call_can_ask_not_to_be_inlined(hlo):
    text = FUSED_TWICE.replace("to_apply=f", 'to_apply=f, frontend_attributes={inlineable="false"}')
    assert not hlo.run_pass("call-inliner", hlo.parse_and_verify_module(text))


def test_a_deep_chain_of_calls(hlo):
    module = hlo.parse_and_verify_module(doubling(1500, calls=1))
    hlo.run_pass("call-inliner", module)
    assert [each.opcode for each in module.instructions()] == ["parameter", "negate"]


@pytest.mark.parametrize("name", ["call-inliner", "flatten-call-graph"])
def test_doubling_at_each_level_is_refused(hlo, name):
    with pytest.raises(hlokit.EditError, match="more than 5,000,000 instructions"):
        hlo.run_pass(name, hlo.parse_and_verify_module(doubling(60)))
