"""`hlo memory`."""

from __future__ import annotations

from typing import Any

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options, write_output
from hlokit.inspection.memory_use.usage import memory


@click.command()
@click.argument("file")
@click.option("--against", metavar="OTHER", help="Show what changed from this module to FILE.")
@click.option(
    "--by",
    type=click.Choice(["array", "line", "scope"]),
    default="array",
    help="Fold like arrays (the default), or sum by Python line or by named scope.",
)
@click.option("--at", metavar="STEP", help="A step's number or instruction, instead of the peak.")
@click.option("--space", type=int, metavar="N", help="The memory space S(N), not the main memory.")
@click.option("--chip", metavar="NAME", help="Say whether it fits this chip, such as h100.")
@click.option("-o", "--output", metavar="FILE.svg", help="Also draw the plot as SVG.")
@printing_options
@reading_options
def command(
    file: str, against: str, output: str, reading: Reading, printing: Printing, **options: Any
) -> None:
    """Find a module's peak memory, and the arrays and Python lines that fill it."""
    if output and output != "-" and not output.lower().endswith(".svg"):
        raise click.UsageError("the plot is SVG, so the name after -o must end in .svg")
    if output == "-" and printing.as_json:
        raise click.UsageError("--json and -o - both need standard output")
    old, new = reading.pair(against, file) if against else (None, reading.module(file))
    found = memory(new, against=old, **options)
    if output:
        write_output(output, found.to_svg())
    if output != "-":
        printing.show(found)
