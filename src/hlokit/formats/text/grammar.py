"""The grammar of modules, computations and instructions, read token by token."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from hlokit.errors import shorten, suggestion
from hlokit.formats.text import async_shorthand
from hlokit.formats.text.assembly import (
    BRANCHES,
    Assembly,
    Body,
    Claim,
    Operand,
    Reference,
    parameter,
)
from hlokit.formats.text.attribute_reader import read_attribute, read_verbatim
from hlokit.formats.text.lines import Lines
from hlokit.formats.text.literal_reader import ELEMENT, encode_tokens, read_literal
from hlokit.formats.text.metadata_reader import read_metadata, read_stack_frames
from hlokit.formats.text.pasted import is_prose
from hlokit.formats.text.scanner import SPACE, WORD, Scanner
from hlokit.formats.text.shape_reader import SHAPE_START, read_shape
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.metadata import Metadata
from hlokit.ir.module import MODULE_ATTRIBUTES, ONLY_IN_PROTOS, Module
from hlokit.ir.op import Attribute, Kind, Op
from hlokit.ir.shape import OMITTED, Shape
from hlokit.ops import OPS
from hlokit.ops.registry import unknown_op

_LONE_INSTRUCTION = re.compile(rf"ROOT\s|%?{WORD}{SPACE}[=[]|\(")
CALL = re.compile(rf"{WORD}{SPACE}\(")
_ATTRIBUTE = re.compile(rf"({WORD})=(?![\s(]|[\w-]+[(\[])")
_LEAVES = ("parameter", "constant")
_INTERNAL = ("unknown_attributes", "proto_fields", "number", *ONLY_IN_PROTOS)
# Spellings that the op's record does not list, which `_regroup` turns into those it does.
_OTHER_SPELLINGS = {
    opcode: {name: Attribute(name, kind, "") for name, kind in kinds.items()}
    for opcode, kinds in {
        "conditional": dict.fromkeys(BRANCHES, Kind.COMPUTATION),
        "custom-call": {"to_apply": Kind.COMPUTATION},
        "async-update": {"calls": Kind.COMPUTATION, "async_execution_thread": Kind.STRING},
        "async-done": {"calls": Kind.COMPUTATION, "async_execution_thread": Kind.STRING},
    }.items()
}
COMPUTATION_ATTRIBUTES = {
    "execution_thread": Attribute("execution_thread", Kind.STRING, ""),
    "backend_config": Attribute("backend_config", Kind.BACKEND_CONFIG, ""),
}
_LENIENT = " (--lenient, or lenient=True, carries it through)"
# Python's stack is the limit on nesting, and these take several frames a level.
_OPERAND_COST, _COMPUTATION_COST = 2, 5


class Grammar:
    """Reads today's HLO. What it does not know goes to methods that a dialect may override."""

    def __init__(
        self, scanner: Scanner, *, legacy: bool, lenient: bool, assembly: Assembly | None = None
    ) -> None:
        self.scanner = scanner
        self.lenient = lenient
        self.assembly = assembly or Assembly(scanner)
        self.warnings: dict[str, int | None] = {}  # each once, where it first applies
        self._lines = Lines(self.instruction_attributes, self.assembly.named)
        self._has_shorthand = False
        self._has_root = False  # marked, in the last computation
        self._is_old = legacy

    def module(self) -> Module:
        scanner = self.scanner
        start = scanner.at
        name, attributes = self.header() if scanner.eat_word("HloModule") else (None, {})
        stack_frames = read_stack_frames(scanner)
        if name is None and scanner.peek(_LONE_INSTRUCTION):
            self.lone_instruction()
        else:
            self.computation()
            while not (scanner.done or self._is_at_prose()):
                self.computation()
        module = self.close(name, attributes)
        module.position, module.stack_frames = start, stack_frames
        return module

    def _is_at_prose(self) -> bool:
        is_complete = self.assembly.marked is not None and self._has_root
        return is_prose(self.scanner.text, self.scanner.at, is_complete=is_complete)

    def close(self, name: str | None, attributes: dict[str, Any]) -> Module:
        assembly = self.assembly
        module = assembly.close(name, attributes)
        self.warnings |= assembly.infer_shapes(module, corrects=not self._is_old)
        assembly.check_claims()
        return module

    def header(self) -> tuple[str, dict[str, Any]]:
        name = self.scanner.name("the name of the module")
        self._is_old |= self.scanner.eat(":")
        return name, self.attributes(self.scanner, "a module", MODULE_ATTRIBUTES)

    def lone_instruction(self) -> None:
        scanner = self.scanner
        start = scanner.at
        body = Body(self.assembly, makes_parameters=True)
        if scanner.peek(SHAPE_START):
            body.add_unnamed(self.operation(body, None, start))
        while not scanner.done:
            self.instruction(body)
        self.assembly.define(self._close(body, "main", start), True)

    def computation(self) -> None:
        scanner = self.scanner
        is_entry = scanner.eat_word("ENTRY")
        start = scanner.at
        name, result, result_at = self._lines.heading(scanner) or self.heading({})
        computation = self.body(name, start)
        if result is not None and result.plain is not computation.root.shape.plain:
            self.assembly.claims.append(Claim(computation.root, result, result_at))
        if scanner.sees(","):
            attributes = self.attributes(scanner, "a computation", COMPUTATION_ATTRIBUTES)
            vars(computation).update(attributes)
        self.assembly.define(computation, is_entry)

    def heading(self, parameters: dict[str, Shape]) -> tuple[str, Shape | None, int]:
        """The name, and the result with where that is. As in XLA, `parameters` bind nothing."""
        scanner = self.scanner
        if scanner.sees("HloModule "):
            raise scanner.error("a second module starts here: load() reads a file of several")
        name, result, result_at = scanner.name("a computation"), None, 0
        if scanner.sees("("):
            listed = scanner.listed(
                lambda _: (scanner.name(), scanner.eat(":"), self.shape()), "()"
            )
            parameters.update((name, shape) for name, _, shape in listed)
            scanner.expect("->", "and the shape of the result")
            result_at, result = scanner.at, self.shape()
        scanner.expect("{", f"to start the computation '{shorten(name)}'")
        return name, result, result_at

    def body(self, name: str, start: int) -> Computation:
        """All after the opening brace."""
        scanner = self.scanner
        body = Body(self.assembly)
        previous = start
        while True:
            # The line path looks at a whole line, so it gets one try for each.
            if scanner.text.find("\n", previous, scanner.at) >= 0:
                self._lines.read(scanner, body)
            if scanner.sees("}") or scanner.done:
                break
            previous = scanner.at
            self.instruction(body)
        if not body.listed:
            raise scanner.expected("an instruction")
        if not scanner.eat("}"):
            raise scanner.expected(f"'}}' to end the computation '{shorten(name)}'")
        return self._close(body, name, start)

    def _close(self, body: Body, name: str, start: int) -> Computation:
        computation, self._has_root = body.close(name, start), body.marked is not None
        if self._has_shorthand:
            async_shorthand.expand(self.assembly, computation)
        return computation

    def instruction(self, body: Body) -> None:
        scanner = self.scanner
        is_root = scanner.eat_word("ROOT")
        start = scanner.at
        name = scanner.name("an instruction")
        scanner.expect("=", f"after the name '{shorten(name)}'")
        instruction = self.operation(body, name, start)
        if (match := scanner.peek(_ATTRIBUTE)) and match[1] in instruction.op.attributes:
            raise scanner.expected("',' before the attribute")
        body.define(instruction, is_root)

    def operation(
        self, body: Body, name: str | None, start: int, *, nested: bool = False
    ) -> Instruction:
        """All after the `=`. A nested instruction has no attributes: a comma ends it."""
        scanner = self.scanner
        shape = self.result_shape()
        op, attributes = self.opcode()
        if shape is OMITTED and op.opcode in _LEAVES:
            raise scanner.error(f"a {op.opcode} needs its shape written out", start)
        operands = self.arguments(body, op, shape, attributes)
        if not nested:
            attributes |= self.instruction_attributes(scanner, op)
        metadata = attributes.pop("metadata", None)
        control = [body.refer(*each) for each in attributes.pop("control-predecessors", ())]
        name = name or f"{op.opcode}.anon"
        instruction = Instruction(name, op, shape, (), attributes, metadata or None, start)
        body.link(instruction, operands, control)
        if op.calls and Reference in map(type, instruction.called_computations):
            self.assembly.early_callers.append(instruction)
        return instruction

    def arguments(
        self, body: Body, op: Op, shape: Shape, attributes: dict[str, Any]
    ) -> tuple[Operand, ...]:
        """What stands in parentheses: the operands, or else one of `attributes`."""
        scanner = self.scanner
        if op.opcode not in _LEAVES:
            scanner.descend("instructions", _OPERAND_COST)
            operands = scanner.listed(lambda _: self.operand(body), "()")
            scanner.depth -= _OPERAND_COST
            return operands
        scanner.expect("(")
        if op.opcode == "parameter":
            attributes["number"] = scanner.integer()
        else:
            attributes["literal"] = self.literal(shape)
        scanner.expect(")")
        return ()

    def shape(self) -> Shape:
        return read_shape(self.scanner)

    def result_shape(self) -> Shape:
        return self.shape() if self.scanner.peek(SHAPE_START) else OMITTED

    def literal(self, shape: Shape) -> Literal:
        scanner = self.scanner
        is_real = shape.is_static and not shape.element_type.is_complex
        if not (shape.rank and shape.size and is_real and (token := scanner.maybe(ELEMENT))):
            return read_literal(scanner, shape)
        first = encode_tokens(scanner, [token], shape.element_type)
        if shape.size > 1 and any(first):
            message = (
                f"as in XLA, a lone value sets the first element of {shape}; the rest are zero"
            )
            self.warnings.setdefault(message, token.start())
        return Literal(shape, first + scanner.zeros(shape.nbytes - len(first)))

    def opcode(self) -> tuple[Op, dict[str, Any]]:
        """The op, and the attributes that its spelling implies."""
        start = self.scanner.at
        opcode = self.scanner.word("an opcode")
        if op := OPS.get(opcode):
            return op, {}
        if op := async_shorthand.shorthand(opcode):
            self._has_shorthand = True
            return op, {}
        return self.unknown_opcode(opcode, start)

    def unknown_opcode(self, opcode: str, start: int) -> tuple[Op, dict[str, Any]]:
        if not self.scanner.sees("("):
            raise self.scanner.error(f"expected a shape or an opcode, found '{opcode}'", start)
        if self.lenient:
            return unknown_op(opcode), {}
        longer = [each for each in OPS if each.startswith(opcode)]
        hint = f"; did you mean '{max(longer, key=len)}'?" if 0 < len(longer) < 3 else ""
        hint = hint or suggestion(opcode, OPS)
        raise self.scanner.error(f"unknown opcode '{shorten(opcode)}'{hint}{_LENIENT}", start)

    def operand(self, body: Body) -> Operand:
        scanner = self.scanner
        start = scanner.at
        shape = self.shape() if scanner.peek(SHAPE_START) else None
        if scanner.peek(CALL):
            scanner.at = start
            return body.add_unnamed(self.operation(body, None, start, nested=True))
        at = scanner.at
        if shape and body.makes_parameters:
            number = body.parameter_count
            name = f"_{number}" if scanner.sees((",", ")")) else scanner.name("an operand")
            if name not in body.named:
                body.define(parameter(name, number, shape, at))
                body.parameter_count += 1
        else:
            name = scanner.name("an operand")
        operand = body.refer(name, at)
        while scanner.eat("#"):
            operand = body.element(operand, scanner.integer(), at)
        if shape:
            body.claims.append(Claim(operand, shape, start))
        return operand

    def instruction_attributes(self, scanner: Scanner, op: Op) -> dict[str, Any]:
        """With "metadata" and "control-predecessors" among them."""
        start = scanner.at
        attributes = self.attributes(scanner, op.opcode, op.attributes)
        if op.opcode in _OTHER_SPELLINGS:
            _regroup(scanner, op, attributes, start)
        return attributes

    def attributes(
        self, scanner: Scanner, owner: str, declared: Mapping[str, Attribute]
    ) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while scanner.eat(","):
            self.attribute(scanner, owner, declared, found)
        return found

    def attribute(
        self, scanner: Scanner, owner: str, declared: Mapping[str, Attribute], found: dict[str, Any]
    ) -> None:
        start = scanner.at
        name = scanner.key()
        if name in found or (name == "literal" and owner == "constant"):
            raise scanner.error(f"'{name}' is given twice", start)
        attribute = declared.get(name) or _OTHER_SPELLINGS.get(owner, {}).get(name)
        if attribute and name not in _INTERNAL:
            if (value := self.value(scanner, attribute)) is not None:
                found[name] = value
        elif name == "metadata" and "sharding" in declared:
            found[name] = self.metadata(scanner)
        elif name == "control-predecessors" and "sharding" in declared:
            found[name] = scanner.listed(_reference)
        else:
            self.unknown_attribute(scanner, owner, declared, found, Reference(name, start))

    def metadata(self, scanner: Scanner) -> Metadata:
        return read_metadata(scanner, lenient=self.lenient)

    def value(self, scanner: Scanner, attribute: Attribute) -> Any:
        if attribute.kind is Kind.COMPUTATION:
            return self._called(scanner)
        if attribute.kind is Kind.COMPUTATIONS:
            return scanner.listed(self._called)
        return read_attribute(scanner, attribute)

    def unknown_attribute(
        self,
        scanner: Scanner,
        owner: str,
        declared: Mapping[str, Attribute],
        found: dict[str, Any],
        key: Reference,
    ) -> None:
        can_carry = "unknown_attributes" in declared
        if not (self.lenient and can_carry):
            known = [*declared, *_OTHER_SPELLINGS.get(owner, ())]
            if "sharding" in declared:
                known += ["metadata", "control-predecessors"]
            hint = suggestion(key.name, (name for name in known if name not in _INTERNAL))
            message = f"{owner} has no attribute '{shorten(key.name)}'{hint}"
            raise scanner.error(message + _LENIENT if can_carry else message, key.position)
        pair = (key.name, read_verbatim(scanner))
        found["unknown_attributes"] = (*found.get("unknown_attributes", ()), pair)

    def _called(self, scanner: Scanner) -> Computation | Reference:
        if not scanner.sees("{"):
            return self.assembly.refer(*_reference(scanner))
        if scanner is not self.scanner:
            raise scanner.expected("a name")  # a piece of a line: it is read again in place
        scanner.descend("computations", _COMPUTATION_COST)
        start = scanner.at
        scanner.expect("{")
        computation = self.assembly.add_unnamed(self.body("_", start))
        scanner.depth -= _COMPUTATION_COST
        return computation


def _reference(scanner: Scanner) -> Reference:
    start = scanner.at
    return Reference(scanner.name(), start)


def _regroup(scanner: Scanner, op: Op, attributes: dict[str, Any], start: int) -> None:
    spellings = _OTHER_SPELLINGS[op.opcode]
    given = tuple(attributes.pop(name) for name in spellings if name in attributes)
    if not given or op.opcode.startswith("async"):
        return  # an update or a done may repeat what its start says
    name = op.calls[0].name
    if len(given) < len(spellings) or name in attributes:
        raise scanner.error(f"{op.opcode} takes either {' and '.join(spellings)} or {name}", start)
    attributes[name] = given
