"""`hlo activations`."""

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options
from hlokit.cli.running import Settings, input_options
from hlokit.debug.activity.measuring import activations


@click.command()
@click.argument("file")
@click.option("--against", metavar="OTHER", help="Another call, such as the one before a spike.")
@printing_options
@input_options
@reading_options
def command(
    file: str, against: str | None, printing: Printing, settings: Settings, reading: Reading
) -> None:
    """Measure what each layer gives, forward and backward, and name the first that jumps."""
    snapshot = reading.beside(file, against).snapshot(file)
    other = reading.beside(against, file).snapshot(against) if against else None
    printing.show(activations(snapshot, other, inputs=settings.inputs, options=settings.options))
