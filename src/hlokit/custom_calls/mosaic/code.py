"""A kernel's code: MLIR's operations, values and types."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hlokit.ir.element_type import ElementType
from hlokit.ir.metadata import Frame
from hlokit.ir.shape import Shape

_POPS = ("tpu.matmul_pop", "tpu.matmul_pop_fifo")  # which have an effect as well as a result
_UNSTATED_GROUPS = {  # of the operands, in the first version of the dialect
    ("tpu.enqueue_dma", 3): (1, 0, 1, 1, 0, 0),
    ("tpu.enqueue_dma", 5): (1, 1, 1, 1, 1, 0),
    ("tpu.sem_signal", 2): (1, 1, 0, 0),
    ("tpu.sem_signal", 3): (1, 1, 1, 0),
}


class Type(NamedTuple):
    """A scalar, a vector, or a ref, which has a memory `space`. MLIR's integers have no sign, and
    are held as signed ones."""

    name: str  # of its elements, as MLIR spells them
    element: ElementType = ElementType.INVALID
    dimensions: tuple[int, ...] = ()  # negative where a size is given at run time
    space: str | None = None

    @property
    def shape(self) -> Shape:
        if not self.element.is_array:
            raise NotImplementedError(f"it has a value of type {self.name}")
        return Shape.array(self.element, self.dimensions)

    @property
    def is_semaphore(self) -> bool:
        return self.name.endswith("semaphore")

    @property
    def is_far(self) -> bool:
        """Whether it is a ref to memory that only copies can reach."""
        return self.space in ("any", "hbm", "host")

    @property
    def size(self) -> int:
        return math.prod(self.dimensions)

    @property
    def byte_size(self) -> int:
        return self.size * self.element.bits // 8

    def __str__(self) -> str:
        sizes = ",".join("?" if each < 0 else str(each) for each in self.dimensions)
        name = str(self.element) if self.element.is_float else self.name
        array = f"{name}[{sizes}]" if self.dimensions else name
        return array if self.space is None else f"{self.space} {array}"


class Dense(NamedTuple):
    """A vector constant. `data` has one element where all are equal."""

    type: Type
    data: bytes


class Location(NamedTuple):
    frame: Frame | None = None  # the innermost
    name: str = ""  # JAX's scopes and primitive


@dataclass(eq=False, slots=True)
class Value:
    type: Type


@dataclass(eq=False, slots=True)
class Block:
    arguments: list[Value] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Operation:
    name: str
    location: Location
    attributes: dict[str, Any]
    results: list[Value]
    operands: list[Value]
    regions: list[Block]  # control flow is structured, so each region is one block

    def __getitem__(self, name: str) -> Any:
        if name not in self.attributes:
            raise ValueError(f"{self.name} has no attribute '{name}'")
        return self.attributes[name]

    @property
    def type(self) -> Type:
        return self.results[0].type

    def groups(self, values: Sequence[Any]) -> list[list[Any]]:
        """What stands for the operands, in the op's groups, of which the optional may be empty."""
        old = _UNSTATED_GROUPS.get((self.name, len(values)))
        sizes = self.attributes.get("operandSegmentSizes") or old or self["operandSegmentSizes"]
        if sum(sizes) != len(values) or min(sizes) < 0:
            raise ValueError(f"the groups of {self.name} do not add up to its operands")
        remaining = iter(values)
        return [[next(remaining) for _ in range(size)] for size in sizes]

    def walk(self) -> Iterator[Operation]:
        """Itself and all inside it, in the order of the text."""
        pending = [self]
        while pending:
            yield (each := pending.pop())
            for block in reversed(each.regions):
                pending += reversed(block.operations)


def drop_unused(root: Operation) -> None:
    """Removes the operations whose results nothing reads. JAX writes a load before each store."""
    used: set[Value] = set()
    kept: set[Operation] = set()
    operations = list(root.walk())
    for each in reversed(operations):
        if each.regions or not each.results or each.name in _POPS or used & {*each.results}:
            kept.add(each)
            used.update(each.operands)
    for block in (block for each in operations for block in each.regions):
        block.operations = [each for each in block.operations if each in kept]
