"""The assertions with which StableHLO's test programs state their results."""

from __future__ import annotations

from collections.abc import Callable

from hlokit.custom_calls.config import read_config
from hlokit.custom_calls.targets import Function, kernel
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value


@kernel("check.expect_eq", on_host=True)
def _equal(call: Instruction) -> Function:
    return _assertion(lambda x, y: (x == y) | ((x != x) & (y != y)), "")


@kernel("check.expect_almost_eq", on_host=True)
def _almost_equal(call: Instruction) -> Function:
    return _within(float(read_config(call["backend_config"] or "{}").get("tolerance", 1e-3)))


@kernel("check.eq", on_host=True)
def _oldest(call: Instruction) -> Function:
    """It is exact only for integers, and has a result."""
    is_exact = call.operands[0].shape.element_type.is_integer
    check = _equal(call) if is_exact else _within(1e-4)

    def passes(actual: Array, expected: Array) -> Value:
        check(actual, expected)
        return True if call.shape.is_array else ()

    return passes


def _within(tolerance: float) -> Function:
    def holds(x: Array, y: Array) -> Array:
        import numpy as np

        near: Array = np.isclose(x.astype(float), y.astype(float), 0, tolerance, equal_nan=True)
        return near

    return _assertion(holds, f" by more than {tolerance:g}")


@kernel("check.expect_close", on_host=True)
def _close(call: Instruction) -> Function:
    import numpy as np

    config = read_config(call["backend_config"] or "{}")
    least, most = config.get("min_ulp_difference", 0), config.get("max_ulp_difference", 3)

    def holds(x: Array, y: Array) -> Array:
        (a, b), is_opposed = (_steps_from_zero(each) for each in (x, y)), (x < 0) != (y < 0)
        steps = np.where(is_opposed, a + b, np.maximum(a, b) - np.minimum(a, b))
        is_near = (least <= steps) & (steps <= most)
        is_alike = ((x == y) | (np.isnan(x) & np.isnan(y))) & (least == 0)
        return np.asarray(np.where(np.isfinite(x) & np.isfinite(y), is_near, is_alike))

    return _assertion(holds, f" by other than {least} to {most} ULPs")


def _steps_from_zero(x: Array) -> Array:
    bits: Array = abs(x).view(f"u{x.itemsize}")
    return bits.astype("u8")


def _assertion(holds: Callable[[Array, Array], Array], manner: str) -> Function:
    """`holds` compares real arrays, element by element."""
    import numpy as np

    def check(actual: Array, expected: Array) -> Value:
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise ValueError("its operands have different shapes")
        x, y = np.ravel(actual), np.ravel(expected)
        parts = [(x.real, y.real), (x.imag, y.imag)] if x.dtype.kind == "c" else [(x, y)]
        wrong = np.flatnonzero(~np.all([holds(*each) for each in parts], axis=0))
        if wrong.size:
            index = list(map(int, np.unravel_index(first := wrong[0], actual.shape)))
            raise ValueError(
                f"{wrong.size:,} of {x.size:,} elements differ{manner}: "
                f"the one at {index} is {x[first]!s}, and should be {y[first]!s}"
            )
        return ()

    return check
