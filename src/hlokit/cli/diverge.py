"""`hlo diverge`."""

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options
from hlokit.cli.running import Settings, input_options
from hlokit.debug.divergence.search import diverge
from hlokit.debug.divergence.sides import is_array_file


@click.command()
@click.argument("a")
@click.argument("b")
@printing_options
@input_options
@reading_options
def command(a: str, b: str, printing: Printing, settings: Settings, reading: Reading) -> None:
    """Run two programs, and name the last values that agree and the first that do not.

    One side may be an .npz or safetensors file of activations. Exits with 1 where they part.
    """
    sides = (
        path
        if is_array_file(path)
        else reading.beside(path, None if is_array_file(other) else other).snapshot(path)
        for path, other in ((a, b), (b, a))
    )
    found = diverge(*sides, inputs=settings.inputs, options=settings.options)
    printing.show(found)
    raise SystemExit(1 if found.first else 0)
