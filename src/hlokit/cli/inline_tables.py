"""`hlo inline-tables`."""

from __future__ import annotations

import functools
import os

import click

from hlokit import tables
from hlokit.cli.output import write_output
from hlokit.formats.overwriting import refuse_overwriting

_INLINING_PASS = "tf-init-text-file-to-import"


@click.command("inline-tables")
@click.argument("source", metavar="INPUT", type=click.Path(allow_dash=True))
@click.option(
    "-o",
    "--output",
    type=click.Path(allow_dash=True),
    help="The file for MLIR (standard output by default), or the new folder for a SavedModel.",
)
@click.option(
    "--saved-model-dir",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Read each file that the MLIR names from DIR/assets, by its base name.",
)
@click.option(
    "--pass",
    "pass_name",
    metavar="NAME",
    type=click.Choice([_INLINING_PASS, *tables.TEST_PASSES]),
    default=_INLINING_PASS,
    help=f"Run one of TensorFlow's test passes: {' or '.join(tables.TEST_PASSES)}.",
)
def command(source: str, output: str | None, saved_model_dir: str | None, pass_name: str) -> None:
    """Inline a TensorFlow model's vocabulary files.

    Each lookup table that is filled from a text file gets its keys and values as constants, so
    the model can be shipped without the file. INPUT is MLIR text or a SavedModel folder.
    """
    is_test = pass_name != _INLINING_PASS
    if source != "-" and os.path.isdir(source):
        if output in (None, "-"):
            raise click.UsageError("a SavedModel needs -o, the new folder to write")
        if saved_model_dir or is_test:
            raise click.UsageError("--saved-model-dir and the test passes are for MLIR text")
        tables.inline_saved_model(source, output)
        return
    if saved_model_dir and is_test:
        raise click.UsageError("a test pass brings its own vocabulary: drop --saved-model-dir")

    with click.open_file(source, "rb") as stream:
        text = stream.read().decode(errors="surrogateescape")
    file = "<stdin>" if source == "-" else source
    if is_test:
        refuse_overwriting(output, source)
        text = tables.run_test_pass(pass_name, text, file=file)
    else:
        spare = functools.partial(refuse_overwriting, output)
        text = tables.inline_mlir(
            text, saved_model_dir=saved_model_dir, file=file, on_vocabulary=spare
        )
    write_output(output, text)
