"""`hlo reduce`."""

from __future__ import annotations

import os
from typing import Any

import click

from hlokit.cli.diagnostics import note
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, json_option, status_line
from hlokit.cli.running import COUNT, Settings, judging_options, running_options
from hlokit.debug.reduction.files import reduce_to_file
from hlokit.debug.reduction.search import Progress
from hlokit.formats.atomic import unused_name
from hlokit.ir.snapshot import Snapshot


@click.command()
@click.argument("file", required=False)
@click.option(
    "--test", metavar="COMMAND", help="Interesting if this, given the candidate's path, exits 0."
)
@click.option(
    "--crash",
    is_flag=False,
    flag_value="",
    metavar="[MESSAGE]",
    help="Interesting if the backend fails as it does on FILE, or with this message.",
)
@click.option(
    "--disagree", is_flag=True, help="Interesting if the backend and the reference disagree."
)
@click.option(
    "--nan", is_flag=True, help="Interesting if a NaN is computed and reaches the result."
)
@judging_options
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    default=lambda: str(unused_name("reduced", ".hlo")),
    show_default="a new reduced.hlo",
    help="Gets the best so far, as text, a snapshot (.pb) or a script for JAX (.py).",
)
@click.option(
    "--jobs",
    "-j",
    type=COUNT,
    default=min(os.cpu_count() or 1, 4),
    metavar="N",
    help="Tests at a time.",
)
@click.option("--max-tests", type=COUNT, metavar="N", help="Stop after this many.")
@json_option
@running_options
@reading_options
def command(
    file: str | None,
    python: str | None,
    output: str,
    as_json: bool,
    settings: Settings,
    reading: Reading,
    **given: Any,
) -> None:
    """Shrink a module while it stays interesting.

    Each test gets --timeout seconds, or else about ten times what the original took.
    """
    if file is None and not given["crash"]:
        raise click.UsageError("Missing argument 'FILE'.")
    if file is None:  # it was taken for the message
        file, given["crash"] = given["crash"], ""
    sides = settings.sides(given["backend"], given["reference"], python, "xla", "builtin")
    case = reading.snapshot(file)
    if settings.inputs or case.arguments:
        arguments = settings.arguments_for(case)
        case = Snapshot(case.module, arguments)
    saved = ""
    with status_line() as show:

        def announce(now: Progress) -> None:
            nonlocal saved
            saved = f"; the best so far is in {output}"
            show(f"{now.instructions} instructions, {now.tests} tests: {now.strategy}")

        given.update(backend=sides[0], reference=sides[1], on_test=show)
        try:
            done = reduce_to_file(
                case, output, options=settings.options, on_progress=announce, **given
            )
        except KeyboardInterrupt:
            note(f"interrupted{saved}")
            raise SystemExit(130) from None
    Printing(as_json).show(done)
