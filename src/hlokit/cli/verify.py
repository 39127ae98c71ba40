"""`hlo verify`."""

from __future__ import annotations

import click

from hlokit.cli.diagnostics import report
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import echo, echo_json, json_option
from hlokit.inspection.checks import Verdicts, verdict_on


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--layout-sensitive", is_flag=True, help="Require layouts to agree as well.")
@click.option(
    "--allow-mixed-precision",
    is_flag=True,
    help="Let an op mix floating-point types, as optimized modules may.",
)
@json_option
@reading_options
def command(files: tuple[str, ...], as_json: bool, reading: Reading, **rules: bool) -> None:
    """Check modules, and report every error in each.

    FILES are modules in any format, or dump folders; - is standard input. The exit status is 1 if
    any is invalid or cannot be read.
    """
    verdicts = Verdicts()
    for file in reading.files(files):
        verdicts.append(verdict := verdict_on(file, reading, **rules))
        if not as_json:  # at once, since a dump takes a while
            for error in verdict.errors:
                report(error)
            if verdict.valid:
                echo(str(verdict))
    if as_json:
        echo_json(verdicts)
    if not all(each.valid for each in verdicts):
        raise SystemExit(1)
