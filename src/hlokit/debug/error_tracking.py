"""Measuring the error of each value of a run, and whose doing it is.

A group is a scope, a line or an instruction. The error that a group adds is the distance of what
leaves it from what it would give in f64, on the same rounded inputs. An integer has no error of
its own size: the group whose rounding changed it answers for what that does to the floats.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from hlokit.analysis.layers import scope_of
from hlokit.analysis.place import Call, Place
from hlokit.analysis.scopes import Scope
from hlokit.analysis.sharding.partitioning import is_entrance, is_exit
from hlokit.backends.builtin.devices.markers import Marker
from hlokit.backends.builtin.ownership import claim
from hlokit.backends.interface import RunOptions
from hlokit.debug.attribution import Attribution
from hlokit.debug.exact import ExactFunctions
from hlokit.debug.shadowing import Callers, Shadowed, Shadower
from hlokit.errors import HloError
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Array, Value, leaves, map_arrays, shape_of
from hlokit.kernels.registry import build_kernel
from hlokit.replay.comparison import arrays_of, widen
from hlokit.replay.oracle import error_norms, norm

_Norms = tuple[float, float]
_NOISE = 1e6  # how many times larger than the truth the error is, where the truth is only noise
_CANCELLED = 1e-11  # of the operands' size: no more is left than f64's own rounding leaves


@dataclasses.dataclass
class Error:
    """The norms of the error and of the exact value, over all executions."""

    error: float = 0.0
    size: float = 0.0
    cancelled: bool = False

    def add(self, norms: _Norms, cancelled: bool = False) -> None:
        self.error, self.size = math.hypot(self.error, norms[0]), math.hypot(self.size, norms[1])
        self.cancelled |= cancelled

    @property
    def relative(self) -> float:
        return self.error / (self.size or 1)

    @property
    def is_noise(self) -> bool:
        """Whether the true value is zero, but for the rounding of f64 itself."""
        return self.cancelled and _NOISE * self.size < self.error < math.inf


def _errors() -> dict[Hashable, Error]:
    return collections.defaultdict(Error)


@dataclasses.dataclass(eq=False)
class Group:
    """Its errors are kept apart for each array that comes in or goes out."""

    name: str
    scope: Scope | None = None
    added: dict[Hashable, Error] = dataclasses.field(default_factory=_errors)
    incoming: dict[Hashable, Error] = dataclasses.field(default_factory=_errors)
    outgoing: dict[Hashable, Error] = dataclasses.field(default_factory=_errors)
    overflows: int = 0
    flushed: int = 0


class Site(NamedTuple):
    """An instruction as one chain of calls reaches it."""

    place: Place
    line: str
    alone: Group
    group: Group


@dataclasses.dataclass(eq=False)
class _Shadow:
    """An array, and what it would be with less rounding: the same object if that is no other."""

    rounded: Array
    truth: Array  # in f64 from the module's arguments on
    local: Array  # in f64 from its group's inputs on
    unrounded: Array  # before it was last rounded; of an integer, without its decider's rounding
    group: Group | None = None
    origin: tuple[Group, int] | None = None  # the instruction that made it, and which array it is
    decider: Site | None = None  # of an integer: where it was made from floats
    cancelled: bool = False  # whether `truth` is zero, as a sum of terms that are not
    has_left: bool = False

    @functools.cached_property
    def norms(self) -> _Norms:
        """Of `rounded` against `truth`."""
        is_exact = self.origin is None or not _is_inexact(self.rounded)
        return (0.0, 0.0) if is_exact else error_norms(self.rounded, self.truth)


class ErrorTracker(Shadower):
    def __init__(
        self, module: Module, by: str, options: RunOptions, on_step: Callable[[Place], object]
    ) -> None:
        super().__init__(module)
        self._by, self._exact, self._on_step = by, ExactFunctions(options), on_step
        self._attribution = Attribution(module)
        self._writer = functools.cache(lambda update: build_kernel(update, NotImplemented)[0])
        self._marker = functools.cache(lambda edge: Marker(module, edge, self.devices))
        self._groups: dict[Hashable, Group] = {}
        self.sites: dict[tuple[Instruction, Callers], Site] = {}

    def finish(self) -> list[bool]:
        """Says of each array of the result whether its true value cancels to zero."""
        for each in _shadows(self.results):
            _leave_group(each)
            if each.decider:
                _charge(each.decider, None, each, each.rounded, each.unrounded)
        return [each.cancelled for each in _shadows(self.results)]

    def given(self, value: Value) -> Shadowed:
        return map_arrays(lambda array: _Shadow(array, array, array, array), value)

    def computed(
        self, chain: Sequence[Instruction], callers: Callers, operands: list[Shadowed], value: Value
    ) -> Shadowed:
        if _is_stacking(instruction := chain[-1]):
            return self._stacked(instruction, callers, operands)
        inputs = _shadows(tuple(operands))
        op, results = instruction.op, arrays_of(value)
        is_exact = all(
            each.truth is each.local is each.unrounded is each.rounded and not each.decider
            for each in inputs
        )
        types = {each.rounded.dtype for each in inputs}
        is_edge = is_entrance(instruction) or is_exit(instruction)
        moves = (is_edge or op.moves is not None) and all(each.dtype in types for each in results)
        if is_exact and (moves or not any(map(_is_inexact, results))):
            return self.given(value)

        site = self._site(instruction, callers)
        group = self._group(site, operands) if moves else site.group
        # Measuring a whole array for each part that a loop reads would take quadratic time.
        is_reading = moves and op.reads_part and inputs[0].group is group
        self._take_in(site, group, inputs[1:] if is_reading else inputs)

        evaluate = _Evaluation(self._function(chain), operands)
        if moves or not any(map(_is_inexact, results)):
            evaluate.know(lambda each: each.rounded, results)
        truths = evaluate(lambda each: each.truth)
        locals_ = results if self._by == "instruction" else evaluate(_local_input(group))
        # A subtraction of near numbers is exact. What it does is to magnify their last rounding.
        refined = evaluate(
            lambda each: each.unrounded if _is_inexact(each.rounded) else each.rounded
        )
        exact = evaluate(lambda each: each.rounded)
        passes_on = moves or op.opcode in ("convert", "reduce-precision")
        decided = evaluate(lambda each: each.unrounded if each.decider else each.rounded)
        # Of several that decided its integers, the first whose rounding changed any.
        deciding = [x for x in inputs if x.decider and x.unrounded is not x.rounded]
        decider = next((x.decider for x in (*deciding, *inputs) if x.decider), None)
        decides = not deciding and any(_is_inexact(each.rounded) for each in inputs)

        made = []
        for at, rounded in enumerate(results):
            variants = (truths[at], locals_[at], (refined if passes_on else exact)[at])
            truth, local, unrounded = (_unless_same(each, rounded) for each in variants)
            shadow = _Shadow(rounded, truth, local, unrounded, group)
            made.append(shadow)
            if not _is_inexact(rounded):
                alone = refined if self._by == "instruction" else locals_
                shadow.unrounded = _unless_same((alone if decides else decided)[at], rounded)
                shadow.decider = site if decides else decider
                continue
            shadow.origin = site.alone, at
            shadow.cancelled = _cancels(shadow, inputs)
            if is_reading:
                site.alone.incoming[at].add(shadow.norms, shadow.cancelled)
            if decider:
                _charge(decider, group, shadow, exact[at], decided[at])
            site.alone.outgoing[shadow.origin].add(shadow.norms, shadow.cancelled)
            if not moves:
                target = (exact if passes_on else refined)[at]
                site.alone.added[shadow.origin].add(error_norms(rounded, target))
                _count_out_of_range(site.alone, rounded, exact[at])
        remaining = iter(made)
        return map_arrays(lambda _: next(remaining), value)

    def _function(self, chain: Sequence[Instruction]) -> Callable[..., Value]:
        """Of the operands as `computed` is given them."""
        first, device = chain[0], self.device
        if is_entrance(first):
            return lambda *operands: self._marker(first).enter(device, operands)
        if is_exit(first) and self._is_exchange(first):
            raise HloError("precision cannot follow one shard_map inside another", **first.locate())
        if is_exit(first):
            return lambda *devices: self._marker(first).leave(devices, None)
        if first.op.collective:
            function = self._exact.on_devices(chain, 1, self.devices)
            return lambda *devices: function(devices)[device]
        return self._exact.of(chain)

    def _stacked(self, update: Instruction, callers: Callers, operands: list[Shadowed]) -> _Shadow:
        """Takes time for the part alone, as the engine does. The shadow gets arrays of its own and
        overwrites them, for which nothing else may hold them."""
        site = self._site(update, callers)
        group = self._group(site, operands)
        whole, part = operands[:2]
        self._take_in(site, group, operands[1:] if whole.group is group else operands)
        origin = (site.alone, 0) if whole.origin or part.origin else None
        if origin:
            site.alone.outgoing[origin].add(part.norms, part.cancelled)
        decider, cancelled = part.decider or whole.decider, part.cancelled or whole.cancelled
        picks = (lambda x: x.rounded, lambda x: x.truth, _local_input(group), lambda x: x.unrounded)
        keys = [tuple(id(pick(each)) for each in operands) for pick in picks]
        variants = {key: list(map(pick, operands)) for key, pick in zip(keys, picks)}
        del whole, part
        operands.clear()
        made = {}
        for key, arrays in variants.items():
            if key != keys[0] and _is_inexact(arrays[0]):
                arrays[0] = widen(arrays[0])
            claim(arrays, 0)
            made[key] = self._writer(update)(*arrays)
        rounded, truth, local, unrounded = (made[key] for key in keys)
        return _Shadow(rounded, truth, local, unrounded, group, origin, decider, cancelled)

    def _group(self, site: Site, operands: list[Shadowed]) -> Group:
        """Of an op that moves values, which compilers do outside any scope."""
        op = site.place.instruction.op
        if op.elementwise:
            return site.group
        moved = operands[op.moves] if op.moves else operands
        owners = {each.group for each in _shadows(tuple(moved))} - {None}
        return (owners.pop() if len(owners) == 1 else None) or site.group

    def _take_in(self, site: Site, group: Group, inputs: list[_Shadow]) -> None:
        self._on_step(site.place)
        for at, each in enumerate(inputs):
            site.alone.incoming[at].add(each.norms, each.cancelled)
            if each.group is not group and self._by != "instruction":
                group.incoming[each.origin].add(each.norms, each.cancelled)
                _leave_group(each)

    def _site(self, instruction: Instruction, callers: Callers) -> Site:
        if (instruction, callers) not in self.sites:
            inner = (*callers[1:], instruction)
            place = Place(instruction, tuple(Call(x, y._owner()) for x, y in zip(callers, inner)))
            scope = scope_of(self._attribution.author(instruction), callers)
            line = self._attribution.line(place)
            alone = group = Group(instruction.name, scope)
            if self._by == "scope":
                group = self._groups.setdefault(scope, Group(str(scope), scope))
            elif self._by == "line":
                group = self._groups.setdefault(line, Group(line))
            self.sites[instruction, callers] = Site(place, line, alone, group)
        return self.sites[instruction, callers]


class _Evaluation:
    """An instruction in f64 on one variant of each operand. Variants often coincide."""

    def __init__(self, function: Callable[..., Value], operands: list[Shadowed]) -> None:
        self._function, self._operands = function, tuple(operands)
        self._known: dict[tuple[int, ...], list[Array]] = {}
        self._wide: dict[int, Array] = {}

    def know(self, pick: Callable[[_Shadow], Array], results: list[Array]) -> None:
        self._known[self._key(pick)] = results

    def __call__(self, pick: Callable[[_Shadow], Array]) -> list[Array]:
        def widened(shadow: Shadowed) -> Array:
            if id(array := pick(shadow)) not in self._wide:
                self._wide[id(array)] = widen(array) if _is_inexact(array) else array
            return self._wide[id(array)]

        if (key := self._key(pick)) not in self._known:
            self._known[key] = arrays_of(self._function(*map_arrays(widened, self._operands)))
        return self._known[key]

    def _key(self, pick: Callable[[_Shadow], Array]) -> tuple[int, ...]:
        return tuple(id(pick(each)) for each in _shadows(self._operands))


def _local_input(group: Group) -> Callable[[_Shadow], Array]:
    def pick(shadow: _Shadow) -> Array:
        if shadow.group is group:
            return shadow.local
        # A scope answers for how it combines the results of the scopes inside it.
        inner, outer = shadow.group and shadow.group.scope, group.scope
        if inner and outer and inner.names[:-1][: len(outer.names)] == outer.names != inner.names:
            return shadow.unrounded
        return shadow.rounded

    return pick


def _is_stacking(instruction: Instruction) -> bool:
    if instruction.opcode != "dynamic-update-slice":
        return False
    shapes = [each.shape for each in (instruction, *instruction.operands[:2])]
    return all(x.is_static and x.element_type is shapes[0].element_type for x in shapes)


def _charge(decider: Site, user: Group | None, result: _Shadow, got: Array, meant: Array) -> None:
    """`meant` is what the result would be if the decider's rounding had changed no integer. Within
    one group, that shows anyway in what leaves it."""
    norms = error_norms(got, meant)
    for group in {decider.alone, decider.group} - {user}:
        group.added[result.origin].add(norms, result.cancelled)
        group.outgoing[result.origin].add(max(norms, result.norms), result.cancelled)


def _leave_group(shadow: _Shadow) -> None:
    group = shadow.group
    if group and shadow.origin and not shadow.has_left and shadow.origin[0] is not group:
        shadow.has_left = True
        group.outgoing[shadow.origin].add(shadow.norms, shadow.cancelled)
        group.added[shadow.origin].add(error_norms(shadow.rounded, shadow.local))


def _cancels(result: _Shadow, inputs: list[_Shadow]) -> bool:
    """An error far above the truth is not enough, since a real loss can be that bad too."""
    error, size = result.norms
    return error > _NOISE * size and any(
        each.cancelled or size < _CANCELLED * norm(widen(each.truth))
        for each in inputs
        if _is_inexact(each.rounded)
    )


def _count_out_of_range(group: Group, rounded: Array, exact: Array) -> None:
    if rounded.shape != exact.shape:
        return
    rounded = widen(rounded.ravel()) if (dtype := rounded.dtype).kind != "f" else rounded.ravel()
    lost = exact.ravel()[~np.isfinite(rounded)]
    group.overflows += int(np.isfinite(lost).sum())
    lost = np.abs(exact.ravel()[rounded == 0])
    group.flushed += int(((lost > 0) & (lost < float(ml_dtypes.finfo(dtype).tiny))).sum())


def _unless_same(variant: Array, rounded: Array) -> Array:
    """Makes an integer that rounding has not changed cost nothing further."""
    is_small = rounded.size < 2 or not _is_inexact(rounded)
    return (
        rounded if is_small and np.array_equal(variant, rounded.astype(variant.dtype)) else variant
    )


def _is_inexact(array: Array) -> bool:
    return shape_of(array).element_type.is_inexact


def _shadows(value: Shadowed) -> list[_Shadow]:
    return [each for each in leaves(value) if isinstance(each, _Shadow)]
