"""`hlo compile`."""

from __future__ import annotations

import dataclasses

import click

from hlokit.backends.xla.compiling import compile_for
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import status_line, write_output
from hlokit.formats.dumps.folders import is_folder
from hlokit.formats.overwriting import Edit
from hlokit.formats.saving import format_for, holds_data, save
from hlokit.ir.snapshot import Snapshot


@click.command("compile")
@click.argument("file")
@click.option(
    "--target",
    metavar="TARGET",
    required=True,
    help="cpu, a TPU topology such as v5e:2x2, or a GPU's target config file.",
)
@click.option("-o", "--output", metavar="FILE", help="Write here, in the format of its suffix.")
@click.option("--dump-passes", metavar="FOLDER", help="Keep every pass here, for hlo bisect.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, min_open=True),
    help="Stop the compiler after this long.",
)
@reading_options
def command(
    file: str,
    target: str,
    output: str | None,
    dump_passes: str | None,
    timeout: float | None,
    reading: Reading,
) -> None:
    """Optimize a module with XLA, for a chip that need not be there.

    An output that ends in .pb keeps the buffer assignment, for hlo memory. It also keeps a
    snapshot's data, unless it ends in .hlo.pb. From a dump folder, the default is the module
    before optimization. XLA's flags come from XLA_FLAGS.

    \b
    hlo compile step.hlo --target v5e:2x2 -o step.hlo.pb
    hlo compile step.hlo --target gpu_target_config.pbtxt -o step.hlo.pb
    """
    if is_folder(file) and reading.choice.stage is None:
        reading = dataclasses.replace(reading, choice=reading.choice._replace(stage="before"))
    output = None if output == "-" else output
    keeps_data = output and holds_data(output)
    source = reading.snapshot(file) if keeps_data else Snapshot(reading.module(file))
    edit = Edit(source, output)
    format = output and format_for(output, source.module)  # a bad name is found before the wait
    with status_line() as show:
        show(f"compiling '{source.module.name}' for {target}")
        module = compile_for(source.module, target, dump_passes=dump_passes, timeout=timeout)
    if output is None:
        write_output(None, str(module))
    elif isinstance(compiled := edit.applied(module, "the compiler"), Snapshot):
        save(compiled, output)
    else:
        # An HloModuleProto alone has no place for the buffer assignment.
        save(module, output, format="hlo-proto" if format == "proto" else format)
