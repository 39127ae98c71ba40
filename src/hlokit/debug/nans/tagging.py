"""Showing in one compiled run that an argument's NaN reaches the result.

Arithmetic hands a NaN's payload on, so an output with a payload that only this NaN had is proof.
Some ops drop payloads, so the lack of one proves nothing.
"""

from __future__ import annotations

import itertools

import numpy as np

from hlokit.analysis.loops import Loops
from hlokit.analysis.paths import paths_of
from hlokit.analysis.place import Place
from hlokit.backends.builtin.backend import BuiltinBackend
from hlokit.backends.interface import RunOptions
from hlokit.debug.nans.report import NonFinite
from hlokit.ir.module import Module
from hlokit.ir.value import Array, Value
from hlokit.replay.comparison import arrays_of
from hlokit.replay.running import run

_TAG = np.array(0x7FEB_6D00, np.uint32).view(np.float32)  # a NaN that f32 and f64 both hold
_FEW_TRIPS = 16


def is_worth_tagging(module: Module) -> bool:
    """Without a long loop, marking every element costs little more than a plain run."""
    loops = (each for each in module.instructions() if each.opcode == "while")
    is_long = (count is None or count > _FEW_TRIPS for count in map(Loops().trip_count, loops))
    return any(is_long) and not module.effectful_instructions()


def by_tagging(
    module: Module, arguments: tuple[Value, ...], options: RunOptions
) -> tuple[NonFinite, list[Array]] | None:
    """The finding for the first NaN among the arguments, and the result."""
    at = next((at for at, each in enumerate(arguments) if _has_nan(each)), None)
    if at is None or isinstance(arguments[at], tuple) or not _holds_tags(arguments[at]):
        return None
    tagged = np.array(arguments[at])
    element = tuple(map(int, np.unravel_index(np.isnan(tagged).argmax(), tagged.shape)))
    tagged[element] = _TAG
    given = (*arguments[:at], tagged, *arguments[at + 1 :])
    # The native tier takes longer to start, but keeps payloads where NumPy's `exp` drops them.
    for backend in (BuiltinBackend(), BuiltinBackend(tier="native")):
        result = arrays_of(run(module, *given, backend=backend, options=options))
        if any(reached := list(map(_has_tag, result))) or not _has_nan(tuple(result)):
            break
    else:
        return None
    found = NonFinite(
        kind="nan",
        cause="given",
        place=Place(module.entry.parameters[at]),
        element=element,
        reaches_result=any(reached),
        outputs=tuple(filter(None, itertools.compress(paths_of(module).outputs, reached))),
    )
    return found, result


def _has_nan(value: Value) -> bool:
    return any((each != each).any() for each in arrays_of(value))


def _holds_tags(array: Array) -> bool:
    return array.dtype in (np.float32, np.float64, np.complex64, np.complex128)


def _has_tag(array: Array) -> bool:
    if not _holds_tags(array):
        return False
    nans = array[np.isnan(array)]
    parts = np.concatenate([nans.real, nans.imag])
    magnitudes = np.abs(parts[np.isnan(parts)]).astype(np.float32)
    return bool((magnitudes.view(np.uint32) == _TAG.view(np.uint32)).any())
