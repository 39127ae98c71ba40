"""`hlo collectives`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.analysis.source_lines import file_name
from hlokit.cli.columns import show_table
from hlokit.cli.diagnostics import note
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import echo, echo_json, wrapped
from hlokit.errors import shorten
from hlokit.inspection.communication import Collective, collectives
from hlokit.reports import styled
from hlokit.units import counted, format_bytes

_AXIS = re.compile(r"\s*([^=\s]+)\s*=\s*(\d{1,9})\s*")


def _mesh(text: str) -> dict[str, int]:
    axes = [_AXIS.fullmatch(each) for each in text.split(",")]
    mesh = {each[1]: int(each[2]) for each in axes if each}
    if len(mesh) < len(axes):
        raise click.BadParameter("give each axis once, with its size, such as data=2,model=4")
    return mesh


@click.command()
@click.argument("file")
@click.option(
    "--top",
    type=click.IntRange(min=0),
    default=15,
    show_default=True,
    metavar="N",
    help="Rows to show; 0 for all. JSON has all.",
)
@click.option(
    "--mesh",
    type=_mesh,
    metavar="AXES",
    help="Name the axes where the dump does not, such as data=2,model=4.",
)
@click.option("--json", "as_json", is_flag=True, help="Print exact figures as JSON.")
@reading_options
def command(
    file: str, top: int, mesh: dict[str, int] | None, as_json: bool, reading: Reading
) -> None:
    """Show what devices send each other, along which mesh axes, and for which Python line.

    Figures are for one device in one run of the module. Like collectives are folded.
    """
    module = reading.module(file)
    found = collectives(module, mesh=mesh)
    if as_json:
        echo_json(list(map(_as_json, found)))
    elif found:
        echo("\n".join(_lines(module.name, found, top or len(found))))
    else:
        echo(f"{module.name} has no collectives")
    if is_whole(module):
        note("most collectives come with partitioning: use the dump after optimizations")
    if any(each.group_size > 1 and not each.axes for each in found):
        note("no mesh in the dump has names; --mesh gives them")


def _as_json(found: Collective) -> dict[str, Any]:
    consumer = found.needed_by
    return found._asdict() | {
        "shapes": list(map(str, found.shapes)),
        "bytes_each": found.bytes // found.runs,
        "needed_by": consumer and {"name": consumer.name, "opcode": consumer.opcode},
        "source": found.source and str(found.source),
        "instructions": [each.name for each in found.instructions],
    }


def _lines(name: str, found: Sequence[Collective], top: int) -> Iterator[str]:
    total, runs = sum(each.bytes for each in found), sum(each.runs for each in found)
    yield wrapped(
        f"{name}: each device exchanges {format_bytes(total)} in {counted(runs, 'collective')}"
    )
    by_axes = Counter[str]()
    for each in found:
        by_axes[_axes(each)] += each.bytes
    shares = [(format_bytes(size), f"across {axes}") for axes, size in by_axes.most_common()]
    if shares[1:]:
        yield show_table(shares, [0], 2)
    rows = [
        (format_bytes(each.bytes), f"{each.runs:,}" + "?" * (not each.is_exact), _what(each))
        for each in found[:top]
    ]
    heading, *lines = show_table([("bytes", "runs", "collective"), *rows], [0, 1]).splitlines()
    yield f"\n{heading}"
    indent = heading.index("collective") + 2
    for line, each in zip(lines, found):
        yield line
        yield styled(wrapped(_why(each), indent, indent), "dim")
    if rest := found[top:]:
        size = format_bytes(sum(each.bytes for each in rest))
        yield f"and {size} in {counted(len(rest), 'more row')}; --top 0 lists all"
    if not all(each.is_exact for each in found[:top]):
        yield "? is in a branch, or in a loop of unknown length, which counts as running once"


def _axes(found: Collective) -> str:
    if found.group_size == 1:
        return "no axis"
    return ", ".join(found.axes) or shorten(found.groups, 36)


def _what(found: Collective) -> str:
    first, *others = found.shapes or ["()"]
    more = f" and {len(others)} more" if others else ""
    return f"{found.opcode} {first}{more} across {_axes(found)}"


def _why(found: Collective) -> str:
    first, *others = found.instructions
    names = shorten(first.name, 40) + (f" and {len(others):,} like it" if others else "")
    consumer = shorten(found.needed_by.name, 40) if found.needed_by else "the result"
    line = f" at {file_name(found.source)}:{found.source.line}" if found.source else ""
    return f"{names} for {consumer}{line}" + ", backward" * (found.direction == "backward")
