"""The line path: instructions as XLA prints them, one regular expression to a line.

A line is cut into pieces, most of which have been seen before. A new piece goes to the same
readers as any other text. At the first thing out of the ordinary this path stops, having changed
nothing, and the grammar reads that instruction in place: so every error is the grammar's.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from hlokit.errors import ParseError
from hlokit.formats.text.assembly import Body, Reference
from hlokit.formats.text.literal_reader import read_literal
from hlokit.formats.text.memo import Memo
from hlokit.formats.text.metadata_reader import PLAIN_METADATA
from hlokit.formats.text.scanner import WORD, Scanner
from hlokit.formats.text.shape_reader import read_shape
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Metadata
from hlokit.ir.op import Op
from hlokit.ir.shape import Shape
from hlokit.ops import OPS

Item = TypeVar("Item")

_LINE = re.compile(
    rf"(ROOT |)%?({WORD}) = "
    r"(\w[^ ]*+|(?>\((?:[^)\n]*+\))+?(?= [a-z]))) "
    r"([a-z][a-z0-9-]*+)"
    r"\(([^()\n]*+|(?>[^)\n]*+(?:\)[^)\n]*+)+?(?=\)(?:, [a-z_-]+=|\r?\n))))\)"
    r"([^\n]*+)\s*+(?=[%\w}])",
    re.ASCII,
)
_METADATA = re.compile(rf"({PLAIN_METADATA})\}}(?=, backend_config=|\r?$)")
_SHAPED_OPERAND = re.compile(rf" %({WORD})(?:, |$)")
_INDEX_COMMENT = re.compile(r"/\*index=[0-9]+\*/")
_LEAVES = ("parameter", "constant")


class Lines:
    def __init__(self, read_attributes: Callable[[Scanner, Op], dict[str, Any]]) -> None:
        self._read_attributes = read_attributes
        self.shapes = Memo(lambda text: _whole(text, read_shape))
        self._attributes = Memo(self._new_attributes)
        self._leaves = Memo(self._new_leaf)
        self._metadata = Memo(_new_metadata)

    def read(self, scanner: Scanner, body: Body) -> None:
        """Reads as many instructions as it can."""
        text, at = scanner.text, scanner.at
        line, named, define = _LINE.match, body.named.__getitem__, body.define
        shapes, known_attributes, known_metadata = self.shapes, self._attributes, self._metadata
        try:
            while match := line(text, at):
                root, name, shape_text, opcode, inside, rest = match.groups()
                shape = shapes[shape_text]
                if ", metadata={" in rest:
                    rest, _, after = rest.partition(", metadata={")
                    metadata, tail = known_metadata[after]
                    rest += tail
                else:
                    metadata = None
                operands: tuple[Instruction, ...] = ()
                if opcode in _LEAVES:
                    typed = shape if opcode == "constant" else None
                    op, attributes = self._leaves[typed, inside, rest]
                else:
                    op, attributes = known_attributes[opcode, rest]
                    if "[" in inside:
                        operands = self._shaped_operands(inside, named)
                    elif ", " in inside:
                        if "/" in inside:
                            inside = _INDEX_COMMENT.sub("", inside)
                        operands = tuple(map(named, inside.replace("%", "").split(", ")))
                    elif inside:
                        operands = (named(inside.removeprefix("%")),)
                start = at + len(root)
                define(Instruction(name, op, shape, operands, attributes, metadata, start), root)
                at = match.end()
        except (KeyError, ParseError):
            pass
        scanner.move(at)

    def _shaped_operands(
        self, inside: str, named: Callable[[str], Instruction]
    ) -> tuple[Instruction, ...]:
        *pieces, left_over = _SHAPED_OPERAND.split(inside)
        operands = tuple(map(named, pieces[1::2]))
        for operand, text in zip(operands, pieces[::2]):
            written = self.shapes[text]
            if written is not operand.shape and written.plain is not operand.shape.plain:
                raise KeyError(text)
        if left_over:
            raise KeyError(left_over)
        return operands

    def _new_attributes(self, key: tuple[str, str]) -> tuple[Op, dict[str, Any]]:
        op = OPS[key[0]]
        attributes = _whole(key[1], lambda scanner: self._read_attributes(scanner, op))
        # These hold positions, which a piece cannot know.
        if "control-predecessors" in attributes or "metadata" in attributes:
            raise KeyError(key)
        for call in op.calls:
            value = attributes.get(call.name)
            if Reference in map(type, value if type(value) is tuple else [value]):
                raise KeyError(key)
        return op, attributes

    def _new_leaf(self, key: tuple[Shape | None, str, str]) -> tuple[Op, dict[str, Any]]:
        shape, inside, rest = key
        op, attributes = self._attributes["constant" if shape else "parameter", rest]
        if shape is None:
            return op, {"number": _whole(inside, Scanner.integer), **attributes}
        literal = _whole(inside, lambda scanner: read_literal(scanner, shape))
        return op, {"literal": literal, **attributes}


def _new_metadata(text: str) -> tuple[Metadata | None, str]:
    """The metadata at the start of `text`, and what follows it."""
    if not (match := _METADATA.match(text)):
        raise KeyError(text)
    return Metadata(match[1]) or None, text[match.end() :]


def _whole(text: str, read: Callable[[Scanner], Item]) -> Item:
    scanner = Scanner(text)
    value = read(scanner)
    if not scanner.done:
        raise KeyError(text)
    return value
