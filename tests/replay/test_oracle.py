import numpy as np

import hlokit
from hlokit.replay.inputs import Inputs
from hlokit.replay.oracle import judge, run_widened
from support.running import entry


def test_says_which_side_is_nearer():
    module = entry(
        "x = f32[] parameter(0) c = f32[] constant(1e8) s = add(x, c) ROOT r = subtract(s, c)"
    )
    truth = run_widened(module, Inputs([(np.float32(3),)], "files"), hlokit.RunOptions())
    (verdict,) = judge(hlokit.run(module, 3), np.float32(3), truth)
    assert (verdict.error, verdict.reference_error, verdict.nearer) == (1, 0, "reference")
