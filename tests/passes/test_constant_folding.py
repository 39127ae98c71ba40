import functools

import pytest

from hlokit.passes import get_pass

SUM = """
// CHECK:      ENTRY
// CHECK-NEXT: ROOT {{.*}} = s32[] constant(12)
sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT s = s32[] add(a, b) }
ENTRY e {
  c = s32[3] constant({1, 2, 3})
  two = s32[] constant(2)
  twos = s32[3] broadcast(two), dimensions={}
  m = s32[3] multiply(c, twos)
  zero = s32[] constant(0)
  ROOT r = s32[] reduce(m, zero), dimensions={0}, to_apply=sum
}"""


def test_one_run_folds_a_chain(hlo):
    hlo.run_and_filecheck(SUM, "constant_folding")


def test_the_size_cap(hlo):
    capped = functools.partial(get_pass("constant_folding"), max_elements=2)
    assert not hlo.run_pass(capped, hlo.parse_and_verify_module(SUM))


def test_an_update_leaves_its_operand_as_it_was(hlo):
    hlo.run_and_filecheck(
        """ENTRY e {
          // CHECK: constant({1, 2})
          // CHECK: constant({1, 9})
          c = s32[2] constant({1, 2})  u = s32[1] constant({9})  i = s32[] constant(1)
          d = s32[2] dynamic-update-slice(c, u, i)
          ROOT t = (s32[2], s32[2]) tuple(c, d)
        }""",
        "constant_folding",
    )


@pytest.mark.parametrize(
    "body",
    [
        "r = f32[] rng(c, c), distribution=rng_normal",
        "r = f32[99] broadcast(c), dimensions={}",
        "r = f32[] opt-barrier(c)",
        "e = f32[9] constant({...})  r = f32[9] negate(e)",
    ],
)
def test_what_is_not_folded(hlo, body):
    module = hlo.parse_and_verify_module(f"ENTRY e {{ c = f32[] constant(1)  {body} }}")
    assert not hlo.run_pass("constant_folding", module)
