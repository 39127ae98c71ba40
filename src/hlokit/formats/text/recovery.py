"""Reading a damaged module: note each fault, and resume at the next of `landmarks.py`.

Each piece is read from its own slice of the text, so that an open string or bracket cannot swallow
the next, and so that time stays linear however many pieces fail.
"""

from __future__ import annotations

import itertools
import re
from typing import Any

from hlokit.errors import ParseError, shorten
from hlokit.formats.text import async_shorthand
from hlokit.formats.text.assembly import Claim
from hlokit.formats.text.damaged import ELLIPSIS, NEAR, NEXT_KEY, DamagedGrammar, Piece
from hlokit.formats.text.grammar import COMPUTATION_ATTRIBUTES
from hlokit.formats.text.landmarks import ARRAY_START, Landmark, landmarks
from hlokit.formats.text.metadata_reader import read_stack_frames
from hlokit.formats.text.open_assembly import (
    Fault,
    Loss,
    OpenBody,
    agrees,
    gap,
    with_unread,
)
from hlokit.formats.text.pasted import is_prose
from hlokit.formats.text.scanner import WORD, Scanner
from hlokit.formats.text.shape_reader import SHAPE_START, read_shape
from hlokit.ir.computation import Computation
from hlokit.ir.gaps import is_gap, unread_part
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import StackFrameIndex
from hlokit.ir.module import Module
from hlokit.ir.shape import OMITTED, Shape

_DEVICE_COUNTS = ("replica_count", "num_partitions")
_LIKE_HLO = re.compile(r"[{}=%)]|\w[\[(]|/\*")
_NAMED = re.compile(rf"(ROOT\b\s*)?%?({WORD})?\s*=?\s*")
_CLOSING = re.compile(r"\A\}|^(?:[^{\n]*\s)?\}(?=[ \t\r]*$|, \w+=)", re.M)
_FULL_STOP = re.compile(r'(?<=[A-Za-z0-9])\.(?=\s|\Z)(?=[^"\n]{0,500}+(?!"))')
_SHOWN_SHAPE = re.compile(rf"(?<!\w){ARRAY_START}\S*+(?=[ \t\r]*$)", re.M)


class Recovery(DamagedGrammar):
    def __init__(self, scanner: Scanner, *, legacy: bool, lenient: bool) -> None:
        super().__init__(scanner, legacy=legacy, lenient=lenient)
        self.prose: list[int] = []  # where each stretch of other text starts
        self.first: int | None = None  # where the first piece of HLO is
        self.count = 0  # of the instructions that were read
        self.has_header = self.has_entry = False  # the latter from its heading to its brace
        self.has_entry_mark = False
        self._all = scanner
        self._header: tuple[str | None, dict[str, Any]] = None, {}
        self._frames = StackFrameIndex()
        self._body: OpenBody | None = None
        self._loose = OpenBody(self.assembly, None, 0)
        self._quotes: set[tuple[str, Shape | None]] = set()
        self._skipped = ""  # the end of the text before this piece
        self._closed_at = 0

    @property
    def is_whole(self) -> bool:
        return self.has_header and self.has_entry and not self.is_elided

    @property
    def has_quotes(self) -> bool:
        """Whether any instruction stands outside of a computation."""
        return bool(self._loose.listed)

    def read(self) -> None:
        """Reads all that can be. `assemble` then makes the module."""
        text, at = self._all.text, 0
        marks = itertools.chain([Landmark("prose", 0)], landmarks(text), [Landmark("", len(text))])
        for (kind, start), (_, end) in itertools.pairwise(marks):
            if self._body is not None and kind != "heading" and start > at:
                at = self._read_lines(start)
            if end <= at:
                continue
            if at > start:
                kind, start = "prose", at
            had_entry = self.has_entry
            self._read_piece(kind, start, end)
            closed = self.assembly.offset + self._closed_at
            if self.is_whole and not had_entry and is_prose(text, closed, is_complete=True):
                self._all.move(closed)
                if not self._all.done:
                    self.prose.append(self._all.at)
                return
        if self._body is not None:
            self._break_off(len(text.rstrip()))

    def _read_lines(self, start: int) -> int:
        """The line path takes what is in order. It looks at a whole line, so gets one try at it."""
        assert self._body is not None
        if "\n" not in self._all.text[max(start - 200, 0) : start].rstrip(" \t")[-1:]:
            return 0
        self._all.at, self.assembly.offset, before = start, 0, len(self._body.listed)
        self._lines.read(self._all, self._body)
        self.count += len(self._body.listed) - before
        return self._all.at if self._all.at > start else 0

    def _read_piece(self, kind: str, start: int, end: int) -> None:
        text = self._all.text[start:end]
        if self._body is None and kind == "instruction":
            text = _FULL_STOP.sub(" ", text)
        scanner = Piece(text)
        scanner.unwritten = self.scanner.unwritten
        self.scanner, self.assembly.offset, self._closed_at = scanner, start, 0
        self._faults_before = len(self.faults)
        warnings, self.warnings = self.warnings, {}
        if kind == "header":
            self._read_header()
        elif kind == "heading":
            self._read_heading()
        elif kind == "instruction" or (kind == "doubtful" and self._is_expected(start)):
            self._read_instruction(self._body or self._loose)
        if self._body is not None and (brace := _CLOSING.search(text[scanner.at :])):
            self._read_brace(scanner.at + brace.end())
        self._skip(len(text))
        for message, position in self.warnings.items():
            warnings.setdefault(message, start + (position or 0))
        self.warnings = warnings

    def _is_expected(self, start: int) -> bool:
        """In a computation, or on the line after a quoted instruction and using it."""
        if self._body is not None:
            return True
        line = self.scanner.text[:NEAR].partition("\n")[0].partition("(")[2]
        return not self._skipped and any(map(self._loose.named.get, re.findall(WORD, line)))

    def _skip(self, end: int) -> None:
        """Passes over text that is no part of an instruction."""
        scanner = self.scanner
        skipped = scanner.text[scanner.at : end]
        self._skipped = skipped[-NEAR:]
        if not skipped:
            return
        is_inside = self._body is not None or (self.has_header and not self.has_entry)
        is_elided = is_inside and ELLIPSIS.search(skipped)
        self.is_elided |= bool(is_elided)
        if is_elided or (_LIKE_HLO.search(skipped) and (is_inside or self.is_whole)):
            if len(self.faults) == self._faults_before:
                wanted = "an instruction" if self._body else "a computation"
                self._fault(Loss.TEXT, scanner.expected(wanted))
            if self._body is not None:
                self._body.lost_at = len(self._body.listed)
        else:
            self.prose.append(self.assembly.offset + scanner.at)
        scanner.at = end

    def _found(self) -> None:
        self.first = self.assembly.offset if self.first is None else self.first

    def _read_header(self) -> None:
        if self.has_header:
            self._all.at = self.assembly.offset
            raise self._all.error("a second module starts here: load() reads a file of several")
        self._found()
        self.scanner.eat_word("HloModule")
        self.has_header, self._header = True, self.header()
        try:
            self._frames = read_stack_frames(self.scanner)
        except ParseError as error:
            self._fault(Loss.NOTHING, error)
            self.is_elided |= bool(ELLIPSIS.search(self.scanner.text, self.scanner.at))
            self.scanner.at = len(self.scanner.text)

    def _read_heading(self) -> None:
        scanner, offset = self.scanner, self.assembly.offset
        if self._body is not None:
            self._break_off(offset)
        self._found()
        is_entry = scanner.eat_word("ENTRY")
        start = scanner.at
        body = self._body = OpenBody(self.assembly, scanner.name(), offset + start)
        body.is_entry, scanner.at = is_entry, start
        self.has_entry_mark |= is_entry
        try:
            _, result, result_at = self.heading(body.stated)
            body.result = None if result is None else (result, offset + result_at)
        except ParseError as error:
            self._fault(Loss.TEXT, error)
            self._resume(start, {})

    def _read_brace(self, end: int) -> None:
        scanner, body = self.scanner, self._body
        assert body is not None
        self._skip(end - 1)
        scanner.move(end)
        attributes = {}
        if scanner.sees(",") and NEXT_KEY.match(scanner.text, scanner.at):
            attributes = self.attributes(scanner, "a computation", COMPUTATION_ATTRIBUTES)
        self._closed_at, self._faults_before = scanner.at, len(self.faults)
        self.has_entry |= body.is_entry
        shape = body.result[0] if body.result else OMITTED
        lacks_root = body.lost_at == len(body.listed) and not body.marked
        # What was left out may hold the end of this computation, and the start of another.
        root = body.marked or (body.listed[-1] if body.listed else None)
        is_foreign = body.lost_at >= 0 and body.result and root and not agrees(root, shape)
        if root and (lacks_root or is_foreign):
            body.marked = body.add_unnamed(gap("rest", shape, self.assembly.offset + end - 1))
        if computation := self._finish(body):
            vars(computation).update(attributes)

    def _break_off(self, position: int) -> None:
        body = self._body
        assert body is not None
        message = f"expected '}}' to end the computation '{shorten(body.name or '')}'"
        self.faults.append(Fault(Loss.TEXT, position, message))
        body.lost_at = len(body.listed)
        if len(body.listed) > 1 and is_gap(last := body.listed[-1]) and last is not body.marked:
            del body.listed[-1]  # the line on which it was cut
            if body.named.get(last.name) is last:
                del body.named[last.name]
        self._finish(body)

    def _finish(self, body: OpenBody) -> Computation | None:
        self._body = None
        if not body.listed:
            self.faults.append(Fault(Loss.TEXT, body.position, "it has no instructions"))
            return None
        computation = body.finish()
        if self._has_shorthand:
            async_shorthand.expand(self.assembly, computation)
        if body.result and computation not in self.assembly.unfinished:
            self.assembly.claims.append(Claim(computation.root, *body.result))
        if computation.name in self.assembly.named:
            self._lines.forget_callees()
        self.assembly.define(computation, body.is_entry)
        return computation

    def _read_instruction(self, body: OpenBody) -> None:
        scanner = self.scanner
        named = scanner.peek(_NAMED)
        assert named is not None
        shown = self._shown_shape()
        if body is self._loose:
            if self.has_header and self.first is not None and not self._loose.listed:
                self._fault(Loss.TEXT, scanner.error("this instruction is in no computation"))
            # A report may quote an instruction once for each of its results.
            line = scanner.text.partition("\n")[0].rstrip()
            is_shaped = SHAPE_START.match(line, named.end())
            quote = line.partition(", metadata=")[0], None if is_shaped else shown
            if quote in self._quotes:
                scanner.move(len(line))
                return
            self._quotes.add(quote)
        self._unread = None
        try:
            if body is self._loose and scanner.peek(SHAPE_START):
                body.add_unnamed(self.operation(body, None, scanner.at))
            else:
                self.instruction(body)
        except ParseError as error:
            return self._leave_gap(body, named, error)
        self._found()
        self.count += 1
        made = body.listed[-1]
        if self._unread is not None:
            made._attributes = with_unread(made._attributes, self._unread)
        if made.shape is OMITTED and shown:
            self.assembly.shown_shapes[made] = shown

    def _leave_gap(self, body: OpenBody, named: re.Match[str], error: ParseError) -> None:
        """For an instruction of which only the name, and perhaps the shape, can be read."""
        scanner = self.scanner
        shape = _shape_at(scanner.text, named.end())
        is_quote = body is self._loose
        if is_quote and not (shape and re.search(r"%|\.[0-9]", named[0])):
            scanner.at = scanner.depth = 0
            if "%" in named[0]:
                self._fault(Loss.TEXT, error)
            return
        self._found()
        self._fault(Loss.TEXT, error)
        self.count += shape is not None
        made = gap(named[2] or "ROOT", shape or OMITTED, self.assembly.offset + named.end(1) + 1)
        if named[2] and named[2] not in body.named:
            body.define(made, named[1])
        else:
            body.marked = made if named[1] else body.marked
            body.add_unnamed(made)
        self._resume(0, {})

    def _shown_shape(self) -> Shape | None:
        """The last shape that ends a line of the text just before."""
        found = [each[0] for each in _SHOWN_SHAPE.finditer(self._skipped)]
        return _shape_at(found[-1], 0) if found else None

    def assemble(self) -> Module:
        assembly, loose = self.assembly, self._loose
        self.scanner, assembly.offset = self._all, 0
        defined = {each.name for computation in assembly.listed for each in computation}
        is_repeated = loose.named and defined.issuperset(loose.named)  # by what follows them
        if loose.listed and not is_repeated:
            loose.is_entry = assembly.marked is None
            self._finish(loose)
        name, attributes = self._header
        if not self.is_whole:  # the rest speaks of an entry that may not be this one
            kept = _DEVICE_COUNTS if loose.listed else (*_DEVICE_COUNTS, "is_scheduled")
            attributes = {key: attributes[key] for key in kept if key in attributes}
            for each in (each for computation in assembly.listed for each in computation):
                if unread_part(each) is None and _lacks_attribute(each):
                    each._attributes = with_unread(each._attributes, "...")
        module = self.close(name or "excerpt", attributes)
        module.position, module.stack_frames = self.first, self._frames
        module.source = module.source._replace(is_excerpt=not self.is_whole)
        return module


def _lacks_attribute(instruction: Instruction) -> bool:
    op = instruction.op
    return not (op.attributes.keys() - op.defaults.keys() <= instruction._attributes.keys())


def _shape_at(text: str, at: int) -> Shape | None:
    scanner = Piece(text)
    scanner.at = at
    try:
        return read_shape(scanner)
    except ParseError:
        return None
