"""`hlo bisect`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hlokit.backends.interface import Backend
from hlokit.cli.diagnostics import note
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import echo, echo_json, json_option, status_line
from hlokit.cli.reproducers import note_reproducer
from hlokit.cli.running import Settings, judging_options, running_options
from hlokit.debug.bisection import Divergence, bisect
from hlokit.debug.pass_bisection import bisect_passes, pass_dumps
from hlokit.debug.reproducer.writing import write_reproducer
from hlokit.errors import HloError
from hlokit.formats.atomic import unused_name
from hlokit.formats.saving import holds_data, is_script, save
from hlokit.reports import Report


@click.command()
@click.argument("path")
@judging_options
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    default=lambda: str(unused_name("bisected", ".pb")),
    show_default="a new bisected.pb",
    help="The part, as a snapshot or as a script that needs only JAX (.py).",
)
@json_option
@running_options
@reading_options
def command(
    path: str,
    backend: str,
    reference: str,
    output: str,
    as_json: bool,
    settings: Settings,
    reading: Reading,
    **tolerances: Any,
) -> None:
    """Find where two backends first disagree, or the XLA pass that changes the answer.

    PATH is a module; or a folder dumped with --xla_dump_hlo_pass_re=.*, whose dumps are run on
    the reference. Exits 1 if something is found.
    """
    if not (holds_data(output) or is_script(output)):
        raise click.UsageError("-o names a snapshot or a script, such as part.pb or repro.py")
    found = None
    tests = itertools.count(1)
    with status_line() as show:
        shared = {
            "options": settings.options,
            "on_test": lambda: show(f"test {next(tests)}"),
            **tolerances,
        }
        if os.path.isdir(path) and _has_passes(path, reading):
            findings: Sequence[Report] = bisect_passes(
                path,
                module=reading.choice.module,
                inputs=settings.inputs,
                backend=settings.backend(reference),
                **shared,
            )
            if is_script(output):
                note("no script is written for a pass: bisect the module itself for one")
            all_clear = "no pass changes the answer beyond rounding"
        else:
            snapshot = reading.snapshot(path)
            suspect, judge = settings.backend(backend), settings.backend(reference)
            arguments = settings.arguments_for(snapshot)
            found = bisect(snapshot.module, *arguments, backend=suspect, reference=judge, **shared)
            findings = [found] if found else []
            all_clear = f"{backend} and {reference} agree, up to rounding"
            if found and not is_script(output):
                save(found.snapshot, output)
                note(f"wrote {output}; `hlo run {output} --backend {backend}` shows the mismatch")
    if as_json:
        echo_json(findings)
    else:
        echo("\n".join(map(str, findings)) or all_clear)
    if found and is_script(output):
        _write_script(found, output, settings.backend("xla"), settings, tolerances)
    if findings:
        raise SystemExit(1)


def _has_passes(folder: str, reading: Reading) -> bool:
    """Otherwise one module is picked from the folder, and the backends are compared on it."""
    name, stage, call = reading.choice
    if stage is not None or call is not None:
        return False
    return name is None or bool(pass_dumps(folder, name))


def _write_script(
    found: Divergence, output: str, xla: Backend, settings: Settings, tolerances: dict[str, Any]
) -> None:
    try:
        trial = write_reproducer(
            found.snapshot, output, backend=xla, options=settings.options, **tolerances
        )
    except HloError as error:
        save(found.snapshot, other := unused_name(Path(output).with_suffix(".bisected"), ".pb"))
        raise HloError(f"{error.message}; the case is in {other} instead") from error
    note_reproducer(output, trial)
