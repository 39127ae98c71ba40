"""The native tier's own small language, into which a region of HLO is lowered.

An array here is a flat run of elements, so a reshape is nothing at all. One kind of node, the
view, does all other reading, and one, the update, all other writing. Calls and tuples are gone,
and a complex array is two real ones.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hlokit.ir.element_type import ElementType

Tree: TypeAlias = Any  # a Node, a Complex, or a tuple of trees


class Form(enum.Enum):
    """What a node is, and what its `detail` holds."""

    GIVEN = "a region's input, a loop's state or a reducer's parameter"
    CONSTANT = "bytes"
    BLANK = "memory that updates will fill"
    IOTA = "each element's offset"
    MAP = "an opcode and its attributes, applied to each element"
    VIEW = "Access; the operands are the source and the starts"
    UPDATE = "Update; the operands are the target, the source and the starts"
    REDUCE = "Reduce; the operands are the sources and as many initial values"
    WHILE = "Loop; the operands are the initial state"
    TASKS = "Tasks; the operands are the arrays that they fill"
    CONDITIONAL = "Branches; the operands are the index and the targets"
    CALL = "Call; the operands are the arrays that it writes, then those that it only reads"
    CALLBACK = "its number and how many results it has; the operands are as for a call"
    PART = "one result of its operand, which has several"

    __hash__ = object.__hash__


_TARGETS = {
    Form.UPDATE: slice(1),
    Form.WHILE: slice(None),
    Form.TASKS: slice(None),
    Form.CONDITIONAL: slice(1, None),
}


class Axis(NamedTuple):
    size: int
    stride: int


class Start(NamedTuple):
    """An index known only at run time, which is kept between 0 and `most`."""

    stride: int
    most: int


class Access(NamedTuple):
    """A strided walk over an array. Its starts are arrays with an element for each step."""

    axes: tuple[Axis, ...]
    offset: int = 0
    starts: tuple[Start, ...] = ()

    @staticmethod
    def of(
        axes: Iterable[tuple[int, int]], offset: int = 0, starts: Iterable[Start] = ()
    ) -> Access:
        """With as few axes as will do."""
        merged: list[Axis] = []
        for size, stride in axes:
            if merged and merged[-1].stride == size * stride:
                merged[-1] = Axis(merged[-1].size * size, stride)
            elif size != 1:
                merged.append(Axis(size, stride))
        return Access(tuple(merged), offset, tuple(starts))

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    def within(self, inner: Access) -> Access | None:
        """This walk over the steps of `inner`, as one over its array, if strides can say that."""
        periods = strides_of([axis.size for axis in inner.axes])
        reached = [self.offset // period % n for period, (n, _) in zip(periods, inner.axes)]
        offset = inner.offset + sum(at * axis.stride for at, axis in zip(reached, inner.axes))
        axes = []
        for size, stride in reversed(self.axes):
            while size > 1 and stride > 0:
                at = next(at for at, period in enumerate(periods) if period <= stride)
                step, rest = divmod(stride, periods[at])
                count = min(size, -(-inner.axes[at].size // step))
                reached[at] += (count - 1) * step
                is_cut = count < size and (size % count or inner.axes[at].size % step)
                if rest or is_cut or reached[at] >= inner.axes[at].size or count == 1:
                    return None
                axes.append((count, step * inner.axes[at].stride))
                size, stride = size // count, stride * count
            if stride < 0:
                return None
            axes.append((size, 0))
        return None if self.starts or inner.starts else Access.of(reversed(axes), offset)


class Combiner(NamedTuple):
    """A function of scalars, from the accumulated values and then the new ones."""

    parameters: tuple[Node, ...]
    results: tuple[Node, ...]


class Update(NamedTuple):
    access: Access
    window: int  # how many consecutive elements of the source share their starts
    combiner: Combiner | None = None  # a scatter's, which drops a window that is out of range


class Reduce(NamedTuple):
    """Folds each run of `length` elements."""

    length: int
    combiner: Combiner
    in_any_order: bool  # in which case the initial value is one that changes nothing


class Loop(NamedTuple):
    condition: Block
    body: Block
    number: int | None  # by which a timeout finds its instruction, if it is a `while`
    trips: float  # roughly, and infinite where nothing tells


class Tasks(NamedTuple):
    """Runs of a block, on any threads. Each is given its number and the arrays, and updates a part
    of those that no other touches."""

    body: Block
    count: int  # type: ignore[assignment]


class Argument(NamedTuple):
    """A pointer into one of a call's operands, in bytes."""

    operand: int
    stride: int = 0  # from each round to the next
    offset: int = 0


class Call(NamedTuple):
    """A function of a library that takes only pointers, called once in each round."""

    address: int
    arguments: tuple[Argument, ...]
    written: int  # how many of the operands
    rounds: int
    work: int  # instructions in a round
    # A loop of a NumPy ufunc takes the pointers but the last two as one array, and this as well.
    # Its rounds may run at the same time.
    ufunc_data: int | None = None


class Branches(NamedTuple):
    blocks: tuple[Block, ...]
    heirs: tuple[int, ...]  # for each target, the result that some branch makes out of it


class Block:
    """A place where nodes run: a region, a loop's condition or body, or a branch."""

    def __init__(self, parent: Block | None = None, *, repeats: bool = False) -> None:
        self.depth: int = parent.depth + 1 if parent else 0
        # Work that does not need a loop's state moves out of it, but none moves out of a branch.
        self.floor: Block = parent.floor if parent and repeats else self
        self.nodes: list[Node] = []
        self.known: dict[Hashable, Node] = {}
        self.given: Sequence[Node] = ()
        self.results: Sequence[Node] = ()

    def add(
        self,
        form: Form,
        element_type: ElementType,
        size: int,
        operands: Sequence[Node] = (),
        detail: Any = None,
    ) -> Node:
        """A node that computes a value; the same node, if it is asked for again."""
        block = self._home(operands)
        key = (form, element_type, size, tuple(operands), detail)
        if (node := block.known.get(key)) is None:
            node = block.known[key] = block.place(*key)
        return node

    def _home(self, operands: Iterable[Node]) -> Block:
        block = self.floor
        for operand in operands:
            if operand.block.depth > block.depth:
                block = operand.block
        return block

    def place(self, *fields: Any) -> Node:
        """A new node in this very block, from the fields of a `Node` that follow its block."""
        self.nodes.append(Node(self, *fields))
        return self.nodes[-1]

    def take(self, arrays: Iterable[tuple[ElementType, int]]) -> Sequence[Node]:
        """What the block is given, of these types and sizes."""
        self.given = [self.place(Form.GIVEN, *each) for each in arrays]
        return self.given

    def map(
        self, opcode: str, *operands: Node, to: ElementType | None = None, using: Iterable[Any] = ()
    ) -> Node:
        """`to` is the result's type, if it is not the last operand's; `using` are attributes."""
        to, size, detail = to or operands[-1].type, operands[-1].size, (opcode, *using)
        if all(each.repeats_one for each in operands):
            scalars = [each.operands[0] for each in operands]
            return self.repeat(self.add(Form.MAP, to, 1, scalars, detail), size)
        return self.add(Form.MAP, to, size, operands, detail)

    def convert(self, node: Node, to: ElementType) -> Node:
        if node.size == 0:
            return self.blank(to, 0)
        return node if node.type is to else self.map("convert", node, to=to)

    def iota(self, element_type: ElementType, size: int) -> Node:
        return self.add(Form.IOTA, element_type, size)

    def blank(self, element_type: ElementType, size: int) -> Node:
        return self.add(Form.BLANK, element_type, size)

    def scalar(self, element_type: ElementType, number: float) -> Node:
        return self.constant(element_type, [number])

    def constant(self, element_type: ElementType, numbers: Sequence[float]) -> Node:
        data = np.array(numbers).astype(element_type.dtype).tobytes()
        return self.add(Form.CONSTANT, element_type, len(numbers), (), data)

    def view(self, source: Node, access: Access, starts: Sequence[Node] = ()) -> Node:
        if access.size == 0:
            return self.blank(source.type, 0)
        if source.repeats_one:
            source = source.operands[0]
        if source.size == 1:
            access, starts = Access.of([(access.size, 0)]), ()
        if access == Access.of([(source.size, 1)]):
            return source
        return self.add(Form.VIEW, source.type, access.size, (source, *starts), access)

    def repeat(self, scalar: Node, size: int) -> Node:
        return scalar if scalar.size == size else self.view(scalar, Access.of([(size, 0)]))

    def own(self, target: Node) -> Node:
        """A node to overwrite. Filling an array afresh is quicker than copying a shared one."""
        if not target.repeats_one:
            return target
        return self.place(Form.VIEW, target.type, target.size, target.operands, target.detail)

    def update(self, target: Node, source: Node, how: Update, starts: Sequence[Node] = ()) -> Node:
        if source.size == 0:
            return target
        target = self._home((target, source, *starts)).own(target)
        return self.add(Form.UPDATE, target.type, target.size, (target, source, *starts), how)

    def call(self, how: Call, operands: Sequence[Node]) -> tuple[Node, ...]:
        """What the written operands hold afterwards."""
        targets = [self._home(operands).own(each) for each in operands[: how.written]]
        whole = self.add(Form.CALL, ElementType.TUPLE, 0, (*targets, *operands[how.written :]), how)
        return whole.split((each.type, each.size) for each in targets)


def _operator(opcode: str) -> Callable[[Node, Node | float], Node]:
    return lambda x, y: x.apply(opcode, y)


def _comparison(direction: str) -> Callable[[Node, Node | float], Node]:
    return lambda x, y: x.apply("compare", y, to=ElementType.PRED, using=(direction, False))


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """Its operators make elementwise nodes, in which a number or a scalar stands for an array."""

    block: Block
    form: Form
    type: ElementType
    size: int
    operands: tuple[Node, ...] = ()
    detail: Any = None
    parts: tuple[Node, ...] = ()

    @property
    def nbytes(self) -> int:
        return self.size * self.type.itemsize

    @property
    def is_immediate(self) -> bool:
        return self.form is Form.CONSTANT and self.size == 1

    @property
    def repeats_one(self) -> bool:
        return self.form is Form.VIEW and self.operands[0].size == 1

    @property
    def blocks(self) -> tuple[Block, ...]:
        if self.form is Form.WHILE:
            return self.detail.condition, self.detail.body
        if self.form is Form.TASKS:
            return (self.detail.body,)
        return self.detail.blocks if self.form is Form.CONDITIONAL else ()

    @property
    def targets(self) -> tuple[Node, ...]:
        """The operands whose memory it takes over, if nothing else still needs them."""
        if self.form is Form.CALL:
            return self.operands[: self.detail.written]
        if self.form is Form.CALLBACK:
            return self.operands[: self.detail[1]]
        return self.operands[_TARGETS[self.form]] if self.form in _TARGETS else ()

    def split(self, like: Iterable[tuple[ElementType, int]]) -> tuple[Node, ...]:
        """Its results, of the given types and sizes."""
        if not self.parts:
            self.parts = tuple(self.block.place(Form.PART, *each, (self,)) for each in like)
        return self.parts

    def apply(self, opcode: str, *others: Node | float, **options: Any) -> Node:
        """A number takes the type of the last node."""
        nodes = [each for each in (self, *others) if isinstance(each, Node)]
        block = max((each.block for each in nodes), key=lambda each: each.depth)
        size, like = max(each.size for each in nodes), nodes[-1].type
        operands = (x if isinstance(x, Node) else block.scalar(like, x) for x in (self, *others))
        return block.map(opcode, *(block.repeat(each, size) for each in operands), **options)

    def choose(self, if_true: Node | float, if_false: Node | float) -> Node:
        return self.apply("select", if_true, if_false)

    def to(self, element_type: ElementType) -> Node:
        return self.block.convert(self, element_type)

    def bits_as(self, element_type: ElementType) -> Node:
        if self.type is element_type or not self.size:
            return self.to(element_type)
        return self.apply("bitcast-convert", to=element_type)

    def __neg__(self) -> Node:
        return self.apply("negate")

    def __invert__(self) -> Node:
        return self.apply("not")

    def __abs__(self) -> Node:
        return self.apply("abs")

    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift-left"), _operator("shift-right-logical")
    __lt__, __gt__ = _comparison("LT"), _comparison("GT")
    __le__, __ge__ = _comparison("LE"), _comparison("GE")
    equals = _comparison("EQ")


def strides_of(dimensions: Sequence[int]) -> list[int]:
    return [math.prod(dimensions[at + 1 :]) for at in range(len(dimensions))]
