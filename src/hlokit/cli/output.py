"""Where a command's result goes: the file that `-o` names, or standard output."""

from __future__ import annotations

import sys
from typing import Any

import click

from hlokit.formats.atomic import StrPath, write_atomically


def write_output(path: StrPath | None, data: bytes | str, *, binary: bool = False) -> None:
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogateescape")
    if path is not None and path != "-":
        write_atomically(path, data)
    elif binary and sys.stdout.isatty():
        raise click.UsageError("the output is binary: name a file with -o, or use a pipe")
    else:
        click.echo(data, nl=False)


def echo_json(document: Any) -> None:
    """Prints strict JSON, in which a number that is not finite is a string."""
    import json

    strict = json.loads(json.dumps(document), parse_constant=str)
    click.echo(json.dumps(strict, indent=2))
