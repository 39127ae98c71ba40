"""`hlo run`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import click

from hlokit.backends.builtin.progress_bar import progress_bar
from hlokit.cli.diagnostics import report
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, echo, json_option, status_line
from hlokit.cli.running import (
    BACKEND,
    COUNT,
    Settings,
    emulate_option,
    python_option,
    running_options,
    tolerance_options,
)
from hlokit.debug.nonfinite import KINDS
from hlokit.debug.runs.outcome import Outcome
from hlokit.debug.runs.replaying import replay_all
from hlokit.debug.runs.summary import Runs
from hlokit.reports import Sections


def _checks(text: str) -> tuple[str, ...]:
    if not KINDS.keys() >= set(kinds := tuple(text.split(","))):
        raise click.BadParameter("give nan, inf or nan,inf")
    return kinds


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False),
    help="Write the result as .npz or .npy, or a snapshot as .pb.",
)
@click.option("--full", is_flag=True, help="Do not abbreviate large arrays.")
@json_option
@click.option("--runs", type=COUNT, default=1, metavar="N", help="Run N times, and show timings.")
@click.option("--backend", type=BACKEND, help="What runs the module.  [default: builtin]")
@click.option("--reference", type=BACKEND, help="Run on this backend too, and compare.")
@python_option
@click.option("--oracle", type=click.Choice(["f64"]), help="Say which side is nearer a run in f64.")
@emulate_option
@tolerance_options
@click.option("--check", type=_checks, metavar="nan,inf", help="Find where the first one is made.")
@click.option(
    "--trace",
    multiple=True,
    metavar="PATTERN",
    help="Show values whose name, opcode or op_name fits this glob.",
)
@click.option("--trace-to", type=click.Path(file_okay=False), help="Save traced values here.")
@click.option("--profile", is_flag=True, help="List time by instruction.")
@running_options
@click.option(
    "--coordinator", metavar="HOST:PORT", help="Join other processes, with --backend xla."
)
@click.option("--num-processes", type=COUNT, metavar="N", help="How many take part.")
@click.option(
    "--process-id", type=click.IntRange(min=0), metavar="I", help="Which of them this is."
)
@reading_options
def command(
    files: tuple[str, ...],
    backend: str | None,
    reference: str | None,
    python: str | None,
    as_json: bool,
    settings: Settings,
    reading: Reading,
    **given: Any,
) -> None:
    """Run modules, and compare with a recorded result or with another backend.

    FILES are HLO in any format, dump folders, or - for standard input. Arguments come from
    --inputs, or else the snapshot, or else are fake. Exits 1 on an error, a mismatch or a finding.

    Of a dump it runs the recorded calls in order, and shows a table and the first finding.
    """
    joining = {name: given.pop(name) for name in ("coordinator", "num_processes", "process_id")}
    joining = {name: value for name, value in joining.items() if value is not None}
    if joining and (len(joining) < 3 or backend != "xla"):
        raise click.UsageError(
            "--coordinator, --num-processes and --process-id go together, with --backend xla"
        )
    ours, theirs = settings.sides(backend, reference, python, "builtin", None, **joining)
    if settings.platform != "cpu" and not python and "xla" not in (backend, reference):
        raise click.UsageError("--platform needs --backend xla or --reference xla")
    with contextlib.ExitStack() as stack:
        status = functools.cache(lambda: stack.enter_context(status_line()))
        runs = replay_all(
            *files,
            backend=ours,
            reference=theirs,
            inputs=settings.inputs,
            replicas=settings.replicas,
            partitions=settings.partitions,
            options=settings.options,
            reading=reading,
            around=functools.partial(_telling, status, as_json, bool(given["trace"])),
            **given,
        )
    table = runs.table()
    Printing(as_json).show(runs if as_json else Sections([table] if table else []))
    Printing().show(Sections(runs.closing()), err=True)
    if not runs.ok:
        raise SystemExit(1)


@contextlib.contextmanager
def _telling(
    status: Callable[[], Callable[[str], None]],
    as_json: bool,
    is_traced: bool,
    runs: Runs,
    outcome: Outcome,
) -> Iterator[Callable[[str], object]]:
    """Prints each module's lines as soon as there are any."""
    entry = outcome.entry
    if entry and runs.is_brief:
        first = next((each for each in runs.outcomes if each.faults and each.entry), None)
        found = f" ({first.faults[0].verdict} found; Ctrl-C shows it)" if first else ""
        status()(f"{len(runs.outcomes) + 1:,} of {runs.total:,}: {entry.title}{found}")
        yield lambda line: None
        return
    for line in runs.heading(entry) if entry and not as_json else ():
        echo(line)
    with progress_bar(entry.title) if entry and not is_traced else contextlib.nullcontext():
        yield functools.partial(echo, err=as_json or runs.is_compared)
    lines, remarks = runs.shown(outcome)
    for line in () if as_json else lines:
        echo(line)
    for each in remarks:
        report(each.said)
        if each.details:
            echo(each.details, err=True)
