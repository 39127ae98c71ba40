"""Results that depend on memory which a Pallas kernel never wrote.

A kernel may well read such memory and mask it away, or its caller may. So the module is run twice
more, with other values in that memory, and only what then differs in its result counts.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hlokit.analysis.interpreted import interpreted_kernel
from hlokit.analysis.place import Place
from hlokit.backends.builtin.backend import BuiltinBackend
from hlokit.backends.interface import DevicesExecutable, Observer, RunOptions
from hlokit.custom_calls.functions import supplied_targets
from hlokit.custom_calls.kernel_names import kernel_name, supplied_as
from hlokit.custom_calls.mosaic.checks import SUSPECTS
from hlokit.custom_calls.mosaic.kernel import read_kernel
from hlokit.custom_calls.mosaic.refs import FILL, filling
from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError, HloWarning
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Array, Value
from hlokit.ops.builder import Builder
from hlokit.replay.comparison import arrays_of, same
from hlokit.reports import Finding
from hlokit.units import counted

RULE = "unwritten-memory"
_FILLS = (0x47, 0xC4)  # in each byte: as f32 about 50,000 and -1,500, so that both ends show
_MOST_BLOCKS = 6

Arguments = Sequence[Sequence[Value]]  # of each device


class _Kernel(NamedTuple):
    name: str
    calls: list[Instruction]  # custom calls, or the loops of `interpret=True`


class UnwrittenMemory:
    """Of the kernels in a verified module."""

    def __init__(
        self, module: Module, options: RunOptions, replicas: int = 1, partitions: int = 1
    ) -> None:
        self._module, self._devices = module, (replicas, partitions)
        self._report = options.on_finding
        self._options = dataclasses.replace(options, observer=None, outfeed=None, on_finding=None)
        supplied = supplied_targets(options.custom_calls)
        calls: dict[str, list[Instruction]] = {}
        for each in module.instructions():
            if target_of(each).users_code and not supplied_as(each, supplied):
                calls.setdefault(kernel_name(each) or each.name, []).append(each)
            elif found := interpreted_kernel(each):
                calls.setdefault(found.name, []).append(each)
        can_repeat = options.infeed is None or isinstance(options.infeed, Sequence)
        self._kernels = [_Kernel(*each) for each in calls.items() if can_repeat]

    def reporting(self, executable: DevicesExecutable) -> DevicesExecutable:
        """It checks the first call in which a kernel seems to have used such memory."""
        if not (self._kernels and (report := self._report)):
            return executable
        is_checked = False

        def call(arguments: Arguments) -> list[Value]:
            nonlocal is_checked
            token = SUSPECTS.set(suspects := set[str]())
            try:
                results = executable(arguments)
            finally:
                SUSPECTS.reset(token)
            if not is_checked and (kernels := self._suspected(suspects, results)):
                is_checked = True
                for finding in self._findings(kernels, arguments, arrays_of(results)):
                    report(finding)
            return results

        return call

    def elements(self, arguments: Arguments, results: Sequence[Array]) -> list[Array]:
        """For each array of the devices' results, the elements that are shown to hold no answer."""
        if self._kernels:
            with contextlib.suppress(HloError):
                return self._changed(self._kernels, arguments, results)
        return [np.zeros(each.shape, bool) for each in results]

    def _suspected(self, names: set[str], results: list[Value]) -> list[_Kernel]:
        has_fill = functools.cache(lambda: any(map(_has_interpreter_s_fill, arrays_of(results))))
        return [
            each
            for each in self._kernels
            if each.name in names or (each.calls[0].opcode == "while" and has_fill())
        ]

    def _findings(
        self, kernels: list[_Kernel], arguments: Arguments, results: Sequence[Array]
    ) -> Iterator[Finding]:
        try:
            if not any(each.any() for each in self._changed(kernels, arguments, results)):
                return
        except HloError:
            pass  # the kernel to blame is found below
        for kernel in kernels:
            seen = [_Outputs(), _Outputs()]
            try:
                masks = self._changed([kernel], arguments, results, seen)
            except HloError as error:
                note = f"With other values in that memory, the run fails: {error.message}"
                yield _finding(kernel, kernel.calls[0], "", note)
                continue
            if count := sum(map(np.count_nonzero, masks)):
                at, blocks = next(_differences(*seen), (0, ""))
                note = (
                    f"No answer is held by {counted(count, 'element')}, which verdicts leave out."
                )
                yield _finding(kernel, kernel.calls[at], blocks, note)

    def _changed(
        self,
        kernels: list[_Kernel],
        arguments: Arguments,
        results: Sequence[Array],
        observers: Sequence[_Outputs | None] = (None, None),
    ) -> list[Array]:
        first, second = (
            self._run(kernels, arguments, fill, observer)
            for fill, observer in zip(_FILLS, observers)
        )
        return [
            np.asarray(~same(x, y) | (_is_finite(usual) & ~_is_finite(x)))
            for x, y, usual in zip(first, second, results)
        ]

    def _run(
        self, kernels: list[_Kernel], arguments: Arguments, fill: int, observer: _Outputs | None
    ) -> list[Array]:
        """In NumPy, because when a loop is compiled depends on the clock, and its rounding too."""
        copy = self._module.clone()
        twins = dict(zip(self._module.instructions(), copy.instructions()))
        calls = [twins[each] for kernel in kernels for each in kernel.calls]
        if observer:
            observer.follow(calls)
        for each in calls:
            _refill(each, fill)
        backend = BuiltinBackend(tier="numpy")
        options = dataclasses.replace(self._options, observer=observer)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HloWarning)  # the first run has given them
            return arrays_of(backend.compile_devices(copy, options, *self._devices)(arguments))


class _Outputs(Observer):
    """What some calls of a kernel gave, each with its number among them."""

    needs_operands = False

    def __init__(self) -> None:
        self.blocks: dict[Instruction, dict[int, tuple[int, ...]]] = {}
        self.seen: list[tuple[int, list[tuple[Array, tuple[int, ...]]]]] = []

    def follow(self, calls: Sequence[Instruction]) -> None:
        self.blocks = {each: _output_blocks(each) for each in calls}

    def wants(self, instruction: Instruction) -> bool:
        return instruction in self.blocks

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        arrays = arrays_of(result)
        outputs = [(arrays[at], block) for at, block in self.blocks[instruction].items()]
        self.seen.append((list(self.blocks).index(instruction), outputs))


def _output_blocks(call: Instruction) -> dict[int, tuple[int, ...]]:
    """The sizes of each output's blocks, by its place in the call's result."""
    if found := interpreted_kernel(call):
        read = (each for each in call.users if each.users or each is call._owner().root)
        parts = sorted(each["index"] for each in read if each.opcode == "get-tuple-element")
        return {at: found.block_of(at) for at in parts}
    kernel = read_kernel(call["backend_config"])
    outputs = kernel.windows[len(call.operands) - kernel.first_input :]
    return {at: () if x.padding else x.ref.type.dimensions for at, x in enumerate(outputs)}


def _refill(call: Instruction, fill: int) -> None:
    if found := interpreted_kernel(call):
        for user, at in found.fills:
            element = user.operands[at].shape.element_type
            user.replace_operand(at, Builder(call._owner()).constant(filling(element, fill)))
    else:
        call["frontend_attributes"] = {**dict(call["frontend_attributes"]), FILL: str(fill)}


def _differences(first: _Outputs, second: _Outputs) -> Iterator[tuple[int, str]]:
    for (number, ours), (_, theirs) in zip(first.seen, second.seen):
        for at, ((x, block), (y, _)) in enumerate(zip(ours, theirs)):
            if (mask := ~same(x, y)).any():
                yield number, f"{_extent(mask, block)} of its output {at}"


def _extent(mask: Array, block: tuple[int, ...]) -> str:
    places = np.argwhere(mask)
    if len(block) != mask.ndim or block == mask.shape or not mask.ndim:
        ranges = ", ".join(f"{low}:{high + 1}" for low, high in zip(places.min(0), places.max(0)))
        return "all" if mask.all() else f"elements in [{ranges}]"
    touched, counts = np.unique(places // block, axis=0, return_counts=True)
    sizes = (np.minimum((touched + 1) * block, mask.shape) - touched * block).prod(axis=1)
    names = [f"({', '.join(map(str, each))})" for each in touched[:_MOST_BLOCKS]]
    if len(touched) > _MOST_BLOCKS:
        names.append(f"{len(touched) - _MOST_BLOCKS} more")
    listed = f"blocks {', '.join(names[:-1])} and {names[-1]}" if names[1:] else f"block {names[0]}"
    return listed if (counts == sizes).all() else f"parts of {listed}"


def _finding(kernel: _Kernel, call: Instruction, blocks: str, note: str) -> Finding:
    message = f"memory that kernel '{kernel.name}' never wrote reaches the result"
    return Finding(RULE, f"{message}, in {blocks}" if blocks else message, Place(call), [note])


def _is_finite(x: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.ones(x.shape, bool) if x.dtype.kind in "biu" else np.asarray(np.isfinite(x))


def _has_interpreter_s_fill(x: Array) -> bool:
    return bool((x == np.iinfo(x.dtype).min if x.dtype.kind == "i" else x != x).any())
