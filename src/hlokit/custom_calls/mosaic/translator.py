"""Writing a kernel's operations as HLO, each by its rule in `dialects/`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from hlokit.custom_calls.expansion import Expander
from hlokit.custom_calls.mosaic.checks import Checks
from hlokit.custom_calls.mosaic.code import Block, Location, Operation, Type, Value
from hlokit.custom_calls.mosaic.devices import Stages
from hlokit.custom_calls.mosaic.refs import Buffer, Ref, filling
from hlokit.custom_calls.mosaic.scalars import Index
from hlokit.custom_calls.mosaic.writer import Variable, Writer
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Metadata
from hlokit.ir.value import Array

Rule = Callable[..., Any]
"""From the translator, the operation and its operands, to its result or a list of them."""

_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}
ENDINGS = ("func.return", "scf.yield", "scf.condition", "tpu.yield")
SYNCHRONIZING = ("tpu.sem_wait", "tpu.sem_signal", "tpu.enqueue_dma")
WAITS = ("tpu.wait_dma", "tpu.wait_dma2")
_STORES = ("tpu.vector_store", "vector.store", "tpu.strided_store", "memref.store")
_MOVES = ("arith.select", "arith.extf", "arith.truncf", "vector.shape_cast", "tpu.reshape")


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def address_of(op: Operation, operands: Sequence[Any]) -> tuple[Any, Any]:
    """The device and the core that a copy or a signal is for. None stands for its own."""
    if op.name not in ("tpu.enqueue_dma", "tpu.sem_signal"):
        return None, None
    at = 4 if op.name == "tpu.enqueue_dma" else 2
    device, core = (next(iter(each), None) for each in op.groups(operands)[at : at + 2])
    return device, core


def is_remote(op: Operation) -> bool:
    return address_of(op, op.operands)[0] is not None


class Translator(Writer):
    """`fill` is the byte that memory has before it is written."""

    def __init__(self, outer: Expander, name: str, rank: int, fill: int) -> None:
        super().__init__(outer)
        self.checks, self.fill = Checks(self, name, rank), fill
        self.location = Location()
        self.checks_bounds = True  # or else the kernel has turned off the chip's checks
        self.bounds: list[Instruction] = []  # of the grid
        self.stages: Stages | None = None  # where the kernel talks to other devices
        self.device_count: Index = 1
        self.afterwards: list[Callable[[], object]] = []  # checks for when the stages have ended
        self.shared: dict[object, Any] = {}  # what the hardware keeps from one op to the next
        self._values: dict[Value, Any] = {}
        self._doubtful: dict[Value, Array] = {}  # each with the value that would show it unwritten

    def run(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        """Gives the operands of the operation that ends the block."""
        self._values.update(zip(block.arguments, arguments, strict=True))
        outer, metadata, ends = self.location, self.metadata, []
        for op in block.operations:
            self.location = op.location if op.location.frame else outer
            self.metadata = _metadata(op.location) or metadata
            operands = [self._values[each] for each in op.operands]
            self._follow_doubts(op)
            if op.name in ENDINGS:
                ends = operands
                continue
            if op.name == "arith.select" and isinstance(operands[1], Ref):
                raise NotImplementedError("it chooses between refs as it runs")
            made = RULES[op.name](self, op, *operands)
            results = [] if made is None else made if isinstance(made, list) else [made]
            for result, value in zip(op.results, results, strict=True):
                if isinstance(value, Instruction) and value.shape.plain is not result.type.shape:
                    raise ValueError(f"{op.name} gives {value.shape.plain}, not {result.type}")
                self._values[result] = value
        self.location, self.metadata = outer, metadata
        return ends

    def flow(self, *ops: Operation) -> Writer | Stages:
        """What writes a branch or a loop around these."""
        names = (each.name for op in ops for each in op.walk())
        may_wait = self.stages and any(name in (*SYNCHRONIZING, *WAITS) for name in names)
        return self.stages if self.stages and may_wait else self

    def require(self, holds: Instruction, message: str, *numbers: Index) -> None:
        self.checks.require(holds, self.location, message, *numbers)

    def all_of(self, conditions: Iterable[Instruction]) -> Instruction:
        return functools.reduce(self.and_, conditions, self.constant(True))

    def allocate(self, name: str, type_: Type) -> Ref:
        """Another device may write to it before this one has come to where it is allocated."""
        shape, home = type_.shape, self.top if self.stages else self.scope
        if type_.is_semaphore:
            return Ref.whole(Buffer(name, Variable(shape, home)), type_.element)
        variable = Variable(shape, home, filling(type_.element, self.fill))
        return Ref.whole(Buffer(name, variable, may_be_unwritten=True), type_.element)

    def doubt(self, value: Value) -> None:
        """For what is loaded from memory that may not have been written."""
        self._doubtful[value] = filling(value.type.element, self.fill)

    def _follow_doubts(self, op: Operation) -> None:
        """Such a value is looked at when it is computed with. Until then it may be masked away,
        or be stored, where it goes on standing for memory that was never written."""
        for operand in filter(self._doubtful.__contains__, op.operands):
            fill = self._doubtful[operand]
            if op.name in _MOVES and op.type.element.bits >= min(fill.itemsize * 8, 16):
                moved = fill.astype(op.type.element.dtype)
                if self._doubtful.setdefault(op.results[0], moved) == moved:
                    continue
            elif op.name in _STORES and operand is op.operands[0]:
                self._values[op.operands[1]].source.buffer.may_be_unwritten = True
                if fill == filling(operand.type.element, self.fill):
                    continue
            self.checks.look_for(fill, self._values[operand])


@functools.lru_cache(maxsize=4096)
def _metadata(location: Location) -> Metadata | None:
    if location.frame is None:
        return None
    fields: dict[str, str | int] = {"op_name": location.name} if location.name else {}
    fields |= {"source_file": location.frame.file, "source_line": location.frame.line}
    return Metadata.from_fields(fields)
