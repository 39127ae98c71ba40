"""`hlo stats`."""

from __future__ import annotations

from typing import Any

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options
from hlokit.inspection.statistics import stats


@click.command()
@click.argument("file")
@click.option(
    "--by",
    type=click.Choice(["line", "scope"]),
    default="line",
    help="Sum the costs by Python line (the default), or by named scope such as a layer.",
)
@click.option(
    "--depth", type=click.IntRange(1), metavar="N", help="Sum by a scope's first N names."
)
@click.option("--chip", metavar="NAME", help="Give the least time on this chip, such as h100.")
@printing_options
@reading_options
def command(file: str, reading: Reading, printing: Printing, **sums: Any) -> None:
    """Count a module's FLOPs, bytes and memory, and find where they go.

    For a profile, the rankings go by measured time, and give FLOP/s and bytes/s.
    """
    if sums["depth"] and sums["by"] != "scope":
        raise click.UsageError("--depth needs --by scope")
    printing.show(stats(reading.module(file), **sums))
