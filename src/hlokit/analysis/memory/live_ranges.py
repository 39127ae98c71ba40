"""One schedule for a whole module, and the steps of it at which each array is alive.

A call, a loop or a branch takes its place in the schedule after the steps of its computations.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from hlokit.analysis.async_fusions import is_marker
from hlokit.analysis.dataflow import Position, leaves_of, same_memory
from hlokit.analysis.liveness import NO_PARTS, Liveness, Parts, Value, usage
from hlokit.analysis.memory.in_place import must_overwrite
from hlokit.analysis.sharding.manual import sharing_devices
from hlokit.analysis.sharding.partitioning import is_entrance
from hlokit.custom_calls.targets import forwards
from hlokit.ir.calls import operands_for
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.gaps import incomplete
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape, ShapeIndex

_Walk = Iterator[tuple[Computation, Sequence[Parts]]]  # yields each call that it needs made


def _source(instruction: Instruction, index: ShapeIndex) -> Position | None:
    try:
        if forwards(instruction):
            return instruction.operands[0], index
        if is_entrance(instruction):
            return instruction.operands[index[0] if index else 0], ()  # of which it is the shards
        source = same_memory(instruction, index)
    except LookupError:
        return None
    return source if source and source[1] in leaves_of(source[0].shape) else None


class LiveRanges(Liveness):
    """It needs no valid module: where shapes disagree, an instruction gets arrays of its own."""

    def __init__(self, module: Module) -> None:
        super().__init__(_source)
        self.callers: dict[Computation, Instruction] = {}  # whose steps the schedule has
        self.repeated: set[Instruction] = set()  # the later callers, which are one step each
        self._incomplete, self._devices = incomplete(module), sharing_devices(module)
        self._is_scheduled = module["is_scheduled"]
        self._unchanged: dict[Value, Value] = {}  # a loop's state, to what the loop was given
        self._aliases: list[tuple[Value, Value]] = []  # an earlier and a later one
        self._spans: dict[Computation, tuple[int, int, int, int] | None] = {}
        self._workspaces: dict[Computation, int] = {}
        self._spans[module.entry] = None
        walks = [self._walk(module.entry, None)]
        while walks:
            if call := next(walks[-1], None):
                walks.append(self._walk(*call))
            else:
                walks.pop()
        donations = self._finish(module)
        self.values = [each for each in self.values if each not in self._unchanged]
        self.aliases = self._group(donations)  # lists of values that must lie at one address

    def value(self, instruction: Instruction, index: ShapeIndex) -> Value | None:
        found = self.parts.get(instruction, {}).get(index)
        return found and self._first(found)

    def held(self, instruction: Instruction) -> Iterator[Value]:
        return map(self._first, super().held(instruction))

    def _first(self, value: Value) -> Value:
        while value in self._unchanged:
            value = self._unchanged[value]
        return value

    def _fresh(self, instruction: Instruction) -> Parts:
        leaves = leaves_of(instruction.shape).items()
        return {index: self._new(instruction, index, leaf) for index, leaf in leaves}

    def _walk(self, computation: Computation, arguments: Sequence[Parts] | None) -> _Walk:
        schedule, parts = self.schedule, self.parts
        first_step, first_value = len(schedule), len(self.values)
        for each in computation.instructions:
            op, shape, made = each.op, each.shape, len(self.values)
            if op.opcode == "parameter" and arguments and 0 <= each["number"] < len(arguments):
                self._run(each, arguments[each["number"]])
            elif each in self._incomplete:
                self._run(each, self._fresh(each))
            elif op.free and op.calls:
                yield from self._call(each)
                self._update(each)
                schedule.append(each)
            else:
                may_mark = op.opcode == "custom-call" and not self._is_scheduled
                is_plain = not (op.free or op.starts or shape.tuple_shapes or may_mark)
                self._run(
                    each, {(): self._new(each, (), shape)} if is_plain else self._handed_on(each)
                )
                if op.updates or op.calls:
                    self._update(each)
                    if is_marker(each, "ConcatBitcast"):  # its operands are the parts of its result
                        for value in (v for operand in each._operands for v in self.held(operand)):
                            value.end = max(len(schedule) - 2, value.start)
            if each in self._devices:
                for value in self.values[made:]:
                    value.size *= self._devices[each]
        if len(computation):
            self._need(parts[computation.root].values())
        self._spans[computation] = first_step, len(schedule), first_value, len(self.values)

    def _update(self, instruction: Instruction) -> None:
        for index, (operand, part) in must_overwrite(instruction).items():
            whole = instruction.shape.at(index)
            for inner in leaves_of(whole) if whole else ():
                earlier = self.parts.get(operand, NO_PARTS).get(part + inner)
                if earlier and (later := self.parts[instruction].get(index + inner)):
                    self._aliases.append((earlier, later))
                    later.overwrites = earlier

    def _call(self, caller: Instruction) -> _Walk:
        called, given = caller.called_computations, self._given(caller.operands)
        if not (called and all(called)) or any(each in self._spans for each in called):
            self._call_again(caller, given)
            return
        self._spans.update(dict.fromkeys(called))
        self.callers.update(dict.fromkeys(called, caller))
        if caller.opcode == "while" and len(given) == 1:
            yield from self._loop(caller, given[0])
        elif caller.opcode == "conditional":
            yield from self._branches(caller, given)
        elif len(given) != len(called[0].parameters):  # async work may bind operands later
            self._call_again(caller, given)
        else:
            first = len(self.values)
            yield called[0], given
            result = self._result(called[0])
            if caller.op.starts:
                # Until it is done, async work keeps all its arrays. No shape has such an index.
                known = {(-1, at): each for at, each in enumerate(self.values[first:])}
                result = known | {(1, *index): each for index, each in result.items()}
            self._handed_on(caller, result)

    def _given(self, operands: Sequence[Instruction]) -> list[Parts]:
        return [self.parts.get(each, NO_PARTS) for each in operands]

    def _result(self, computation: Computation) -> Parts:
        return self.parts[computation.root] if len(computation) else {}

    def _loop(self, loop: Instruction, given: Parts) -> _Walk:
        self._need(given.values())
        state = self._fresh(loop)
        for each in dict.fromkeys(loop.called_computations):
            self._need(state.values())
            yield each, [state]
        returned, made = self._result(loop.called_computations[-1]), {}
        for index, inner in state.items():
            before, after = given.get(index), returned.get(index)
            if before and after is inner:
                self._unchanged[inner] = made[index] = before
                before.end = inner.end
                continue
            made[index] = result = self._new(loop, index, inner.shape)
            inner.holds = result.holds = after
            inner.overwrites, result.overwrites = before, after
            chain = [each for each in (before, inner, after, result) if each]
            self._aliases += itertools.pairwise(chain)
        self.parts[loop] = made

    def _branches(self, conditional: Instruction, given: list[Parts]) -> _Walk:
        branches = dict(operands_for(conditional))
        for branch, operands in branches.items():
            yield branch, self._given(operands)
        made = self.parts[conditional] = self._fresh(conditional)
        for held in given:
            self._need(held.values())
        for branch in branches:
            for index, each in self._result(branch).items():
                if result := made.get(index):
                    self._aliases.append((each, result))
                    result.holds = result.overwrites = each

    def _call_again(self, caller: Instruction, given: list[Parts]) -> None:
        """Steps for each call could be exponentially many, so a later call is one step, with one
        array for all that the first call needed. A compiled module has no such calls."""
        self.repeated.add(caller)
        self._handed_on(caller)
        for held in given:
            self._need(held.values())
        if size := max(map(self._workspace, caller.called_computations), default=0):
            self._new(caller, (-1,), Shape.array(ElementType.U8, (size,)))

    def _workspace(self, computation: Computation) -> int:
        if computation not in self._workspaces and (span := self._spans.get(computation)):
            first, last, begin, end = span
            inner = (e for e in self.values[begin:end] if e.end < last and e not in self._unchanged)
            most = max(usage(inner, first, last - first), default=0)
            self._workspaces[computation] = most // self._devices.get(self.callers[computation], 1)
        return self._workspaces.get(computation, 0)

    def _finish(self, module: Module) -> list[tuple[Value, Value]]:
        """Marks arguments and outputs. Gives each donated argument with the output that it is."""
        entry, last = module.entry, len(self.schedule) - 1
        arguments = {
            (each["number"], index): value
            for each in entry.parameters
            for index, value in self.parts[each].items()
        }
        aliases = {a.output_index: (a.number, a.input_index) for a in module["input_output_alias"]}
        donated = {
            index: arguments[given] for index, given in aliases.items() if given in arguments
        }
        for each in arguments.values():
            each.start, each.is_argument, each.is_fixed = 0, True, True
        donors: dict[int, list[Value]] = {}  # which XLA pairs with outputs of their size
        for donor in module["buffer_donor"]:
            if value := arguments.get(tuple(donor)):
                donors.setdefault(value.size, []).append(value)
        donations = []
        for index, output in self._result(entry).items():
            argument = donated.get(index)
            if not argument and donors.get(output.size):
                argument = donors[output.size].pop(0)
            if output is not argument and (
                output.is_argument or output.is_fixed or output.is_output
            ):
                output = self._new(entry.root, index, output.shape)  # a copy that XLA will add
            output.is_output = True
            if argument:
                argument.is_fixed = False
                donations.append((argument, output))
        for each in self.values:
            if each.is_fixed:
                each.start, each.end = 0, last
            elif each.end > last:
                each.start, each.end = min(each.start, last), last
        return donations

    def _group(self, donations: list[tuple[Value, Value]]) -> list[list[Value]]:
        groups: dict[Value, list[Value]] = {}
        overwritten: set[Value] = set()
        pairs = []
        for earlier, later in self._aliases:
            earlier, later = self._first(earlier), self._first(later)
            # Before scheduling, XLA has yet to copy what is overwritten and still needed.
            needs_copy = earlier.end > later.start or earlier in overwritten
            if not (earlier.is_fixed or later.is_fixed) and (self._is_scheduled or not needs_copy):
                overwritten.add(earlier)
                pairs.append((earlier, later))
        for pair in (*pairs, *donations):
            small, large = sorted((groups.setdefault(each, [each]) for each in pair), key=len)
            if small is not large:
                large += small
                groups.update(dict.fromkeys(small, large))
        return list({id(each): each for each in groups.values()}.values())
