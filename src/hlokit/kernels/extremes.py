"""`maximum` and `minimum` of floats, for which -0 is less than +0.

NumPy gives either zero, depending on the processor and on the order of the operands. The maximum
is negative only if all operands are, and the minimum if any is, so their signs settle it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hlokit.ir.value import Array, Value


class Extreme:
    """Stands in for a ufunc, with those of its methods that kernels use."""

    def __init__(self, ufunc: np.ufunc, of_signs: np.ufunc) -> None:
        self._ufunc, self._of_signs, self.__name__ = ufunc, of_signs, ufunc.__name__

    def __call__(self, x: Value, y: Value, out: Array | None = None, dtype: Any = None) -> Value:
        ties = x == y
        if not (np.count_nonzero(ties) and (ties & (np.signbit(x) != np.signbit(y))).any()):
            return self._ufunc(x, y, out=out, dtype=dtype)
        signs = self._of_signs(np.signbit(x), np.signbit(y))  # now, since `out` may be an operand
        return _with_zeros(self._ufunc(x, y, out=out, dtype=dtype), lambda: signs)

    def reduce(self, x: Array, axes: tuple[int, ...], dtype: Any, *, initial: Value) -> Value:
        return _with_zeros(
            self._ufunc.reduce(x, axes, dtype, initial=initial),
            lambda: self._of_signs.reduce(np.signbit(x), axes, initial=np.signbit(initial)),
        )

    def accumulate(self, x: Array, axis: int, dtype: Any) -> Value:
        totals = self._ufunc.accumulate(x, axis, dtype)
        return _with_zeros(totals, lambda: self._of_signs.accumulate(np.signbit(x), axis))

    def at(self, totals: Array, places: Array, x: Array) -> None:
        signs = self._of_signs(np.signbit(totals[places]), np.signbit(x))
        self._ufunc.at(totals, places, x)
        decisive = not self._of_signs.identity  # the sign that one operand is enough for
        totals[places[(totals[places] == 0) & (signs == decisive)]] = -0.0 if decisive else 0.0


def _with_zeros(result: Value, signs: Callable[[], Value]) -> Value:
    """Gives each zero in `result` its sign, in place."""
    if np.count_nonzero(zeros := result == 0):
        result = np.asarray(result)
        np.copyto(result, np.where(signs(), -0.0, 0.0), where=zeros)
    return result


maximum, minimum = Extreme(np.maximum, np.logical_and), Extreme(np.minimum, np.logical_or)


def clamp(low: Value, x: Value, high: Value) -> Value:
    return minimum(maximum(x, low), high)
