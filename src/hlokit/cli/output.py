"""The one place that commands write through: to a standard stream, a status line or a file."""

# ruff: noqa: TID251

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click

from hlokit.errors import printable, printable_lines
from hlokit.formats.atomic import StrPath, write_atomically
from hlokit.ir.strings import to_bytes
from hlokit.reports import TOP, Report, strict_json
from hlokit.reports.styles import for_terminal, unstyled


class Printing(NamedTuple):
    """The values of `printing_options`."""

    as_json: bool = False
    top: int | None = None

    def show(self, report: Report, *, err: bool = False) -> None:
        if self.as_json:
            echo_json(report.to_json(self.top or 0))
            return
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        if text := report.to_text(self.top, width=width, color=not os.environ.get("NO_COLOR")):
            _write(text + "\n", err=err)


json_option = click.option("--json", "as_json", is_flag=True, help="Print exact figures as JSON.")


def printing_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --top and --json, which reach the command as one argument, `printing`."""

    @click.option(
        "--top",
        type=click.IntRange(min=0),
        metavar="N",
        help=f"Rows of each ranking; 0 for all.  [default: {TOP}; all for ls and --json]",
    )
    @json_option
    @functools.wraps(command)
    def gathering(as_json: bool, top: int | None, **given: Any) -> Any:
        return command(printing=Printing(as_json, top), **given)

    return gathering


def echo(text: str, *, err: bool = False) -> None:
    """Prints lines for a person. Whatever in them would drive a terminal is spelled out."""
    text = unstyled(text) if os.environ.get("NO_COLOR") else text
    _write(for_terminal(text) + "\n", err=err)


def echo_json(document: Any) -> None:
    """Prints strict JSON, in which a number that is not finite is a string."""
    _write(json.dumps(strict_json(document), indent=2) + "\n")


def write_output(
    path: StrPath | None,
    data: bytes | str,
    *,
    binary: bool = False,
    highlight: Callable[[str], str] | None = None,
) -> None:
    """A document, for the file that `-o` names or else standard output.

    A file or a pipe gets it exactly, as UTF-8. A terminal gets it as from `echo`.
    """
    path = None if path == "-" else path
    on_terminal = path is None and sys.stdout.isatty()
    if binary and on_terminal:
        raise click.UsageError("the output is binary: name a file with -o, or use a pipe")
    if on_terminal or highlight:
        text = data if isinstance(data, str) else data.decode(errors="surrogateescape")
        data = (highlight or str)(printable_lines(text))
    if isinstance(data, str) and not on_terminal:
        data = to_bytes(data)
    if path is None or isinstance(data, str):
        _write(data)
    else:
        write_atomically(path, [data])


def _write(data: bytes | str, *, err: bool = False) -> None:
    try:
        click.echo(data, sys.stderr if err else sys.stdout, nl=False)
    except OSError as error:
        error.filename = "<stderr>" if err else "<stdout>"
        raise


@contextlib.contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """A line on a terminal that shows that a long search is alive."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    with console.status("", spinner="line" if console.options.ascii_only else "dots") as status:
        yield lambda text: status.update(Text(printable(text)))
