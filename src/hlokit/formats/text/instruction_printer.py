"""Printing computations and their instructions."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hlokit.formats.text.async_shorthand import NEVER_WRAPPED, WRAPPED_NAME, start_of
from hlokit.formats.text.attribute_printer import WRITERS
from hlokit.formats.text.elements import decode
from hlokit.formats.text.literal_printer import ELIDED, format_constant
from hlokit.formats.text.memo import Memo
from hlokit.formats.text.print_options import PrintOptions
from hlokit.formats.text.shape_printer import format_shape, numbered_list
from hlokit.formats.text.sharding_printer import format_sharding, spaced
from hlokit.ir.computation import Computation
from hlokit.ir.devices import ListedGroups
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.op import Attribute, Kind, Op, Printed
from hlokit.ir.shape import Shape
from hlokit.ir.strings import quote
from hlokit.ops.registry import COMMON

_SMALL_CONSTANT = 10
_ESSENTIAL_CONSTANT = 500_000
_COMPACT_OPERANDS = 4
_COMMON = {each.name for each in COMMON}
_ASYNC = ("async-start", "async-update", "async-done")
# What these print depends on more than their attributes.
_PARTICULAR = {*_ASYNC, "conditional", "map", "outfeed"}
# XLA prints no metadata that has none of these.
_NOTABLE = re.compile(
    r'(?:op_name|op_type|source_file|scheduling_name)="[^"]|stack_frame_id=[^0]|metadata_payload'
)
_Names = Callable[[Instruction], str]


class InstructionPrinter:
    """With `as_xla` it also leaves out, and fills in, what XLA would."""

    def __init__(self, options: PrintOptions, *, as_xla: bool = False) -> None:
        self.options = options
        self.as_xla = as_xla
        self.renamed: Mapping[Instruction, str] = {}
        self.bodies: dict[Computation, str] = {}  # of callees, where they are printed in full
        self._shapes = Memo(lambda s: format_shape(s, layout=options.include_layout_in_shapes))
        self._plain_shapes = Memo(lambda shape: format_shape(shape, layout=False))
        self._wrapped = Memo(self._find_wrapped)
        self._starts: dict[Instruction, Instruction | None] = {}
        self._cache: dict[tuple[Op, int], tuple[str, str, str, str, str]] = {}
        self._percent = "%" * options.print_percent
        self._hidden = {
            name
            for names, shown in {
                "backend_config": options.print_backend_config,
                "infeed_config outfeed_config": options.print_infeed_outfeed_config,
                "parameter_replication": options.print_ids,
                "mode": not as_xla,
                "proto_fields": False,
            }.items()
            for name in names.split()
            if not shown
        }

    def computation(
        self, computation: Computation, order: Sequence[Instruction], *, nested: bool = False
    ) -> str:
        options = self.options
        tab = "  " * options.indent_amount
        module = computation.parent
        head = tab + "ENTRY " * (module is not None and computation is module.entry)
        if not (nested or options.is_in_nested_computation):
            head += self._percent + f"{computation.name} " * options.print_ids
        if options.print_program_shape and order:
            head += self._signature(computation)
        names = self._names(order)
        lines = self.lines(order, names, f"{tab}  ", computation.root if order else None)
        thread = computation.execution_thread
        tail = f", execution_thread={quote(thread)}" * (thread != "main" and options.print_ids)
        return "\n".join([f"{head}{{", *lines, f"{tab}}}{tail}"])

    def _signature(self, computation: Computation) -> str:
        shapes = self._plain_shapes
        parameters = [
            f"{self._bare_name(each)}: {shapes[each.shape]}" for each in computation.parameters
        ]
        return f"({', '.join(parameters)}) -> {shapes[computation.root.shape]} "

    def _bare_name(self, each: Instruction) -> str:
        name = self.renamed.get(each, each.name)
        return name if self.options.print_ids else name.partition(".")[0]

    def name(self, instruction: Instruction) -> str:
        return self._percent + self._bare_name(instruction)

    def _names(self, order: Sequence[Instruction]) -> _Names:
        names = Memo(self.name)
        if self.options.canonicalize_instruction_names:
            names.update({each: f"tmp_{at}" for at, each in enumerate(order)})
        elif self.options.print_ids and not self.renamed:
            percent = self._percent
            names.update({each: percent + each.name for each in order})
        return names.__getitem__

    def lines(
        self, order: Sequence[Instruction], name: _Names, tab: str, root: Instruction | None
    ) -> list[str]:
        options, shapes, cache = self.options, self._shapes, self._cache
        operand = self._operand_format(name)
        interval = options.print_operand_index_annotation_interval
        with_shape, with_metadata = options.print_result_shape, options.print_metadata
        is_notable = _NOTABLE.search if self.as_xla else bool
        lines = []
        for each in order:
            key = (each.op, id(each._attributes))
            opcode, inside, first, second, third = cache.get(key) or self._parts(each, key)
            if len(operands := each._operands) > _COMPACT_OPERANDS or 0 < interval < len(operands):
                inside = self._many_operands(list(map(operand, operands)))
            elif operands:
                inside = ", ".join(map(operand, operands))
            if each._control_predecessors and options.print_control_dependencies:
                earlier = spaced(map(self.name, each._control_predecessors))
                first += f", control-predecessors={earlier}"
            if with_metadata and (metadata := each.metadata) and is_notable(metadata):
                second = f"{second}, metadata={{{metadata}}}"
            if with_shape:
                opcode = f"{shapes[each.shape]} {opcode}"
            lead = f"{tab}ROOT " if each is root else tab
            lines.append(f"{lead}{name(each)} = {opcode}({inside}){first}{second}{third}")
        return lines

    def _operand_format(self, name: _Names) -> _Names:
        options, shapes = self.options, self._shapes
        named = options.print_operand_names or options.canonicalize_instruction_names
        if not options.print_operand_shape:
            return name if named else lambda _: ""
        if named:
            return lambda each: f"{shapes[each.shape]} {name(each)}"
        return lambda each: shapes[each.shape]

    def _many_operands(self, texts: list[str]) -> str:
        more = len(texts) - _COMPACT_OPERANDS if self.options.compact_operands else 0
        interval = self.options.print_operand_index_annotation_interval
        if more <= 0:
            return numbered_list(texts, interval)
        return f"{numbered_list(texts[:_COMPACT_OPERANDS], interval)}, ...(+{more})"

    def _parts(self, each: Instruction, key: tuple[Op, int]) -> tuple[str, str, str, str, str]:
        """The opcode, what stands for operands, and the attributes in three runs: between them
        go the control predecessors and the metadata."""
        opcode, given = each.op.opcode, each._attributes
        inside = ""
        if opcode == "parameter":
            inside = str(given.get("number", ""))
        elif opcode == "constant" and "literal" in given:
            inside = self._constant(given["literal"])
        texts = self._attributes(each)
        if opcode in _ASYNC and (wrapped := self.wrapped(each)):
            if opcode == "async-start":
                texts = self._merged(texts, self._attributes(wrapped))
            opcode = wrapped.opcode + opcode.removeprefix("async")
        third = texts.pop("backend_config", "")
        second = "".join(
            [texts.pop(name, "") for name in ("statistics", "result_accuracy", "origin")]
        )
        parts = opcode, inside, "".join(texts.values()), second, third
        if each.op.opcode not in _PARTICULAR and "type" not in given:
            self._cache[key] = parts
        return parts

    @staticmethod
    def _merged(outer: dict[str, str], inner: dict[str, str]) -> dict[str, str]:
        outer.pop("calls", None)
        thread = {"thread": outer.pop("async_execution_thread", "")}
        own = {name: text for name, text in inner.items() if name not in outer}
        return (
            thread | {name: text for name, text in own.items() if name != "backend_config"} | outer
        )

    def _attributes(self, each: Instruction) -> dict[str, str]:
        given = self._normalised(each) if self.as_xla else each._attributes
        texts = {}
        for attribute in each.op.attributes.values():
            name = attribute.name
            if name in given:
                value = given[name]
                if attribute.printed is Printed.UNLESS_DEFAULT and value == attribute.default:
                    continue
            elif attribute.printed is Printed.ALWAYS:
                value = attribute.default
            else:
                continue
            if name not in self._hidden and attribute.printed is not Printed.IN_PARENTHESES:
                texts[name] = self._attribute(each, attribute, value)
        return texts

    def _attribute(self, each: Instruction, attribute: Attribute, value: Any) -> str:
        options, name, kind = self.options, attribute.name, attribute.kind
        if kind in (Kind.COMPUTATION, Kind.COMPUTATIONS) or name == "is_composite":
            if options.print_subcomputation_mode == "off":
                return ""
            return ", is_composite=true" if kind is Kind.BOOL else self._calls(each, name, value)
        if name == "unknown_attributes":
            return "".join(f", {key}={text}" for key, text in value)
        if name not in _COMMON and not options.print_extra_attributes:
            return ""
        if kind is Kind.SHARDING:
            return f", sharding={format_sharding(value, metadata=options.print_metadata)}"
        if kind is Kind.REPLICA_GROUPS and options.print_full_replica_group_list:
            value = ListedGroups(value.groups)
        return f", {name}={WRITERS[kind](value)}"

    def _calls(self, each: Instruction, name: str, value: Any) -> str:
        if isinstance(value, tuple) and len(value) == 2 and _branches_on_pred(each):
            pair = zip(("true_computation", "false_computation"), value)
            return "".join(self._calls(each, *branch) for branch in pair)
        called = value if isinstance(value, tuple) else (value,)
        if self.options.print_subcomputation_mode != "full_bodies":
            ids = self.options.print_ids
            names = [self._percent + (c.name if ids else c.name.partition(".")[0]) for c in called]
            return f", {name}={spaced(names) if called is value else names[0]}"
        bodies = ",\n".join(f"  {self.bodies[c]}".replace("\n", "\n  ") for c in called)
        if called is value:
            return f", {name}={{\n{bodies}\n{_FLUSH_LEFT}}}"
        return f", {'calls' if each.opcode in ('reduce-scatter', 'scan') else name}=\n{bodies}"

    def _normalised(self, each: Instruction) -> Mapping[str, Any]:
        given, operands = each._attributes, each._operands
        changes: dict[str, Any] = {}
        if set(given.get("operand_precision", ())) == {"default"}:
            changes["operand_precision"] = ()
        if each.opcode == "map":
            changes["dimensions"] = tuple(range(each.shape.rank))
        elif each.opcode == "outfeed" and operands:
            changes["outfeed_shape"] = given.get("outfeed_shape", operands[0].shape)
        elif operands and given.get("type") == _comparison_type(operands[0].shape):
            changes["type"] = None
        return given | changes if changes else given

    def _constant(self, literal: Literal) -> str:
        shape = literal.shape
        if self.options.print_only_essential_constants:
            if literal.data and (text := _uniform(literal.data, shape.element_type)):
                return text
            integers = all(leaf.element_type.is_integer for _, leaf in shape.leaves())
            shown = integers and shape.size <= _ESSENTIAL_CONSTANT
        else:
            small = shape.is_array and shape.size <= _SMALL_CONSTANT
            shown = small or self.options.print_large_constants
        return format_constant(literal) if shown else ELIDED

    def wrapped(self, each: Instruction) -> Instruction | None:
        """The instruction that an async op is named after, where shorthand is printed."""
        start = start_of(each, self._starts)
        return start and self._wrapped[start]

    def _find_wrapped(self, start: Instruction) -> Instruction | None:
        called: Computation | None = start.attributes.get("calls")
        if not (self.options.syntax_sugar_async_ops and called is not None and len(called)):
            return None
        root = called.root
        if any(each is not root and each.opcode != "parameter" for each in called):
            return None
        if self.as_xla:
            return root
        # Shorthand has no place for anything that reading it would not make again.
        is_made = called.name.startswith(WRAPPED_NAME) and root.opcode not in NEVER_WRAPPED
        is_made &= root.operands == called.parameters and root.metadata == start.metadata
        shared = _COMMON.intersection(root.attributes) - {"result_accuracy"}
        return root if is_made and all(root[name] == start[name] for name in shared) else None


_FLUSH_LEFT = "\0"
"""Marks a closing brace that XLA does not indent."""


def unindent_braces(text: str) -> str:
    return re.sub(f" *{_FLUSH_LEFT}", "", text)


def _branches_on_pred(each: Instruction) -> bool:
    if each.opcode != "conditional" or not each.operands:
        return False
    return each.operands[0].shape.element_type is ElementType.PRED


def _comparison_type(shape: Shape) -> str:
    element_type = shape.element_type
    if element_type.is_float or element_type.is_complex:
        return "FLOAT"
    return "SIGNED" if element_type.is_signed else "UNSIGNED"


def _uniform(data: bytes, element_type: ElementType) -> str | None:
    """The text of every element, if they are all zero or all one."""
    first = data[: element_type.itemsize]
    if data != first * (len(data) // len(first)):
        return None
    return {"0": "0", "1": "1", "(0, 0)": "0", "(1, 0)": "1"}.get(decode(first, element_type)[0])
