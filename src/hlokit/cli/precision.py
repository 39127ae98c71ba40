"""`hlo precision`."""

from typing import Any

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options, status_line
from hlokit.cli.running import Settings, emulate_option, running_options
from hlokit.debug.precision_loss import GROUPINGS, KEPT_TYPES, precision

_KEEP = "Also show the outputs' error with this scope widened. Repeatable."


def _kept(text: str) -> tuple[str, str]:
    scope, _, name = text.rpartition("=")
    if not scope or name not in KEPT_TYPES:
        raise click.BadParameter("give SCOPE=f32 or SCOPE=f64")
    return scope, name


@click.command()
@click.argument("file")
@click.option("--by", type=click.Choice(GROUPINGS), default="scope", help="What to rank.")
@click.option("--keep", type=_kept, multiple=True, metavar="SCOPE=f32", help=_KEEP)
@emulate_option
@printing_options
@running_options
@reading_options
def command(
    file: str, printing: Printing, settings: Settings, reading: Reading, **asked: Any
) -> None:
    """Rank a module's scopes by the rounding error that each adds.

    It runs the module beside its f64 copy. Errors are relative, so 1 means that no digit is right.
    """
    snapshot = reading.snapshot(file)
    arguments = settings.arguments_for(snapshot)
    asked.update(keep=dict(asked["keep"]), options=settings.options)
    with status_line() as show:
        asked["on_step"] = lambda place: show(f"at {place.instruction.name}")
        report = precision(snapshot.module, *arguments, **asked)
    printing.show(report)
