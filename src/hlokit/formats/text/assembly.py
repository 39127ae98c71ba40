"""Putting what was read together: names become edges, and omitted shapes are filled in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hlokit.errors import ParseError, VerifyError, shorten, suggestion
from hlokit.formats.text.memo import Memo
from hlokit.formats.text.scanner import Scanner
from hlokit.ir.computation import Computation
from hlokit.ir.copying import map_calls
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.names import Names
from hlokit.ir.shape import OMITTED, Shape
from hlokit.ops import OPS

BRANCHES = ("true_computation", "false_computation")
_MOST_LEAVES = 1 << 22
_MOST_SUGGESTED = 5000  # candidates for a misspelt name: comparing each is slow
# XLA's parser passes over the shape written for these, and takes the one that follows.
_CORRECTED = {*"add-dependency after-all infeed outfeed recv recv-done send send-done".split()}


class Reference(NamedTuple):
    """A use of a name, which may be defined further down."""

    name: str
    position: int


Operand = Instruction | Reference


class Claim(NamedTuple):
    """A shape written for an instruction somewhere else: before an operand, or in a signature."""

    subject: Operand
    shape: Shape
    position: int


class Body:
    """The instructions of one computation, as they are read."""

    def __init__(self, assembly: Assembly, *, makes_parameters: bool = False) -> None:
        self.assembly = assembly
        self.makes_parameters = makes_parameters  # of the operands of a lone instruction
        self.parameter_count = 0
        self.named: dict[str, Instruction] = {}
        self.instructions: list[Instruction] = []
        self.root: Instruction | None = None
        self.claims: list[Claim] = []
        self._links: list[tuple[Instruction, Sequence[Operand], Sequence[Operand]]] = []
        self._unnamed: list[Instruction] = []

    def define(self, instruction: Instruction, is_root: object = False) -> None:
        if first := self.named.get(instruction.name):
            raise self.assembly.repeated(f"'{first.name}' is already defined", first, instruction)
        if is_root:
            if self.root is not None:
                message = f"the ROOT is already '{self.root.name}'"
                raise self.assembly.repeated(message, self.root, instruction)
            self.root = instruction
        self.named[instruction.name] = instruction
        self.instructions.append(instruction)

    def add_unnamed(self, instruction: Instruction) -> Instruction:
        """Adds an instruction whose name is ours, and gives way to any that the text has."""
        self.instructions.append(instruction)
        self._unnamed.append(instruction)
        return instruction

    def link(
        self, instruction: Instruction, operands: Sequence[Operand], control: Sequence[Operand] = ()
    ) -> None:
        self._links.append((instruction, operands, control))
        if instruction.shape is OMITTED:
            self.assembly.infers = True

    def refer(self, name: str, position: int) -> Operand:
        return self.named.get(name) or Reference(name, position)

    def element(self, operand: Operand, index: int, position: int) -> Instruction:
        """The get-tuple-element that `operand#index` stands for, made at its first use."""
        name = f"{operand.name}#{index}"
        if name not in self.named:
            shape = operand.shape.at([index]) if isinstance(operand, Instruction) else None
            op, attributes = OPS["get-tuple-element"], {"index": index}
            made = Instruction(name, op, shape or OMITTED, (), attributes, None, position)
            self.named[name] = self.add_unnamed(made)
            self.link(made, [operand])
        return self.named[name]

    def close(self, name: str, position: int) -> Computation:
        looks_ahead = False
        for instruction, operands, control in self._links:
            looks_ahead |= Reference in map(type, (*operands, *control))
            instruction._operands = tuple(map(self._resolve, operands))
            instruction._control_predecessors = tuple(dict.fromkeys(map(self._resolve, control)))
        for claim in self.claims:
            self.assembly.claims.append(claim._replace(subject=self._resolve(claim.subject)))
        if self._unnamed:
            names = Names(self.named)
            for instruction in self._unnamed:
                instruction.name = names.claim(instruction.name)
        root = self.root or self.instructions[-1]
        listed = self._sorted() if looks_ahead else self.instructions
        return Computation(name, listed, root, position=position)

    def _resolve(self, operand: Operand) -> Instruction:
        if isinstance(operand, Instruction):
            return operand
        if operand.name not in self.named:
            raise self.assembly.undefined("instruction", operand, self.named)
        return self.named[operand.name]

    def _sorted(self) -> list[Instruction]:
        order = post_order(self.instructions, Instruction.predecessors)
        ready: set[Instruction] = set()
        for each in order:
            if not ready.issuperset(each.predecessors()):
                raise self.assembly.scanner.error(f"'{each.name}' depends on itself", each.position)
            ready.add(each)
        return order


class Assembly:
    """The computations of one module, as they are read."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.named: dict[str, Computation] = {}
        self.computations: list[Computation] = []
        self.entry: Computation | None = None
        self.claims: list[Claim] = []
        self.early_callers: list[Instruction] = []  # of computations defined further down
        self.infers = False
        self._unnamed: list[Computation] = []

    def define(self, computation: Computation, is_entry: bool) -> None:
        first = self.named.setdefault(computation.name, computation)
        if first is not computation:
            raise self.repeated(f"'{first.name}' is already defined", first, computation)
        if is_entry:
            if self.entry is not None:
                message = f"the ENTRY is already '{self.entry.name}'"
                raise self.repeated(message, self.entry, computation)
            self.entry = computation
        self.computations.append(computation)

    def add_unnamed(self, computation: Computation) -> Computation:
        self.computations.append(computation)
        self._unnamed.append(computation)
        return computation

    def close(self, name: str | None, attributes: dict[str, Any]) -> Module:
        for instruction in self.early_callers:
            map_calls(instruction, self._resolve)
        if self._unnamed:
            names = Names(self.named)
            for computation in self._unnamed:
                computation.name = names.claim(computation.name)
        entry = self.entry or next(reversed(self.named.values()))
        listed = self.computations
        if self.early_callers:
            listed = post_order(listed, lambda computation: computation.callees)
        module = Module(name or f"module_{entry.name}", listed, entry, attributes=attributes)
        module.source = self.scanner.source
        return module

    def infer_shapes(self, module: Module, *, corrects: bool) -> dict[str, int | None]:
        """Fills in omitted shapes. Gives a warning for each written one that it `corrects`."""
        corrected = _CORRECTED if corrects and "token[]" in self.scanner.text else ()
        warnings: dict[str, int | None] = {}
        if not (self.infers or corrected):
            return warnings
        from hlokit.ops.inference import infer_shape

        # A few lines of tuples of tuples can imply a shape of any size.
        leaves: Memo[Shape, int] = Memo(lambda s: sum(map(leaves.__getitem__, s.tuple_shapes)) or 1)
        for each in module.instructions():
            if (written := each.shape) is not OMITTED and each.op.opcode not in corrected:
                continue
            try:
                shape = infer_shape(each)
            except VerifyError as error:
                if written is not OMITTED:
                    continue  # the verifier's to report
                message = f"cannot infer the shape of '{each.name}': {error.message}"
                raise self.scanner.error(message, each.position) from None
            if leaves[shape] > _MOST_LEAVES:
                message = f"the shape of '{each.name}' would hold over {_MOST_LEAVES} arrays"
                raise self.scanner.error(message, each.position)
            if shape.plain is not written.plain:
                each.shape = shape
                if written is not OMITTED:
                    warnings[f"'{each.name}' is read as {shape}, not {written}"] = each.position
        return warnings

    def check_claims(self) -> None:
        for subject, shape, position in self.claims:
            assert isinstance(subject, Instruction)
            if subject.shape.plain is not shape.plain:
                message = f"{shape} is written here, but '{subject.name}' is {subject.shape}"
                raise self.scanner.error(message, position)

    def repeated(
        self, message: str, first: Instruction | Computation, second: Instruction | Computation
    ) -> ParseError:
        line = self.scanner.source.locate(first.position)["line"]
        return self.scanner.error(f"{message}, on line {line}", second.position)

    def undefined(self, what: str, reference: Reference, known: Iterable[str]) -> ParseError:
        hint = suggestion(reference.name, list(known)[-_MOST_SUGGESTED:])
        message = f"there is no {what} named '{shorten(reference.name)}'{hint}"
        return self.scanner.error(message, reference.position)

    def _resolve(self, called: Computation | Reference) -> Computation:
        if isinstance(called, Computation):
            return called
        if called.name not in self.named:
            raise self.undefined("computation", called, self.named)
        return self.named[called.name]


def parameter(name: str, number: int, shape: Shape, position: int | None) -> Instruction:
    return Instruction(name, OPS["parameter"], shape, (), {"number": number}, None, position)
