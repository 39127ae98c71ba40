"""`hlo view`."""

from __future__ import annotations

import functools
import os
from typing import Any, Literal

import click

from hlokit.cli.diagnostics import note
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import write_output
from hlokit.cli.running import COUNT, Settings, emulate_option, running_options
from hlokit.debug.divergence.search import diverge
from hlokit.debug.divergence.sides import is_array_file
from hlokit.debug.nonfinite import find_nonfinite
from hlokit.debug.precision_loss import precision
from hlokit.inspection.difference.comparing import diff
from hlokit.inspection.drawing.graphviz import require_graphviz
from hlokit.inspection.drawing.viewing import FORMATS, GROUPINGS, MAX_INSTRUCTIONS, view
from hlokit.ir.snapshot import Snapshot
from hlokit.replay.inputs import sized_for

_SUFFIXES = {".dot": "dot", ".gv": "dot", ".svg": "svg", ".html": "html", ".htm": "html"}
_count = functools.partial(click.option, type=COUNT, show_default=True, metavar="N")


@click.command()
@click.argument("file")
@click.option("--output", "-o", default="-", metavar="FILE", help="A .html, .svg or .dot file.")
@click.option("--format", type=click.Choice(FORMATS), help="By default the suffix's, or else dot.")
@click.option(
    "--color",
    type=click.Choice(["kind", "cost", "time", "lint", "nan", "precision"]),
    help="By kind of op (the default), cost, time, lint's findings, or a run's NaN or errors.",
)
@click.option("--by", type=click.Choice(GROUPINGS), help="A large module is drawn by scope.")
@click.option("--diff", "old", metavar="OLD", help="Colour what differs from this module.")
@click.option(
    "--diverge", "other", metavar="OTHER", help="Colour where a run parts from this one's."
)
@click.option("--around", metavar="NAME", help="An instruction's neighbours, or a computation.")
@_count("--radius", default=3, help="Of a neighbourhood.")
@_count("--max-instructions", default=MAX_INSTRUCTIONS, help="The most in one drawing.")
@emulate_option
@running_options
@reading_options
def command(
    file: str,
    output: str,
    format: str | None,
    color: str | None,
    old: str | None,
    other: str | None,
    emulate: Literal["tpu", "tf32"] | None,
    settings: Settings,
    reading: Reading,
    **extent: Any,
) -> None:
    """Draw a module as DOT, as SVG, or as one HTML page that works offline.

    Only --color nan, --color precision and --diverge run the module, and use the options of a run.
    """
    if sum(map(bool, (color, old, other))) > 1:
        raise click.UsageError("--color, --diff and --diverge each choose the colours: give one")
    if settings.inputs and color not in ("nan", "precision") and not other:
        raise click.UsageError("--inputs needs --color nan, --color precision or --diverge")
    if emulate and color != "precision":
        raise click.UsageError("--emulate needs --color precision")
    suffix = ".dot" if output == "-" else os.path.splitext(output)[1].lower()
    format = format or _SUFFIXES.get(suffix)
    if format is None:
        raise click.UsageError(f"'{output}' does not end in .html, .svg or .dot: give --format")
    if format == "svg":
        require_graphviz()  # before a run that may be long
    program = None if other is None or is_array_file(other) else other
    snapshot = reading.beside(file, old or program).snapshot(file)
    module = snapshot.module
    colors: Any = color or "kind"
    remark = ""
    if old:
        colors = diff(reading.beside(old, file).module(old), module)
    elif other:
        snapshot = sized_for(snapshot, settings.inputs)
        theirs = reading.beside(other, file).snapshot(other) if program else other
        module = snapshot.module
        colors = diverge(theirs, snapshot, inputs=settings.inputs, options=settings.options)
        if not settings.inputs and all(map(_has_no_arguments, (snapshot, theirs))):
            remark = f"The arguments were fake data (--seed {settings.seed})."
    elif color in ("nan", "precision"):
        inputs = settings.inputs_for_one(snapshot)
        module, (arguments,) = snapshot.module, inputs.devices
        if inputs.origin == "fake":
            remark = f"The arguments were fake data (--seed {settings.seed})."
        if color == "precision":
            colors = precision(module, *arguments, emulate=emulate, options=settings.options)
        elif (colors := find_nonfinite(module, *arguments, options=settings.options)) is None:
            note("the run made no NaN, so the colours show kinds of op")
    write_output(output, view(module, format=format, color=colors, note=remark, **extent))


def _has_no_arguments(side: Snapshot | str) -> bool:
    if isinstance(side, str):
        return True
    return bool(side.module.entry.parameters) and not (side.arguments or side.device_arguments)
