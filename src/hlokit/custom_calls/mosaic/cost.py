"""What one call of a kernel computes and moves, counted from its code.

Its integer scalars are worked out for all grid points and loop steps at once. That tells which
branches run, how long loops are and when a block moves, unless those depend on the arguments.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hlokit.custom_calls.mosaic.code import Block, Operation, Value
from hlokit.custom_calls.mosaic.constants import value_of
from hlokit.custom_calls.mosaic.dialects.arithmetic import OPCODES
from hlokit.custom_calls.mosaic.dialects.products import product_flops
from hlokit.custom_calls.mosaic.kernel import Kernel, Window, read_kernel
from hlokit.custom_calls.mosaic.printing import predicate_of
from hlokit.custom_calls.targets import Arithmetic
from hlokit.ir.calls import operands_of
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array
from hlokit.ops import OPS

_MOST_POINTS = 1 << 21
_FREE = ("arith.constant", "arith.bitcast")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "remainder": np.fmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "abs": np.abs,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "arith.select": np.where,
    "shift-left": np.left_shift,
    "shift-right-arithmetic": np.right_shift,
    "divide": lambda x, y: (x - np.fmod(x, y)) // y,
    **dict.fromkeys(("arith.extui", "arith.extsi", "arith.index_cast"), np.asarray),
    "tpu.assume_multiple": np.asarray,
}
# Products, other FLOPs, transcendentals and bytes.
_Tally = Any
_PRODUCTS, _OTHERS, _TRANSCENDENTALS, _BYTES = range(4)


class _Points(NamedTuple):
    """The times that some code runs. A known scalar is one number, or one for each time."""

    times: int
    known: dict[Value, Array]

    def at(self, chosen: Array) -> _Points:
        known = {key: x[chosen] if x.ndim else x for key, x in self.known.items()}
        return _Points(len(chosen), known)


def arithmetic_of(call: Instruction) -> Arithmetic:
    counter = _Counter(call)
    if (stated := counter.estimate(_PRODUCTS, _OTHERS, _TRANSCENDENTALS)) is not None:
        return Arithmetic(int(stated.get("flops", 0)), 0, int(stated.get("transcendentals", 0)))
    return Arithmetic(*map(int, counter.total[:_BYTES]))


def certain_products(call: Instruction) -> int:
    """Their FLOPs, or none where the data decides how many there are."""
    counter = _Counter(call)
    is_unsure = counter._is_open[_PRODUCTS] or counter._is_bound[_PRODUCTS]
    return 0 if is_unsure else int(counter.total[_PRODUCTS])


def bytes_of(call: Instruction) -> int:
    """To and from the chip's main memory."""
    counter = _Counter(call)
    if (stated := counter.estimate(_BYTES)) is not None:
        return int(stated.get("bytes_accessed", 0))
    return int(counter.total[_BYTES])


class _Counter:
    def __init__(self, call: Instruction) -> None:
        self._kernel: Kernel = read_kernel(call["backend_config"])
        kernel = self._kernel
        self._is_bound = np.zeros(4, bool)  # the count is only the most that it can be
        self._is_open = np.zeros(4, bool)  # it is not even that
        given = map(_constant, call.operands)
        bounds: list[Any] = [next(given) if each < 0 else each for each in kernel.grid]
        self._tables = {ref: x for ref, x in zip(kernel.scalars, given) if x is not None}
        if any(each is None for each in bounds):
            self._is_open[:], self.total = True, _tally()
            return
        self._grid = [max(int(np.sum(each)), 0) for each in bounds]
        count, known = math.prod(self._grid), {}
        if 0 < count <= _MOST_POINTS:
            known = dict(zip(kernel.indices, np.indices(self._grid).reshape(-1, count)))
        self.total = _tally(_BYTES, sum(each.type.byte_size for each in kernel.scalars))
        with np.errstate(all="ignore"):
            for window in kernel.windows:
                self.total += self._moves(window, _Points(count, known))
            self.total += self._block(kernel.function.regions[0], _Points(count, dict(known)))

    def estimate(self, *figures: int) -> Any:
        """The author's own, where the code cannot tell these figures."""
        is_open, is_bound = (each[list(figures)].any() for each in (self._is_open, self._is_bound))
        stated = self._kernel.settings.get("cost_estimate")
        if is_open and stated is None:
            raise NotImplementedError("how long it runs depends on its arguments")
        return stated if is_open or is_bound else None

    def _moves(self, window: Window, points: _Points) -> _Tally:
        type_, kernel = window.ref.type, self._kernel
        if type_.is_far or type_.is_semaphore:
            return _tally()
        moves = min(points.times, 1)
        if window.index_map is not None and points.times > 1:
            body = window.index_map.regions[0]
            pairs = list(zip([*kernel.indices, *kernel.scalars], body.arguments))
            known = {own: points.known[each] for each, own in pairs if each in points.known}
            self._tables |= {own: self._tables[x] for x, own in pairs if x in self._tables}
            self._block(body, _Points(points.times, known))
            index = [known.get(each) for each in body.operations[-1].operands]
            changes = [np.diff(each) != 0 for each in index if each is not None and each.ndim]
            moves += int(np.any(changes, axis=0).sum()) if changes else 0
            if any(each is None for each in index):
                self._is_bound[_BYTES], moves = True, points.times
        return _tally(_BYTES, moves * type_.byte_size)

    def _block(self, block: Block, points: _Points) -> _Tally:
        total = _tally()
        for op in block.operations if points.times else ():
            if op.name == "scf.if":
                total += self._branches(op, points)
            elif op.name in ("scf.for", "scf.while"):
                total += self._loop(op, points)
            elif op.regions:
                total += self._block(op.regions[0], points)
            elif op.name == "tpu.enqueue_dma":
                total += self._copy(op, points)
            elif (scalar := self._scalar(op, points)) is not None:
                points.known[op.results[0]] = np.asarray(scalar, np.int64)
            else:
                total += points.times * _work(op)
        return total

    def _branches(self, op: Operation, points: _Points) -> _Tally:
        condition = points.known.get(op.operands[0])
        if condition is None:
            first, second = (self._block(each, points) for each in op.regions)
            self._is_bound |= first != second
            return np.maximum(first, second)
        if not condition.ndim:
            return self._block(op.regions[0 if condition else 1], points)
        sides = (np.flatnonzero(condition), np.flatnonzero(condition == 0))
        return sum(self._block(each, points.at(side)) for each, side in zip(op.regions, sides))

    def _loop(self, op: Operation, points: _Points) -> _Tally:
        span = [points.known.get(each) for each in op.operands[:3]] if op.name == "scf.for" else []
        known = [each for each in span if each is not None]
        if len(known) < 3:
            once: _Tally = sum(self._block(each, points) for each in op.regions)
            self._is_open |= once != 0
            return once
        start, stop, step = known
        body, trips = op.regions[0], np.maximum(-((start - stop) // step), 0)
        total = int(trips.sum()) * (1 if trips.ndim else points.times)
        if total > _MOST_POINTS or not total:
            return self._block(
                body, _Points(total, {k: x for k, x in points.known.items() if not x.ndim})
            )
        trips = np.broadcast_to(trips, points.times)
        outer = np.repeat(np.arange(points.times), trips)
        inside = points.at(outer)
        number = np.arange(total) - (np.cumsum(trips) - trips)[outer]
        start, _, step = (inside.known[each] for each in op.operands[:3])
        inside.known[body.arguments[0]] = start + number * step
        return self._block(body, inside)

    def _copy(self, op: Operation, points: _Points) -> _Tally:
        (source,), _, (target,), *_ = op.groups(op.operands)
        sides = sum(each.type.is_far for each in (source, target))
        if min(source.type.dimensions, default=0) < 0:
            self._is_open[_BYTES] |= bool(sides)
            return _tally()
        return _tally(_BYTES, sides * points.times * source.type.byte_size)

    def _scalar(self, op: Operation, points: _Points) -> Any:
        """None unless it gives one integer, which is known."""
        if len(op.results) != 1 or op.type.dimensions or op.type.element.is_inexact:
            return None
        if op.name == "arith.constant":
            return value_of(op)
        if op.name == "tpu.iteration_bound":
            return self._grid[op["dim"]]
        operands: Sequence[Any] = [points.known.get(each) for each in op.operands]
        if op.name == "memref.load" and op.operands[0] in self._tables:
            if any(each is None for each in operands[1:]):
                return None
            table = self._tables[op.operands[0]].reshape(op.operands[0].type.dimensions)
            return table.flat[np.ravel_multi_index(operands[1:], table.shape, mode="clip")]
        if any(each is None for each in operands):
            return None
        if op.name == "arith.cmpi":
            return getattr(operator, predicate_of(op)[-2:])(*operands)
        function = _FUNCTIONS.get(OPCODES.get(op.name, op.name))
        return function(*operands) if function else None


def _tally(figure: int = 0, count: int = 0) -> _Tally:
    tally = np.zeros(4, object)  # Python's integers do not overflow
    tally[figure] = count
    return tally


def _work(op: Operation) -> _Tally:
    """Of one run, as its HLO would be counted. Scalars are left out."""
    if flops := product_flops(op):
        return _tally(_PRODUCTS, flops)
    if op.name in ("vector.multi_reduction", "tpu.reduce_index"):
        return _tally(_OTHERS, op.operands[0].type.size)
    is_elementwise = op.name.startswith(("arith.", "math.")) or op.name in OPCODES
    if not (is_elementwise or op.name == "tpu.reciprocal") or op.name in _FREE:
        return _tally()
    opcode = OPCODES.get(op.name, "power" if op.name.startswith("math.") else "add")
    figure = _TRANSCENDENTALS if OPS[opcode].transcendental else _OTHERS
    return _tally(figure, op.type.size if op.type.dimensions else 0)


def _constant(x: Instruction) -> Array | None:
    """Such as the mask of splash attention, which may come in through calls."""
    while x.opcode in ("parameter", "copy") and (module := x.module):
        if x.opcode == "copy":
            x = x.operands[0]
            continue
        callers = module.call_graph()[x._owner()]
        if len(callers) != 1 or callers[0].opcode != "call":
            return None
        (x,) = operands_of(callers[0], x)
    is_given = x.opcode == "constant" and x.shape.is_array and not x["literal"].is_elided
    return x["literal"].value if is_given else None
