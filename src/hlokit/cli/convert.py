"""`hlo convert`: from any format to any other."""

from __future__ import annotations

import os
from typing import Any

import click

from hlokit.cli.diagnostics import attempt_each, note
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import write_output
from hlokit.formats.saving import (
    BINARY_FORMATS,
    SUFFIXES,
    bare_if_empty,
    is_script,
    save,
    save_into,
    serialize,
)
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="PATH", help="The file to write, or a folder for several.")
@click.option(
    "--to",
    "format",
    type=click.Choice(list(SUFFIXES)),
    help="The format. By default the output's suffix tells, and standard output gets text.",
)
@click.option("--module-only", is_flag=True, help="Leave out a snapshot's arguments and result.")
@click.option(
    "--inputs",
    "-i",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="For a script: its arguments, as for hlo run. Repeatable.",
)
@click.option("--seed", default=0, help="For a script: the seed of fake data.")
@click.option("--fake-data", is_flag=True, help="For a script: also fake elided constants.")
@click.option("--stub-custom-calls", is_flag=True, help="For a script: fake unknown targets.")
@reading_options
def command(
    paths: tuple[str, ...],
    output: str | None,
    format: str | None,
    module_only: bool,
    reading: Reading,
    **for_script: Any,
) -> None:
    """Convert among HLO text, protos, JSON, snapshots and StableHLO.

    FILE is in any of these formats; it may be a dump folder, or - for standard input.
    An output named NAME.py is a script that needs only JAX, and checks XLA's answer.

    \b
    hlo convert dump/module_0001.jit_f.before_optimizations.hlo.pb -o f.hlo
    hlo convert f.hlo --to json
    hlo convert dump/ --to text -o texts/
    hlo convert case.snapshot.pb -o repro.py
    """
    reading = reading if module_only else reading.rewriting(format)

    def read(path: str) -> Module | Snapshot:
        return reading.module(path) if module_only else bare_if_empty(reading.snapshot(path))

    files = reading.files(paths)
    if output and is_script(output) and not format:
        if len(files) > 1:
            raise click.UsageError("a script holds one module: name one file, or give --module")
        _write_script(read(files[0]), output, **for_script)
    elif any(for_script.values()):
        raise click.UsageError("--inputs, --seed and the fakes are for a script: -o NAME.py")
    elif output is None or output == "-":
        if len(files) > 1:
            raise click.UsageError("for several inputs, name a folder with -o")
        data = b"".join(serialize(read(files[0]), format or "text"))
        write_output(None, data, binary=format in BINARY_FORMATS)
    elif len(files) == 1 and not (os.path.isdir(output) or output.endswith(os.sep)):
        save(read(files[0]), output, format=format)
    elif format is None:
        raise click.UsageError("to write into a folder, name the format with --to")
    elif len({os.path.basename(file) for file in files}) < len(files):
        raise click.UsageError("two inputs have the same name")
    elif not attempt_each(files, lambda file: save_into(output, file, read(file), format)):
        raise SystemExit(1)


def _write_script(
    case: Module | Snapshot,
    output: str,
    inputs: tuple[str, ...],
    seed: int,
    fake_data: bool,
    stub_custom_calls: bool,
) -> None:
    from hlokit.backends.interface import RunOptions
    from hlokit.debug.reproducer.writing import note_outcome, write_reproducer

    options = RunOptions(seed=seed, fake_constants=fake_data, stub_custom_calls=stub_custom_calls)
    trial = write_reproducer(case, output, inputs=inputs, options=options)
    if isinstance(case, Module) and case.entry.parameters and not inputs:
        note(f"the arguments are fake data (--seed {seed}); --inputs gives real ones")
    note_outcome(output, trial)
