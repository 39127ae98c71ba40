"""`hlo bisect`."""

from __future__ import annotations

from typing import Any

import click

from hlokit.cli.inputs import reading_options
from hlokit.cli.output import Printing, json_option, status_line
from hlokit.cli.running import Settings, judging_options, running_options
from hlokit.debug.hunting import bisect_to_file
from hlokit.formats.atomic import unused_name


@click.command()
@click.argument("path")
@judging_options
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    default=lambda: str(unused_name("bisected", ".pb")),
    show_default="a new bisected.pb",
    help="The part, as a snapshot or as a script that needs only JAX (.py).",
)
@json_option
@running_options
@reading_options
def command(path: str, python: str | None, as_json: bool, settings: Settings, **given: Any) -> None:
    """Find where XLA goes wrong or crashes, and the pass or flag to turn off.

    PATH is a module, or a dump folder. If that was dumped with --xla_dump_hlo_pass_re=.*, its
    passes are searched too. Exits 1 if something is found.
    """
    sides = settings.sides(given["backend"], given["reference"], python, "xla", "builtin")
    given["backend"], given["reference"] = sides
    with status_line() as show:
        found = bisect_to_file(
            path,
            inputs=settings.inputs,
            replicas=settings.replicas,
            partitions=settings.partitions,
            options=settings.options,
            on_progress=show,
            **given,
        )
    Printing(as_json).show(found)
    if found:
        raise SystemExit(1)
