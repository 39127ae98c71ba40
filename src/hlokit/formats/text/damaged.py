"""The grammar of one damaged instruction: note the fault, and resume at the next attribute."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from hlokit.errors import ParseError
from hlokit.formats.text import async_shorthand
from hlokit.formats.text.assembly import Body, Claim, Operand, Reference
from hlokit.formats.text.grammar import CALL
from hlokit.formats.text.landmarks import ELIDED
from hlokit.formats.text.legacy import Dialects
from hlokit.formats.text.open_assembly import (
    Fault,
    Loss,
    OpenAssembly,
    OpenBody,
    agrees,
)
from hlokit.formats.text.scanner import WORD, Scanner
from hlokit.formats.text.shape_reader import SHAPE_START
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ELEMENT_TYPES
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.op import Attribute, Op
from hlokit.ir.shape import OMITTED, Shape
from hlokit.ops import OPS
from hlokit.ops.registry import COMMON, unknown_op

_MOST_FAULTS = 8  # in one instruction, after which the rest of it is skipped
NEAR = 2000  # characters, within which other text is taken to be about an instruction
_COMMON = {each.name for each in COMMON}
ELLIPSIS = re.compile(r"\.\.\.|…|\btruncated\b|\bsnip\b|\bomitted\b", re.I)
_KEY = re.compile(rf"({WORD})\s*=")
NEXT_KEY = re.compile(rf", ?({WORD})=")
_LAST_WORD = re.compile(r"\s*([a-z_]++)[ .…\r]*$", re.M)
_CUT_VALUE = re.compile(rf"\w{ELIDED}\s*.{{0,3}}\Z", re.S)
_BEFORE_OPCODE = re.compile(r"[^\n%]{1,2000}? (?=[a-z][a-z0-9-]*+\()")


class _Unreadable(ParseError):
    position: int


class Piece(Scanner):
    """Its errors are cheap: most are never shown."""

    __slots__ = ()

    def error(self, message: str, position: int | None = None) -> ParseError:
        error = _Unreadable(message.replace("the text ends", "it breaks off"))
        error.position = self.at if position is None else position
        return error


class DamagedGrammar(Dialects):
    assembly: OpenAssembly

    def __init__(self, scanner: Scanner, *, legacy: bool, lenient: bool) -> None:
        super().__init__(scanner, legacy=legacy, lenient=lenient, assembly=OpenAssembly(scanner))
        self.faults = self.assembly.faults
        self.is_elided = False  # the text says itself that something was left out
        self._unread: str | None = None  # of the instruction that is being read
        self._read: list[tuple[Operand, int]] = []  # its operands so far, each with its end
        self._faults_before = 0

    def _fault(self, loss: Loss, error: ParseError) -> None:
        at = error.position if isinstance(error, _Unreadable) else self.scanner.at
        self.faults.append(Fault(loss, self.assembly.offset + at, error.message))
        self.scanner.depth = 0

    def _resume(self, start: int, declared: Mapping[str, Attribute]) -> str:
        """Moves past what starts here: to the next attribute on the line, or to the line's end."""
        scanner = self.scanner
        text = scanner.text
        line = text[start : end if (end := text.find("\n", start)) >= 0 else None]
        at = len(line)
        if declared and len(self.faults) - self._faults_before < _MOST_FAULTS:
            keys = (each for each in NEXT_KEY.finditer(line, 1))
            known = (each for each in keys if each[1] in declared or each[1] == "metadata")
            at = next((each.start() for each in known), at)
        scanner.move(start + at)
        return line[:at]

    def _lose(self, text: str) -> None:
        self._unread = text if self._unread is None else f"{self._unread} {text}"
        self.is_elided |= bool(ELLIPSIS.search(text))

    def result_shape(self) -> Shape:
        """One that its author shortened is unknown, and the instruction is read without it."""
        scanner = self.scanner
        written = scanner.peek(_BEFORE_OPCODE)
        if not (written and re.search(ELIDED, written[0]) and not scanner.peek(CALL)):
            return super().result_shape()
        self._fault(Loss.TEXT, scanner.error("this shape is not written out"))
        self._lose(written[0])
        scanner.move(written.end())
        return OMITTED

    def opcode(self) -> tuple[Op, dict[str, Any]]:
        scanner = self.scanner
        start = scanner.at
        op, attributes = super().opcode()
        if not scanner.sees("("):
            raise scanner.expected("'('")
        if op.opcode in ELEMENT_TYPES and op.opcode not in OPS:
            raise scanner.error(f"expected an opcode, found '{op.opcode}'", start)
        is_shapeless = scanner.text[max(start - 2, 0) : start] == "= "
        if is_shapeless and isinstance(op, async_shorthand.Shorthand):  # which its shape defines
            return unknown_op(scanner.text[start : scanner.at].strip()), {}
        return op, attributes

    def body(self, name: str, start: int) -> Computation:
        raise self.scanner.error("a computation in line cannot be read in a damaged module", start)

    def arguments(
        self, body: Body, op: Op, shape: Shape, attributes: dict[str, Any]
    ) -> tuple[Operand, ...]:
        scanner = self.scanner
        start, self._read = scanner.at, []
        is_outermost, read = not scanner.depth, self._read
        try:
            return super().arguments(body, op, shape, attributes)
        except ParseError as error:
            if op.opcode == "parameter" or not is_outermost:
                raise
            self._fault(Loss.TEXT, error)
        if op.opcode == "constant":
            attributes["literal"] = Literal.elided(shape)
        self._lose(self._resume(read[-1][1] if read else start, op.attributes) or "...")
        return tuple(operand for operand, _ in read)

    def operand(self, body: Body) -> Operand:
        assert isinstance(body, OpenBody)
        scanner, read = self.scanner, self._read
        start, offset = scanner.at, self.assembly.offset
        shape = self.shape() if scanner.peek(SHAPE_START) else None
        at = scanner.at
        operand: Operand
        if scanner.peek(CALL):
            scanner.at = start
            operand = super().operand(body)
        elif shape and scanner.sees((",", ")")):
            operand = Reference(f"_{next(body.nameless)}", offset + at)
            body.written[operand] = shape
        else:
            if (name := scanner.name("an operand")).endswith(".."):
                raise scanner.error("this name is cut short", at)
            operand = body.refer(name, at)
            is_element = scanner.sees("#")
            while scanner.eat("#"):
                operand = body.element(operand, scanner.integer(), at)
            if shape and body.name is not None:
                body.claims.append(Claim(operand, shape, offset + start))
            elif shape and isinstance(operand, Instruction) and not agrees(operand, shape):
                operand = Reference(name, offset + at)  # quotes may be from several modules
            if shape and not is_element:
                body.stated.setdefault(name, shape)
                body.written[Reference(name, offset + at)] = shape
        self._read = read
        read.append((operand, scanner.at))
        return operand

    def attribute(
        self, scanner: Scanner, owner: str, declared: Mapping[str, Attribute], found: dict[str, Any]
    ) -> None:
        if scanner is not self.scanner:
            return super().attribute(scanner, owner, declared, found)
        start, before, key = scanner.at, dict(found), scanner.peek(_KEY)
        try:
            super().attribute(scanner, owner, declared, found)
            if _CUT_VALUE.search(scanner.text, max(scanner.at - 50, start), scanner.at + 3):
                raise scanner.error("this value is cut short", start)
            return None
        except ParseError as error:
            name = key and key[1]
            is_harmless = name in (None, "metadata") or (
                name == "backend_config" and owner != "custom-call"
            )
            self._fault(Loss.NOTHING if is_harmless else Loss.TEXT, error)
        found.clear()
        found |= before
        scanner.at = start
        if name:
            skipped = self._resume(start, declared)
            if not is_harmless or (owner == "custom-call" and _is_open(skipped)):
                self._lose(skipped)
        return None

    def instruction_attributes(self, scanner: Scanner, op: Op) -> dict[str, Any]:
        """Text that follows may hold more of them, which would make the instruction another."""
        start = scanner.at
        found = super().instruction_attributes(scanner, op)
        if scanner is not self.scanner or scanner.done:
            return found
        lacking = op.attributes.keys() - found.keys() - _COMMON
        if op.opcode == "custom-call" and "backend_config" not in found:
            lacking.add("backend_config")
        elif ", metadata=" in scanner.text[start : scanner.at]:
            return found  # XLA prints that after them
        lacking -= {"number", "literal"}
        after = scanner.text[scanner.at : scanner.at + NEAR]
        near = "\n".join(after.split("\n")[:2])
        same_line = "\n" not in scanner.text[start : scanner.at][-200:].rpartition(",")[2]
        last = _LAST_WORD.match(near)
        if lacking and (
            lacking.intersection(_KEY.findall(near))
            or (same_line and ELLIPSIS.search(near[:20].partition("\n")[0]))
            or (same_line and last and any(each.startswith(last[1]) for each in lacking))
        ):
            self._fault(Loss.TEXT, scanner.expected("',' and an attribute"))
            self._lose(self._resume(scanner.at, {}))
        return found


def _is_open(text: str) -> bool:
    return text.count("{") > text.count("}")
