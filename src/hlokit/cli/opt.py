"""`hlo opt`."""

from __future__ import annotations

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, write_output
from hlokit.formats.overwriting import Edit
from hlokit.formats.saving import save
from hlokit.passes import Pipeline, list_passes, load_passes
from hlokit.passes.registry import guarded_pass


@click.command("opt")
@click.argument("file", required=False)
@click.option("--passes", metavar="A,B", multiple=True, help="The passes to run, in this order.")
@click.option("--list-passes", "listing", is_flag=True, help="List the passes, and stop.")
@click.option(
    "--load",
    "plugins",
    metavar="FILE.py",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Run this Python file first, for the passes that it registers.",
)
@click.option("--fixed-point", is_flag=True, help="Repeat the passes until nothing changes.")
@click.option("--layout-sensitive", is_flag=True, help="Verify layouts too.")
@click.option("--allow-mixed-precision", is_flag=True, help="Let float types differ in one op.")
@click.option("-o", "--output", metavar="FILE", help="Write here, in the format of its suffix.")
@reading_options
def command(
    file: str | None,
    passes: tuple[str, ...],
    listing: bool,
    plugins: tuple[str, ...],
    output: str | None,
    reading: Reading,
    **pipeline_options: bool,
) -> None:
    """Run passes on a module.

    The module is verified first, and after each pass that changes it. A snapshot that is
    written as a snapshot keeps its arguments and result.
    """
    for plugin in plugins:
        load_passes(plugin)
    if listing:
        Printing().show(list_passes())
        return
    names = [name.strip() for listed in passes for name in listed.split(",") if name.strip()]
    if file is None or not names:
        raise click.UsageError("give a FILE and --passes; --list-passes shows which there are")
    pipeline = Pipeline(map(guarded_pass, names), **pipeline_options)
    if output is None or output == "-":
        pipeline(module := reading.module(file))
        write_output(None, str(module))
    else:
        source = reading.rewriting().snapshot(file)
        edit = Edit(source, output)
        pipeline(source.module)
        save(edit.applied(source.module, "the passes"), output)
