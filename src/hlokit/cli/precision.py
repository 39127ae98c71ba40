"""`hlo precision`."""

from __future__ import annotations

import os
import shutil
import sys
from typing import Literal

import click

from hlokit.cli.columns import show_table
from hlokit.cli.diagnostics import note
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import echo, echo_json, status_line
from hlokit.cli.running import COUNT, Settings, emulate_option, running_options
from hlokit.debug.precision_loss import (
    GROUPINGS,
    KEPT_TYPES,
    OutputError,
    PrecisionLoss,
    precision,
)
from hlokit.replay.comparison import output_name

_UNNAMED = {"scope": "(no scope)", "line": "(no line)"}


def _kept(text: str) -> tuple[str, str]:
    scope, _, name = text.rpartition("=")
    if not scope or name not in KEPT_TYPES:
        raise click.BadParameter("give SCOPE=f32 or SCOPE=f64")
    return scope, name


@click.command()
@click.argument("file")
@click.option("--by", type=click.Choice(GROUPINGS), default="scope", help="What to rank.")
@click.option(
    "--keep",
    type=_kept,
    multiple=True,
    metavar="SCOPE=f32",
    help="Also show the outputs' error with this scope widened. Repeatable.",
)
@emulate_option
@click.option("--top", type=COUNT, default=10, metavar="N", help="How many rows to show.")
@click.option("--json", "as_json", is_flag=True, help="Report every row as JSON, for scripts.")
@running_options
@reading_options
def command(
    file: str,
    by: Literal["scope", "line", "instruction"],
    keep: tuple[tuple[str, str], ...],
    emulate: Literal["tpu", "tf32"] | None,
    top: int,
    as_json: bool,
    settings: Settings,
    reading: Reading,
) -> None:
    """Rank a module's scopes by the rounding error that each adds.

    It runs the module beside its f64 copy. Errors are relative, so 1 means that no digit is right.
    """
    snapshot = reading.snapshot(file)
    arguments = settings.arguments_for(snapshot)
    with status_line() as show:
        report = precision(
            snapshot.module,
            *arguments,
            by=by,
            keep=dict(keep),
            emulate=emulate,
            options=settings.options,
            on_step=lambda place: show(f"at {place.instruction.name}"),
        )
    if as_json:
        scopes = [{**each._asdict(), "worst": each.worst.to_json()} for each in report.scopes]
        echo_json({"by": by, "scopes": scopes, "outputs": [x._asdict() for x in report.outputs]})
        return
    if report.scopes:
        echo(_show_scopes(report.scopes, by, top) + "\n")
    echo(_show_outputs(report.outputs, top))
    if not report.scopes:
        note("the module rounds no floating-point values")
    elif by in _UNNAMED and not any(each.scope for each in report.scopes):
        other = "line or --by instruction" if by == "scope" else "instruction"
        note(f"the module's metadata names no {by}s: try --by {other}")


def _show_scopes(losses: list[PrecisionLoss], by: str, top: int) -> str:
    last = "op" if by == "instruction" else "worst op"
    rows: list[tuple[str, ...]] = [("added", "error in", "error out", by, last)]
    for each in losses[:top]:
        worst = each.worst.instruction
        what = f"{worst.shape.plain if worst.shape.is_array else '(...)'} {worst.opcode}"
        if by != "line" and each.source:
            what += f" at {each.source.rpartition('/')[2]}"
        errors = (f"{x:.1e}" for x in (each.added, each.error_in, each.error_out))
        rows.append((*errors, _label(each, by), what))
    lines = [*_fitted(rows), *_more(len(losses) - top)]
    for kind, verb in (("overflows", "overflow"), ("flushed", "flush to zero")):
        found = [each for each in losses if getattr(each, kind)]
        found.sort(key=lambda each: -getattr(each, kind))
        if found:
            counts = [(f"  {getattr(x, kind):,}", _label(x, by)) for x in found[:top]]
            lines += ["", f"values that {verb} in their type:", show_table(counts)]
            lines += _more(len(found) - top)
    return "\n".join(lines)


def _fitted(rows: list[tuple[str, ...]]) -> list[str]:
    """Where the terminal is too narrow, the last column goes below the one before it."""
    lines = show_table(rows).split("\n")
    if not sys.stdout.isatty() or max(map(len, lines)) <= shutil.get_terminal_size().columns:
        return lines
    pairs = (((*errors, name), (*[""] * len(errors), f"  {op}")) for *errors, name, op in rows)
    return show_table([row for pair in pairs for row in pair]).split("\n")


def _show_outputs(outputs: list[OutputError], top: int) -> str:
    keeps = any(each.kept_error is not None for each in outputs)
    ranked = sorted(outputs, key=lambda each: (each.noise, -each.error))
    rows = [("error", *["with --keep"] * keeps, "output")]
    for each in ranked[:top]:
        errors = (
            "noise" if each.noise else f"{x:.1e}"
            for x in (each.error, each.kept_error)[: 1 + keeps]
        )
        rows.append((*errors, output_name(each.output, each.path)))
    return "\n".join([show_table(rows), *_more(len(outputs) - top)])


def _label(loss: PrecisionLoss, by: str) -> str:
    name = loss.scope.removeprefix(os.getcwd() + os.sep) if by == "line" else loss.scope
    return (name or _UNNAMED[by]) + ", backward" * (loss.direction == "backward")


def _more(count: int) -> list[str]:
    return [f"and {count:,} more"] * (count > 0)
