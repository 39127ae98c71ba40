"""The record that declares an op, which every reader, writer and checker works from."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from hlokit.ir.instruction import Instruction
    from hlokit.ir.shape import Shape, ShapeIndex


class Kind(enum.Enum):
    """The type of an attribute. Each format has one reader and one writer for each."""

    BOOL = "bool"
    BOOLS = "tuple[bool, ...]"
    INT = "int"
    INTS = "tuple[int, ...]"
    INT_LISTS = "tuple[tuple[int, ...], ...]"
    FLOAT = "float"
    STRING = "str"
    CHOICE = "str, a key of the attribute's choices"
    CHOICES = "tuple[str, ...], keys of the attribute's choices"
    SHAPE = "Shape"
    SHAPES = "tuple[Shape, ...]"
    PROGRAM_SHAPE = "ProgramShape"
    LITERAL = "Literal"
    COMPUTATION = "Computation"
    COMPUTATIONS = "tuple[Computation, ...]"
    WINDOW = "tuple[WindowDimension, ...]"
    PADDING = "tuple[PaddingDimension, ...]"
    SLICE = "tuple[SliceDimension, ...]"
    DIM_LABELS = "ConvolutionDimensions"
    SPARSITY = "Sparsity"
    BLOCK_SCALING = "BlockScaling"
    REPLICA_GROUPS = "ReplicaGroups"
    ALIASES = "tuple[Alias, ...]"
    BUFFER_DONORS = "tuple[BufferDonor, ...]"
    SHARDING = "Sharding"
    SHARDINGS = "tuple[Sharding, ...]"
    DOMAIN = "Domain"
    RESULT_ACCURACY = "ResultAccuracy"
    STATISTICS = "Statistics"
    ORIGIN = "Origin"
    STRING_MAP = "tuple[tuple[str, str], ...], sorted by key"
    BACKEND_CONFIG = "str, unquoted"
    TEXT = "str, as written"

    __hash__ = object.__hash__


class Printed(enum.Enum):
    UNLESS_DEFAULT = enum.auto()
    ALWAYS = enum.auto()
    IF_SET = enum.auto()  # also where XLA's versions differ: we print what we read
    IN_PARENTHESES = enum.auto()  # `parameter(0)`, `constant(1)`


REQUIRED: Any = object()


class Attribute(NamedTuple):
    name: str  # as text spells it
    kind: Kind
    proto: str  # the dotted path of its field, or "" where protos have none
    default: Any = REQUIRED
    printed: Printed = Printed.UNLESS_DEFAULT
    choices: Mapping[str, int | str] = {}  # from each spelling to its value in protos


class AsyncWork(NamedTuple):
    """What a start and its done have in common."""

    start: str  # the two opcodes
    done: str
    does: str | None  # the opcode that does the same work at once, if there is one
    result: ShapeIndex | None  # the part of the start's value that the done gives, if it gives one


class Op:
    """One opcode. `attributes` are in the order in which XLA prints them.

    `rule` gives the shape that an instruction must have, or raises `VerifyError`. It may rely on
    the operand count and the required attributes being there, and on nothing else.

    The fields below are its traits, given as keywords. Code elsewhere asks for a trait, and keeps
    no list of opcodes.
    """

    elementwise: bool = False
    commutative: bool = False
    transcendental: bool = False  # counted apart from FLOPs, as in XLA
    side_effect: bool | Callable[[Instruction], bool] = False
    forwards: bool = False  # the result is the value of operand 0
    shares_buffer: bool = False  # the result lies in the memory of operand 0
    moves: slice | None = None  # the result holds only elements of these operands
    collective: bool = False  # it gives data to other devices of a group, or takes theirs
    starts: AsyncWork | None = None
    ends: AsyncWork | None = None
    calls_whole: bool = False  # its computations run on whole values, not on each element
    updates: bool = False  # the result is operand 0 with a part replaced, so may overwrite it
    reads_part: bool = False  # of operand 0 it reads only what it gives
    free: bool = False  # it names memory that is there, or leaves the work to what it calls
    hands_on: bool = False  # it gives values as they are, never in another precision
    mixes_types: bool = False  # its operands may be of several floating-point types
    # The arithmetic of one execution, unless it is elementwise:
    flops: Callable[[Instruction], int] | None = None
    applications: Callable[[Instruction], tuple[int, ...]] | None = None  # of each callee

    def __init__(
        self,
        opcode: str,
        arity: range,
        attributes: Iterable[Attribute],
        rule: Callable[[Instruction], Shape],
        **traits: Any,
    ) -> None:
        self.opcode = opcode
        self.arity = arity
        self.attributes = {attribute.name: attribute for attribute in attributes}
        self.rule = rule
        for name in Op.__annotations__:
            setattr(self, name, traits.pop(name, getattr(Op, name)))
        if traits:
            raise TypeError(f"an op has no trait {', '.join(traits)}")
        self.moves = slice(1) if self.forwards else self.moves
        self.free |= self.shares_buffer or self.ends is not None
        groups = self.hands_on and not self.updates
        self.mixes_types |= bool(groups or self.calls_whole or self.starts or self.ends)
        # It passes its operands to its computations, and its result is theirs.
        self.delegates = self.calls_whole and self.hands_on
        declared = self.attributes.values()
        self.defaults = {a.name: a.default for a in declared if a.default is not REQUIRED}
        self.calls = tuple(a for a in declared if a.kind in (Kind.COMPUTATION, Kind.COMPUTATIONS))

    def __repr__(self) -> str:
        return f"<Op {self.opcode}>"
