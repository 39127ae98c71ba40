"""`hlo diff`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import click

from hlokit.cli.diff_lines import describe, totals
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import echo, echo_json
from hlokit.inspection.difference.by_line import LineDiff, diff_by_line
from hlokit.inspection.difference.changes import Change, Part
from hlokit.inspection.difference.comparing import diff
from hlokit.inspection.difference.wording import headline
from hlokit.ir.instruction import Instruction
from hlokit.reports import styled

_COLOURS = {"+": "green", "-": "red", "~": "yellow"}
_LINES = 10


@click.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--by",
    type=click.Choice(["line"]),
    help="Fold the findings by Python line, with the change in cost.",
)
@click.option(
    "--top",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"With --by line: how many lines; 0 for all.  [default: {_LINES}, or all with --json]",
)
@click.option("--json", "as_json", is_flag=True, help="Print every change as JSON.")
@reading_options
def command(
    old: str, new: str, by: str | None, top: int | None, as_json: bool, reading: Reading
) -> None:
    """Compare two modules by structure, whatever their names, order and metadata.

    Exits with 0 where they are the same, and with 1 where they differ.
    """
    if old == new == "-":
        raise click.UsageError("only one of the modules can come from standard input")
    if top is not None and not by:
        raise click.UsageError("--top needs --by line")
    modules = reading.pair(old, new)
    by_line = diff_by_line(*modules) if by else None
    result = by_line.diff if by_line else diff(*modules)
    if as_json:
        report = {"same": result.same, "changes": list(map(_change_json, result.changes))}
        echo_json({**report, **_lines_json(by_line, top or None)} if by_line else report)
    elif by_line and not result.same:
        _show(describe(by_line, _LINES if top is None else top or None))
    else:
        _show(str(result).splitlines())
    raise SystemExit(0 if result.same else 1)


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        echo(styled(line, _COLOURS.get(line.removeprefix("  ").partition(" ")[0])))


def _lines_json(found: LineDiff, top: int | None) -> dict[str, Any]:
    places = {id(each): at for at, each in enumerate(found.diff.changes)}
    lines = [
        {
            **each._asdict(),
            "source": each.source and str(each.source),
            "changes": [places[id(change)] for change in each.changes],
        }
        for each in found.lines[:top]
    ]
    return {"totals": totals(found), "lines": lines}


def _change_json(change: Change) -> dict[str, Any]:
    return {
        "kind": change.kind,
        "old": _part_json(change.old),
        "new": _part_json(change.new),
        "details": change.details,
        "callers": [each.name for each in change.callers],
        "consequences": list(map(_change_json, change.consequences)),
    }


def _part_json(part: Part | None) -> dict[str, Any] | None:
    if part is None:
        return None
    found = {"type": type(part).__name__.lower(), "name": part.name, "text": headline(part)}
    if not isinstance(part, Instruction):
        return found
    stack = [frame._asdict() for frame in part.stack]
    return {**found, "computation": part.parent and part.parent.name, "stack": stack}
