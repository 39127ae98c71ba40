"""`to_text`: from a module to HLO text."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

from hlokit.errors import HloError
from hlokit.formats.sources import Source, as_module
from hlokit.formats.text import arrangement
from hlokit.formats.text.attribute_printer import WRITERS, format_aliases
from hlokit.formats.text.instruction_printer import InstructionPrinter, unindent_braces
from hlokit.formats.text.print_options import PrintOptions
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import FileLocation, StackFrameIndex
from hlokit.ir.module import MODULE_ATTRIBUTES, ONLY_IN_PROTOS, Module
from hlokit.ir.op import Attribute, Kind
from hlokit.ir.shape import OMITTED
from hlokit.ir.strings import quote

_TYPICAL_LINE = 100
_MOST_REPEATED = 1 << 30  # characters of bodies printed inside their callers


def to_text(module: Source, options: PrintOptions | None = None) -> str:
    """Prints a module as HLO text.

    With no options, the text has everything that the module holds, under its own names and in its
    own order. With options, it is what XLA prints under the same options.
    """
    module = as_module(module)
    if options is None:
        return format_module(module, PrintOptions(print_large_constants=True), as_xla=False)
    return format_module(module, options, as_xla=True)


def describe_computation(computation: Computation) -> str:
    return _describer().computation(computation, computation.instructions)


def describe_instruction(instruction: Instruction) -> str:
    return _describer().lines([instruction])[0]


def describe_as_html(subject: Module | Computation | Instruction) -> str:
    """For a notebook: a summary, over highlighted text without bulky constants and metadata."""
    from hlokit.formats.text.highlighting import as_html

    options = PrintOptions(print_metadata=False, print_backend_config=False)
    if isinstance(subject, Module):
        text = format_module(subject, options, as_xla=False)
    else:
        text = str(subject)
    return as_html(repr(subject)[1:-1], text)


def _describer() -> InstructionPrinter:
    return InstructionPrinter(PrintOptions(syntax_sugar_async_ops=False))


def format_module(module: Module, options: PrintOptions, *, as_xla: bool) -> str:
    """`as_xla` also takes XLA's order and its unique names."""
    printer = InstructionPrinter(options, as_xla=as_xla)
    instructions = list(chain.from_iterable(each.instructions for each in module.computations))
    callers = [each for each in instructions if each.op.calls]
    fused = {each._attributes.get("calls") for each in callers if each.op.opcode == "fusion"}
    in_line = {e["calls"] for e in callers if e.op.opcode == "async-start" and printer.wrapped(e)}
    if as_xla:
        printer.renamed = arrangement.renamings(instructions)

    def order(computation: Computation) -> Sequence[Instruction]:
        if not as_xla or (module["is_scheduled"] and computation not in fused):
            return computation.instructions
        return arrangement.instruction_order(computation)

    as_listed = not as_xla or options.canonicalize_computations
    computations = arrangement.computation_order(module, callers, as_listed=as_listed)
    if options.print_subcomputation_mode == "full_bodies":
        _print_bodies(printer, computations)
    parts = [_header(module, options, as_xla)]
    parts += [printer.computation(c, order(c)) for c in computations if c not in in_line]
    text = "\n\n".join([*parts, ""])
    return unindent_braces(text) if printer.bodies else text


def _print_bodies(printer: InstructionPrinter, computations: Sequence[Computation]) -> None:
    """Callees first, so that each is at hand when its callers are printed."""
    sizes: dict[Computation, tuple[int, int]] = {}  # lines, and roughly how many characters
    total = 0
    for computation in computations:
        lines, characters = len(computation), _TYPICAL_LINE * len(computation)
        for instruction in computation:
            for called in instruction.called_computations:
                if called not in sizes:
                    message = f"'{called.name}' calls itself, so it cannot be printed in full"
                    raise HloError(message, **instruction.locate())
                lines += sizes[called][0]
                characters += sizes[called][1] + 2 * sizes[called][0]
        sizes[computation] = lines, characters
        if (total := total + characters) > _MOST_REPEATED:
            raise HloError("with every called computation in full, the text would pass 1 GiB")
    for computation in computations:
        order = arrangement.instruction_order(computation)
        printer.bodies[computation] = printer.computation(computation, order, nested=True)


def _header(module: Module, options: PrintOptions, as_xla: bool) -> str:
    given = dict(module.attributes)
    if (
        as_xla
        and module.computations
        and len(module.entry)
        and module.entry.root.shape is not OMITTED
    ):
        given.setdefault("entry_computation_layout", module.entry.program_shape)
    name = module.name if options.print_ids else ""
    parts = [f"{'  ' * options.indent_amount}HloModule {name}"]
    for name, attribute in MODULE_ATTRIBUTES.items():
        if name in ONLY_IN_PROTOS or (
            name == "backend_config" and not options.print_backend_config
        ):
            continue
        if given.get(name, attribute.default) != attribute.default:
            parts.append(_module_attribute(attribute, given[name]))
    if options.print_metadata and any(module.stack_frames):
        parts.append(_stack_frames(module.stack_frames))
    return "".join(parts)


def _module_attribute(attribute: Attribute, value: Any) -> str:
    name, kind = attribute.name, attribute.kind
    if name == "unknown_attributes":
        return "".join(f", {key}={text}" for key, text in value)
    if kind is Kind.ALIASES:
        text = f"{{ {format_aliases(sorted(value), with_kind=True)[1:-1]} }}"
    elif kind is Kind.BUFFER_DONORS:
        text = f"{{ {WRITERS[kind](sorted(value))[1:-1]} }}"
    else:
        text = WRITERS[kind](value)
    before = "\n" if name == "debug_attributes" else " "
    after = "\n" if name == "origin_recovery_table" else ""
    return f",{before}{name}={text}{after}"


def _stack_frames(index: StackFrameIndex) -> str:
    location = "{" + " ".join(f"{name}=%d" for name in FileLocation._fields) + "}"
    tables = {
        "FileNames": map(quote, index.file_names),
        "FunctionNames": map(quote, index.function_names),
        "FileLocations": map(location.__mod__, index.file_locations),
        "StackFrames": (
            f"{{file_location_id={at} parent_frame_id={parent + 1}}}"
            for at, parent in index.stack_frames
        ),
    }
    return "\n" + "".join(
        f"\n{title}\n" + "".join(f"{number} {row}\n" for number, row in enumerate(rows, 1))
        for title, rows in tables.items()
    )
