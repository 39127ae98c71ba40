"""`hlo extract`."""

from __future__ import annotations

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import write_output
from hlokit.cli.running import Settings, running_options
from hlokit.debug.extraction import extract, extract_snapshot
from hlokit.formats.saving import holds_data, save
from hlokit.formats.text.printer import to_text


@click.command()
@click.argument("file")
@click.argument("name")
@click.option(
    "--levels",
    type=click.IntRange(min=-1),
    default=0,
    metavar="N",
    help="Levels of operands to take too; -1 for all.",
)
@click.option(
    "--record", is_flag=True, help="Run the module, and save the part's real inputs and result."
)
@click.option(
    "--execution",
    type=click.IntRange(min=0),
    metavar="N",
    help="Which time to record, in a loop; from 0.",
)
@click.option("--device", default=0, metavar="N", help="Whose to record, in a shard_map.")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False), help="In the format that its suffix says."
)
@running_options
@reading_options
def command(
    file: str,
    name: str,
    levels: int,
    record: bool,
    execution: int | None,
    device: int,
    output: str | None,
    settings: Settings,
    reading: Reading,
) -> None:
    """Cut out an instruction, a fusion or a computation as a module that runs."""
    if record and not (output and holds_data(output)):
        raise click.UsageError("--record writes a snapshot: name one with -o, such as part.pb")
    if not record and (execution is not None or device or settings.inputs):
        raise click.UsageError("--execution, --device and --inputs need --record")
    snapshot = reading.snapshot(file)
    depth = None if levels < 0 else levels
    if record and output:
        arguments = settings.arguments_for(snapshot)
        save(
            extract_snapshot(
                snapshot.module,
                name,
                *arguments,
                levels=depth,
                execution=execution or 0,
                device=device,
                options=settings.options,
            ),
            output,
        )
    elif output and output != "-":
        save(extract(snapshot.module, name, levels=depth), output)
    else:
        write_output(None, to_text(extract(snapshot.module, name, levels=depth)))
