"""`hlo compile`."""

from __future__ import annotations

from typing import Any

import click

from hlokit.backends.xla.compiling import compile_for
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import status_line, write_output
from hlokit.formats.saving import holds_data

_TARGETS = "cpu, a chip such as h100, a TPU topology such as v5e:2x2, or a GPU's target config."
_SECONDS = click.FloatRange(0, min_open=True)


@click.command("compile")
@click.argument("file")
@click.option("--target", metavar="TARGET", required=True, help=_TARGETS)
@click.option("-o", "--output", metavar="FILE", help="Write here, in the format of its suffix.")
@click.option("--dump-passes", metavar="FOLDER", help="Keep every pass here, for hlo bisect.")
@click.option("--timeout", metavar="SECONDS", type=_SECONDS, help="Stop the compiler after this.")
@click.option("--stub-custom-calls", is_flag=True, help="Accept GPU kernels that XLA lacks.")
@reading_options
def command(file: str, target: str, output: str | None, reading: Reading, **options: Any) -> None:
    """Optimize a module with XLA, for a chip that need not be there.

    An output that ends in .pb keeps the buffer assignment, for hlo memory. It also keeps a
    snapshot's data, unless it ends in .hlo.pb. From a dump folder, the default is the module
    before optimization. XLA's flags come from XLA_FLAGS.

    \b
    hlo compile step.hlo --target v5e:2x2 -o step.hlo.pb
    hlo compile step.hlo --target h100 -o step.hlo.pb
    """
    output, reading = None if output == "-" else output, reading.unoptimized(file)
    source = reading.snapshot(file) if output and holds_data(output) else reading.module(file)
    with status_line() as show:
        show(f"compiling for {target}")
        module = compile_for(source, target, output=output, **options)
    if output is None:
        write_output(None, str(module))
