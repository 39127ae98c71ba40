"""`hlo diff`."""

from __future__ import annotations

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options
from hlokit.inspection.difference.by_line import diff_by_line
from hlokit.inspection.difference.comparing import diff


@click.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--by", type=click.Choice(["line"]), help="Fold by Python line, with its change in cost."
)
@printing_options
@reading_options
def command(old: str, new: str, by: str | None, reading: Reading, printing: Printing) -> None:
    """Compare two modules by structure, whatever their names, order and metadata.

    Exits with 0 where they are the same, and with 1 where they differ.
    """
    modules = reading.pair(old, new)
    found = diff_by_line(*modules) if by else diff(*modules)
    printing.show(found)
    raise SystemExit(0 if found.same else 1)
