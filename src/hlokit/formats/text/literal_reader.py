"""Reading literals: in bulk where they are written regularly, and otherwise token by token."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from hlokit.errors import shorten
from hlokit.formats.text.elements import encode
from hlokit.formats.text.scanner import COMMENT, SPACE, Scanner
from hlokit.formats.text.shape_reader import read_bare_array, read_shape
from hlokit.ir.element_type import ElementType
from hlokit.ir.literal import Literal
from hlokit.ir.shape import UNBOUNDED, Layout, Shape

ELEMENT = re.compile(
    r"-?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?|inf|nan(?:\(0x[0-9a-fA-F]+\))?)"
    r"(?![\w.])|true|false"
)
_ELIDED = re.compile(rf"\{{{SPACE}\.\.\.{SPACE}\}}")
_ORDINARY = re.compile(r"[-+0-9.a-zE{}(), \n\r\t/*=]*")
_COMMENT = re.compile(COMMENT)
_ONLY_PUNCTUATION = dict.fromkeys(set(range(128)) - set(b"{}(),"))
_NO_BRACKETS = str.maketrans("{}()", "    ")
_CHUNK = 1 << 20
_LAYOUT_THEN_DATA = re.compile(rf"\w+\[[^\]]*\]\{{[^{{}}]*\}}{SPACE}[^,)}}\s]")


def read_literal(
    scanner: Scanner, shape: Shape, read_part: Callable[[Scanner, Shape], Literal] | None = None
) -> Literal:
    """The data of a literal whose shape is known. `read_part` reads the parts of a tuple."""
    if scanner.maybe(_ELIDED):
        return Literal.elided(shape)
    if shape.is_tuple:
        scanner.expect("(", f"to start a literal of {shape}")
        elements: list[Literal] = []
        for part in shape.tuple_shapes:
            if elements:
                scanner.expect(",", f"and the next element of {shape}")
            elements.append((read_part or read_literal)(scanner, part))
        scanner.expect(")", f"to end a literal of {shape}")
        return Literal(shape, None, tuple(elements))
    if shape.element_type is ElementType.TOKEN and scanner.eat_word("token"):
        return Literal(shape)
    if not shape.is_array or UNBOUNDED in shape.dimensions:
        raise scanner.error(f"there is no literal of shape {shape}")
    sizes = shape.dimensions
    if shape.dynamic and scanner.sees("("):
        start = scanner.at
        sizes = scanner.integers("()")
        fits = all(0 <= size <= bound for size, bound in zip(sizes, shape.dimensions))
        if len(sizes) != shape.rank or not fits:
            raise scanner.error(f"these sizes do not fit {shape}", start)
    data = _in_bulk(scanner, shape.element_type, sizes) or _by_token(scanner, shape, sizes)
    return Literal(shape, data, (), sizes if shape.dynamic else ())


def read_shaped_literal(scanner: Scanner) -> Literal:
    """A literal in which each array states its own shape."""
    if scanner.sees("("):
        scanner.descend("literals", 2)
        elements = scanner.listed(read_shaped_literal, "()")
        scanner.depth -= 2
        return Literal(Shape.tuple_of(each.shape for each in elements), None, elements)
    if scanner.peek(_LAYOUT_THEN_DATA):
        return read_literal(scanner, read_shape(scanner))
    shape = read_bare_array(scanner)
    return read_literal(scanner, shape.plain.with_layout(Layout.default(shape.rank)))


def _in_bulk(scanner: Scanner, element_type: ElementType, sizes: tuple[int, ...]) -> bytes | None:
    """The data, if its braces and commas are exactly those of the shape and all else is sound."""
    if not sizes or 0 in sizes or not scanner.sees("{"):
        return None
    # No row is empty, so the first place where every brace closes is the end.
    end = re.compile(rf"\}}(?:\s*\}}){{{len(sizes) - 1}}}").search(scanner.text, scanner.at)
    if not end or not _ORDINARY.fullmatch(scanner.text, scanner.at, end.end()):
        return None
    body = scanner.text[scanner.at : end.end()]
    body = _COMMENT.sub(" ", body) if "/" in body else body
    skeleton = "(,)" if element_type.is_complex else ""
    for size in reversed(sizes):
        if (len(skeleton) + 1) * size > len(body):
            return None
        skeleton = f"{{{(skeleton + ',') * (size - 1)}{skeleton}}}"
    if body.translate(_ONLY_PUNCTUATION) != skeleton:
        return None
    try:
        data = b"".join(encode(texts, element_type.component) for texts in _chunks(body))
    except ValueError:
        return None
    scanner.move(end.end())
    return data


def _chunks(body: str) -> Iterator[list[str]]:
    """The elements, some at a time, since a string for each is many times the size of the data."""
    start = 0
    while start < len(body):
        if (end := body.find(",", start + _CHUNK)) < 0:
            end = len(body)
        yield body[start:end].translate(_NO_BRACKETS).split(",")
        start = end + 1


def _by_token(scanner: Scanner, shape: Shape, sizes: tuple[int, ...]) -> bytes:
    tokens: list[re.Match[str]] = []
    counts: list[int] = []  # for each open brace, the items seen in it
    while True:
        if counts and scanner.sees("}"):
            if (count := counts.pop()) != sizes[len(counts)]:
                raise scanner.error(_miscount(shape, sizes, len(counts), str(count)))
            scanner.eat("}")
        else:
            if counts:
                counts[-1] += 1
                if counts[-1] > sizes[len(counts) - 1] and not scanner.sees(")"):
                    raise scanner.error(_miscount(shape, sizes, len(counts) - 1, "more"))
            if len(counts) < len(sizes):
                scanner.expect("{", f"to open dimension {len(counts)} of {shape}")
                counts.append(0)
                continue
            tokens += read_element(scanner, shape)
        if not counts:
            return encode_tokens(scanner, tokens, shape.element_type.component)
        scanner.eat(",")  # XLA does not insist on it


def _miscount(shape: Shape, sizes: tuple[int, ...], dimension: int, found: str) -> str:
    return f"dimension {dimension} of {shape} has size {sizes[dimension]}, but this lists {found}"


def read_element(scanner: Scanner, shape: Shape) -> list[re.Match[str]]:
    if not shape.element_type.is_complex:
        return [scanner.take(ELEMENT, f"an element of {shape}")]
    scanner.expect("(", "to start a complex number, as (real, imaginary)")
    real = scanner.take(ELEMENT, "a number")
    scanner.expect(",")
    imaginary = scanner.take(ELEMENT, "a number")
    scanner.expect(")")
    return [real, imaginary]


def encode_tokens(
    scanner: Scanner, tokens: list[re.Match[str]], element_type: ElementType
) -> bytes:
    """The bytes of elements, or an error at the first that the type cannot hold."""
    try:
        return encode([token[0] for token in tokens], element_type)
    except ValueError:
        pass
    parts = []
    for token in tokens:
        try:
            parts.append(encode([token[0]], element_type))
        except ValueError as problem:
            raise scanner.error(f"{shorten(token[0], 40)} {problem}", token.start()) from None
    return b"".join(parts)
