"""Writes a region's LLVM module: its nests in order, its loops and branches, and its memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from hlokit.backends.builtin.native import elements, runtime
from hlokit.backends.builtin.native.buffers import MOST_ON_STACK, Buffer
from hlokit.backends.builtin.native.evaluation import Evaluator
from hlokit.backends.builtin.native.fusion import Nest, Schedule
from hlokit.backends.builtin.native.graph import Block, Call, Form, Node
from hlokit.backends.builtin.native.ir_builder import Code, Register
from hlokit.backends.builtin.native.nest_writer import NestWriter, signature_of
from hlokit.backends.builtin.native.offsets import Offset
from hlokit.backends.builtin.native.parts import Parts
from hlokit.ir.element_type import ElementType
from hlokit.kernels.blocks import core_count

_MOST_INLINE = 256  # elements: a larger nest is a function, which equal nests share
_REGISTERS = 64
_COPY_PIECE = 1 << 17  # bytes that one task copies


class Compiled(NamedTuple):
    """The function's arrays are the block's given nodes, then `extras`, then scratch memory."""

    text: str
    extras: list[Node]  # large constants, and blanks for results
    results: list[int]  # the array that each result is
    scratch_bytes: int
    calls_blas: bool
    work: float  # instructions in a call, roughly


class _Function(NamedTuple):
    name: str
    tasks: int
    work: int
    in_order: bool = False


class RegionWriter:
    """`donated` are the given nodes that may be overwritten."""

    polls = True

    def __init__(self, block: Block, donated: Container[Node], schedule: Schedule) -> None:
        self.block = block
        self.donated = donated
        self.schedule = schedule
        self.code = Code()
        self.parts = Parts(self.code, lambda: self.clock)
        self.buffers: dict[Node, Buffer] = {}
        self.made: list[Buffer] = []
        self.in_registers: set[Buffer] = set()  # the state of loops, where LLVM may put it there
        self.arrays = list(block.given)
        self.functions: dict[str, str] = {}  # from each text to its name
        # For each nest's signature, its function and which of its nodes that is given.
        self.known: dict[Hashable, tuple[_Function, list[int]]] = {}
        self.globals: list[str] = []
        self.clock = 0
        self.work = 0  # instructions that what has been written executes, counting loops once
        self.repeated = 0.0  # and those that the further trips of its loops do
        self.depth = 0  # of loops
        self.most_pointers = 2
        self.calls_blas = False
        self.threads = core_count()  # that tasks have room for

    def write(self) -> Compiled:
        for at, node in enumerate(self.block.given):
            self.buffers[node] = self._new(node, f"%array{at}", is_ours=node in self.donated)
        self._run(self.block, self.donated)
        numbers: dict[Node, int] = {}
        for node in self.parts.cutting_between(dict.fromkeys(self.block.results)):
            buffer, blank = self._buffer(node), self.block.blank(node.type, node.size)
            if buffer.place is None and buffer not in self.in_registers:
                buffer.place = self._array(blank)
            elif not (buffer.place or "").startswith("%array"):
                self._copy(buffer, buffer := self._new(node, self._array(blank)))
            assert buffer.place is not None
            numbers[node] = int(buffer.place.removeprefix("%array"))
        (*parts, last), scratch_bytes = self.parts.bodies(self.made, self.most_pointers)
        main = [*map(runtime.part, parts, range(len(parts))), runtime.entry(last, len(self.arrays))]
        nests = (f"define internal void {name}{text}" for text, name in self.functions.items())
        text = "\n".join(
            (elements.DECLARATIONS, runtime.DECLARATIONS, *self.globals, *nests, *main)
        )
        results = [numbers[node] for node in self.block.results]
        return Compiled(
            text,
            self.arrays[len(self.block.given) :],
            results,
            scratch_bytes,
            self.calls_blas,
            self.work + self.repeated,
        )

    def _array(self, node: Node) -> str:
        self.arrays.append(node)
        return f"%array{len(self.arrays) - 1}"

    def _new(self, node: Node, place: str | None = None, *, is_ours: bool = True) -> Buffer:
        pointer = self.code.named(self.code.fresh("%buffer"), "ptr")
        self.made.append(buffer := Buffer(pointer, node.nbytes, self.clock, is_ours=is_ours))
        buffer.place = place
        return buffer

    def _buffer(self, node: Node) -> Buffer:
        """Where a stored node is, which counts as a use."""
        if node.form is Form.BLANK:
            return self._new(node)
        if node not in self.buffers:
            self.buffers[node] = self._new(node, self._constant(node), is_ours=False)
        self.buffers[node].last_used = self.clock
        return self.buffers[node]

    def _constant(self, node: Node) -> str:
        if node.nbytes > MOST_ON_STACK:
            return self._array(node)
        name, data = self.code.fresh("@constant"), "".join(f"\\{byte:02x}" for byte in node.detail)
        self.globals.append(f'{name} = private constant [{node.nbytes} x i8] c"{data}", align 16')
        return name

    def _run(self, block: Block, lent: Container[Node]) -> None:
        """`lent` are the nodes that the block may overwrite, besides those that it computes."""
        nests = self.schedule.nests[block]
        last = {node: nest for nest in nests for node in (*nest.reads, *nest.takes)}
        for nest in self.parts.cutting_between(nests[:-1]):
            node, taken, left = nest.nodes[0], [], Counter(nest.takes)
            for target in self.parts.cutting_between(nest.takes):
                left[target] -= 1
                is_own = target in lent or (target.block is block and target.form is not Form.GIVEN)
                # Branches look after their targets as they do after their own nodes.
                is_read = target in nest.reads and node.form is not Form.CONDITIONAL
                is_free = is_own and last[target] is nest and not left[target] and not is_read
                taken.append(self._take(target, is_free))
            self.clock += 1
            if node.form is Form.WHILE:
                self._while(node, taken)
            elif node.form is Form.CONDITIONAL:
                self._conditional(node, taken)
            elif node.form is Form.TASKS:
                self._tasks(node, taken)
            elif node.form is Form.CALLBACK:
                self._callback(node, taken)
            elif node.form is Form.CALL:
                self._foreign(node, taken)
            else:
                self._nest(nest, taken)
            for each in nest.reads:
                if each in self.buffers:
                    self.buffers[each].last_used = self.clock
        self.clock += 1

    def _take(self, node: Node, is_free: bool) -> Buffer:
        """A buffer with the node's value that may be overwritten."""
        self.clock += 1
        buffer = self._buffer(node)
        if node.form is not Form.BLANK and not (is_free and buffer.is_ours):
            self._copy(buffer, buffer := self._new(node))
        return buffer

    def _copy(self, source: Buffer, to: Buffer) -> None:
        source.last_used = to.last_used = self.clock
        work = source.nbytes // 16
        if source.nbytes < 4 * _COPY_PIECE:
            self.work += work
            self.code.emit(runtime.copy(to.pointer, source.pointer, f"i64 {source.nbytes}"))
            return
        code = Code()
        start = code.named("%task", "i64") * _COPY_PIECE
        count = (start.like(source.nbytes) - start).intrinsic("umin", _COPY_PIECE)
        ends = [
            code.pure("ptr", 1, f"getelementptr i8, {_passed(code, at)}, {start}") for at in (0, 1)
        ]
        code.emit(runtime.copy(ends[0], ends[1], str(count)))
        tasks = -(-source.nbytes // _COPY_PIECE)
        self._call(_Function(self._define(code), tasks, work), [to, source])

    def _nest(self, nest: Nest, taken: Sequence[Buffer]) -> None:
        for node in nest.nodes[0].parts or nest.nodes:
            self.buffers[node] = taken[0] if taken else self._new(node)
            self.buffers[node].may_replace = {
                self.buffers[each]
                for each, in_step in nest.reads.items()
                if in_step and each in self.buffers
            }
        involved, signature = signature_of(nest.nodes, self.schedule.stored)
        if signature not in self.known:
            writer = NestWriter(nest.nodes, self.schedule.stored)
            if writer.size <= _MOST_INLINE and writer.tasks == 1:
                writer.write(self.code, lambda node: self._buffer(node).pointer)
                self.work += writer.work
                return
            self.known[signature] = self._outlined(writer, involved)
        function, places = self.known[signature]
        self._call(function, [self._buffer(involved[at]) for at in places])

    def _outlined(self, writer: NestWriter, involved: list[Node]) -> tuple[_Function, list[int]]:
        code = Code()
        passed: dict[Node, int] = {}
        task = code.named("%task", "i64")
        writer.write(code, lambda node: _passed(code, passed.setdefault(node, len(passed))), task)
        function = _Function(self._define(code), writer.tasks, writer.work, writer.is_ordered)
        return function, list(map(involved.index, passed))

    def _define(self, body: Code) -> str:
        text = f"(ptr %given, i64 %task, i64 %thread) noinline {body.text('ret void')}"
        return self.functions.setdefault(text, f"@nest{len(self.functions)}")

    def _call(self, function: _Function, buffers: Sequence[Buffer]) -> None:
        name, tasks, work, _ = function
        self.work += work
        self._pass(buffers)
        if tasks == 1:
            self.code.emit(f"call void {name}(ptr %pointers, i64 0, i64 0)")
        else:
            self._share_out(function)

    def _pass(self, buffers: Sequence[Buffer]) -> None:
        self.most_pointers = max(self.most_pointers, len(buffers))
        _fill(self.code, self.code.named("%pointers", "ptr"), [each.pointer for each in buffers])

    def _callback(self, node: Node, taken: Sequence[Buffer]) -> None:
        self.buffers.update(zip(node.parts, taken))
        self._pass([self._buffer(each) for each in (*node.parts, *node.operands[len(taken) :])])
        runtime.call_back(self.code, node.detail[0])

    def _share_out(self, function: _Function) -> None:
        name, tasks, work, in_order = function
        runtime.share_out(self.code, name, tasks, work // tasks, in_order=in_order)

    def _tasks(self, node: Node, taken: Sequence[Buffer]) -> None:
        body, count = node.detail
        self.buffers.update(zip(node.parts, taken))
        writer = _TaskWriter(body, self)
        code, room = writer.function()
        rooms = self._new(self.block.blank(ElementType.U8, room * self.threads))
        work = int(writer.work + writer.repeated) * count
        function = _Function(self._define(code), count, work, writer.calls_blas)
        self.calls_blas |= writer.calls_blas
        self._call(function, [rooms, *taken, *map(self._buffer, writer.outer)])

    def _foreign(self, node: Node, taken: Sequence[Buffer]) -> None:
        """Each round of the call is a task."""
        how: Call = node.detail
        self.buffers.update(zip(node.parts, taken))
        code = Code()
        task = code.named("%task", "i64")
        pointers = [
            code.pure("ptr", 1, f"getelementptr i8, {_passed(code, at)}, {task * stride + offset}")
            for at, stride, offset in how.arguments
        ]
        if how.ufunc_data is not None:
            arrays = code.ordered("ptr", 1, f"alloca [{len(pointers)} x ptr]")
            _fill(code, arrays, pointers[:-2])
            pointers = [arrays, *pointers[-2:], _address(code, how.ufunc_data)]
        code.emit(f"call void {_address(code, how.address).name}({', '.join(map(str, pointers))})")
        work, in_order = how.work * how.rounds, how.ufunc_data is None
        self.calls_blas |= in_order
        buffers = list(map(self._buffer, (*node.parts, *node.operands[how.written :])))
        self._call(_Function(self._define(code), how.rounds, work, in_order), buffers)

    def _scalar(self, node: Node) -> Register:
        is_loaded = self.schedule.stored.__contains__
        evaluator = Evaluator(self.code, is_loaded, lambda each: self._buffer(each).pointer)
        with self.code.fence():
            return evaluator.value(node, Offset())

    def _while(self, node: Node, state: Sequence[Buffer]) -> None:
        condition, body, number, trips = node.detail
        for nodes in (condition.given, body.given, node.parts):
            self.buffers.update(zip(nodes, state))
        if len(small := [each for each in state if each.nbytes <= MOST_ON_STACK]) <= _REGISTERS:
            self.in_registers.update(small)
        code, label, before = self.code, self.code.fresh("W"), self.work
        outside, self.repeated = self.repeated, 0.0
        progress = runtime.Progress(code, self.depth, number) if self.polls else None
        self.depth += number is not None
        code.emit(f"br label %{label}", f"{label}:")
        self._run(condition, ())
        going = self._scalar(condition.results[0])
        code.emit(f"br {going}, label %{label}.body, label %{label}.out", f"{label}.body:")
        self._run(body, set(body.given))
        self._deliver(body.results, state)
        each_trip = self.work - before + len(body.nodes) + 4
        if progress:
            progress.advance(each_trip)
        self.repeated = outside + (self.repeated + each_trip) * max(trips, 1)
        code.emit(f"br label %{label}", f"{label}.out:")
        if progress:
            progress.end()
        self.depth -= number is not None

    def _conditional(self, node: Node, taken: Sequence[Buffer]) -> None:
        branches, heirs = node.detail
        index = self._scalar(node.operands[0])
        inherited = dict(zip(heirs, taken))
        places = [inherited.get(at) or self._new(part) for at, part in enumerate(node.parts)]
        outside = {each: self.buffers[each] for each in node.targets if each in self.buffers}
        self.buffers.update(zip(node.targets, taken))
        code, label = self.code, self.code.fresh("C")
        cases = " ".join(f"i32 {at}, label %{label}.{at}" for at in range(len(branches) - 1))
        code.emit(f"switch {index}, label %{label}.{len(branches) - 1} [{cases}]")
        self.parts.siblings *= len(branches)
        for at, branch in enumerate(branches):
            code.emit(f"{label}.{at}:")
            self._run(branch, set(node.targets))
            self._deliver(branch.results, places)
            code.emit(f"br label %{label}")
        self.parts.siblings //= len(branches)
        code.emit(f"{label}:")
        self.buffers.update(outside)
        self.buffers.update(zip(node.parts, places))

    def _deliver(self, results: Sequence[Node], places: Sequence[Buffer]) -> None:
        """Puts each result in its place, though the places may hold one another's results."""
        moves, taken = [], set(places)
        for node, place in self.parts.cutting_between(zip(results, places)):
            if (buffer := self._buffer(node)) is not place and buffer in taken:
                self._copy(buffer, buffer := self._new(node))
            moves.append((buffer, place))
        self.clock += 1
        for buffer, place in self.parts.cutting_between(moves):
            if buffer is not place and buffer.can_become(place):
                buffer.place = place.pointer.name
            elif buffer is not place:
                self._copy(buffer, place)
        for place in places:
            place.last_used = self.clock


class _TaskWriter(RegionWriter):
    """Writes the function of a task. Its pointers are the threads' scratch memory, the arrays that
    it fills, and then the `outer` nodes."""

    polls = False  # the caller's thread does, between tasks

    def __init__(self, block: Block, region: RegionWriter) -> None:
        super().__init__(block, (), region.schedule)
        self.functions, self.known = region.functions, region.known
        self.parts.may_cut = False
        self.outer: list[Node] = []
        self.shared: list[Buffer] = []

    def function(self) -> tuple[Code, int]:
        """With the bytes of scratch memory that each thread needs."""
        number, *wholes = self.block.given
        self.shared = [self._new(x, _passed(self.code, n).name) for n, x in enumerate(wholes, 1)]
        self.buffers.update(zip(self.block.given, [self._new(number), *self.shared]))
        self.code.emit(f"store i64 %task, {self.buffers[number].pointer}")
        self._run(self.block, wholes)
        (body,), room = self.parts.bodies(self.made, self.most_pointers)
        code = Code()
        code.emit("%rooms = load ptr, ptr %given", f"%room = mul i64 %thread, {room}")
        code.emit("%scratch = getelementptr i8, ptr %rooms, i64 %room", body)
        return code, room

    def _buffer(self, node: Node) -> Buffer:
        is_outer = node.block.depth < self.block.depth and node.form is not Form.BLANK
        if is_outer and node not in self.buffers:
            self.outer.append(node)
            place = _passed(self.code, len(self.shared) + len(self.outer)).name
            self.buffers[node] = self._new(node, place, is_ours=False)
        return super()._buffer(node)

    def _copy(self, source: Buffer, to: Buffer) -> None:
        assert source not in self.shared and to not in self.shared  # it would undo other tasks
        super()._copy(source, to)

    def _share_out(self, function: _Function) -> None:
        first, stop = (self.code.constant("i64", each) for each in (0, function.tasks))
        with self.code.loop(first, stop, function.tasks) as task:
            self.code.emit(f"call void {function.name}(ptr %pointers, {task}, i64 0)")


def _fill(code: Code, array: Register, pointers: Sequence[Register]) -> None:
    for at, pointer in enumerate(pointers):
        slot = code.ordered("ptr", 1, f"getelementptr ptr, {array}, i64 {at}")
        code.emit(f"store {pointer}, {slot}")


def _address(code: Code, number: int) -> Register:
    return code.constant("i64", number).cast("inttoptr", "ptr")


def _passed(code: Code, at: int) -> Register:
    """A pointer that a nest's function is given. Its load is placed at the function's top."""
    pointer = code.named(f"%p{at}", "ptr")
    line = f"%s{at} = getelementptr ptr, ptr %given, i64 {at}\n%p{at} = load ptr, ptr %s{at}"
    if line not in code.prologue:
        code.prologue.append(line)
    return pointer
