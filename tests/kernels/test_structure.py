import numpy as np

from support.kernels import assert_same, run


def test_ordering_ops_hand_values_on():
    text = """ENTRY main {
      x = f32[2] parameter(0)
      started = (f32[2], f32[2], u32[]) copy-start(x)
      done = f32[2] copy-done(started)
      now = token[] after-all()
      ordered = f32[2] add-dependency(done, now)
      pair = (f32[2], f32[2]) tuple(x, ordered)
      barred = (f32[2], f32[2]) opt-barrier(pair)
      second = f32[2] get-tuple-element(barred), index=1
      ROOT r = f32[2]{0} copy(second)
    }"""
    assert_same(run(text, np.float32([1, 2])), [1, 2])


def test_a_copy_rounds_to_its_declared_precision():
    text = "ENTRY main {\n x = f32[1] parameter(0)\n ROOT r = bf16[1] copy(x)\n}"
    assert run(text, np.float32([257])).astype(np.float32) == 256
