"""Printing computations and their instructions."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hlokit.formats.text.assembly import BRANCHES
from hlokit.formats.text.async_shorthand import NEVER_WRAPPED, WRAPPED_NAME, start_of
from hlokit.formats.text.attribute_printer import WRITERS
from hlokit.formats.text.elements import decode
from hlokit.formats.text.literal_printer import ELIDED, format_constant
from hlokit.formats.text.memo import Memo
from hlokit.formats.text.print_options import PrintOptions
from hlokit.formats.text.shape_printer import format_shape, numbered_list, spaced
from hlokit.formats.text.sharding_printer import format_sharding, listed_in_full
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.op import Attribute, Kind, Op, Printed
from hlokit.ir.shape import OMITTED, Shape
from hlokit.ir.strings import quote
from hlokit.ops import OPS
from hlokit.ops.elementwise import implied_comparison_type
from hlokit.ops.registry import ALIASING, COMMON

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
    r"|scheduler_cost_"
)
_CALLS = (Kind.COMPUTATION, Kind.COMPUTATIONS)
_RUNS = {"statistics": 1, "result_accuracy": 1, "origin": 1, "backend_config": 2}
# Floats that are equal may print differently (-0), and numbers seldom repeat.
_NOT_REMEMBERED = (Kind.FLOAT, Kind.STATISTICS, Kind.RESULT_ACCURACY, Kind.INT)
_ON_PRED = Op(
    "conditional",
    range(3, 4),
    (*(Attribute(name, Kind.COMPUTATION, "") for name in BRANCHES), *COMMON),
    OPS["conditional"].rule,
)


class InstructionPrinter:
    """With `as_xla` it also leaves out, and fills in, what XLA would."""

    def __init__(self, options: PrintOptions, *, as_xla: bool = False) -> None:
        self.options = options
        self.as_xla = as_xla
        self.renamed: Mapping[Any, str] = {}
        self.names: dict[Instruction, str] = Memo(self.name)
        self.bodies: dict[Computation, str] = {}  # of callees, where they are printed in full
        self._shapes = Memo[Shape, str](
            lambda s: format_shape(s, layout=options.include_layout_in_shapes)
        )
        self._result_shapes = Memo[Shape, str](
            lambda s: (
                f"{self._shapes[s]} " if options.print_result_shape and s is not OMITTED else ""
            )
        )
        self._plans = Memo(self._plan)
        named = options.print_operand_names or options.canonicalize_instruction_names
        self._only_names = named and not options.print_operand_shape
        notable = _is_notable if as_xla else bool
        self._has_metadata: Callable[[str], bool] = notable if options.print_metadata else "".__eq__
        self._plain_shapes = Memo[Shape, str](lambda shape: format_shape(shape, layout=False))
        self._wrapped = Memo(self._find_wrapped)
        self._starts: dict[Instruction, Instruction | None] = {}
        self._cache: dict[Op, dict[int, tuple[str, str, str, str]]] = defaultdict(dict)
        self._percent = "%" if options.print_percent else ""
        self._shown = {
            "backend_config": options.print_backend_config,
            "infeed_config": options.print_infeed_outfeed_config,
            "outfeed_config": options.print_infeed_outfeed_config,
            "parameter_replication": options.print_ids,
            "mode": not as_xla,
            "proto_fields": False,
        }

    def computation(
        self, computation: Computation, order: Sequence[Instruction], *, nested: bool = False
    ) -> str:
        options = self.options
        tab = "  " * options.indent_amount
        module = computation.parent
        head = tab + ("ENTRY " if module is not None and computation is module.entry else "")
        if not (nested or options.is_in_nested_computation):
            head += self._percent + (f"{computation.name} " if options.print_ids else "")
        if options.print_program_shape and order and computation.root.shape is not OMITTED:
            head += self._signature(computation)
        if options.canonicalize_instruction_names:
            self.names.update({each: f"tmp_{at}" for at, each in enumerate(order)})
        lines = self.lines(order, f"{tab}  ", computation.root if order else None)
        tail = ""
        if computation.execution_thread != "main" and options.print_ids:
            tail = f", execution_thread={quote(computation.execution_thread)}"
        if computation.backend_config and options.print_backend_config:
            tail += f", backend_config={WRITERS[Kind.BACKEND_CONFIG](computation.backend_config)}"
        return "\n".join([f"{head}{{", *lines, f"{tab}}}{tail}"])

    def _signature(self, computation: Computation) -> str:
        shapes = self._plain_shapes
        direct, skip = self._keeps_names, len(self._percent)
        parameters = [
            f"{each.name if direct else self.name(each)[skip:]}: {shapes[each.shape]}"
            for each in computation.parameters
        ]
        return f"({', '.join(parameters)}) -> {shapes[computation.root.shape]} "

    def name(self, each: Instruction | Computation) -> str:
        name = self._percent + self.renamed.get(each, each.name)
        return name if self.options.print_ids else name.partition(".")[0]

    @functools.cached_property
    def _keeps_names(self) -> bool:
        """Then a name is read off its instruction, which is much quicker than looking it up."""
        options = self.options
        return options.print_ids and not (options.canonicalize_instruction_names or self.renamed)

    def lines(
        self, order: Sequence[Instruction], tab: str = "", root: Instruction | None = None
    ) -> list[str]:
        """All that can be is kept out of this loop."""
        options, cache = self.options, self._cache
        # Bound methods are quicker than subscripts on a subclass of dict.
        name, shape = self.names.__getitem__, self._result_shapes.__getitem__
        operand = name if self._only_names else self._operand_texts().__getitem__
        has_metadata = self._has_metadata
        percent, direct = self._percent, self._keeps_names and self._only_names
        direct &= options.print_operand_index_annotation_interval != 1
        lines = []
        for each in order:
            opening, first, second, third = cache[each.op].get(id(each._attributes)) or self._parts(
                each
            )
            count = len(used := each._operands)
            if count == 1:
                inside = percent + used[0].name if direct else operand(used[0])
            elif count == 2 and direct:
                inside = f"{percent}{used[0].name}, {percent}{used[1].name}"
            elif count and direct:
                inside = self._many_operands([percent + one.name for one in used])
            else:
                inside = self._many_operands(list(map(operand, used))) if count else ""
            if each._control_predecessors and options.print_control_dependencies:
                # XLA writes the real names here even where all others are canonical.
                earlier = spaced(
                    map(self.name if self.as_xla else name, each._control_predecessors)
                )
                first += f", control-predecessors={earlier}"
            if (metadata := each.metadata) and has_metadata(metadata):
                second = f"{second}, metadata={{{metadata!s}}}"
            lead = f"{tab}ROOT " if each is root else tab
            own = percent + each.name if direct else name(each)
            lines.append(
                f"{lead}{own} = {shape(each.shape)}{opening}{inside}{first}{second}{third}"
            )
        return lines

    def _operand_texts(self) -> Mapping[Instruction, str]:
        options, shapes, names = self.options, self._shapes, self.names
        if not options.print_operand_shape:
            return Memo(lambda _: "")
        if options.print_operand_names or options.canonicalize_instruction_names:
            return Memo(
                lambda each: (
                    names[each] if each.shape is OMITTED else f"{shapes[each.shape]} {names[each]}"
                )
            )
        return Memo(lambda each: shapes[each.shape])

    def _many_operands(self, texts: list[str]) -> str:
        more = len(texts) - _COMPACT_OPERANDS if self.options.compact_operands else 0
        interval = self.options.print_operand_index_annotation_interval
        if more <= 0:
            return numbered_list(texts, interval)
        return f"{numbered_list(texts[:_COMPACT_OPERANDS], interval)}, ...(+{more})"

    def _parts(self, each: Instruction) -> tuple[str, str, str, str]:
        """All up to the operands, and what follows them in three runs: between those go the
        control predecessors and the metadata."""
        op, given = each.op, each._attributes
        opening = f"{op.opcode}("
        if op.opcode == "parameter":
            opening += str(given.get("number", ""))
        elif op.opcode == "constant" and "literal" in given:
            opening += self._constant(given["literal"])
        if op.opcode not in _PARTICULAR and "type" not in given:
            first, second, third = self._runs(op, given)
            self._cache[op][id(given)] = parts = (opening, f"){first}", second, third)
            return parts
        given, lead = self._in_context(each), ""
        if op.opcode in _ASYNC and (wrapped := self.wrapped(each)):
            opening = f"{wrapped.opcode}{op.opcode.removeprefix('async')}("
            if op.opcode == "async-start":
                lead = self._shorthand(given, wrapped)
        first, second, third = self._runs(_ON_PRED if _branches_on_pred(each) else op, given)
        return opening, f"){lead}{first}", second, third

    def _shorthand(self, outer: dict[str, Any], wrapped: Instruction) -> str:
        """The start's thread, which is taken from `outer`, and the wrapped op's attributes."""
        thread = {name: outer.pop(name) for name in ["async_execution_thread"] if name in outer}
        left_out = _COMMON.intersection(outer) | {"origin", "backend_config"}
        inner = {k: v for k, v in self._in_context(wrapped).items() if k not in left_out}
        if self.options.print_subcomputation_mode != "full_bodies":
            del outer["calls"]
        op = _ON_PRED if _branches_on_pred(wrapped) else wrapped.op
        return "".join(self._runs(OPS["async-start"], thread) + self._runs(op, inner))

    def _runs(self, op: Op, given: Mapping[str, Any]) -> list[str]:
        runs = ["", "", ""]
        for name, default, run, write in self._plans[op, *given]:
            runs[run] += write(given.get(name, default))
        return runs

    def _plan(self, key: tuple[Any, ...]) -> list[tuple[str, Any, int, Callable[[Any], str]]]:
        """The attributes to print for an op, given the names of those that are set."""
        op, *given = key
        return [
            (name, attribute.default, _RUNS.get(name, 0), self._writer(op, attribute))
            for name, attribute in op.attributes.items()
            if (name in given or attribute.printed is Printed.ALWAYS) and self._shows(attribute)
        ]

    def _shows(self, attribute: Attribute) -> bool:
        if not self._shown.get(attribute.name, True) or attribute.printed is Printed.IN_PARENTHESES:
            return False
        if attribute.kind in _CALLS or attribute.name == "is_composite":
            return self.options.print_subcomputation_mode != "off"
        return attribute.name in _COMMON or self.options.print_extra_attributes

    def _writer(self, op: Op, attribute: Attribute) -> Callable[[Any], str]:
        if attribute.kind in _CALLS:
            return functools.partial(self._calls, op, attribute.name)
        write = functools.partial(self._attribute, attribute)
        return write if attribute.kind in _NOT_REMEMBERED else Memo(write).__getitem__

    def _attribute(self, attribute: Attribute, value: Any) -> str:
        options, name, kind = self.options, attribute.name, attribute.kind
        if attribute.printed is Printed.UNLESS_DEFAULT and value == attribute.default:
            return ""
        if self.as_xla and name == "operand_precision" and set(value) == {"default"}:
            return ""
        if name == "unknown_attributes":
            return "".join(f", {key}={text}" for key, text in value)
        if kind is Kind.SHARDING:
            return f", sharding={format_sharding(value, metadata=options.print_metadata)}"
        if kind is Kind.REPLICA_GROUPS and options.print_full_replica_group_list:
            value = listed_in_full(value)
        return f", {name}={WRITERS[kind](value)}"

    def _calls(self, op: Op, name: str, value: Any) -> str:
        is_list = type(value) is tuple
        if is_list and not value:
            return ""
        if self.options.print_subcomputation_mode != "full_bodies":
            return f", {name}={spaced(map(self.name, value)) if is_list else self.name(value)}"
        if op.opcode in ("reduce-scatter", "scan"):
            name = "calls"  # as XLA has it
        bodies = (self.bodies[called] for called in (value if is_list else [value]))
        text = ",\n".join(f"  {body}".replace("\n", "\n  ") for body in bodies)
        return f", {name}={{\n{text}\n{_FLUSH_LEFT}}}" if is_list else f", {name}=\n{text}"

    def _in_context(self, each: Instruction) -> dict[str, Any]:
        """The attributes, with those that XLA works out from the operands."""
        given, operands = dict(each.attributes), each.operands
        if _branches_on_pred(each):
            given |= zip(BRANCHES, given["branch_computations"])
        elif not (self.as_xla and operands):
            pass
        elif each.opcode == "map":
            given["dimensions"] = tuple(range(each.shape.rank))
        elif each.opcode == "outfeed":
            given.setdefault("outfeed_shape", operands[0].shape)
        elif given.get("type") == implied_comparison_type(operands[0].shape.element_type):
            del given["type"]
        return given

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
        is_made &= called.execution_thread == start["async_execution_thread"]
        is_made &= not (ALIASING.name in start.attributes and ALIASING.name in root.op.attributes)
        shared = _COMMON.intersection(root.attributes) - {"result_accuracy"}
        return root if is_made and all(root[name] == start[name] for name in shared) else None


_FLUSH_LEFT = "\0"
"""Marks a closing brace that XLA does not indent."""


def unindent_braces(text: str) -> str:
    return re.sub(f" *{_FLUSH_LEFT}", "", text)


def _is_notable(metadata: str) -> bool:
    return (metadata.startswith('op_name="') and metadata[9] != '"') or bool(
        _NOTABLE.search(metadata)
    )


def _branches_on_pred(each: Instruction) -> bool:
    if len(each.attributes.get("branch_computations", ())) != 2 or not each.operands:
        return False
    return each.operands[0].shape.element_type is ElementType.PRED


def _uniform(data: bytes, element_type: ElementType) -> str | None:
    """The text of every element, if they are all zero or all one."""
    first = data[: element_type.itemsize]
    if data != first * (len(data) // len(first)):
        return None
    return {"0": "0", "1": "1", "(0, 0)": "0", "(1, 0)": "1"}.get(decode(first, element_type)[0])
