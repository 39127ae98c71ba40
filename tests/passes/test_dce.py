import pytest

import hlokit
from hlokit.passes import Pipeline, get_pass


def test_dead_instructions_and_computations_go(hlo):
    hlo.run_and_filecheck(
        """
        // CHECK-NOT: %sum
        // CHECK:      ENTRY
        // CHECK-DAG:  %x =
        // CHECK-DAG:  %unused = f32[] parameter(1)
        // CHECK-NOT:  sine
        // CHECK:      ROOT %n =
        // CHECK-NEXT: }
        sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }
        ENTRY e {
          x = f32[3] parameter(0)
          unused = f32[] parameter(1)
          r = f32[] reduce(x, unused), dimensions={0}, to_apply=sum
          s = f32[] sine(r)
          ROOT n = f32[3] negate(x)
        }""",
        "dce",
    )


def test_effects_their_order_and_their_endings_stay(hlo):
    module = hlo.parse_and_verify_module("""
        noisy { z = f32[] parameter(0)  ROOT r = f32[] rng(z, z), distribution=rng_uniform }
        ENTRY e {
          x = f32[] parameter(0)
          called = f32[] call(x), to_apply=noisy
          start = ((f32[]), f32[], s32[]) custom-call-start(x), custom_call_target="log",
            custom_call_has_side_effect=true
          done = f32[] custom-call-done(start)
          first = f32[] sine(x)
          ROOT n = f32[] negate(x), control-predecessors={first}
        }""")
    assert not hlo.run_pass("dce", module)


def test_a_fusion_loses_the_operands_that_it_does_not_read(hlo):
    hlo.run_and_filecheck(
        """
        // CHECK: %b = f32[] parameter(0)
        // CHECK-NOT: sine
        // CHECK: fusion(%x)
        f { a = f32[] parameter(0)  b = f32[] parameter(1)  t = (f32[], f32[]) tuple(a, b)
            ROOT g = f32[] get-tuple-element(t), index=1 }
        ENTRY e {
          x = f32[] parameter(0)
          s = f32[] sine(x)
          ROOT r = f32[] fusion(s, x), kind=kLoop, calls=f
        }""",
        Pipeline("tuple-simplifier", "dce"),
    )


@pytest.mark.filterwarnings("ignore::hlokit.HloWarning")
def test_a_computation_that_an_unknown_attribute_names_stays():
    text = "f { ROOT c = f32[] constant(1) }  ENTRY e { ROOT n = f32[] novelty(), helper=%f }"
    assert not get_pass("dce")(hlokit.parse(text, lenient=True))
