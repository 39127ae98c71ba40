"""`hlo collectives`."""

from __future__ import annotations

import re

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options
from hlokit.inspection.communication import collectives


def _mesh(text: str) -> dict[str, int]:
    axes = [re.fullmatch(r"\s*([^=\s]+)\s*=\s*(\d{1,9})\s*", each) for each in text.split(",")]
    mesh = {each[1]: int(each[2]) for each in axes if each}
    if len(mesh) < len(axes):
        raise click.BadParameter("give each axis once, with its size, such as data=2,model=4")
    return mesh


@click.command()
@click.argument("file")
@click.option("--mesh", type=_mesh, metavar="AXES", help="Name the axes, as data=2,model=4.")
@printing_options
@reading_options
def command(file: str, mesh: dict[str, int] | None, reading: Reading, printing: Printing) -> None:
    """Show what each device exchanges in one run, along which mesh axes, and for which line."""
    printing.show(collectives(reading.module(file), mesh=mesh))
