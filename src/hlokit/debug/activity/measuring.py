"""`activations`: measuring each value as it leaves its layer."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hlokit.analysis.layer_paths import shared_start
from hlokit.analysis.layers import scope_of
from hlokit.analysis.place import Call, Place
from hlokit.analysis.scopes import RECOMPUTED, op_name
from hlokit.analysis.sharding.partitioning import is_entrance, is_exit
from hlokit.analysis.visits import all_visits
from hlokit.backends.following import Follower
from hlokit.backends.interface import RunOptions
from hlokit.debug.activity.report import Activations, Figures, LayerActivity
from hlokit.debug.divergence.sides import Side, introduce, note_fake_data, side_of
from hlokit.debug.observers import Observers
from hlokit.debug.shadowing import Callers, Shadowed, Shadower
from hlokit.errors import HloError
from hlokit.formats.atomic import StrPath
from hlokit.formats.sources import Source, as_snapshot
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value, leaves, map_arrays, shape_of
from hlokit.replay.comparison import magnitude
from hlokit.replay.oracle import norm
from hlokit.replay.timing import replay

_NO_SCOPE = "(no scope)"
_GIVEN = object()  # the shadow of what comes from the arguments, but is no layer's output


def activations(
    source: Source,
    against: Source | None = None,
    *,
    inputs: StrPath | Sequence[StrPath] = (),
    options: RunOptions | None = None,
) -> Activations:
    """Runs a module, and measures what each layer gives, forward and backward.

    A layer in a loop has a row for each iteration. `against` is another call to compare with, such
    as the one before a spike. `inputs` are files of arguments, in place of the recorded ones.
    """
    options = options or RunOptions()
    side = side_of("the module", as_snapshot(source), inputs, options)
    other = None if against is None else side_of("the other", as_snapshot(against), (), options)
    if other:
        introduce(side, other)
    note_fake_data(side)
    layers = _measure(side)
    if other:
        before = {each.key: each.figures for each in _measure(other)}
        layers = [each._replace(against=before.get(each.key)) for each in layers]
        if not any(each.against for each in layers):
            raise HloError("the two have no layer of one name: `hlo diverge` compares any programs")
    return Activations(layers, other is not None)


def _measure(side: Side) -> list[LayerActivity]:
    meter = _Meter(side)
    options = dataclasses.replace(side.options, observer=Observers([meter.follower, meter]))
    with np.errstate(all="ignore"):
        replay(side.module, side.inputs, "builtin", options)
        return meter.finish()


class _Site(NamedTuple):
    names: tuple[str, ...]
    direction: str | None
    outer: int  # how many of the names lie around its innermost loop


@dataclasses.dataclass(eq=False)
class _Made:
    array: Array
    place: Place
    site: _Site
    iteration: tuple[int, ...]
    number: int
    inside: int  # how many of its names it has not left yet

    @functools.cached_property
    def figures(self) -> Figures:
        sizes = magnitude(self.array).ravel()
        finite = sizes if np.isfinite(sizes.max(initial=0)) else sizes[np.isfinite(sizes)]
        largest = float(finite.max(initial=0))
        rms = largest * norm(finite / largest) / finite.size**0.5 if largest else 0.0
        zeros = sizes.size - np.count_nonzero(sizes)
        return Figures(sizes.size, rms, largest, zeros / sizes.size, 1 - finite.size / sizes.size)


class _Meter(Shadower):
    """The shadow of a value that is made from constants alone, such as a mask, is None."""

    def __init__(self, side: Side) -> None:
        super().__init__(side.module, len(side.inputs.devices))
        self.follower, self._numbers = Follower(), itertools.count()
        visits = itertools.chain(*all_visits(side.module).values())
        self._has_scopes = any(visit.scope(x).names for visit in visits for x in visit.computation)
        self._site = functools.cache(self._read_site)
        self._rows: dict[object, tuple[int, LayerActivity]] = {}

    def finish(self) -> list[LayerActivity]:
        for each in _made(self.results):
            self._leave(each, 0)
        rows = sorted(self._rows.values(), key=lambda x: (x[0], -len(x[1].scope)))
        return [row for _, row in rows]

    def source(self, instruction: Instruction, value: Value) -> Shadowed:
        return map_arrays(lambda _: None if instruction.opcode == "constant" else _GIVEN, value)

    def computed(
        self, chain: Sequence[Instruction], callers: Callers, operands: list[Shadowed], value: Value
    ) -> Shadowed:
        instruction, given = chain[-1], list(leaves(tuple(operands)))
        op = instruction.op
        if is_entrance(instruction) or is_exit(instruction):
            remaining = iter(given)
            return map_arrays(lambda _: next(remaining), value)
        if op.opcode == "dynamic-update-slice":  # a loop's results count as they are stacked
            for each in _made(operands[1]):
                scope = scope_of(instruction, callers)
                if scope.backward or not scope.differentiated:
                    self._leave(each, each.site.outer)
            return _GIVEN
        if op.opcode == "convert" or (op.moves == slice(1) and op.opcode != "gather"):
            return operands[0]
        site, inputs = self._site(instruction, callers), _made(tuple(operands))
        if site is None or all(each is None for each in given):
            return map_arrays(lambda _: None if site else _GIVEN, value)
        place = self.follower.place(instruction)
        iteration = tuple(each.iteration for each in place.path if each.iteration is not None)
        if inputs and not op_name(instruction) and self._module["is_scheduled"]:
            site = inputs[0].site  # a compiler made it, of that layer's work
        for each in inputs:
            if (each.site.direction, site.direction) != ("forward", "backward"):
                shared = len(shared_start([each.site.names, site.names]))
                is_later = iteration[: len(each.iteration)] != each.iteration
                if is_later:
                    shared = min(shared, each.site.outer, len(each.site.names) - 1)
                self._leave(each, shared)

        def made(array: Array) -> Shadowed:
            if not (array.size and shape_of(array).element_type.step):
                return _GIVEN
            return _Made(array, place, site, iteration, next(self._numbers), len(site.names))

        return map_arrays(made, value)

    def _read_site(self, instruction: Instruction, callers: Callers) -> _Site | None:
        """None for what a backward pass computes again, which has been measured already."""
        if any(RECOMPUTED in op_name(each) for each in (*callers, instruction)):
            return None
        inner = (*callers[1:], instruction)
        place = Place(instruction, tuple(Call(x, y._owner()) for x, y in zip(callers, inner)))
        if not self._has_scopes:
            return _Site((place.source or instruction.name,), place.direction, 0)
        loops = [at for at, each in enumerate(callers) if each.opcode == "while"]
        outer = scope_of(callers[loops[-1]], callers[: loops[-1]]).names if loops else ()
        names = scope_of(instruction, callers).names or (_NO_SCOPE,)
        return _Site(names, place.direction, len(outer))

    def _leave(self, made: _Made, kept: int) -> None:
        """Counts it for each layer that it is in, but for the outermost `kept`."""
        site = made.site
        for depth in range(made.inside, kept, -1):
            is_in_loop = depth > site.outer or depth == len(site.names)
            iteration = made.iteration if is_in_loop else made.iteration[:-1]
            row = LayerActivity(
                "/".join(site.names[:depth]), site.direction, iteration, made.place, made.figures
            )
            number, known = self._rows.get(row.key, (made.number, None))
            if known:
                row = known._replace(figures=known.figures.joined(row.figures))
            # Nothing waits for the gradients of weights, so they may come long after their turn.
            turn = min if site.direction == "backward" else max
            self._rows[row.key] = turn(number, made.number), row
        made.inside = min(made.inside, kept)


def _made(shadow: Shadowed) -> list[_Made]:
    return [each for each in leaves(shadow) if isinstance(each, _Made)]
