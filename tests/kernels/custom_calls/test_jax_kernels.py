import numpy as np

from support.custom_calls import call


def test_threefry_gives_the_published_answer_for_zeros():
    first, second = call("cu_threefry2x32_ffi", "(u32[1], u32[1])", *np.zeros((4, 1), np.uint32))
    assert (first[0], second[0]) == (0x6B200159, 0x99BA4EFE)
