"""`hlo lint`."""

from __future__ import annotations

from typing import Any

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options, status_line
from hlokit.inspection.linting.running import lint


@click.command()
@click.argument("file")
@click.option("--chip", metavar="NAME", help="Such as h100, v5e or cpu. It compiles for that.")
@click.option("--max-memory", metavar="SIZE", help="The most that a device may need, such as 16G.")
@click.option("--max-collective", metavar="SIZE", help="The most that one collective may exchange.")
@click.option("--ignore", metavar="WHAT", multiple=True, help="A rule, or a line as model.py:12.")
@printing_options
@reading_options
def command(file: str, reading: Reading, printing: Printing, **options: Any) -> None:
    """Find what makes a step slow or large, with the line, the cause and what to change.

    The costliest finding comes first. It exits with 1 if there is any.
    """
    module = reading.module(file)
    with status_line() as show:
        show(f"checking {module.name}")
        found = lint(module, **options)
    printing.show(found)
    if found.findings:
        raise SystemExit(1)
