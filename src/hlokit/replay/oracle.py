"""Telling rounding from a bug, by running the module again with its floats widened to f64."""

from __future__ import annotations

import dataclasses
import math
from typing import Literal, NamedTuple

import numpy as np

from hlokit.backends.interface import RunOptions
from hlokit.custom_calls.functions import supplied_targets
from hlokit.fake_data.arguments import with_fake_constants
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value, build_value
from hlokit.passes.widen_floats import widen_floats
from hlokit.replay.comparison import arrays_of, widen
from hlokit.replay.inputs import Inputs
from hlokit.replay.timing import replay


class OracleVerdict(NamedTuple):
    """How far one output of each backend is from a run in f64.

    An error is the root mean square of the differences, over that of the f64 values. It is NaN if
    none of those is finite.
    """

    output: int
    error: float
    reference_error: float
    path: str | None = None  # what the user's function calls the output

    @property
    def nearer(self) -> Literal["backend", "reference", "neither"]:
        """Which side has the smaller error."""
        if self.error == self.reference_error or math.isnan(self.error + self.reference_error):
            return "neither"
        return "backend" if self.error < self.reference_error else "reference"


def run_widened(module: Module, inputs: Inputs, options: RunOptions) -> list[Value]:
    """Each device's result in f64, from the builtin engine."""
    wide = settled_copy(module, options)
    widen_floats(wide, supplied_targets(options.custom_calls))
    return run_converted(wide, inputs, options)


def run_converted(module: Module, inputs: Inputs, options: RunOptions) -> list[Value]:
    """Runs a copy of a module unobserved, with the arguments converted to the copy's types."""
    shape = Shape.tuple_of(each.shape for each in module.entry.parameters)

    def converted(arguments: Value) -> Value:
        arrays = iter(arrays_of(arguments))
        return build_value(
            shape, lambda leaf: next(arrays).astype(leaf.element_type.dtype, copy=False)
        )

    inputs = inputs._replace(devices=list(map(converted, inputs.devices)))
    options = dataclasses.replace(options, outfeed=None, observer=None)
    return replay(module, inputs, "builtin", options).results


def emulating(module: Module, hardware: str | None, options: RunOptions) -> Module:
    """The module, or a copy whose products round as those of `hardware` do."""
    if hardware is None:
        return module
    from hlokit.passes.emulation import emulate_products

    copy = settled_copy(module, options)
    emulate_products(copy, hardware, supplied_targets(options.custom_calls))
    return copy


def settled_copy(module: Module, options: RunOptions) -> Module:
    """A copy to edit. Its fake constants are drawn now, so that they are the original's."""
    return with_fake_constants(module, options.seed) if options.fake_constants else module.clone()


def judge(result: Value, reference: Value, truth: Value) -> list[OracleVerdict]:
    sides = enumerate(zip(arrays_of(result), arrays_of(reference), arrays_of(truth)))
    return [
        OracleVerdict(at, relative_error(ours, true), relative_error(theirs, true))
        for at, (ours, theirs, true) in sides
    ]


def relative_error(actual: Array, truth: Array) -> float:
    error, size = error_norms(actual, truth)
    return math.nan if not error and is_void(truth) else error / (size or 1)


def is_void(truth: Array) -> bool:
    """Whether no element is finite, so that there is nothing to measure an error against."""
    return bool(truth.size) and not np.isfinite(widen(truth)).any()


def error_norms(actual: Array, truth: Array) -> tuple[float, float]:
    """The Euclidean norms of the difference and of the truth. An infinity or a NaN counts for
    nothing if both have it, and is an infinite error otherwise."""
    if actual.shape != truth.shape:  # a dynamic size may depend on a rounded value
        return math.inf, 1.0
    with np.errstate(all="ignore"):
        a, t = widen(actual), widen(truth)
        error, size = norm(a - t), norm(t)
        if math.isfinite(error + size):
            return error, size
        errors = np.where((a == t) | (np.isnan(a) & np.isnan(t)), 0, np.abs(a - t))
        if not np.isfinite(errors).all():
            return math.inf, 1.0
        return norm(errors), norm(t[np.isfinite(t)])


def norm(array: Array) -> float:
    """Euclidean. BLAS is no faster at this, and on a busy machine its threads are far slower."""
    flat = array.ravel("K")
    squares = float(np.einsum("i,i", flat, flat.conj()).real)
    if math.isinf(squares) and math.isfinite(peak := float(np.abs(flat).max())):
        return peak * norm(flat / peak)
    return math.sqrt(squares)
