"""`hlo ls`."""

from __future__ import annotations

from typing import Any

import click

from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import Printing, printing_options
from hlokit.inspection.listing import ORDERS, list_programs

_ALIASES = {"peak": "memory", "module": "name", **{key: name for name, key in ORDERS.items()}}


class _Order(click.Choice):  # type: ignore[type-arg]
    """A column goes by its key in JSON too."""

    def convert(self, value: Any, *context: Any, **named: Any) -> Any:
        return super().convert(_ALIASES.get(value, value), *context, **named)


@click.command()
@click.argument("path")
@click.option(
    "--sort",
    type=_Order([*ORDERS, "name", "order"]),
    help="By default FLOPs, or a profile's time; `order` is that of compilation.",
)
@printing_options
@reading_options
def command(path: str, sort: str | None, printing: Printing, reading: Reading) -> None:
    """List the programs in a dump folder, a profile or a file.

    The figures are those of each program's last compilation, optimized. With --module, it lists
    each compilation of that program.
    """
    printing.show(list_programs(path, **reading.keywords).ranked(sort))
