"""Reading MLIR's bytecode, in version 0, which JAX writes for every kernel.

What is not well formed raises `ValueError`, and what is beyond this reader `NotImplementedError`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hlokit.custom_calls.mosaic.attributes import Attributes
from hlokit.custom_calls.mosaic.code import Block, Location, Operation, Value
from hlokit.custom_calls.mosaic.cursor import Cursor
from hlokit.ir.strings import from_bytes

_MAGIC = b"ML\xefR"
_STRINGS, _DIALECTS, _ATTRIBUTES, _ATTRIBUTE_SIZES, _OPERATIONS = range(5)  # sections
_HAS_ATTRIBUTES, _HAS_RESULTS, _HAS_OPERANDS, _HAS_SUCCESSORS, _HAS_REGIONS = 1, 2, 4, 8, 16
_MOST_NESTING = 48


def read_strings(data: bytes) -> list[str]:
    """All that the module has, in any version of the bytecode."""
    return _strings(_sections(data)[1][_STRINGS])


def read_module(data: bytes, locations: Sequence[Location] = ()) -> Operation:
    """`locations` stand in for those of the operations and of the blocks' arguments, in order."""
    version, sections = _sections(data)
    if version:
        raise NotImplementedError(f"its code is in version {version} of MLIR's bytecode, not 0")
    try:
        (module,) = _Reader(sections, iter(locations)).block([], 0).operations
    except IndexError:
        raise ValueError("its bytecode refers to something that it does not hold") from None
    return module


def _sections(data: bytes) -> tuple[int, dict[int, Cursor]]:
    if not data.startswith(_MAGIC):
        raise ValueError("its code is not MLIR bytecode")
    file = Cursor(data)
    file.take(len(_MAGIC))
    version = file.number()
    while file.byte():  # the name of what wrote it
        pass
    sections = {kind: Cursor(b"") for kind in range(_OPERATIONS + 1)}
    while not file.is_done:
        kind, size = file.byte(), file.number()
        if kind & 0x80:
            alignment = file.number() or 1
            file.take(-file.at % alignment)
        sections[kind & 0x7F] = Cursor(file.take(size))
    return version, sections


def _strings(section: Cursor) -> list[str]:
    return [from_bytes(section.take(size)[:-1]) for size in reversed(section.numbers())]


class _Reader:
    def __init__(self, sections: dict[int, Cursor], locations: Iterator[Location]) -> None:
        strings, names = _strings(sections[_STRINGS]), sections[_DIALECTS]
        dialects = [strings[each] for each in names.numbers()]
        self._names: list[str] = []
        while not names.is_done:
            dialect = dialects[names.number()]
            prefix = "" if dialect == "stable_mosaic" else f"{dialect}."
            self._names += (prefix + strings[each] for each in names.numbers())
        self._table = Attributes(
            sections[_ATTRIBUTE_SIZES], sections[_ATTRIBUTES], strings, dialects
        )
        self._code, self._locations = sections[_OPERATIONS], locations

    def block(self, values: list[Value | None], depth: int, count: int = 0) -> Block:
        """Values go by their place in `values`, where a region sets aside its `count` at once."""
        if depth > _MOST_NESTING:
            raise NotImplementedError(f"its code is nested over {_MOST_NESTING} deep")
        if count > len(self._code.data):
            raise ValueError("its bytecode is cut short")
        first = free = len(values)
        values += [None] * count

        def define(new: list[Value]) -> None:
            nonlocal free
            if free + len(new) > first + count:
                raise ValueError("a region has more values than it states")
            values[free : free + len(new)] = new
            free += len(new)

        block = Block()
        operation_count, has_arguments = self._code.flagged()
        for _ in range(self._code.number() if has_arguments else 0):
            block.arguments.append(Value(self._table.type(self._code.number())))
            self._location()
        define(block.arguments)
        for _ in range(operation_count):
            block.operations.append(operation := self._operation(values, depth))
            define(operation.results)
        del values[first:]
        return block

    def _operation(self, values: list[Value | None], depth: int) -> Operation:
        code = self._code
        name, parts = self._names[code.number()], code.byte()
        operation = Operation(name, self._location(), {}, [], [], [])
        if parts & _HAS_ATTRIBUTES:
            operation.attributes = self._table.attribute(code.number())
            if not isinstance(operation.attributes, dict):
                raise ValueError(f"the attributes of {name} are not a dictionary")
        if parts & _HAS_RESULTS:
            operation.results = [Value(self._table.type(each)) for each in code.numbers()]
        for number in code.numbers() if parts & _HAS_OPERANDS else ():
            if (operand := values[number]) is None:
                raise ValueError(f"{name} reads a value before it is made")
            operation.operands.append(operand)
        if parts & _HAS_SUCCESSORS:
            raise NotImplementedError(f"it jumps between blocks, with {name}")
        if parts & _HAS_REGIONS:
            count, is_isolated = code.flagged()
            for _ in range(count):
                operation.regions.append(self._region([] if is_isolated else values, depth + 1))
        return operation

    def _region(self, values: list[Value | None], depth: int) -> Block:
        if (blocks := self._code.number()) > 1:
            raise NotImplementedError("it has a region of several blocks")
        return self.block(values, depth, self._code.number()) if blocks else Block()

    def _location(self) -> Location:
        own = self._table.location(self._code.number())
        return next(self._locations, own)
