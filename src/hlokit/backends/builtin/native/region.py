"""A region: instructions of one computation that run as one native function."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from hlokit.backends.builtin.device import Device
from hlokit.backends.builtin.machine import failure
from hlokit.backends.builtin.native import payoff, runtime
from hlokit.backends.builtin.native.buffers import MOST_ON_STACK
from hlokit.backends.builtin.native.fusion import Schedule
from hlokit.backends.builtin.native.graph import Block, Form
from hlokit.backends.builtin.native.lowering import Lowering
from hlokit.backends.builtin.native.partition import Expansions, Outline
from hlokit.backends.builtin.native.region_writer import RegionWriter
from hlokit.backends.builtin.native.values import from_memory, in_memory, memory_of
from hlokit.backends.builtin.ownership import claim
from hlokit.backends.builtin.scheduler import Running
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value, build_value, leaves
from hlokit.kernels.blas import blas_threads
from hlokit.kernels.blocks import CHECKPOINT, thread_count


class Region:
    """Holds nothing of any one call. `spare` is scratch memory that no call is using.

    With `trips`, which tells how long each loop runs, it may be called only once. Then LLVM does
    not optimize it until that would pay.
    """

    def __init__(
        self,
        outline: Outline,
        expansions: Expansions,
        called_back: Container[Instruction],
        spare: list[Array],
        trips: Callable[[Instruction], float] | None = None,
    ) -> None:
        members, inputs, outputs = outline
        self._last = outputs[-1]
        block, lowering = Block(), Lowering(expansions, called_back, trips or (lambda _: math.inf))
        arrays = [leaf for each in inputs for _, leaf in each.shape.leaves()]
        given = block.take(map(memory_of, arrays))
        remaining = iter(given)
        values = {
            each: build_value(each.shape, lambda x: from_memory(next(remaining), x.element_type))
            for each in inputs
        }
        lowering.run(block, members, values)
        block.results = [node for each in outputs for node in in_memory(block, values[each])]
        targets = {each for node in block.nodes for each in node.targets}
        donated = {each for each in given if each in targets and each.nbytes > MOST_ON_STACK}
        with self._checking_deadline():
            compiled = (writer := RegionWriter(block, donated, Schedule(block))).write()
        text, extras, results, self.scratch_bytes, self._calls_blas, work = compiled

        # The instructions that it may yet execute unoptimized.
        self._patience = payoff.patience(text.count("\n"), work) if trips else 0.0
        self._text, self._work = text if self._patience else None, work
        with self._checking_deadline():
            self._function = runtime.compile_region(text, quickly=bool(self._patience))
        self._threads = writer.threads if runtime.shares_out(text) else 1
        self._loops, self._callbacks, self._spare = lowering.loops, lowering.callbacks, spare
        self._given = [(each.element_type.dtype, each.size) for each in arrays]
        self._donated = [at for at, each in enumerate(given) if each in donated]
        self._shape = Shape.tuple_of(each.shape for each in outputs)
        self._is_flat = not any(each.shape.is_tuple for each in outputs)
        self._results = [
            (at, (leaf.dimensions, leaf.element_type.dtype))
            for at, (_, leaf) in zip(results, self._shape.leaves())
        ]
        forms = dict(self._results)
        self._extras = [
            functools.partial(np.frombuffer, node.detail, node.type.dtype)
            if node.form is Form.CONSTANT
            else functools.partial(np.empty, *forms[at])
            for at, node in enumerate(extras, len(given))
        ]

    def run(self, device: Device, box: list[Value]) -> Running:
        """The routine that gives the tuple of the outputs."""
        arrays = list(leaves(tuple(box)))
        box.clear()
        try:
            self._prepare(arrays)
            scratch = self._scratch()
        except MemoryError as error:
            raise failure(self._last, error) from error
        pool = runtime.pool(min(thread_count(), self._threads)) if self._threads > 1 else None
        if self._patience <= 0 and (text := self._text):
            with self._checking_deadline():
                self._function, self._text = runtime.compile_region(text, quickly=False), None
        # On matrices this small its threads gain nothing, and they keep spinning against ours.
        with blas_threads(1) if self._calls_blas else nullcontext():
            self._function((*arrays, scratch), self._polling(device, scratch), pool)
        self._patience -= self._work
        self._spare.append(scratch)
        device.native_loops = ()
        results = (
            arrays[at]
            if (arrays[at].shape, arrays[at].dtype) == form
            else arrays[at].reshape(-1).view(form[1]).reshape(form[0])
            for at, form in self._results
        )
        return (
            tuple(results) if self._is_flat else build_value(self._shape, lambda _: next(results))
        )
        yield

    def _prepare(self, arrays: list[Array]) -> None:
        for at, (dtype, size) in enumerate(self._given):
            arrays[at] = np.asarray(arrays[at], dtype, order="C")
            if arrays[at].size != size:  # the code trusts this
                raise failure(self._last, ValueError(f"an operand is not of {size} elements"))
        for at in self._donated:
            claim(arrays, at)
        arrays += [make() for make in self._extras]

    def _scratch(self) -> Array:
        try:
            scratch = self._spare.pop()
        except IndexError:  # another thread may take the last between a test and the pop
            return np.empty(self.scratch_bytes, np.uint8)
        fits = scratch.size >= self.scratch_bytes
        return scratch if fits else np.empty(self.scratch_bytes, np.uint8)

    def _polling(self, device: Device, scratch: Array) -> Callable[[], None]:
        """What the code calls now and then, and for each callback."""
        if not self._callbacks:
            return lambda: self._poll(device, scratch)
        request = runtime.request_in(scratch)
        # Within one call of the region, the arrays of a callback stay where they are.
        bound = functools.cache(lambda number: self._callbacks[number - 1].bound(request[1]))

        def poll() -> None:
            if number := request[0]:
                request[0] = 0
                bound(number)()
            if not number or device.run.deadline is not None:
                self._poll(device, scratch)

        return poll

    def _poll(self, device: Device, scratch: Array) -> None:
        device.native_loops = [(self._loops[at], n) for at, n in runtime.running_loops(scratch)]
        device.check_deadline(self._last)

    @contextmanager
    def _checking_deadline(self) -> Iterator[None]:
        before = runtime.CHECKPOINT.set(functools.partial(CHECKPOINT.get(), self._last))
        try:
            yield
        finally:
            runtime.CHECKPOINT.reset(before)
