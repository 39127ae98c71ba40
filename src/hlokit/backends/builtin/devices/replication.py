"""Whether unequal copies of a replicated array are a fault, such as a missing `psum`.

They are if they stay unequal in f64, which rounding does not, and if a result depends on which
copy is taken. Both are told by running the module again.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from hlokit.analysis.place import Place
from hlokit.analysis.sharding.mesh_axes import crossing, named_meshes
from hlokit.backends.builtin.copies import Copies, Gaps, Output, widest_gap
from hlokit.backends.following import Follower
from hlokit.backends.interface import RunOptions
from hlokit.custom_calls.functions import supplied_targets
from hlokit.errors import HloError, HloWarning
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.value import TOKEN, Value, build_value, leaves
from hlokit.passes.widen_floats import widen_floats
from hlokit.reports import Finding

Rerun = Callable[[Module, RunOptions, Sequence[Value], Copies], Value]
_SHRUNK = 1e-4  # a gap that f64 shrinks to this share was rounding


class _Exits(Follower):
    """Keeps the place at which each output first had unequal copies."""

    def __init__(self, suspects: dict[Output, Gaps]) -> None:
        super().__init__()
        self._names = {name for _, name, _ in suspects}
        self.places: dict[Output, Place] = {}

    def wants(self, instruction: Instruction) -> bool:
        return instruction.name in self._names

    def note(self, output: Output, marker: Instruction) -> None:
        self.places[output] = self.place(marker)


def not_replicated(
    module: Module,
    options: RunOptions,
    arguments: Sequence[Value],
    suspects: dict[Output, Gaps],
    rerun: Rerun,
) -> Finding | None:
    """For the first of a run's `suspects` that is a fault."""
    try:
        with warnings.catch_warnings(action="ignore", category=HloWarning):
            return _confirmed(module, options, arguments, suspects, rerun)
    except HloError as error:
        output, gaps = next(iter(suspects.items()))
        marker = module.instruction(f"{output[0]}/{output[1]}")
        doubt = f"It may be harmless: the run in f64 that would tell failed ({error.message})."
        return _finding(module, Place(marker), output, gaps, doubt)


def _confirmed(
    module: Module,
    options: RunOptions,
    arguments: Sequence[Value],
    suspects: dict[Output, Gaps],
    rerun: Rerun,
) -> Finding | None:
    wide, exits = module.clone(), _Exits(suspects)
    widen_floats(wide, supplied_targets(options.custom_calls))
    options = dataclasses.replace(options, observer=exits, outfeed=None)
    given = (each for each in leaves(tuple(arguments)) if each is not TOKEN)
    shape = Shape.tuple_of(each.shape for each in wide.entry.parameters)
    widened = build_value(shape, lambda leaf: next(given).astype(leaf.element_type.dtype))
    copies = Copies(on_unequal=exits.note)
    result = rerun(wide, options, widened, copies)

    def matter(outputs: Sequence[Output]) -> bool:
        other = rerun(wide, options, widened, Copies(outputs))
        with np.errstate(all="ignore"):
            return any(map(widest_gap, leaves(result), leaves(other)))

    real = [
        output
        for output, gaps in copies.unequal.items()
        if output in suspects and _widest(gaps) >= _SHRUNK * _widest(suspects[output])
    ]
    if not real or not matter(real):
        return None
    output = next((each for each in real[:-1] if matter([each])), real[-1])
    advice = "Sum it with psum, or name the axis in out_specs."
    return _finding(module, exits.places[output].within(module), output, suspects[output], advice)


def _widest(gaps: Gaps) -> float:
    return max(each.size for each in gaps.values())


def _finding(module: Module, place: Place, output: Output, gaps: Gaps, last: str) -> Finding:
    meshes = named_meshes(module)
    crossed = [each.axes for pair in gaps if (each := crossing([pair], meshes))]
    # Two devices that lie apart along several axes do not tell which of them is at fault.
    telling = [each for each in crossed if len(each) == 1] or crossed
    axes = [f"'{name}'" for name in dict.fromkeys(name for each in telling for name in each)]
    noun = "axes" if len(axes) > 1 else "axis"
    over = f" over the mesh {noun} {' and '.join(axes)}" if axes else ""
    shape = [leaf for _, leaf in place.instruction.shape.leaves()][output[2]]
    (first, other), gap = next(iter(gaps.items()))
    return Finding(
        "not-replicated",
        f"a result of shard_map, {shape.plain}, is declared replicated{over}, and is not",
        place,
        (
            f"Element {list(gap.element)} of its shard is {gap.values[0]:.9g} on device {first}, "
            f"and {gap.values[1]:.9g} on device {other}. The run went on with the first.",
            last,
        ),
    )
