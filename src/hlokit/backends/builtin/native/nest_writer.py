"""Writes one loop nest: a map, a fold or an update."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from hlokit.backends.builtin.native import runtime
from hlokit.backends.builtin.native.evaluation import Evaluator
from hlokit.backends.builtin.native.graph import Form, Node, Reduce
from hlokit.backends.builtin.native.ir_builder import Code, Register, Variable
from hlokit.backends.builtin.native.nests import (
    Level,
    cut_finder,
    cuts_of,
    lanes_for,
    levels_of,
    positions,
    shared_out,
    task_count,
)
from hlokit.backends.builtin.native.offsets import Offset
from hlokit.backends.builtin.native.register_blocks import blocked, moves
from hlokit.ir.graph import post_order

_MOST_ROWS = 8  # of accumulators that share their loads
_LATENCY = 12  # of an addition, in instructions that could have run meanwhile
_CLEARLY_LESS = 0.999  # share of the work, for a later choice of loops to displace an earlier
_TASK_WORK = 1 << 15  # instructions
_LEAST_TASKS = 4  # fewer are done before another thread has woken
_MOST_TASKS = 256  # unless they would be longer than this:
_MOST_TASK_WORK = 1 << 22
_LEAST_TO_TUNE = 1 << 8  # elements


class _Loops(NamedTuple):
    outer: Sequence[Level]  # each position has its own place in the result
    inner: Sequence[Level]  # folded, or within one window of a scatter


class NestWriter:
    """`nodes` are what the nest stores, and `stored` all that any nest does."""

    def __init__(self, nodes: Sequence[Node], stored: Container[Node]) -> None:
        self.nodes = nodes
        self.root = root = nodes[0]
        self.is_loaded: Callable[[Node], bool] = lambda node: node in stored and node not in nodes
        self.is_ordered = root.form is Form.UPDATE and root.detail.combiner is not None
        self._has_products = root.form is Form.REDUCE and root.operands[0].detail == ("product",)
        sources, split = nodes, 1
        if root.form is Form.REDUCE:
            sources, split = root.operands, root.detail.length
        elif root.form is Form.UPDATE:
            sources, split = root.operands[1:], root.detail.window if self.is_ordered else 1
        self.size = sources[0].size
        self.lanes = lanes_for(max(each.type.itemsize for each in sources))
        cuts = frozenset().union(*map(cut_finder(self.is_loaded), sources))
        if root.form is Form.UPDATE:
            cuts |= cuts_of(root.detail.access)
        levels = levels_of(self.size, cuts, split)
        self.loops = _Loops(
            [each for each in levels if each.stride >= split],
            [each for each in levels if each.stride < split],
        )
        self.work = self.size
        self._tune()
        self.tasks = task_count(self.loops.outer)

    def write(
        self, code: Code, pointer: Callable[[Node], Register], task: Register | None = None
    ) -> None:
        self._write(Evaluator(code, self.is_loaded, pointer), self.loops, task)

    def _tune(self) -> None:
        if self.size < _LEAST_TO_TUNE:
            self.loops = self._vectorised()[0]
            return
        if not self._in_register_blocks():
            self._try_each()
        if self.work >= _LEAST_TASKS * _TASK_WORK:
            tasks = max(min(self.work // _TASK_WORK, _MOST_TASKS), self.work // _MOST_TASK_WORK)
            self.loops = self.loops._replace(outer=shared_out(self.loops.outer, tasks))

    def _in_register_blocks(self) -> bool:
        if not self._has_products:
            return False
        products, length = self.root.operands[0], self.root.detail.length
        if outer := blocked(products, self.loops.outer, length, self.lanes):
            self.loops, self.work = self.loops._replace(outer=outer), 2 * self.size // self.lanes
        return bool(outer)

    def _try_each(self) -> None:
        """Chooses the loops by writing each candidate, and counting what it would execute."""
        candidates = self._vectorised()
        self.loops, (self.work, piecemeal) = candidates[0], self._trial(candidates[0])
        innermost = (*self.loops.outer, *self.loops.inner)[-1]
        if piecemeal or innermost.width < self.lanes or self.root.form is Form.REDUCE:
            self._improve(candidates[1:], 1.0)
        if piecemeal and self.root.form is not Form.REDUCE and not self.is_ordered:
            self._follow_lines()
        if self._has_products:
            self._improve(self._unrolled(), 0.8)

    def _improve(self, candidates: Sequence[_Loops], margin: float) -> None:
        bar = self.work * margin
        for loops in candidates:
            if (work := self._trial(loops)[0]) < bar:
                self.loops, self.work, bar = loops, work, work * _CLEARLY_LESS

    def _follow_lines(self) -> None:
        """In a transpose each lane has a cache line of its own. The loop along those goes last."""
        outer, places = list(self.loops.outer), self._trial(self.loops)[1]
        # A counter's depth tells whose it is: the nest's fence is 1, and its first loop 2.
        by_depth = dict(enumerate((level for level in outer if level.rounds > 1), 2))
        for term in (term for place in places if not place.is_scattered for term in place.terms):
            if term.factor == 1 and (level := by_depth.get(term.variable.scope.depth)):
                outer.remove(level)
                self.loops = self.loops._replace(outer=[*outer, level])
                return

    def _trial(self, loops: _Loops) -> tuple[int, list[Offset]]:
        code = Code()
        names = functools.cache(lambda node: code.named(code.fresh(), "ptr"))
        evaluator = Evaluator(code, self.is_loaded, names)
        self._write(evaluator, loops, None)
        return code.executed, evaluator.piecemeal

    def _vectorised(self) -> list[_Loops]:
        """The loops for each axis that may be the lanes', innermost first."""
        outer, inner = self.loops

        def each_of(levels: Sequence[Level]) -> list[list[Level]]:
            return [
                [each.in_lanes(self.lanes) if each is chosen else each for each in levels]
                for chosen in reversed(levels)
            ]

        any_order = self.root.form is not Form.REDUCE or self.root.detail.in_any_order
        choices = [_Loops(outer, levels) for levels in each_of(inner) if any_order]
        choices += [_Loops(levels, inner) for levels in each_of(outer) if not self.is_ordered]
        return choices or [self.loops]

    def _unrolled(self) -> list[_Loops]:
        """Loops that fold several rows at once, which pays where the rows share a load.
        Their loop goes last, so that what they share stays in the cache."""
        outer, inner = self.loops
        return [
            _Loops([*(each for each in outer if each is not level), _in_rows(level)], inner)
            for level in reversed(outer)  # first those whose rows lie closest
            if not level.is_vector
        ]

    def _write(self, evaluator: Evaluator, loops: _Loops, task: Register | None) -> None:
        body = {Form.REDUCE: self._fold, Form.UPDATE: self._update}.get(self.root.form, self._map)
        with evaluator.code.fence():
            for offsets in positions(evaluator.code, loops.outer, task):
                body(evaluator, offsets, loops.inner)

    def _map(self, evaluator: Evaluator, offsets: list[Offset], _: Sequence[Level]) -> None:
        # All loads come first, because a result may take the place of an operand.
        (at,) = offsets
        for node, value in [(node, evaluator.value(node, at)) for node in self.nodes]:
            evaluator.store(node, at, value)

    def _update(self, evaluator: Evaluator, offsets: list[Offset], inner: Sequence[Level]) -> None:
        (corner,), (_, source, *starts) = offsets, self.root.operands
        (access, _, combiner), code = self.root.detail, evaluator.code
        indices = [evaluator.value(each, corner) for each in starts]
        fits = [
            index.cast("sext" if node.type.is_signed else "zext", "i64").test("ule", start.most)
            for index, node, start in zip(indices, starts, access.starts)
            if combiner
        ]
        with code.when(functools.reduce(operator.and_, fits) if fits else None):
            for (within,) in positions(code, inner):
                at = corner.plus(within)
                value = evaluator.value(source, at)
                place = evaluator.walk(access, at, starts, indices)
                if combiner:
                    old = evaluator.load(self.root, place, changing=True)
                    (value,) = evaluator.combine(combiner, (old, value))
                evaluator.store(self.root, place, value)

    def _fold(self, evaluator: Evaluator, rows: list[Offset], inner: Sequence[Level]) -> None:
        how: Reduce = self.root.detail
        code, parts = evaluator.code, self.root.parts
        sources, initials = self.root.operands[: len(parts)], self.root.operands[len(parts) :]
        along = next((each for each in inner if each.is_vector), None)

        def start(row: Offset, lanes: int) -> list[Variable]:
            return [code.variable(evaluator.value(each, row).spread(lanes)) for each in initials]

        # Where the lanes run along the fold, what is left over has narrower totals of its own.
        widths = {along.width, along.size % along.width} - {0} if along else {rows[0].lanes}
        totals = [{lanes: start(row, lanes) for lanes in sorted(widths)} for row in rows]
        for within in self._terms(evaluator, rows, inner):
            for row, own in zip(rows, totals):
                at = row.plus(within)
                variables = own[at.lanes]
                values = self._step(evaluator, [each.get() for each in variables], sources, at)
                for variable, value in zip(variables, values):
                    variable.set(value)
            if self._has_products:  # each step waits for the one before
                code.emit(cost=max(0, _LATENCY - 2 * len(rows)))
        for row, own in zip(rows, totals):
            results = [each.get() for variables in own.values() for each in variables]
            if along:
                results = [_across_lanes(evaluator, how, results)]
            for part, result in zip(parts, results):
                evaluator.store(part, row.divide(code, how.length)[0], result)

    def _terms(
        self, evaluator: Evaluator, rows: Sequence[Offset], inner: Sequence[Level]
    ) -> Iterator[Offset]:
        """Opens the loops of a fold. Those of a product skip what none of the rows needs."""
        code, factors = evaluator.code, self.root.operands[0].operands
        needed = factors[0] if self._has_products and len(factors) == 3 else None
        if needed and any(each.is_vector and moves(needed, each) for each in chain(*self.loops)):
            needed = None
        tested = max((n for n, x in enumerate(inner, 1) if needed and moves(needed, x)), default=0)
        for (stretch,) in positions(code, inner[:tested]):
            flags = [evaluator.value(needed, row.plus(stretch)) for row in rows] if needed else []
            with code.when(functools.reduce(operator.or_, flags) if flags else None):
                for (within,) in positions(code, inner[tested:]):
                    yield stretch.plus(within)

    def _step(
        self, evaluator: Evaluator, totals: list[Register], sources: Sequence[Node], at: Offset
    ) -> list[Register]:
        if self._has_products and sources[0].type.is_float:
            left, right = (evaluator.value(each, at) for each in sources[0].operands[-2:])
            return [left.intrinsic("fmuladd", right, totals[0])]
        values = [evaluator.value(each, at) for each in sources]
        return evaluator.combine(self.root.detail.combiner, [*totals, *values])


def signature_of(nodes: Sequence[Node], stored: Container[Node]) -> tuple[list[Node], Hashable]:
    """The nodes that a nest involves, and a key that is equal where the code would be. The
    layers of a model repeat their nests."""

    def is_computed(node: Node) -> bool:
        return node in nodes or node not in stored or node.is_immediate

    involved = post_order(nodes, lambda node: node.operands if is_computed(node) else ())
    numbers = {node: at for at, node in enumerate(involved)}
    described = tuple(
        (node.type, node.size, node.form, node.detail, *map(numbers.get, node.operands))
        if is_computed(node)
        else (node.type, node.size)
        for node in involved
    )
    return [*involved, *nodes[0].parts], (described, *map(numbers.get, nodes))


def _in_rows(level: Level) -> Level:
    """As many as fit, or slightly fewer if those leave none over."""
    most = min(_MOST_ROWS, runtime.accumulators())
    exact = (rows for rows in range(most, most - 3, -1) if level.size % rows == 0)
    return level._replace(width=next(exact, min(level.size, most)))


def _across_lanes(evaluator: Evaluator, how: Reduce, vectors: list[Register]) -> Register:
    scalars = []
    for vector in vectors:
        while (lanes := vector.lanes) > 1:
            if lanes % 2:
                scalars.append(vector.shuffle([lanes - 1]))
            halves = (vector.shuffle(range(at, at + lanes // 2)) for at in (0, lanes // 2))
            (vector,) = evaluator.combine(how.combiner, halves)
        scalars.append(vector)
    return functools.reduce(lambda x, y: evaluator.combine(how.combiner, (x, y))[0], scalars)
