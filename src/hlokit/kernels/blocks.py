"""Work on large arrays: cutting it into blocks, sharing those among threads, and stopping it."""

from __future__ import annotations

import contextvars
import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array

Block = tuple[slice, ...]
_Item = TypeVar("_Item")

BLOCK = 1 << 16
"""Elements in a block whose temporaries stay in the cache, yet outweigh the calls to NumPy."""

THREADS: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)
"""How many threads a kernel may use, apart from BLAS's own. None is one for each core."""

CHECKPOINT: contextvars.ContextVar[Callable[[Instruction], object]] = contextvars.ContextVar(
    "checkpoint", default=lambda instruction: None
)
"""Is called at each step of a kernel's sequential loop, and raises to end the run."""

_LEAST_BLOCKS_A_THREAD = 4
_LEAST_TO_COMPACT = 1 << 12
_LEAST_LINE = 8  # NumPy starts a loop for each line, so shorter dimensions go outermost


def blocks(dimensions: Sequence[int], limit: int = BLOCK) -> list[Block]:
    """Boxes of at most `limit` elements that cover an array, each a run in row-major order."""
    whole, inner = len(dimensions), 1
    while whole and inner * dimensions[whole - 1] <= limit:
        whole -= 1
        inner *= dimensions[whole]
    tail = tuple(slice(0, size) for size in dimensions[whole:])
    if not whole:
        return [tail]
    *outer, cut = dimensions[:whole]
    step = math.ceil(cut / math.ceil(cut / max(1, limit // inner)))
    heads = ([slice(at, at + 1) for at in range(size)] for size in outer)
    runs = [slice(at, min(at + step, cut)) for at in range(0, cut, step)]
    return [head + tail for head in itertools.product(*heads, runs)]


def in_parallel(
    work: Callable[[_Item], object], items: Sequence[_Item], least: int = _LEAST_BLOCKS_A_THREAD
) -> None:
    """Calls `work` on each item, with a thread for each `least` of them at most. Threads last only
    for the call, so a fork finds none missing."""
    count = min(thread_count(), len(items) // least)
    pending = iter(items)
    failures: list[BaseException] = []

    def drain() -> None:
        alone = THREADS.set(1)
        try:
            for item in pending:
                if failures:
                    break
                work(item)
        except BaseException as failure:
            failures.append(failure)
        finally:
            THREADS.reset(alone)

    # The context carries NumPy's error state as well as ours.
    helpers = [
        threading.Thread(target=contextvars.copy_context().run, args=(drain,))
        for _ in range(count - 1)
    ]
    for helper in helpers:
        helper.start()
    drain()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def compact(array: Array) -> Array:
    """The array with each dimension that merely repeats it, as a broadcast does, cut to size 1."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def blockwise(
    function: Callable[..., Array],
    dtype: np.dtype[Any],
    *operands: Array,
    fills: bool = False,
    spare: Array | None = None,
) -> Array:
    """An elementwise function of large operands. What broadcasts repeat is computed once.

    A function that `fills` takes `out=`, which saves a copy. `spare` is an operand that nothing
    else needs: if the result fits there, it saves the time and the room of new memory.
    """
    dimensions = np.broadcast(*operands).shape
    if math.prod(dimensions) < _LEAST_TO_COMPACT:
        return expand(function(*operands), dimensions)
    if spare is not None and (spare.shape, spare.dtype) != (dimensions, dtype):
        spare = None
    distinct = [compact(each) for each in operands]
    needed = np.broadcast(*distinct).shape
    if math.prod(needed) <= 2 * BLOCK or (
        fills and THREADS.get() == 1 and needed[-1] >= _LEAST_LINE
    ):
        if fills and spare is not None:
            return function(*distinct, out=spare)
        return expand(function(*distinct), dimensions)

    # Blocks follow the memory of the largest operand, so that a transposed one is read in order.
    aligned = [each.reshape((1,) * (len(needed) - each.ndim) + each.shape) for each in distinct]
    strides = max(aligned, key=lambda each: each.size).strides
    order = sorted(range(len(needed)), key=lambda axis: -abs(strides[axis]))
    if all(each.shape != needed for each in aligned):
        order.sort(key=lambda axis: (needed[axis] >= _LEAST_LINE, axis))
    aligned = [each.transpose(order) for each in aligned]
    if spare is None or not (result := spare.transpose(order)).flags.c_contiguous:
        result = np.empty([needed[axis] for axis in order], dtype)

    def work(block: Block) -> None:
        parts = [each[_within(block, each)] for each in aligned]
        if fills:
            function(*parts, out=result[block])
        else:
            result[block] = function(*parts)

    in_parallel(work, blocks(result.shape, 2 * BLOCK if fills else BLOCK))
    return expand(result.transpose(inverse(order)), dimensions)


def contiguous(array: Array) -> Array:
    """`np.ascontiguousarray`, with all cores."""
    if array.flags.c_contiguous:
        return array
    result = np.empty(array.shape, array.dtype)
    in_parallel(lambda at: np.copyto(result[at], array[at]), blocks(array.shape, 2 * BLOCK))
    return result


def reshaped(array: Array, shape: Sequence[int]) -> Array:
    """`array.reshape`, which copies with all cores if it must."""
    if array.size < 8 * BLOCK:
        return array.reshape(shape)
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        return contiguous(array).reshape(shape)


def takes_spare(function: object) -> bool:
    return isinstance(function, functools.partial) and function.func is blockwise


def expand(array: Array, dimensions: tuple[int, ...]) -> Array:
    return array if array.shape == dimensions else np.broadcast_to(array, dimensions)


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def _within(block: Block, operand: Array) -> Block:
    return tuple(part if size > 1 else slice(1) for part, size in zip(block, operand.shape))


def thread_count() -> int:
    return THREADS.get() or core_count()


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A view with any strides, which the caller keeps inside the array."""
    if array.flags.c_contiguous and 0 not in shape:
        return np.ndarray(shape, array.dtype, array, 0, strides)
    # The array interface, which as_strided goes through, cannot describe ml_dtypes' types.
    raw = array.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, shape, strides).view(array.dtype)
