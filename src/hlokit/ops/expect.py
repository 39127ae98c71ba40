"""The checks that shape rules are written in.

Each takes `what`, the thing checked as a message should name it, and raises a `VerifyError` under
a label of its own. Floating-point types count as one here, except in `compatible`: the verifier
adds the stricter rules where mixed precision is not allowed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from typing import NamedTuple

from hlokit.errors import VerifyError, shorten
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ops.shapes import SCALARS, alike, alike_types, one_or_tuple, operand_shapes, parts_of


class Types(NamedTuple):
    """A class of element types. `|` joins two."""

    names: tuple[str, ...]
    members: frozenset[ElementType]

    @staticmethod
    def of(*members: ElementType) -> Types:
        return Types(tuple(map(str, members)), frozenset(members))

    def __or__(self, other: Types) -> Types:
        return Types(self.names + other.names, self.members | other.members)


PRED = Types.of(ElementType.PRED)
SIGNED = Types(("a signed integer",), frozenset(t for t in ElementType if t.is_signed))
UNSIGNED = Types(("an unsigned integer",), frozenset(t for t in ElementType if t.is_unsigned))
INTEGER = Types(("an integer",), SIGNED.members | UNSIGNED.members)
FLOAT = Types(("a float",), frozenset(t for t in ElementType if t.is_float))
COMPLEX = Types(("a complex type",), frozenset(t for t in ElementType if t.is_complex))
F32_OR_F64 = Types.of(ElementType.F32, ElementType.F64)
NUMBER = INTEGER | FLOAT | COMPLEX
ANY = PRED | NUMBER


def refusal(rule: str, message: str) -> VerifyError:
    error = VerifyError(message)
    error.rule = rule
    return error


def breach(rule: str, what: str, expected: object, actual: object, hint: str = "") -> VerifyError:
    wanted, found = spell(expected), spell(actual)
    error = refusal(rule, f"{what}: expected {wanted}, found {found}{hint and '; '}{hint}")
    error.expected, error.actual = wanted, found
    return error


def spell(value: object) -> str:
    """A value for a message, with lists in braces as HLO text has them."""
    if type(value) in (tuple, list) and isinstance(value, Iterable):
        return shorten(f"{{{','.join(map(spell, value))}}}")
    return shorten(str(value), 400)


def array(what: str, shape: Shape) -> Shape:
    if not shape.is_array:
        raise breach("array", what, "an array", shape)
    return shape


def arrays(instruction: Instruction) -> list[Shape]:
    """The shapes of the operands, which must all be arrays."""
    shapes = operand_shapes(instruction)
    for at, shape in enumerate(shapes):
        if not shape.is_array:
            array(f"operand {at}", shape)
    return shapes


def parts(what: str, shape: Shape, least: int = 0) -> tuple[Shape, ...]:
    """The elements of a shape that must be a tuple."""
    if not shape.is_tuple or len(shape.tuple_shapes) < least:
        raise breach("tuple", what, f"a tuple of {least} or more" if least else "a tuple", shape)
    return shape.tuple_shapes


def element_type(what: str, shape: Shape, allowed: Types) -> None:
    if shape.element_type not in allowed.members:
        wanted = " or ".join(allowed.names)
        raise breach("element-type", f"the element type of {what}", wanted, shape.element_type)


def same_type(what: str, shape: Shape, like: Shape) -> None:
    if not alike_types(shape.element_type, like.element_type):
        subject = f"the element type of {what}"
        raise breach("element-type", subject, like.element_type, shape.element_type)


def rank(what: str, shape: Shape, wanted: int, *, or_more: bool = False) -> None:
    if shape.rank < wanted or (shape.rank > wanted and not or_more):
        amount = f"{wanted} or more" if or_more else wanted
        raise breach("rank", f"the rank of {what}, {shape}", amount, shape.rank)


def sizes(what: str, shape: Shape, wanted: Sequence[int]) -> None:
    if shape.dimensions != tuple(wanted):
        raise breach("sizes", what, Shape.array(shape.element_type, wanted), shape.plain)


def size(what: str, actual: object, wanted: object) -> None:
    if actual != wanted:
        raise breach("sizes", what, wanted, actual)


def divisible(what: str, number: int, divisor: int) -> int:
    """The quotient, which must be whole."""
    if divisor < 1 or number % divisor:
        raise breach("divisible", what, f"a multiple of {divisor}", number)
    return number // divisor


def compatible(what: str, shape: Shape, wanted: Shape, rule: str = "operand-shape") -> None:
    """The same shape, but for layouts and for which dimensions are dynamic."""
    if shape is not wanted and shape.plain is not wanted.plain:
        raise breach(rule, what, wanted, shape)


def operand_count(instruction: Instruction, wanted: int, reason: str) -> None:
    if len(instruction.operands) != wanted:
        what = f"the number of operands, {reason}"
        raise breach("operand-count", what, wanted, len(instruction.operands))


def length(what: str, items: Sized, wanted: int) -> None:
    if len(items) != wanted:
        raise breach("attribute-length", f"the length of {what}", wanted, len(items))


def within(what: str, number: int, low: int, high: int | None = None) -> None:
    """Both ends are allowed."""
    if number < low or (high is not None and number > high):
        wanted = f"{low} or more" if high is None else low if low == high else f"{low} to {high}"
        raise breach("attribute-range", what, wanted, number)


def dimensions(what: str, numbers: Sequence[int], limit: int, *, ordered: bool = False) -> None:
    """Different dimensions of an array of rank `limit`."""
    if numbers and not 0 <= min(numbers) <= max(numbers) < limit:
        raise breach("dimension-numbers", what, f"dimensions of a rank-{limit} array", numbers)
    if len(set(numbers)) < len(numbers):
        raise breach("dimension-numbers", what, "no dimension twice", numbers)
    if ordered and list(numbers) != sorted(numbers):
        raise breach("dimension-numbers", what, "ascending order", numbers)


def permutation(what: str, numbers: Sequence[int], limit: int) -> None:
    length(what, numbers, limit)
    dimensions(what, numbers, limit)


def one_dimension(instruction: Instruction, shape: Shape) -> int:
    """The only entry of `dimensions`, which must be a dimension of `shape`."""
    numbers: tuple[int, ...] = instruction["dimensions"]
    length("dimensions", numbers, 1)
    dimensions("dimensions", numbers, shape.rank)
    return numbers[0]


def parameters(called: Computation, wanted: Sequence[Shape], *, exact: bool = True) -> list[Shape]:
    """The shapes of a called computation's parameters, which must suit what it is given."""
    shapes = [parameter.shape for parameter in called.parameters]
    if len(shapes) != len(wanted):
        what = f"the number of parameters of '{called.name}'"
        raise breach("signature", what, len(wanted), len(shapes))
    for at, (shape, given) in enumerate(zip(shapes, wanted)):
        if shape.plain is not given.plain and (exact or not alike(shape, given)):
            raise breach("signature", f"parameter {at} of '{called.name}'", given, shape)
    return shapes


def result(called: Computation, wanted: Shape | None = None) -> Shape:
    """The shape of a called computation's root."""
    if not len(called):
        raise refusal("signature", f"'{called.name}' has no instructions, and so no result")
    shape = called.root.shape
    if wanted is not None and shape.plain is not wanted.plain:
        raise breach("signature", f"the result of '{called.name}'", wanted, shape)
    return shape


def reducer(called: Computation, starts: Sequence[Shape], inputs: Sequence[Shape]) -> list[Shape]:
    """The accumulators of a computation that folds the elements of `inputs` into `starts`."""
    for start, each in zip(starts, inputs):
        same_type("the value that a reduction starts from", start, each)
    scalars = [SCALARS[each.element_type] for each in (*starts, *inputs)]
    accumulators = parameters(called, scalars, exact=False)[: len(starts)]
    if list(parts_of(result(called).plain)) != [each.plain for each in accumulators]:
        result(called, one_or_tuple(accumulators))
    return accumulators
