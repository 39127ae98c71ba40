"""Cutting long code into functions, because LLVM's time grows faster than a function's length."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from hlokit.backends.builtin.native import runtime
from hlokit.backends.builtin.native.buffers import ALIGNMENT, MOST_ON_STACK, Buffer, arrange
from hlokit.backends.builtin.native.ir_builder import Code

_MOST_UNCUT = 4000  # lines of one block
_PART_LINES = 400
_LEAST_CUT = 30
_A_BUFFER = 3  # lines that the use of a buffer counts as: those that find it are added later
_BUFFER = re.compile(r"%buffer\d+")
_LOOP = re.compile(r"^W\d+:", re.MULTILINE)
_Item = TypeVar("_Item")


class _Mark(NamedTuple):
    line: int
    variable: int
    time: int


class _Part(NamedTuple):
    variables: list[str]
    body: str
    start: int  # by the clock of the buffers


class Parts:
    """The functions that `code` is cut into. Only buffers carry values from one to another."""

    def __init__(self, code: Code, clock: Callable[[], int]) -> None:
        self._code, self._clock = code, clock
        self._parts: list[_Part] = []
        self.may_cut = True
        self.siblings = 1  # blocks that would share a function with the present one, as branches do

    def cutting_between(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yields each item to have its code written. If all that is long, calls replace it."""
        lines, variables = self._code.top.lines, self._code.prologue
        marks = [first := self._mark()]
        length = cut_at = 0
        for item in items:
            runtime.CHECKPOINT.get()()
            if length - cut_at > _PART_LINES:
                marks.append(self._mark())
                cut_at = length
            start = len(lines)
            yield item
            length += sum(1 + _A_BUFFER * line.count("%buffer") for line in lines[start:])
        if length * self.siblings <= _MOST_UNCUT or length < _LEAST_CUT or not self.may_cut:
            return
        parts = [
            _Part(variables[a.variable : b.variable], "\n".join(lines[a.line : b.line]), a.time)
            for a, b in pairwise([*marks, self._mark()])
        ]
        del lines[first.line :], variables[first.variable :]
        for part in parts:
            runtime.call_part(self._code, len(self._parts))
            self._parts.append(part)

    def _mark(self) -> _Mark:
        return _Mark(len(self._code.top.lines), len(self._code.prologue), self._clock())

    def bodies(self, buffers: Sequence[Buffer], pointers: int) -> tuple[list[str], int]:
        """Of the functions, with the entry last, and the bytes of scratch memory that they need."""
        main = _Part(self._code.prologue, "\n".join(self._code.top.lines), 0)
        memory = _Memory(buffers, [*self._parts, main])
        functions = []
        for number, part in enumerate([*self._parts, main]):
            before, after = memory.lines_for(number, part)
            lines = (f"%pointers = alloca [{pointers} x ptr]", *part.variables, *before, part.body)
            functions.append("\n".join((*lines, *after)))
        return functions, (memory.end // ALIGNMENT + 2) * ALIGNMENT


class _Memory:
    """A small buffer is on the stack, where LLVM can keep it in registers, unless it has to
    outlast a call of the function that uses it."""

    def __init__(self, buffers: Sequence[Buffer], parts: Sequence[_Part]) -> None:
        self._homes: dict[str, Buffer] = {}  # from each name to the buffer that it became
        for each in buffers:  # one that became another was made after it
            self._homes[each.pointer.name] = self._homes.get(each.place or "", each)
        self._names = [dict.fromkeys(_BUFFER.findall(each.body)) for each in parts]
        self._used = [dict.fromkeys(map(self._homes.__getitem__, each)) for each in self._names]
        users = Counter(each for used in self._used for each in used)
        kept = {
            each
            for part, used in zip(parts, self._used)
            for each in used
            if users[each] > 1 or each.born < part.start
        }
        placeless = [each for each in buffers if not each.place]
        large = (each for each in placeless if each.nbytes > MOST_ON_STACK)
        self._offsets, self.end = arrange(large, runtime.PROGRESS_BYTES)
        for each in placeless:
            if each in kept and each not in self._offsets:
                self._offsets[each] = self.end
                self.end += -(-each.nbytes // 16) * 16

    def lines_for(self, number: int, part: _Part) -> tuple[list[str], list[str]]:
        """What comes before its body, and what after."""
        before: list[str] = []
        after: list[str] = []
        # A tight loop works on copies of small buffers.
        is_tight = bool(_LOOP.search(part.body)) and not runtime.calls_part(part.body)
        for buffer in self._used[number]:
            name, size = buffer.pointer.name, buffer.nbytes
            room = f"{name} = alloca [{size} x i8], align 16"
            address = f"getelementptr i8, ptr %scratch, i64 {self._offsets.get(buffer)}"
            if buffer.place:
                before.append(runtime.pointer_to(name, buffer.place))
            elif buffer not in self._offsets:
                before.append(room)
            elif is_tight and size <= MOST_ON_STACK:
                copy, kept, count = buffer.pointer, f"ptr {name}.kept", f"i64 {size}"
                before += (room, f"{name}.kept = {address}", runtime.copy(copy, kept, count))
                after.append(runtime.copy(kept, copy, count))
            else:
                before.append(f"{name} = {address}")
        for name in self._names[number]:
            if (home := self._homes[name].pointer).name != name:
                before.append(f"{name} = getelementptr i8, {home}, i64 0")
        return before, after
