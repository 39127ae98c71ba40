import numpy as np
import pytest

from hlokit.kernels.blocks import THREADS, blocks, in_parallel


@pytest.mark.parametrize("dimensions", [(), (7,), (3, 50), (4, 5, 6), (2, 1, 23)])
def test_blocks_cover_an_array_once_and_in_order(dimensions):
    numbers = np.arange(np.prod(dimensions, dtype=int)).reshape(dimensions)
    parts = [np.ravel(numbers[block]) for block in blocks(dimensions, 10)]
    assert max(map(len, parts)) <= 10
    assert np.concatenate(parts).tolist() == numbers.ravel().tolist()


def test_a_failure_on_any_thread_reaches_the_caller():
    token = THREADS.set(4)
    try:
        with pytest.raises(ZeroDivisionError):
            in_parallel(lambda item: 1 / (item - 90), range(100))
    finally:
        THREADS.reset(token)
