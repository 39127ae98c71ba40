"""`hlo print`: any HLO as text."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from typing import Any

import click

import hlokit.inspection
from hlokit.cli.diagnostics import attempt_each, report
from hlokit.cli.inputs import Command, Reading, reading_options
from hlokit.cli.output import write_output
from hlokit.errors import HloWarning, printable
from hlokit.formats.saving import named_format
from hlokit.formats.text.print_options import PRESETS, PrintOptions, losing_nothing
from hlokit.formats.text.printer import format_module
from hlokit.ir.strings import to_bytes

_VALUES: dict[str, click.ParamType[Any]] = {
    "print_subcomputation_mode": click.Choice(["off", "name_only", "full_bodies"]),
    "print_operand_index_annotation_interval": click.IntRange(0),
    "indent_amount": click.IntRange(0, 100),
}


def _single_options(command: Command) -> Command:
    """A flag for each field of PrintOptions, under XLA's name with or without `print-`."""
    for field in reversed(dataclasses.fields(PrintOptions)):
        full = field.name.replace("_", "-")
        for flag in {full.removeprefix("print-"): None, full: None}:
            is_alias = flag.startswith("print-")
            command = click.option(
                f"--{flag}" if field.name in _VALUES else f"--{flag}/--no-{flag}",
                f"alias_{field.name}" if is_alias else field.name,
                type=_VALUES.get(field.name),
                default=None,
                hidden=is_alias,
            )(command)
    return command


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="Write to FILE, not standard output.")
@click.option("--short", is_flag=True, help="No metadata, signatures or % signs.")
@click.option("--canonical", is_flag=True, help="Numbered instructions, and callees in full.")
@click.option("--fingerprint", is_flag=True, help="Canonical, and computations have no names.")
@click.option("--kernels", is_flag=True, help="The code of Pallas kernels, in place of base64.")
@click.option("--color/--no-color", default=None, help="By default, only on a terminal.")
@reading_options
@_single_options
def command(
    paths: tuple[str, ...],
    output: str | None,
    kernels: bool,
    color: bool | None,
    reading: Reading,
    **flags: Any,
) -> None:
    """Print HLO as text.

    FILE is in any format; it may be a dump folder, or - for standard input. Each of XLA's print
    options is a flag, which overrides a preset. Constants and control dependencies are always
    printed, unless --no-large-constants or --no-control-dependencies is given.

    \b
    hlo print module.hlo.pb
    hlo print module.hlo --short --no-large-constants
    """
    presets = [name for name in PRESETS if flags.pop(name)]
    if len(presets) > 1:
        raise click.UsageError("choose one of --short, --canonical and --fingerprint")
    chosen = {name.removeprefix("alias_"): v for name, v in flags.items() if v is not None}
    options = losing_nothing(*presets, **chosen)
    if color is None:
        color = output in (None, "-") and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    show = functools.partial(format_module, options=options, as_xla=bool(presets))
    if kernels:
        show = functools.partial(hlokit.inspection.show_kernels, show=show)
    elif not color:
        reading = dataclasses.replace(reading, rewrite=lambda read: to_bytes(show(read.module)))
    files, texts = reading.files(paths), list[str]()

    def add(file: str) -> None:
        heading = f"// {printable(file)}\n" if len(files) > 1 else ""
        texts.extend(heading + show(module) for module in reading.modules(file))

    is_fine = attempt_each(files, add)
    if output and is_fine and (format := named_format(output)) not in (None, "text"):
        message = f"this command writes text, and `hlo convert` writes the format '{format}'"
        if os.path.isfile(output):
            raise click.UsageError(f"{output} is left as it is: {message}")
        report(HloWarning(message, file=output))
    if is_fine or not output:
        write_output(output, "".join(texts), highlight=_highlighted if color else None)
    if not is_fine:
        raise SystemExit(1)


def _highlighted(text: str) -> str:
    from hlokit.formats.text.highlighting import highlighted

    return highlighted(text)
